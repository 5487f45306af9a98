"""The losses of several training runs, and how far each is from the first."""

import math
from collections.abc import Mapping, Sequence

from warpup.notebook.widgets.base import Widget

MOST_RUNS = 4  # there are no more colours


class LossCurves(Widget):
    def __init__(self, runs: Mapping[str, Sequence[float]]) -> None:
        """`runs` has a loss for each step, by the run's name. The first is the reference."""
        lengths = [len(losses) for losses in runs.values()]
        if not 2 <= len(runs) <= MOST_RUNS or len(set(lengths)) != 1 or lengths[0] < 2:
            raise ValueError(
                f"LossCurves needs 2 to {MOST_RUNS} runs of one length, which is at least 2; "
                f"got the lengths {lengths}."
            )
        curves = [
            # JSON has no NaN, which is what a run with wrong gradients often ends in.
            {"name": name, "losses": [float(x) if math.isfinite(x) else None for x in losses]}
            for name, losses in runs.items()
        ]
        super().__init__(data={"curves": curves}, settings={"view": "loss", "step": lengths[0] - 1})
