"""Puts off Ctrl+C, or another signal, until a step that must not be cut in two has ended."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def put_off(number: signal.Signals) -> Iterator[None]:
    """A second such signal is not. Only the main thread is ever interrupted."""
    usual: Any = signal.getsignal(number)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return
    heard: list[Any] = []

    def note(*details: Any) -> None:
        heard.append(details)
        if heard[1:]:
            usual(*details)

    signal.signal(number, note)
    try:
        yield
    finally:
        signal.signal(number, usual)
    if len(heard) == 1:
        usual(*heard[0])
