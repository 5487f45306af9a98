"""Shows a learner's mistake as their own line and a message, without the package's frames."""

import dis
import inspect
import sys
import traceback
from types import TracebackType
from typing import Any

from warpup.notebook.definitions import DEFINITIONS, jit_function

_OURS = {"warpup", "triton"}
_HIDDEN = {*_OURS, "torch", *sys.stdlib_module_names}


def _package(entry: TracebackType) -> str:
    return str(entry.tb_frame.f_globals.get("__name__")).partition(".")[0]


def shorten(error: BaseException) -> None:
    """Only for an error that a `raise` in the package or Triton made: a bug keeps every frame."""
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    if not entries or _package(last := entries[-1]) not in _OURS:
        return
    raised = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    if not raised and not type(error).__module__.startswith("triton."):  # it cuts its own frames
        return
    short = None
    for entry in reversed(entries):
        if _package(entry) not in _HIDDEN:
            short = TracebackType(short, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = short
    if str(error.__cause__ or "") in str(error):  # Triton quotes the cause, and then chains it too
        error.__cause__ = None
    elif error.__cause__:
        shorten(error.__cause__)


def describe(error: BaseException, function: Any) -> str:
    """The cause of an error in the reader's `function`, and the line of theirs that it is on."""
    function = jit_function(function) or inspect.unwrap(function)
    file = getattr(getattr(function, "__code__", None), "co_filename", None)
    frames = traceback.extract_tb(error.__traceback__)
    places = [f"line {at.lineno}: {at.line}" for at in frames if at.filename == file]
    while True:  # Triton wraps an error once for each helper that it passes through
        places += _triton_line(error, getattr(function, "__globals__", {}))
        if not (hasattr(error, "node") and error.__cause__):
            break
        error = error.__cause__
    DEFINITIONS.explain(error)
    cause = getattr(error, "error_message", None) or f"{type(error).__name__}: {error}"
    return f"{cause}\n  at {places[-1]}" if places else cause


def _triton_line(error: Any, scope: dict[str, Any]) -> list[str]:
    """Triton names no function, and counts from its `def`. This counts as the cell does."""
    for function in map(jit_function, scope.values()):
        if function and function.src == getattr(error, "src", None):
            decorators = len(function.raw_src) - len(function.src.splitlines())
            index = decorators + getattr(error.node, "lineno", 1) - 1
            number, text = function.starting_line_number + index, function.raw_src[index]
            return [f"line {number}: {text.strip()}"]
    return []


def register(shell: Any) -> None:
    def show(shell: Any, kind: type, error: BaseException, _: Any, tb_offset: Any = None) -> None:
        DEFINITIONS.explain(error)
        shorten(error)
        shell.showtraceback((kind, error, error.__traceback__), tb_offset=tb_offset)

    if not shell.custom_exceptions:  # there is room for one handler, and the reader's comes first
        shell.set_custom_exc((Exception,), show)
