"""The simulator's counts beside the hardware's."""

from collections.abc import Sequence

from warpup.basics.launching import STEPS
from warpup.lessons.first_kernels.cases import SMALL, sizes
from warpup.lessons.first_kernels.cells import check_known
from warpup.measure import recordings
from warpup.measure.counters import Comparison, comparisons
from warpup.measure.recordings import Recording
from warpup.notebook.html import Output, table
from warpup.runtime.target import simulate


def compare(family: str, recording: Recording) -> list[Comparison]:
    """Simulate each step now, and set its counts beside the hardware's."""
    case, result = SMALL[family], []
    for step in STEPS[family]:
        (row,) = recording.where(size="small", case=family, name=step)
        with simulate("sm_80") as profile:
            case.step(step)(*case.inputs("cpu"))
        result += comparisons(step, profile, row)
    return result


def _error_text(simulated: int, counted: int) -> str:
    if simulated == counted:
        return "nothing"
    if not counted:
        return "not counted"
    error = simulated / counted - 1
    return f"{error:+.1%}" if abs(error) >= 0.001 else "under 0.1%"


def comparison_table(title: str, found: Sequence[Comparison], setting: str, source: str) -> Output:
    lines = [
        [
            f"{each.step}: {each.counter.replace('_', ' ')}{' ⚑' if each.flagged else ''}",
            each.simulated,
            each.counted,
            _error_text(each.simulated, each.counted),
        ]
        for each in found
    ]
    flags = "⚑ marks a count with a flagged line in it. " * any(c.flagged for c in found)
    heading = [title, "simulator", "hardware", "simulator is off by"]
    return table(heading, lines, f"For {setting}. {flags}{source}")


def agreement(family: str) -> Output:
    """The simulator's counts beside the hardware's, for every step at a small size."""
    check_known(family, SMALL)
    result = recordings.load("counters")
    found = compare(family, result)
    setting = sizes({"shapes": SMALL[family].shapes})
    return comparison_table(family, found, setting, result.provenance())
