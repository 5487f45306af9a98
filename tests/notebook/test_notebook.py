"""What a reader's cells do, in a real kernel."""

import re

import nbformat
import pytest
from nbclient import NotebookClient

from warpup.lessons.flash.steps.fused import fused
from warpup.notebook.html import table
from warpup.notebook.timings import timings

CELLS = {
    "setup": "import torch, warpup\ndevice = warpup.setup()",
    "triton": """import triton, triton.language as tl
@triton.jit
def twice(x_ptr):
    tl.store(x_ptr + tl.arange(0, 4), 2 * tl.load(x_ptr + tl.arange(0, 4)))  # <b>
x = torch.ones(4, device=device)
twice[(1,)](x)
x.tolist()""",
    "profile": "with warpup.simulate() as p:\n    twice[(1,)](torch.ones(4))\np",
    "compiled": "warpup.compile(twice, x)",
    "mistake": "%%cuda\n__global__ void k(float* x) {\n    x[0] = y;\n}",
    "cuda": "%%cuda\n__global__ void __launch_bounds__(16 * (1 + 1), 1)"
    " bump(float* x) { x[threadIdx.x] += 1; }",
    "template": "%%cuda add<3>\ntemplate <int K> __global__ void add(float* x) { x[0] += K; }",
    "hopper": '%%cuda sm_90\n__global__ void fence() { asm volatile("fence.proxy.async;"); }',
    "too few": "bump[1, 4]()",
    "no grid": "bump(x)",
    "2048 threads": "bump[1, 2048](x)",
    "float64": "warpup.flash_attention(*torch.ones(3, 1, 1, 4, 16, device=device).double())",
    "48 wide": """@triton.jit
def odd(x_ptr):
    tl.store(x_ptr + tl.arange(0, 48), 1)
odd[(1,)](x)""",
    "large tile": """%%cuda
__global__ void big(int* x) { __shared__ int t[1 << 16]; t[x[0]] = 1; x[1] = t[x[2]]; }""",
    "bug": "from warpup.measure.recordings import median_ms\nmedian_ms({})",
    "launch": "bump[1, 4](x)\nadd[1, 1](x)\nx.tolist()",
}


@pytest.fixture(scope="module")
def outputs():
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, CELLS.values())])
    NotebookClient(notebook, allow_errors=True, timeout=300).execute()
    return {name: cell.outputs[-1] for name, cell in zip(CELLS, notebook.cells, strict=True)}


def test_setup_says_where_kernels_run_and_bare_launches_work(outputs):
    assert outputs["setup"].text.startswith("Kernels run on the")
    assert outputs["triton"].data["text/plain"] == "[2.0, 2.0, 2.0, 2.0]"


def test_a_profile_shows_the_cells_own_line_as_text(outputs):
    assert "tl.arange(0, 4)))  # &lt;b&gt;" in outputs["profile"].data["text/html"]


def test_a_compiled_kernel_shows_itself(outputs):
    assert 'data-widget="listing"' in outputs["compiled"].data["text/html"]
    assert "application/vnd.jupyter.widget-view+json" in outputs["compiled"].data


def test_cuda_cells(outputs):
    assert 'kernel.cu(3): error: identifier "y" is undefined' in outputs["mistake"].text
    assert "sm_90" in outputs["hopper"].text
    assert outputs["launch"].data["text/plain"] == "[6.0, 3.0, 3.0, 3.0]"


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("too few", "`x` is missing"),
        ("no grid", "bump[grid, block](...)"),
        ("2048 threads", "1 to 1024 threads"),
        ("float64", "got torch.float64"),
        ("48 wide", "must be a power of 2"),
    ],
)
def test_a_mistake_shows_the_readers_line_and_its_cause(outputs, cell, cause):
    shown = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(outputs[cell].traceback))
    assert cause in outputs[cell].evalue
    assert CELLS[cell].splitlines()[-1] in shown
    assert "File " not in shown


def test_a_tile_that_is_too_large_is_told_in_decimal(outputs):
    limit = "232,448" if "sm_90" in outputs["setup"].text else "49,152"
    told = f"262,144 bytes of __shared__ arrays, and the limit is {limit}"
    assert told in outputs["large tile"].text


def test_a_failure_that_the_package_did_not_raise_keeps_its_frames(outputs):
    assert "recordings.py" in "".join(outputs["bug"].traceback)


def test_without_a_gpu_timings_are_labelled_recordings_and_nothing_is_made_up(monkeypatch):
    def mine(q, k, v, causal):
        raise AssertionError("nothing is run")

    monkeypatch.setenv("WARPUP_SIMULATE", "sm_80")
    text = timings(fused, mine, pytorch=True).text
    assert "mine: not recorded" in text
    assert "Recorded on NVIDIA" in text
    assert text.count("TFLOP/s") == 3
    assert "fused: not recorded" in timings(fused, length=512).text


@pytest.mark.gpu
def test_with_a_gpu_timings_run_the_function_that_they_are_given():
    calls = []

    def mine(q, k, v, causal):
        calls.append(q.shape[2])
        return q + k

    text = timings(mine, length=512).text
    assert "Measured just now" in text
    assert set(calls) == {512}


def test_tables_escape_every_cell():
    html = table(["<a>"], [["<b>", "<c>"]], "<d>").body
    assert all(f"&lt;{letter}&gt;" in html for letter in "abcd")
