"""A program's own process, which never outlives the run."""

import codecs
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from warpup.runtime.signals import put_off

# For a cell, which has no terminal to absorb its output or to stop it from.
CELL_SECONDS = 60.0  # not counting the simulator's
CELL_BYTES = 2**20


class ProgramError(RuntimeError):
    """A program failed, or was stopped."""


class Process:
    """It has this process's standard files, or in a cell no input, and `sys.stdout` for output."""

    def __init__(
        self,
        command: Sequence[str | Path],
        environment: Mapping[str, str],
        files: Sequence[int] = (),
        *,
        in_cell: bool,
    ) -> None:
        self._in_cell, self._seconds, self._bytes = in_cell, 0.0, 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        with ExitStack() as interrupted:
            with put_off(signal.SIGINT), put_off(signal.SIGTERM):
                self._child = subprocess.Popen(
                    command,
                    env=os.environ | environment,
                    pass_fds=files,
                    stdin=subprocess.DEVNULL if in_cell else None,
                    stdout=subprocess.PIPE if in_cell else None,
                    stderr=subprocess.STDOUT if in_cell else None,
                    start_new_session=in_cell,  # or it stays with the terminal, to read from it
                )
                interrupted.push(self)
            interrupted.pop_all()
        self._pipes = [self._child.stdout] if self._child.stdout else []

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *error: object) -> None:
        with self._child, suppress(ProcessLookupError):
            if self._in_cell:
                os.killpg(self._child.pid, signal.SIGKILL)
            self._child.kill()

    def _relay(self) -> None:
        data = os.read(self._pipes[0].fileno(), 2**16)
        if not data:
            self._pipes.clear()
        self._bytes += len(data)
        if self._bytes > CELL_BYTES:
            raise ProgramError(f"The program was stopped after printing {CELL_BYTES:,} bytes.")
        sys.stdout.write(self._decoder.decode(data, final=not data))

    def wait_for(self, channel: socket.socket | None) -> bool:
        """Until `channel` can be read. False if the program ends first."""
        while True:
            start, ended = time.monotonic(), self._child.poll() is not None
            waiting: list[Any] = [*self._pipes, *filter(None, [channel])]
            ready, _, _ = select.select(waiting, [], [], 0 if ended else 0.05)
            self._seconds += time.monotonic() - start
            if self._in_cell and self._seconds > CELL_SECONDS:
                raise ProgramError(f"The program was stopped after {CELL_SECONDS:g} seconds.")
            if self._pipes and self._pipes[0] in ready:
                self._relay()
            elif ready or ended:
                return bool(ready)

    def finish(self) -> int:
        """The exit status, or minus the number of the signal that ended it."""
        self.wait_for(None)
        return self._child.wait()
