from statistics import median

import pytest

from warpup.hardware.cards import ARCHITECTURES, KB
from warpup.hardware.chips import CHIPS
from warpup.lessons.catalogue import figure
from warpup.lessons.first_kernels.cells import copy_times, stride_speeds, time_steps
from warpup.lessons.first_kernels.probes import EVERY_NTH
from warpup.lessons.gpu import cells as machine
from warpup.lessons.gpu.probes import peak_gigabytes_per_second
from warpup.measure import recordings
from warpup.runtime.cuda_kernel import kernel_file

CELLS = {
    "device_query": machine.device_query,
    "latencies": machine.latencies,
    "wave_times": machine.wave_times,
    "l1_split": machine.l1_split,
    "latency_hiding": machine.latency_hiding,
    "copy_times": copy_times,
    "stride_speeds": lambda: stride_speeds(kernel_file(EVERY_NTH)),
    "placement": lambda: machine.placement().data["source"],
}


@pytest.mark.parametrize("cell", CELLS)
def test_without_a_gpu_a_cell_shows_a_labelled_recording(cell, monkeypatch):
    monkeypatch.setenv("WARPUP_SIMULATE", "sm_80")
    assert "Recorded on NVIDIA H100" in str(CELLS[cell]())


@pytest.mark.gpu
@pytest.mark.parametrize("cell", CELLS)
def test_with_a_gpu_a_cell_measures(cell):
    assert "Measured just now" in str(CELLS[cell]())


def test_the_cells_round_as_the_prose_does(monkeypatch):
    monkeypatch.setenv("WARPUP_SIMULATE", "sm_80")
    assert f"on the GPU: {figure('machine.copies.add_gpu.us')} · " in copy_times().text
    speed, time = (figure(f"basics.softmax_1024.thread.{key}") for key in ("gbs", "ms"))
    assert f"thread: {speed} · {time}\n" in time_steps("softmax_1024", "thread").text
    predicted = figure("machine.little.one_warp_an_sm").removesuffix(" GB/s")
    assert f"\n1 | {predicted} | " in machine.latency_hiding().text


def test_the_books_table_of_the_h100_agrees_with_the_card():
    (card,) = recordings.load("machine").where(part="device")
    arch, chip = ARCHITECTURES[card["arch"]], CHIPS[card["arch"]]
    assert (card["sms"], card["shared_per_sm"]) == (arch.sms, arch.shared_per_sm)
    assert card["l2_bytes"] == chip.l2_mb * KB**2
    assert peak_gigabytes_per_second(card) == pytest.approx(chip.dram_gbs, rel=0.01)


def test_the_recording_shows_the_l1_cache_shrinking_as_the_chapter_says():
    rows = recordings.load("machine").where(part="split")
    hit = min(median(row["cycles"]) for row in rows)
    largest = {r["shared"] // KB: r["bytes"] // KB for r in rows if median(r["cycles"]) < 1.5 * hit}
    assert (largest[0], largest[121]) == (192, 96)
    assert largest[227] < 48
