import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
from typer.testing import CliRunner

from warpup.cli import app
from warpup.lessons.catalogue import experiments, figure
from warpup.measure import recordings
from warpup.measure.experiments import Experiment
from warpup.measure.recordings import RecordingError

FORMAT_1 = """{"format": 1, "name": "unfused", "fingerprint": "0123456789abcdef", "machine":
{"date": "2026-01-02", "torch": "2.11.0", "triton": "3.6.0", "card": "Some Card/1",
"arch": "sm_80", "driver": "580", "cudnn": 9}, "rows": [{"name": "copy", "ms": [3.0, 1.0, 2.0]}]}"""


def command(*words):
    result = CliRunner().invoke(app, [str(word) for word in words])
    assert isinstance(result.exception, SystemExit | None)
    return result.exit_code, result.output


@pytest.fixture
def fake(monkeypatch):
    """The experiment `tile-builds`, with rows of the test's choosing."""

    def install(rows, revision=1):
        replacement = Experiment("tile-builds", rows, "compilers", lambda: None, revision)
        monkeypatch.setitem(experiments(), "tile-builds", replacement)

    return install


def test_format_1_opens_whole():
    """The file is as release c25f3a6 wrote it."""
    recording = recordings.load("unfused", Path(__file__).with_name("format_1"))
    stored = json.loads(recording.path.read_text())
    assert stored["format"] == 1
    assert (recording.fingerprint, recording.rows) == (stored["fingerprint"], stored["rows"])
    assert stored["machine"].items() <= asdict(recording.machine).items()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FORMAT_1[:100], "is damaged"),
        ("", "is damaged"),
        ("[]", "is damaged"),
        (FORMAT_1.replace('"machine"', '"host"'), "lacks 'machine'"),
        (FORMAT_1.replace("3.0, 1.0, 2.0", ""), "no valid samples"),
        (FORMAT_1.replace("3.0", '"fast"'), "is damaged"),
        (FORMAT_1.replace("3.0", "Infinity"), "no valid samples"),
        (FORMAT_1.partition('"rows"')[0] + '"rows": []}', "no rows"),
        (FORMAT_1.replace("unfused", "decode"), "holds the experiment `decode`"),
        (FORMAT_1.replace('"format": 1', '"format": 3'), "Upgrade warpup"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "unfused.json").write_text(text)
    with pytest.raises(RecordingError, match=rf"unfused\.json.*{message}"):
        recordings.load("unfused", tmp_path)


def test_record_check_and_an_interruption(tmp_path, fake):
    def interrupted():
        raise KeyboardInterrupt

    check = ("record", "--check", "tile-builds", "--folder", tmp_path)
    assert command(*check) == (1, "missing  tile-builds\n")
    fake(lambda: [{"registers": 7}])
    assert command("record", "tile-builds", "--folder", tmp_path)[0] == 0
    assert command(*check) == (0, "current  tile-builds.json\n")

    (path,) = tmp_path.iterdir()
    kept = path.read_text()
    fake(interrupted)
    assert command("record", "tile-builds", "--folder", tmp_path)[0] != 0
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], kept)

    fake(interrupted, revision=2)
    assert command(*check) == (1, "stale    tile-builds.json\n")
    path.write_text(kept[:-9])
    assert command(*check)[1].startswith("damaged")


@pytest.mark.parametrize("key", ["name", "ms"])
def test_a_row_that_lost_a_key_is_damage(tmp_path, key):
    path = recordings.paths("attention")[0]
    data = json.loads(path.read_text())
    (tmp_path / path.name).write_text(json.dumps(data, indent=2))
    assert recordings.load("attention", tmp_path).rows == data["rows"]
    del data["rows"][1][key]
    (tmp_path / path.name).write_text(json.dumps(data))
    code, output = command("record", "--check", "attention", "--folder", tmp_path)
    assert (code, output.split()[0]) == (1, "damaged")


