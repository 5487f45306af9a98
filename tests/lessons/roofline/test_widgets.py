"""The roofline chapter's widget and cells."""

import pytest
import torch

import warpup
from warpup.lessons.roofline import cells as rooflines
from warpup.lessons.roofline.experiments import CASES, PHASES, gelu_fused, only, rates, replay
from warpup.lessons.roofline.layer_arithmetic import crossing_batch, layer_costs
from warpup.lessons.roofline.steps.gpt_block import block_of
from warpup.lessons.roofline.widgets.roofline_explorer import DATASHEETS, cards
from warpup.measure import recordings
from warpup.measure.roofline_result import Operator, Roofline
from warpup.notebook.roofline_display import MAX_ROWS, roofline_output


@pytest.mark.parametrize("phase", PHASES)
def test_the_widgets_arithmetic_is_the_profilers(phase):
    block = block_of("GPT-2", "cpu", torch.float32)
    result = warpup.roofline(block, *PHASES[phase](block, 2, 9))
    for name, cost in layer_costs(768, phase, 2, 9, itemsize=4).items():
        part = only(result, name)
        assert (part.flops, part.bytes) == cost, name


def test_the_gpus_counts_match_hand_arithmetic():
    recording = recordings.load("roofline")
    for case in CASES:
        result = replay(recording, **vars(case))
        width = {"GPT-2": 768, "GPT-3": 12_288}[case.model]
        costs = layer_costs(width, case.phase, case.batch, case.length, itemsize=2)
        for name in ("linear", "attention"):
            part = only(result, name)
            assert (part.flops, part.bytes) == costs[name], (case, name)


@pytest.mark.parametrize("width", [768, 12_288])
@pytest.mark.parametrize("ridge", [0.5, 17, 259, 403])
@pytest.mark.parametrize("weight_size", [1, 2])
def test_the_crossing_batch_is_the_first_past_the_ridge(width, ridge, weight_size):
    def intensity(batch):
        flops, moved = layer_costs(width, "decode", batch, 1, 2, weight_size)["linear"]
        return flops / moved

    batch = crossing_batch(width, ridge, 2, weight_size)
    assert intensity(batch - 1) <= ridge < intensity(batch)
    assert crossing_batch(width, intensity(10**12) + 1, 2, weight_size) is None


def test_each_card_says_where_its_roofs_come_from():
    measured = rates(recordings.load("roofline"))
    found = cards()
    assert found["H100"]["bandwidth"] == measured["memory"]
    for name, card in found.items():
        from_sheet = card["bandwidth"] == DATASHEETS[name]["bandwidth"]
        assert ("datasheet" in card["source"]) == from_sheet


def test_a_long_table_keeps_the_slowest_rows_and_names_stay_text():
    operators = [
        Operator("<b>", f"op{n}", "", "float32", "cpu", 1000, 1000, [n + 1.0]) for n in range(40)
    ]
    output = roofline_output(Roofline("cpu", "CPU", 1e9, {"float32": 1e10}, operators))
    assert "op39" in output.text
    assert f"op{39 - MAX_ROWS} " not in output.text
    assert "40 k" in output.text.replace("\N{NO-BREAK SPACE}", " ")
    assert "<b>" not in output.body


def test_without_a_gpu_a_case_that_nobody_recorded_says_so(monkeypatch):
    monkeypatch.setenv("WARPUP_SIMULATE", "sm_80")
    shown = rooflines.sweep("GPT-2", "decode", batch=[1, 3], length=[256]).text
    assert shown.count("not recorded") == 1
    assert "Recorded on NVIDIA H100" in shown
    with pytest.raises(ValueError, match="'GPT-4' is not one of GPT-2, GPT-3"):
        rooflines.layer("GPT-4", "decode", batch=1, length=1)


@pytest.mark.gpu
def test_with_a_gpu_the_cells_measure():
    outputs = [
        rooflines.gpu_roofs(),
        rooflines.prompt_times("GPT-2", [3]),
        rooflines.layer("GPT-2", "decode", batch=3, length=5),
        rooflines.sweep("GPT-2", "decode", batch=[3], length=[5]),
        rooflines.versions(gelu_fused),
    ]
    assert all("Measured just now" in o.text and "not recorded" not in o.text for o in outputs)
