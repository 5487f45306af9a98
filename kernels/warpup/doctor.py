"""`warpup doctor`: tries each part of the book on this machine, and says how to mend what fails."""

import io
import os
import platform
import shutil
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch

from warpup.book.browser import NO_BROWSER, find_browser
from warpup.lessons.catalogue import experiments
from warpup.measure import recordings
from warpup.models.pretrained import chat_model_name, model_name
from warpup.ops.attention.backends import triton_attention
from warpup.ops.attention.reference import check, random_inputs
from warpup.programs.run import run_text
from warpup.runtime import nvcc
from warpup.runtime.cuda_kernel import CudaKernel
from warpup.runtime.devices import default_device
from warpup.runtime.target import arch_of
from warpup.runtime.toolchain import NO_COMPILER, has_compilers

SQUARES = "__global__ void squares(int* x) { x[threadIdx.x] = threadIdx.x * threadIdx.x; }"
MAIN = """
int main() {
    int* x;
    if (cudaMallocManaged(&x, 32 * sizeof(int))) return 1;
    squares<<<1, 32>>>(x);
    return cudaDeviceSynchronize() || x[31] != 961;
}"""


class Finding(NamedTuple):
    status: str  # "ok", "note" (the book works without it) or "FAIL"
    topic: str
    text: str


class Absent(Exception):
    """Something optional is missing."""


def _gpu() -> str:
    device = default_device()
    if device.type == "cpu":
        raise Absent(
            f"None in use. Kernels run on the simulator as {arch_of(device)}, and timing cells "
            "show recordings. To measure your own edits, use Colab or a cloud GPU."
        )
    arch = arch_of(device)
    limits = " Triton has no tensor cores on this card." if arch == "sm_75" else ""
    return f"{torch.cuda.get_device_name()} ({arch}).{limits}"


def _where() -> tuple[torch.device, str]:
    if not has_compilers():
        raise Absent(NO_COMPILER)
    if torch.cuda.is_available() and default_device().type == "cuda":
        return torch.device("cuda"), "on the GPU"
    return torch.device("cpu"), "on the simulator"


def _triton() -> str:
    device, where = _where()
    if device.type == "cuda" and not any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang"))):
        raise RuntimeError("Triton needs a C compiler. On Debian: apt-get install gcc python3-dev")
    q, k, v = random_inputs(1, 1, 64, 16, device=device)
    check(triton_attention(q, k, v), q, k, v)
    return f"Triton {version('triton')} compiled an attention kernel, which ran right {where}."


def _cuda() -> str:
    device, where = _where()
    x = torch.zeros(32, dtype=torch.int32, device=device)
    CudaKernel(SQUARES, "squares")[1, 32](x)
    if x.tolist() != [i * i for i in range(32)]:
        raise RuntimeError(f"A small kernel gave a wrong result {where}.")
    return f"NVRTC (cuda-bindings {version('cuda-bindings')}) compiled a kernel; it ran {where}."


def _programs() -> str:
    if not has_compilers():
        raise Absent(NO_COMPILER)
    if reason := nvcc.obstacle():
        raise Absent(f"Kernels run, but not whole programs or CudaKernel.from_file. {reason}")
    with redirect_stdout(io.StringIO()) as output:
        status = run_text(SQUARES + MAIN)
    if status:
        raise RuntimeError(f"A small program failed:\n{output.getvalue().strip()}")
    return f"{nvcc.find_nvcc()} built a whole program, which ran right {_where()[1]}."


def _model(name: str, setting: str) -> str:
    from huggingface_hub import try_to_load_from_cache

    if Path(name).is_dir():
        if not Path(name, "config.json").is_file():
            raise RuntimeError(f"{setting} names the folder {name}, which has no config.json.")
    elif not isinstance(try_to_load_from_cache(name, "config.json"), str):
        raise Absent(
            f"{name} will be downloaded when a chapter first needs it. With no network, set "
            f"{setting} to a folder that holds a copy."
        )
    return f"{name} is on this machine."


def _recordings() -> str:
    due = [
        name
        for name in experiments()
        if not recordings.paths(name)
        or recordings.paths(name)[0].name in recordings.listed_as_stale()
    ]
    if due:
        raise Absent(f"Stale or missing: {', '.join(due)}. Run `warpup record`.")
    return "All are current."


def _site() -> str:
    if find_spec("jupyter_book") is None:
        raise Absent("Jupyter Book is not installed. In a clone, `make book` installs it.")
    if find_browser() is None:
        raise Absent(f"It can be built, but not tested. {NO_BROWSER}")
    return "It can be built and tested."


CHECKS: dict[str, Callable[[], str]] = {
    "Python": lambda: (
        f"{platform.python_version()} on {platform.system()}, torch {torch.__version__}."
    ),
    "GPU": _gpu,
    "Triton": _triton,
    "CUDA C++": _cuda,
    "Programs": _programs,
    "Model": lambda: _model(model_name(), "WARPUP_MODEL"),
    "Chat model": lambda: _model(chat_model_name(), "WARPUP_CHAT_MODEL"),
    "Recordings": _recordings,
    "Site": _site,
}


def findings() -> Iterator[Finding]:
    for topic, examine in CHECKS.items():
        try:
            yield Finding("ok", topic, examine())
        except Absent as note:
            yield Finding("note", topic, str(note))
        except Exception as error:  # the report is the point, so go on to the next check
            yield Finding("FAIL", topic, str(error))
