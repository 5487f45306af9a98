"""Reads a page and fills in what it takes from the package. The site and the export share this."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from jupytext.myst import MystMetadataParsingError, myst_to_notebook
from nbformat import NotebookNode, v4

from warpup.book import myst
from warpup.book.errors import BookError
from warpup.book.exercise_cells import exercise_cells
from warpup.book.layout import Book, Page
from warpup.book.listings import Listing, diff

_VERBATIM = {"code", "code-block", "math", "raw"}  # directives whose bodies are not Markdown
_NOT_A_FENCE = re.compile(r"^ *```+\{.*", re.MULTILINE)


def recorded_figure(key: str) -> str:
    from warpup.lessons.catalogue import figure  # loads torch, so only when a page asks

    return figure(key)


def expand(book: Book, page: Page, figure: Callable[[str], str] = recorded_figure) -> NotebookNode:
    """The page as a notebook, with none of the book's own directives, options and roles left."""
    try:
        notebook = myst_to_notebook(book.read(page.source), add_source_map=True)
    except MystMetadataParsingError as error:
        raise BookError(f"{page.source}: {error}") from None
    _split_at_exercises(page, notebook)
    expander = _Expander(book.package, figure)
    for index, cell in enumerate(notebook.cells):
        with located(page, notebook, index):
            if cell.cell_type == "markdown":
                cell.source = expander.markdown(cell.source)
            elif "load" in cell.metadata:
                cell.source = expander.load(str(cell.metadata.pop("load")), cell.source)
    notebook.metadata.pop("jupytext", None)
    notebook.metadata.pop("jupyter", None)
    notebook.metadata.update(
        kernelspec={"name": "python3", "display_name": "Python 3", "language": "python"},
        language_info={"name": "python", "pygments_lexer": "ipython3"},
    )
    return notebook


def code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


@contextmanager
def located(page: Page, notebook: NotebookNode, index: int) -> Iterator[None]:
    """Start the message of any BookError with the file and the line where this cell begins."""
    try:
        yield
    except BookError as error:
        is_text = notebook.cells[index].cell_type == "markdown"
        line = notebook.metadata.source_map[index] + is_text
        raise BookError(f"{page.source}:{line}: {error}") from None


def _split_at_exercises(page: Page, notebook: NotebookNode) -> None:
    """An exercise has code cells, so it cuts the text cell that it stands in."""
    cells, lines, numbers = [], [], count(1)
    for index, cell in enumerate(notebook.cells):
        is_text = cell.cell_type == "markdown"
        for offset, piece in myst.split(cell.source, "exercise") if is_text else [(0, cell.source)]:
            if isinstance(piece, myst.Directive):
                with located(page, notebook, index):
                    made = exercise_cells(piece, next(numbers), page.lesson)
            else:
                made = [cell if piece == cell.source else v4.new_markdown_cell(piece)]
            cells += made
            lines += [notebook.metadata.source_map[index] + offset] * len(made)
    notebook.cells, notebook.metadata.source_map = cells, lines


@dataclass(frozen=True)
class _Expander:
    package: Path
    figure: Callable[[str], str]

    def load(self, name: str, body: str) -> str:
        if body.strip():
            raise BookError(f"a cell with ':load: {name}' must be empty")
        path, _, instance = name.partition(" ")  # a template's, such as gelu<float>
        listing = Listing.read(self.package, path)
        magic = f"%%cuda {instance}".rstrip()
        return f"{magic}\n{listing.text}" if listing.language == "cuda" else listing.text

    def markdown(self, text: str) -> str:
        return myst.rewrite(text, self._directive, self._prose)

    def _prose(self, text: str) -> str:
        if broken := _NOT_A_FENCE.search(text):  # its closing fence would swallow the next cell
            raise BookError(f"{broken[0]}: a title with backticks needs a ::: fence")
        return myst.rewrite_roles(text, self._role)

    def _role(self, name: str, key: str) -> str | None:
        if name != "recorded":
            return None
        try:
            return myst.escape(self.figure(key))
        except KeyError as error:
            raise BookError(f"no recorded figure has the key {key!r} ({error})") from None

    def _directive(self, directive: myst.Directive) -> str:
        if directive.name == "step-diff":
            return self._step_diff(directive)
        if directive.name == "step-lines":
            return self._step_lines(directive)
        if directive.name == "exercise":
            raise BookError(f"{{exercise}} {directive.argument} cannot be inside another block")
        if directive.name in _VERBATIM:
            return str(directive)
        argument, body = self._prose(directive.argument), self.markdown(directive.body)
        return str(replace(directive, argument=argument, body=body))

    def _step_diff(self, directive: myst.Directive) -> str:
        old, new = self._listings(directive, count=2, options={"function"})
        match directive.options.get("function", "").split():
            case []:
                old, new = old.without_docstring(), new.without_docstring()
            case [_] | [_, _] as names:
                old, new = old.function(names[0]), new.function(names[-1])
            case _:
                raise BookError(":function: takes one name, or the old name and the new")
        return myst.fenced("diff", diff(old, new))

    def _step_lines(self, directive: myst.Directive) -> str:
        (listing,) = self._listings(directive, count=1, options={"from", "to"})
        if not directive.options.get("from"):
            raise BookError(f"{{step-lines}} {listing.name} needs ':from: some text'")
        lines = listing.between(directive.options["from"], directive.options.get("to"))
        return myst.fenced(listing.language, lines)

    def _listings(self, directive: myst.Directive, count: int, options: set[str]) -> list[Listing]:
        names = directive.argument.split()
        if len(names) != count or directive.body or directive.options.keys() - options:
            allowed = " and ".join(f":{option}:" for option in sorted(options))
            raise BookError(
                f"{{{directive.name}}} {directive.argument}: "
                f"expected {count} file name(s), no body, and no options but {allowed}"
            )
        return [Listing.read(self.package, name) for name in names]
