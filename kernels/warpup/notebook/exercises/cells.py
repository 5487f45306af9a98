"""What an exercise's cells call: the check of a reader's code, and the box for a number."""

import inspect
from html import escape
from types import ModuleType
from typing import Any

from warpup.notebook.definitions import DEFINITIONS
from warpup.notebook.exercises.kinds import Coding, Prediction, find
from warpup.notebook.exercises.marking import Verdict, mark
from warpup.notebook.html import Output
from warpup.notebook.widgets.prediction import PredictionBox
from warpup.runtime.cuda_kernel import CudaKernel

_MESSAGE = "font:12.5px/1.5 var(--mono);margin-top:8px;overflow-wrap:anywhere;white-space:pre-wrap"


def check_exercise(exercises: ModuleType, name: str, kernel: Any) -> Output:
    """Run `kernel` on the simulator, and say whether it solves the exercise, or else why not."""
    exercise = find(exercises, name)
    if not isinstance(exercise, Coding):
        raise TypeError(f"The exercise {name!r} asks for a number: use predict.")
    problem = DEFINITIONS.problems.get(exercise.function)
    verdict = Verdict(False, problem) if problem else mark(exercise, kernel)
    message = f'<div style="{_MESSAGE}">{escape(verdict.message)}</div>'
    if verdict.passed:
        colour, title, message = "wu-v", f"Solved. {verdict.message}", ""
    elif not problem and _is_untouched(exercise, kernel):  # folded: it may give the answer away
        colour, title = "wu-grey", "Not solved yet. Edit the cell above, and run both again."
        summary = (
            '<summary style="cursor:pointer;line-height:24px">What the check says now</summary>'
        )
        message = f'<details style="margin:6px 0 0">{summary}{message}</details>'
    else:
        colour, title = "wu-bad", "Not right yet."
    return Output(
        '<div class="wu-legend" style="font-size:14px;margin:0">'
        f'<span><i class="{colour}"></i><strong>{title}</strong></span></div>{message}',
        title if verdict.passed else f"{title}\n{verdict.message}",
    )


def predict(exercises: ModuleType, name: str) -> PredictionBox:
    exercise = find(exercises, name)
    if not isinstance(exercise, Prediction):
        raise TypeError(f"The exercise {name!r} asks for code: use check_exercise.")
    return PredictionBox(exercise)


def _is_untouched(exercise: Coding, kernel: Any) -> bool:
    try:
        is_cuda = isinstance(kernel, CudaKernel)
        text = kernel.source if is_cuda else inspect.getsource(getattr(kernel, "fn", kernel))
    except (OSError, TypeError):
        return False
    return text.strip() in exercise.source.skeleton
