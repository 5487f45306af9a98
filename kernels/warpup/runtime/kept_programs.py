"""Keeps the simulator's programs of the kernels that ran last. Each takes megabytes."""

import threading
from collections.abc import Callable
from weakref import WeakKeyDictionary

from warpup.runtime.collector import collector_paused
from warpup.simulator.program import Program
from warpup.simulator.values import Array

MAX_STEPS = 100_000  # in all, at about 5 KB each

_lock = threading.RLock()
_recent: WeakKeyDictionary["KeptProgram", Program] = WeakKeyDictionary()  # the last used is last


class KeptProgram:
    """Makes its program again if that was dropped, with the same __device__ variables."""

    def __init__(self, make: Callable[[], Program]) -> None:
        self._make = make
        self._statics: list[Array] | None = None

    def get(self) -> Program:
        with _lock:
            _recent[self] = program = _recent.pop(self, None) or self._made()
            return program

    def _made(self) -> Program:
        with collector_paused():  # it makes many objects, and keeps nearly all
            program = self._make()
        self._statics = self._statics or [*program.statics.values()]
        program.statics = dict(zip(program.statics, self._statics, strict=True))
        steps = sum(len(each.steps) for each in (*_recent.values(), program))
        while _recent and steps > MAX_STEPS:
            steps -= len(_recent.pop(next(iter(_recent))).steps)
        return program