def test_a_later_format_is_never_replaced(tmp_path, fake):
    fake(lambda: pytest.fail("It ran."))
    later = '{"format": 3, "of": "a shape that is not known yet"}'
    (tmp_path / "tile-builds.json").write_text(later)
    code, output = command("record", "tile-builds", "--folder", tmp_path)
    assert (code, "Upgrade warpup" in output) == (1, True)
    assert command("record", "--check", "tile-builds", "--folder", tmp_path)[1].startswith("later")
    with pytest.raises(recordings.LaterFormatError):
        recordings.save(recordings.load("tile-builds"), tmp_path)
    assert (tmp_path / "tile-builds.json").read_text() == later


def test_a_place_that_cannot_be_written_is_found_before_the_run(tmp_path, fake):
    fake(lambda: pytest.fail("It ran."))
    (tmp_path / "tile-builds.json").symlink_to(tmp_path / "gone" / "tile-builds.json")
    code, output = command("record", "tile-builds", "--folder", tmp_path)
    assert (code, "tile-builds.json" in output) == (1, True)


def test_a_recording_of_format_1_is_left_alone_and_fails_no_check(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPUP_SIMULATE", "sm_80")  # another card would want one of its own
    shutil.copytree(Path(__file__).with_name("format_1"), tmp_path, dirs_exist_ok=True)
    code, output = command("record", "--check", "unfused", "--folder", tmp_path)
    assert (code, output.split()[0]) == (0, "unknown")
    assert not experiments()["unfused"].is_due(tmp_path)


def test_pages_mark_what_is_listed_as_stale_until_it_is_recorded_again(tmp_path, fake):
    fake(lambda: [{"registers": 7}])
    record = ("record", "tile-builds", "--folder", tmp_path)
    command(*record)
    assert "STALE" not in recordings.load("tile-builds", tmp_path).provenance()
    (tmp_path / "stale.txt").write_text("# Why.\ntile-builds.json\nother.json\n")
    assert "STALE" in recordings.load("tile-builds", tmp_path).provenance()
    command(*record)
    assert (tmp_path / "stale.txt").read_text() == "# Why.\nother.json\n"


def test_timing_is_refused_without_a_gpu_and_nothing_is_touched(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPUP_SIMULATE", "sm_80")
    shutil.copytree(recordings.FOLDER, tmp_path, dirs_exist_ok=True)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for words in [("record", "attention", "--folder", tmp_path), ("bench", "attention")]:
        code, output = command(*words)
        assert code == 1
        assert "needs a GPU" in output
    assert "no experiment `atention`" in command("record", "atention")[1]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_readers_own_card_never_takes_the_place_of_the_books(tmp_path):
    cards = ["a100", "h100-80gb-hbm3", "h100-pcie", "h200"]
    for card in cards:
        (tmp_path / f"engine.nvidia-{card}.json").touch()
    found = [path.stem.partition("-")[2] for path in recordings.paths("engine", tmp_path)]
    assert found == ["h100-80gb-hbm3", "h200", "a100", "h100-pcie"]


def test_the_recorded_benchmark_agrees_with_the_prose():
    code, output = command("bench", "attention", "--recorded")
    assert code == 0
    assert (
        f"Against SDPA cuDNN: geometric mean {figure('attention.flash_attention.over.cudnn')},"
        in output
    )
    assert "over 12 shapes" in output
    assert "Recorded on NVIDIA" in output


def test_figures_are_medians_of_the_samples():
    rows = recordings.load("steps").where(causal=True, window=None, length=4096)
    ms = {row["name"]: recordings.median_ms(row) for row in rows}
    assert figure("steps.causal.fused.ms") == f"{ms['fused']:.2f} ms"
    assert (
        figure("steps.causal.fused.tflops")
        == f"{2 * 64 * 4096**2 * 128 / ms['fused'] / 1e9:.0f} TFLOP/s"
    )
    assert float(figure("steps.causal.skipping.over.fused")) == pytest.approx(
        ms["fused"] / ms["skipping"], abs=0.05
    )


def test_doctor_tries_the_compilers_and_reports_a_bad_setting(monkeypatch):
    code, output = command("doctor")
    assert code == 0
    assert "ok    Triton" in output
    assert "ok    CUDA C++" in output
    monkeypatch.setenv("WARPUP_SIMULATE", "t4")
    code, output = command("doctor")
    assert code == 1
    assert "WARPUP_SIMULATE must be one of sm_75" in output
