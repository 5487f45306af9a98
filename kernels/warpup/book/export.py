"""Makes the notebooks that readers download: plain Jupyter, with a first cell that installs."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from string import Template

import nbformat
from nbformat import NotebookNode, v4

from warpup.book.citations import References
from warpup.book.expand import code_cells, expand, located, recorded_figure
from warpup.book.layout import Book, Page
from warpup.book.links import Links
from warpup.book.plain import PlainMarkdown
from warpup.measure.files import replacing


def export(
    book: Book, figure: Callable[[str], str] = recorded_figure, *, together: bool = False
) -> dict[Page, NotebookNode]:
    """A notebook for each page that has code. Those that will lie `together` in a folder link to
    each other, and so the other pages get notebooks too."""
    links, references = Links(book, to_notebooks=together), References(book)
    notebooks = {}
    for page in book.pages:
        expanded = expand(book, page, figure)
        if together or code_cells(expanded):
            notebooks[page] = _notebook(book, expanded, PlainMarkdown(page, links, references))
    return notebooks


def install_cell(book: Book) -> str:
    template = Template(Path(__file__).with_name("install_cell.txt").read_text(encoding="utf-8"))
    return template.substitute(
        build=json.dumps(book.fingerprint),
        wheel=json.dumps(Path(book.wheel).name),
        url=json.dumps(book.address.on_site(book.wheel)) if book.address else "None",
    ).rstrip()


def write(notebook: NotebookNode, path: Path) -> None:
    """An old copy is replaced only by a whole new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        nbformat.write(notebook, draft)


def write_unless_edited(notebook: NotebookNode, path: Path) -> bool:
    """Bring the copy at `path` up to date. If a reader has edited it, leave it and return False."""
    if path.exists():
        try:
            copy = nbformat.read(path, as_version=4)
        except (ValueError, AttributeError, nbformat.ValidationError):  # damaged, or a later format
            return False
        if _digest(copy) != copy.metadata.get("warpup", {}).get("exported"):
            return False
        if _digest(copy) == _digest(notebook):
            return True  # current already, and it may hold the reader's outputs
    write(notebook, path)
    return True


def _notebook(book: Book, expanded: NotebookNode, plain: PlainMarkdown) -> NotebookNode:
    cells = [v4.new_code_cell(install_cell(book), id="install")] if code_cells(expanded) else []
    for index, cell in enumerate(expanded.cells):
        if cell.cell_type == "code":
            tags = {"tags": cell.metadata.tags} if "tags" in cell.metadata else {}
            cells.append(v4.new_code_cell(cell.source, id=f"cell-{index}", metadata=tags))
        else:
            with located(plain.page, expanded, index):
                cells.append(v4.new_markdown_cell(plain.convert(cell.source), id=f"cell-{index}"))
    notebook = v4.new_notebook(cells=cells)
    notebook.metadata.update(
        kernelspec=expanded.metadata.kernelspec,
        language_info=expanded.metadata.language_info,
        accelerator="GPU",  # Colab then starts on a GPU
        colab={"gpuType": "T4"},
        warpup={"exported": _digest(notebook)},
    )
    return notebook


def _digest(notebook: NotebookNode) -> str:
    sources = [cell.source for cell in notebook.cells if cell.source]
    return hashlib.sha256(json.dumps(sources).encode()).hexdigest()[:16]
