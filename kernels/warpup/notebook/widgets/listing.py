"""A kernel's source beside what the compiler made of each line."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from warpup.notebook.widgets.base import Widget
from warpup.runtime.compiled import Compiled, listings


class Listing(Widget):
    """`kernels` is one compiled kernel, or several builds of one source under their labels.

    The line that is chosen at first is the first to contain `line`, or else the one with most SASS.
    """

    def __init__(self, kernels: Compiled | Mapping[str, Compiled], line: str | None = None) -> None:
        if isinstance(kernels, Compiled):
            kernels = {kernels.arch: kernels}
        source = next(iter(kernels.values())).source.lines
        if any(compiled.source.lines != source for compiled in kernels.values()):
            raise ValueError("A Listing's kernels must all be compiled from the same source.")
        index = {at: position for position, at in enumerate(source)}

        builds: dict[str, Any] = {}
        counts: Counter[int] = Counter()
        for name, compiled in kernels.items():
            levels = {
                level: [(text, index.get(at, -1)) for text, at in rows]
                for level, rows in listings(compiled).items()
            }
            counts.update(position for _, position in levels["SASS"] if position >= 0)
            builds[name] = {"summary": repr(compiled), "levels": levels}

        wanted = [p for p, at in enumerate(source) if line is not None and line in at.text]
        chosen = (wanted or [position for position, _ in counts.most_common(1)] or [0])[0]
        super().__init__(
            data={"source": [(at.number, at.text) for at in source], "builds": builds},
            settings={"build": next(iter(builds)), "level": "SASS", "line": chosen, "all": False},
        )
