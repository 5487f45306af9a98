"""The one style of the book's static figures, and how they become SVG and files.

A figure is drawn in black on white. As SVG in a page it has no background, and whatever is black
takes the colour of the page's text, so the same drawing serves a light and a dark theme. Nothing
here imports pyplot, or leaves a setting of matplotlib's changed.
"""

import io
import re
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import cast
from xml.dom import minidom

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from warpup.measure.files import replacing

BLUE, ORANGE, GREEN, PURPLE, RED = "#0072b2", "#e69f00", "#009e73", "#a35fb0", "#d55e00"
WIDTH, HEIGHT = 4.2, 3.2  # inches: so narrow that a phone shows type of 10 points at 10 pixels
LINE, LETTERS = 0.175, 56  # of small type: the inches of a line, and its length
PIXELS_AN_INCH = 108  # where there is room
SUFFIXES = (".svg", ".png", ".pdf", ".html")


class _SelfShowing(Axes):
    """As a cell's last line they show their figure, which otherwise only pyplot would do."""

    def _repr_html_(self) -> str:
        return svg(figure_of(self))


def figure_of(plot: Axes | Figure) -> Figure:
    return cast(Figure, plot.get_figure(root=True))


def new_figure(height: float = HEIGHT) -> Figure:
    return Figure(figsize=(WIDTH, height), layout="constrained", facecolor="white")


def new_axes(height: float = HEIGHT) -> Axes:
    return styled(new_figure(height).add_subplot(axes_class=_SelfShowing))


def styled(ax: Axes) -> Axes:
    ax.set_prop_cycle(color=[GREEN, PURPLE, RED, BLUE, ORANGE])  # the last two are the roofs'
    ax.set_facecolor("white")
    ax.spines[:].set_visible(False)
    ax.tick_params(which="both", length=0, pad=6, labelcolor="black", labelsize=10)
    for label in (ax.xaxis.label, ax.yaxis.label):
        label.set(color="black", size=10)
    ax.grid(color="grey", alpha=0.35, linewidth=0.6)
    ax.set_axisbelow(True)
    return ax


def write_lines(panel: SubFigure, lines: Sequence[str]) -> None:
    """Text as it is, dollars included, in a panel that is `lines_height(lines)` tall."""
    for row, line in enumerate(lines, 1):
        y = 1 - row * LINE / lines_height(lines)
        panel.text(0.02, y, printable(line), color="black", size=9, parse_math=False, usetex=False)


def lines_height(lines: Sequence[str]) -> float:
    return LINE * (len(lines) + 0.6)


def printable(text: str) -> str:
    """With control characters spelled out, as neither XML nor a font has them."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def svg(
    figure: Figure,
    description: str = "",
    *,
    width: str | None = None,
    titles: Mapping[str, str] | None = None,
    paper: bool = False,
) -> str:
    """An element for a page. `description` is for screen readers, and `titles` are tooltips, by
    an artist's gid. With `paper` it keeps black and white, for a file whose viewer is unknown."""
    drawn = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):  # text as text, and not as outlines
        figure.savefig(drawn, format="svg", transparent=True)
    document = minidom.parseString(drawn.getvalue())
    (root,) = document.getElementsByTagName("svg")
    for node in root.getElementsByTagName("*"):
        if node.tagName in ("metadata", "style"):  # its one rule would apply to the whole page
            cast(minidom.Element, node.parentNode).removeChild(node)
        elif style := node.getAttribute("style"):
            node.setAttribute("style", _themed(node, style))
    for group in root.getElementsByTagName("g"):
        if title := (titles or {}).get(group.getAttribute("id")):
            tooltip = group.insertBefore(document.createElement("title"), group.firstChild)
            tooltip.appendChild(document.createTextNode(printable(title)))
        if group.hasAttribute("id"):  # the next figure on the page has the same ones
            group.removeAttribute("id")
    root.removeAttribute("height")
    colours = "color: black; background: white; " if paper else ""
    for name, value in {
        "width": width or str(round(PIXELS_AN_INCH * figure.get_figwidth())),
        "role": "img",
        "aria-label": printable(description or _description(figure)),
        "fill": "currentColor",  # matplotlib gives no fill to what is black
        "stroke-linejoin": "round",
        "style": f"{colours}max-width: 100%; height: auto",
    }.items():
        root.setAttribute(name, value)
    return root.toxml()


def _themed(node: minidom.Element, style: str) -> str:
    if node.tagName == "text":  # the parts of a formula are placed one by one, and keep their font
        style = re.sub(
            r"font-family: 'DejaVu Sans'[^;]*", "font-family: system-ui, sans-serif", style
        )
    owner = node.parentNode and node.parentNode.parentNode
    if isinstance(owner, minidom.Element) and owner.getAttribute("id").startswith("legend_"):
        style = style.replace("fill: #ffffff", "fill: none")
    return style.replace("#000000", "currentColor")


def _description(figure: Figure) -> str:
    labelled = (ax for ax in figure.axes if ax.get_xlabel() and ax.get_ylabel())
    return "; ".join(f"{ax.get_ylabel()} against {ax.get_xlabel()}" for ax in labelled) or "A plot"


def page(title: str, body: str) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta name="color-scheme" content="light dark"><title>{escape(title)}</title>'
        f'<body style="font-family: system-ui, sans-serif">{body}</body></html>\n'
    )


def save(figure: Figure, path: Path, description: str = "") -> None:
    """As one of SUFFIXES."""
    suffix = path.suffix.lower()
    with replacing(path) as draft:
        if suffix == ".html":
            draft.write_text(page(description, svg(figure, description)), encoding="utf-8")
        elif suffix == ".svg":
            draft.write_text(svg(figure, description, paper=True), encoding="utf-8")
        else:
            drawn = io.BytesIO()  # the PDF writer hides the cause of a failed write
            figure.savefig(drawn, format=suffix[1:], dpi=300)
            draft.write_bytes(drawn.getvalue())
