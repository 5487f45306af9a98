"""Physical blocks and the tables that name them, step by step, with the waste."""

from warpup.lessons.paged.widgets.block_frames import Run, Scenario
from warpup.notebook.widgets.base import Widget

BLOCK_SIZES = (2, 4, 8)
_MIXED = ((7, 4), (4, 10), (6, 8), (14, 6))
_TOO_MANY = ((13, 13), (14, 10), (18, 10))
SCENARIOS = {
    "reserved": Scenario("reserved", _MIXED, opening=4, reserve=True),
    "paged": Scenario("paged", _MIXED, opening=4),
    "samples": Scenario("three samples", ((10, 8),), opening=1, samples=3),
    "beams": Scenario("three beams", ((10, 12),), opening=1, beams=3),
    "recompute": Scenario("recompute", _TOO_MANY, opening=7),
    "swap": Scenario("swap", _TOO_MANY, opening=7, swap=True),
}


class BlockTables(Widget):
    """Offers the named scenarios, or else all of them."""

    def __init__(self, *names: str) -> None:
        if unknown := [name for name in names if name not in SCENARIOS]:
            raise ValueError(f"A scenario is one of {', '.join(SCENARIOS)}; got {unknown[0]!r}.")
        names = names or tuple(SCENARIOS)
        scenarios = {
            name: {
                "title": SCENARIOS[name].title,
                "runs": {str(n): list(Run(SCENARIOS[name], n).frames()) for n in BLOCK_SIZES},
            }
            for name in names
        }
        first = names[0]
        super().__init__(
            data={"scenarios": scenarios, "sizes": list(BLOCK_SIZES)},
            settings={"scenario": first, "size": 4, "frame": SCENARIOS[first].opening, "row": "B"},
        )
