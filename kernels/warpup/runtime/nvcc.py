"""Builds a whole CUDA program, one with a `main`, with nvcc, and runs it on the GPU."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from warpup.runtime.devices import default_device
from warpup.runtime.nvrtc import CompileError
from warpup.runtime.target import arch_of

BUILD_SECONDS = 300.0
RUN_SECONDS = 60.0
MAX_OUTPUT_BYTES = 2**20

_COMMENT_OR_TEXT = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\])'""", re.S)
_MAIN = re.compile(r"\b(?:int|void|auto)\s+main\s*\(")


class ProgramError(RuntimeError):
    """A program failed, or was stopped. The message ends with what it had printed."""


def is_program(source: str) -> bool:
    return _MAIN.search(_COMMENT_OR_TEXT.sub(" ", source)) is not None


def find_nvcc() -> str | None:
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")
    return shutil.which("nvcc") or shutil.which("nvcc", path=toolkit / "bin")


def obstacle() -> str | None:
    """Why a whole program cannot run here, or None if it can."""
    reasons = []
    if default_device().type != "cuda":
        reasons.append("no GPU is in use (the simulator runs kernels, but not host code)")
    if find_nvcc() is None:
        reasons.append("nvcc, the CUDA toolkit's compiler, is neither on PATH nor in CUDA_HOME")
    return ", and ".join(reasons) or None


def _execute(command: list[str], folder: Path, seconds: float) -> tuple[int, str]:
    """The exit status, and standard output and error together."""
    name, late = Path(command[0]).name, threading.Event()
    with subprocess.Popen(
        command,
        cwd=folder,
        env=os.environ | {"TMPDIR": str(folder)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # nvcc starts other compilers, which must stop with it
    ) as process:

        def stop() -> None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        def expire() -> None:
            late.set()
            stop()

        assert process.stdout is not None
        timer = threading.Timer(seconds, expire)
        timer.start()
        try:
            data = process.stdout.read(MAX_OUTPUT_BYTES + 1)
            if len(data) <= MAX_OUTPUT_BYTES:
                process.wait()
        finally:
            timer.cancel()
            if process.returncode is None:
                stop()
    output = data.decode(errors="replace")
    if late.is_set():
        raise ProgramError(f"{name} was stopped after {seconds:g} seconds.\n{output}".strip())
    if len(data) > MAX_OUTPUT_BYTES:
        raise ProgramError(
            f"{name} was stopped after printing {MAX_OUTPUT_BYTES:,} bytes. It began:\n"
            f"{output[:1000]}"
        )
    return process.returncode, output


def build(source: str, arch: str, folder: Path) -> Path:
    """Compile `source` into an executable in `folder`. This needs no GPU."""
    nvcc = find_nvcc()
    if nvcc is None:
        raise RuntimeError("nvcc, the CUDA toolkit's compiler, is not installed.")
    (folder / "program.cu").write_text(source, encoding="utf-8")
    target = "sm_90a" if arch == "sm_90" else arch
    code = f"arch={target.replace('sm_', 'compute_')},code={target}"
    command = [nvcc, "-std=c++17", "-O2", "-gencode", code, "-o", "program", "program.cu"]
    status, log = _execute(command, folder, BUILD_SECONDS)
    if status:
        raise CompileError(f"The program does not compile for {arch}:\n{log.strip()}")
    return folder / "program"


def run(executable: Path, seconds: float = RUN_SECONDS) -> str:
    """What the executable prints."""
    status, output = _execute([str(executable.resolve())], executable.parent, seconds)
    if status:
        how = f"exited with status {status}" if status > 0 else f"died: {signal.strsignal(-status)}"
        raise ProgramError(f"The program {how}.\n{output}".strip())
    return output


def build_and_run(source: str) -> str:
    """What the program prints, once built for this GPU in a folder that is then removed."""
    if reason := obstacle():
        raise RuntimeError(f"A whole program cannot run here: {reason}.")
    with tempfile.TemporaryDirectory(prefix="warpup-") as folder:
        return run(build(source, arch_of(default_device()), Path(folder)))
