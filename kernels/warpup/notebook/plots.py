"""A reader's own plots in the book's style. They need no `warpup.setup()`, and no pyplot."""

from html import escape

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from warpup.measure import plotting
from warpup.notebook.html import Output


def axes(height: float = plotting.HEIGHT, **settings: object) -> Axes:
    """Empty axes in a figure of their own. `height` is in inches, and `settings` go to `set`."""
    ax = plotting.new_axes(height)
    ax.set(**settings)
    return ax


def show(plot: Axes | Figure, caption: str = "") -> Output:
    """A cell's output, which follows the page's light or dark theme and fits its width."""
    figure = plotting.figure_of(plot)
    note = f'<p class="wu-note">{escape(caption)}</p>' if caption else ""
    return Output(plotting.svg(figure) + note, caption or repr(figure))
