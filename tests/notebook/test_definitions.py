"""Nothing runs a kernel that is no longer in the reader's cell. In a real kernel."""

import pytest
from jupyter_client.manager import start_new_kernel

from warpup.book.layout import Book
from warpup.book.listings import Listing
from warpup.lessons.flash import exercises as flash
from warpup.lessons.inside import exercises as inside
from warpup.notebook.exercises.kinds import find

SETUP = """import torch, triton, triton.language as tl, warpup
from warpup.lessons.flash import exercises as flash
from warpup.lessons.inside import exercises as inside
from warpup.notebook.exercises.cells import check_exercise
device = warpup.setup()
warpup.setup()"""


@pytest.fixture(scope="module")
def run():
    """Runs a cell with the metadata that a front end sends, and gives all that it shows."""
    manager, client = start_new_kernel()

    def run(code, **metadata):
        request = client.session.msg(
            "execute_request", {"code": code, "silent": False, "stop_on_error": False}
        )
        client.shell_channel.send(request | {"metadata": metadata})
        shown = []
        while True:
            message = client.get_iopub_msg(timeout=300)
            content = message["content"]
            if message["parent_header"].get("msg_id") != request["msg_id"]:
                continue
            if content.get("execution_state") == "idle":
                return "".join(shown)
            shown += [content.get(key, "") for key in ("text", "evalue")]
            shown += [content.get("data", {}).get("text/plain", "")]

    run(SETUP)
    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def solved(run, lesson, name, **metadata):
    """Solves an exercise, and gives its cell, its check and its function's name."""
    exercise = find({"flash": flash, "inside": inside}[lesson], name)
    cell = "%%cuda\n" * (exercise.source.language == "cuda") + exercise.source.solution
    check = f"check_exercise({lesson}, {name!r}, {exercise.function})"
    run(cell, **metadata)
    assert run(check).startswith("Solved")
    return cell, check, exercise.function


@pytest.mark.parametrize("metadata", [{}, {"cellId": "a"}], ids=["no id", "an id"])
@pytest.mark.parametrize(
    ("lesson", "name", "before", "after", "words"),
    [
        ("inside", "row-maxima", "", "\ntypo", "did not compile"),
        ("flash", "online-lse", "", "\n)", "failed"),
        ("flash", "merge-parts", "import absent\n", "", "failed"),
        ("flash", "merge-parts", "", "\n1 / 0", "failed"),
    ],
)
def test_a_check_says_that_the_cell_failed(run, metadata, lesson, name, before, after, words):
    cell, check, function = solved(run, lesson, name, **metadata)
    run(before + cell + after, **metadata)
    verdict = run(check)
    assert f"The cell that defines `{function}` {words}" in verdict
    assert "Solved" not in verdict


@pytest.mark.parametrize("metadata", [{"cellId": "b"}, {"colab": {"cell_id": "b"}}])
@pytest.mark.parametrize(("lesson", "name"), [("inside", "row-maxima"), ("flash", "merge-parts")])
def test_a_check_says_that_the_kernel_was_renamed_or_removed(run, metadata, lesson, name):
    for edit in (lambda cell, old: cell.replace(f"{old}(", "other("), lambda *_: "# nothing"):
        cell, check, function = solved(run, lesson, name, **metadata)
        run(edit(cell, function), **metadata)
        assert run(check).startswith(f"The cell that defined `{function}` no longer does")


def test_a_deleted_cell_takes_its_function_along(run):
    _, check, _ = solved(run, "flash", "merge-parts", cellId="c")
    assert "has been deleted" in run(check, deletedCells=["c"])


def test_a_launch_does_not_use_the_old_kernel(run):
    cell = "%%cuda one<1>\ntemplate <int K> __global__ void one(float* x) { x[0] = K; }"
    launch = "x = torch.zeros(1, device=device)\none[1, 1](x)\nx.item()"
    run(cell)
    assert run(launch) == "1.0"
    run(cell.replace("= K", "= L"))
    assert "`one` did not compile" in run(launch)


def test_a_triton_kernel_follows_a_helper_in_another_cell(run):
    helper = "@triton.jit\ndef helper():\n    return 1.0"
    launch = "x = torch.zeros(1, device=device)\nfill[(1,)](x)\nx.item()"
    run(helper, cellId="d")
    run("@triton.jit\ndef fill(x_ptr):\n    tl.store(x_ptr, helper())", cellId="e")
    assert run(launch) == "1.0"
    run(helper.replace("1.0", "2.0"), cellId="d")
    assert run(launch) == "2.0"
    run(f"{helper})", cellId="d")
    assert "helper is not defined" in run(launch)


def test_data_and_other_cells_functions_are_left_alone(run):
    run("model = torch.nn.Linear(1, 1)\ndef f(): return 1\ndef g(): return 1", cellId="f")
    run("def g(): return 2", cellId="g")
    run("def f(): return 3\nmodel = 1 / 0", cellId="f")
    assert run("model.in_features, f(), g()") == "(1, 3, 2)"
    assert [run("h = g\nh()", cellId="i") for _ in range(2)] == ["2", "2"]


def test_the_tile_widget_compiles_what_the_cell_now_holds(run, pytestconfig):
    cell = Listing.read(Book(pytestconfig.rootpath).package, "lessons/tiles/steps/ordered.py").text
    run(cell, cellId="h")
    run("from warpup.lessons.tiles.widgets.tile_explorer import TileExplorer")
    run("widget = TileExplorer(ordered)")

    def reply(edited):
        run(edited, cellId="h")
        request = "{'settings': widget.settings, 'number': widget.request.get('number', 0) + 1}"
        return run(f"widget.request = {request}\nprint(widget.reply['text'])")

    def place(edited, text):
        lines = edited.split("\n")
        number = next(number for number, line in enumerate(lines, 1) if text in line)
        return f"at line {number}: {lines[number - 1].strip()}"

    typo = cell.replace("tl.exp2(", "tl.exp3(", 1)
    assert "has no attribute 'exp3'" in reply(typo)
    assert place(typo, "tl.exp3(") in reply(typo)
    launcher = cell.replace("    B, H, N, D =", "    raise ValueError('mine')\n    B, H, N, D =")
    assert reply(launcher) == f"ValueError: mine\n  {place(launcher, 'mine')}\n"
    assert "The cell that defines `ordered` failed" in reply(f"{cell})")
