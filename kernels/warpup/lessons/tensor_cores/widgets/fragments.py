"""Which lane of a warp holds which element, for `mma` and `ldmatrix`."""

from dataclasses import asdict, dataclass

from warpup.notebook.widgets.base import Widget

SIDE = 8  # every operand is made of 8 x 8 squares

# A lane, and its register as the kernels write it: a[1]. The PTX manual's a1 is an element.
Cell = tuple[int, str]
Grid = list[list[Cell]]


def _lane(row: int, column: int) -> int:
    return 4 * (row % SIDE) + column % SIDE // 2


def left_operand(depth: int) -> Grid:
    return [
        [(_lane(m, k), f"a[{m // SIDE + 2 * (k // SIDE)}]") for k in range(depth)]
        for m in range(16)
    ]


def right_operand(depth: int) -> Grid:
    return [[(_lane(n, k), f"b[{k // SIDE}]") for n in range(SIDE)] for k in range(depth)]


def result() -> Grid:
    return [
        [(_lane(m, n), f"c[{n % 2 + 2 * (m // SIDE)}]") for n in range(SIDE)] for m in range(16)
    ]


def received(*, trans: bool) -> Grid:
    """16 keys by 16 features, as steps/ldmatrix.cu loads them: K plainly, and V with `.trans`."""

    def cell(row: int, column: int) -> Cell:
        return _lane(row, column), f"b[{column // SIDE + 2 * (row // SIDE)}]"

    return [[cell(d, key) if trans else cell(key, d) for d in range(16)] for key in range(16)]


def pointed_at(*, trans: bool) -> Grid:
    """The same 16 keys in two pieces each, with the lane that gives each piece's address."""
    return [
        [(SIDE * int(name[2]) + key % SIDE, name) for _, name in row[::SIDE]]
        for key, row in enumerate(received(trans=trans))
    ]


@dataclass
class Panel:
    title: str
    colour: str
    cells: Grid
    verb: str  # begins the sentence about the chosen lane, if there is one
    axes: tuple[str, str] = ("row", "column")
    span: int = 1  # elements in a cell


def _product(depth: int) -> list[Panel]:
    return [
        Panel("A", "wu-q", left_operand(depth), "In A it holds"),
        Panel("B", "wu-k", right_operand(depth), "In B it holds"),
        Panel("C", "wu-s", result(), "In C it holds"),
    ]


def _load(name: str, colour: str, *, trans: bool) -> list[Panel]:
    axes = ("key", "feature")
    return [
        Panel(f"{name}: who points", colour, pointed_at(trans=trans), "It points to", axes, SIDE),
        Panel(f"{name}: who receives", colour, received(trans=trans), "It receives", axes),
    ]


VIEWS = {
    "m16n8k16": _product(16),
    "m16n8k8": _product(8),
    "scores to weights": [
        Panel("left result", "wu-s", result(), "In each result it holds"),
        Panel("right result", "wu-s", result(), ""),
        Panel("P: the next A", "wu-s", left_operand(16), "In P it needs"),
    ],
    "ldmatrix": _load("K", "wu-k", trans=False),
    "ldmatrix.trans": _load("V", "wu-v", trans=True),
}


class Fragments(Widget):
    """Offers the named VIEWS, or all of them, and starts with the first."""

    def __init__(self, *views: str) -> None:
        if unknown := set(views) - set(VIEWS):
            raise ValueError(f"The views are {', '.join(VIEWS)}; got {', '.join(sorted(unknown))}.")
        shown = {name: [asdict(panel) for panel in VIEWS[name]] for name in views or VIEWS}
        super().__init__(
            data={"views": shown}, settings={"view": next(iter(shown)), "text": "lane", "lane": 5}
        )
