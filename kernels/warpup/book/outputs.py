"""The outputs that the site shows, kept from one build to the next while they are still true.

jupyter-cache looks at a notebook's code alone, and would miss a change to the package.
"""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Container, Mapping
from functools import partial
from importlib.metadata import distributions

from nbformat import NotebookNode, from_dict, v4

from warpup.book.dependencies import Lessons
from warpup.book.errors import BookError
from warpup.book.execute import execute, together
from warpup.book.expand import code_cells
from warpup.book.layout import Book, Page
from warpup.measure.files import replacing

JOBS = 2  # chapters that run at once
_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
_NOT_RUN = (
    "```{warning}\nThis build ran another chapter alone, so the cells here have no output. "
    "`make book` runs them all.\n```"
)


def world() -> list[object]:
    """Everything but code that a cell's output can depend on."""
    settings = [name for name in os.environ if name.startswith(("WARPUP_", "CUDA_VISIBLE_"))]
    return [
        sorted((name, os.environ[name]) for name in settings),
        sys.version,
        sorted({f"{package.name} {package.version}" for package in distributions()}),
    ]


class Outputs:
    def __init__(self, book: Book) -> None:
        self._folder = book.output / "outputs"
        self._world, self._lessons = world(), Lessons(book.package)

    def fill_all(self, notebooks: Mapping[Page, NotebookNode], chosen: Container[Page]) -> None:
        """A chapter that takes timings has the machine to itself. With a GPU, nearly all do."""
        from warpup.runtime.toolchain import installed_card  # loads torch

        card = installed_card()
        runs: dict[int, list[Callable[[], None]]] = {JOBS: [], 1: []}
        for page, notebook in notebooks.items():
            run = partial(self.fill, page, notebook, run=page in chosen)
            runs[1 if card or _times_the_cpu(notebook) else JOBS].append(run)
        if failures := [text for jobs, group in runs.items() for text in together(group, jobs)]:
            raise BookError("\n\n".join(failures))

    def fill(self, page: Page, notebook: NotebookNode, *, run: bool) -> None:
        """Give the notebook its kept outputs. If they are stale, run it, or else say so in it."""
        cells = code_cells(notebook)
        if not cells:
            return
        code = [(cell.source, cell.metadata.get("tags")) for cell in cells]
        package = self._lessons.fingerprint(cell.source for cell in cells)
        key = hashlib.sha256(json.dumps([self._world, package, code]).encode()).hexdigest()[:16]
        path = self._folder / page.name / f"{key}.json"
        if path.exists():
            print(f"{page.source}: unchanged")
        elif run:
            execute(notebook, page.source)
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as draft:  # an interrupted write must not look complete
                draft.write_text(json.dumps([_for_site(cell.outputs) for cell in cells]))
            for stale in set(path.parent.glob("*.json")) - {path}:
                stale.unlink()
        else:
            print(f"{page.source}: left without output")
            index = notebook.cells.index(cells[0])
            notebook.cells.insert(index, v4.new_markdown_cell(_NOT_RUN))
            notebook.metadata.source_map.insert(index, notebook.metadata.source_map[index])
            return
        for cell, outputs in zip(cells, json.loads(path.read_text()), strict=True):
            cell.outputs = from_dict(outputs)


def _times_the_cpu(notebook: NotebookNode) -> bool:
    return any("times-the-cpu" in cell.metadata.get("tags", ()) for cell in notebook.cells)


def _for_site(outputs: list[NotebookNode]) -> list[NotebookNode]:
    """Keep a widget's HTML, not its live view. One with no HTML (a progress bar) is dropped."""
    kept = []
    for output in outputs:
        data = output.get("data", {})
        if data.pop(_WIDGET_VIEW, None) is None or "text/html" in data:
            kept.append(output)
    return kept
