"""Runs a notebook with this interpreter, in an empty folder outside the checkout."""

import os
import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from tempfile import TemporaryDirectory

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError
from nbformat import NotebookNode
from tqdm import tqdm

from warpup.book.errors import BookError
from warpup.book.expand import code_cells

CELL_SECONDS = 900
_PATHS = (
    *("WARPUP_MODEL", "WARPUP_CHAT_MODEL", "WARPUP_SCORES", "WARPUP_TRACES"),
    *("HF_HOME", "HF_HUB_CACHE"),
)
# Collecting garbage less often, and not at exit, takes some seconds off each chapter.
_FIRST = "import atexit, gc; gc.set_threshold(20_000); atexit.register(gc.freeze); del atexit, gc"


def execute(notebook: NotebookNode, name: str) -> None:
    """Fill in the notebook's outputs, showing progress. A cell that fails is a BookError."""
    cells, started = len(code_cells(notebook)), time.monotonic()
    tqdm.write(f"{name}: running {cells} cells")
    bar = tqdm(total=cells, desc=name, unit="cell", leave=False, disable=None)
    with bar, TemporaryDirectory() as folder:
        # With no kernel folders, Jupyter cannot pick some other Python that the user registered.
        # Sockets in the folder, unlike ports, cannot clash between notebooks that run together.
        manager = AsyncKernelManager(
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
            transport="ipc",
            ip=f"{folder}/.kernel",
        )
        client = NotebookClient(
            notebook,
            manager,
            timeout=CELL_SECONDS,
            extra_arguments=[f"--IPKernelApp.exec_lines={_FIRST}"],
            record_timing=False,
            store_widget_state=False,
            on_cell_executed=lambda **_: bar.update(),
        )
        try:
            client.execute(cwd=folder, env=_environment(), cleanup_kc=True)
        except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
            message = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip()
            raise BookError(f"{name}: {message}") from None
    tqdm.write(f"{name}: done in {time.monotonic() - started:.0f} s")


def together(runs: Iterable[Callable[[], None]], jobs: int) -> list[str]:
    """Do `jobs` of them at a time. One that fails stops no other, and its message is returned.

    The last start first: the book's first chapters are short, so no long one is left to run alone.
    """
    pool = ThreadPoolExecutor(jobs)
    try:
        futures = [pool.submit(run) for run in reversed([*runs])][::-1]
        return [str(error) for future in futures if (error := future.exception())]
    finally:
        pool.shutdown(cancel_futures=True)  # after Ctrl+C, start no more


def _environment() -> dict[str, str]:
    """This process's environment, with paths that still hold in another folder."""
    # A thread of PyTorch's that spins while it waits would take a core from another notebook.
    environment = {"OMP_WAIT_POLICY": "passive", "TQDM_DISABLE": "1", **os.environ}
    if paths := environment.get("PYTHONPATH"):
        absolute = map(os.path.abspath, paths.split(os.pathsep))
        environment["PYTHONPATH"] = os.pathsep.join(absolute)
    for name in _PATHS:
        if os.path.exists(value := environment.get(name, "")):  # a model may be a name on the Hub
            environment[name] = os.path.abspath(value)
    return environment
