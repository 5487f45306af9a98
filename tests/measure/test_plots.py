"""The static figures, and the files that they are saved in."""

import csv
import resource
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from warpup.measure.roofline_result import SUFFIXES, Operator, Roofline
from warpup.notebook import plots


def result_of(*modules, bandwidth=1e9):
    """Each operator does 2 FLOPs a byte, at 0.001 TFLOP/s."""
    operators = [Operator(m, "mm", "", "float32", "cpu", 10**6, 500_000, [1.0]) for m in modules]
    return Roofline("cpu", "CPU", bandwidth, {"float32": 1e10}, operators)


def test_the_axes_are_in_flops_a_byte_and_tflops():
    ax = result_of("up").plot()
    slope, flat, dot = (line.get_xydata() for line in ax.lines)
    assert dot.tolist() == [[2, 0.001]]
    assert [*slope[1], *flat[0]] == pytest.approx([10, 0.01] * 2)  # the ridge
    assert slope[0, 1] / slope[0, 0] == pytest.approx(0.001)


def test_a_second_result_on_the_same_axes_leaves_the_first_in_view():
    ax = result_of("up").plot()
    fast = Roofline("cuda", "GPU", 3e12, {"float16": 8e14}, [])
    assert fast.plot(ax) is ax
    assert ax.get_ylim()[0] < 0.001 < 800 < ax.get_ylim()[1]


def test_names_stay_text_in_every_kind_of_file(tmp_path):
    names = ["$x^$", "<script>&", "#000000", "a\x00b"]
    result = result_of(*names)
    for suffix, start in ((".png", b"\x89PNG"), (".PDF", b"%PDF"), (".svg", b"<svg")):
        result.save(path := tmp_path / f"plot{suffix}")
        assert path.read_bytes().startswith(start)
    for svg in (path.read_text(), result.svg()):
        texts = set(ElementTree.fromstring(svg).itertext())
        assert {"0. $x^$: mm", "1. <script>&: mm", "2. #000000: mm", "3. a\\x00b: mm"} <= texts


def test_a_spreadsheet_finds_no_formula_in_the_csv(tmp_path):
    formulas = ["=1+1", "@SUM(A1)", "+1", "-1", "\t=1"]
    result_of(*formulas, "a\r=1", "up").save(path := tmp_path / "table.csv")
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["module"] for row in rows] == [*(f"'{f}" for f in formulas), "a\r=1", "up"]
    assert float(rows[0]["intensity"]) == 2


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_save_that_runs_out_of_room_keeps_the_old_file(tmp_path, suffix):
    result = result_of("up", "down")
    result.save(path := tmp_path / f"plot{suffix}")
    old, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            result.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], old)


def test_a_result_with_no_times_says_so(tmp_path):
    result_of("up", bandwidth=None).save(path := tmp_path / "plot.svg")
    assert "no arithmetic was timed" in path.read_text()


def test_a_readers_plot_has_no_colour_that_a_dark_page_would_hide():
    ax = plots.axes(xlabel="tokens", ylabel="ms")
    ax.plot([1, 2], [3, 4], "k-", label="mine")
    ax.legend()
    shown = plots.show(ax, "<b>")._repr_html_()
    assert 'aria-label="ms against tokens"' in shown
    assert "<b>" not in shown
    svg = ax._repr_html_()
    assert "stroke: currentColor" in svg
    assert not any(fixed in svg for fixed in ("#000000", "#ffffff", "<style"))


def test_matplotlib_is_loaded_only_to_draw_and_is_left_as_it_was():
    script = """
import sys
from warpup.measure.roofline_result import Roofline
import warpup.cli
assert "matplotlib" not in sys.modules
import matplotlib
before = repr(dict.items(matplotlib.rcParams))  # its own lookup would load pyplot
assert "<text" in Roofline("cpu", "CPU", 1e9, {"float32": 1e10}, []).svg()
assert repr(dict.items(matplotlib.rcParams)) == before
assert "matplotlib.pyplot" not in sys.modules
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
