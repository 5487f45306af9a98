"""`python -m warpup.book`: the commands behind the Makefile."""

import os
import re
import sys
import webbrowser
from functools import partial
from pathlib import Path
from textwrap import shorten
from typing import Annotated

import typer

from warpup.book.errors import BookError
from warpup.book.execute import execute, together
from warpup.book.export import export, write_unless_edited
from warpup.book.layout import Book
from warpup.book.serve import server

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
Root = Annotated[Path, typer.Option(help="The folder that holds _config.yml.")]
Chapter = Annotated[str, typer.Option(help="Run this chapter alone, such as 'flash'.")]


@app.command("build")
def build_site(root: Root = Path(), chapter: Chapter = "") -> None:
    """Run the chapters and write the site to _build/html."""
    from warpup.book.build import build  # the other commands must work without Sphinx

    book = Book(root)
    build(book, chapter)
    print(f"The site is in {book.site}")


@app.command("serve")
def serve_site(root: Root = Path(), port: int = 8000) -> None:
    """Serve the built site, and open it if there is a desktop."""
    try:
        site = server(Book(root).site, port)
    except (OSError, OverflowError) as error:
        raise BookError(f"Cannot serve on port {port}: {error}. Choose another.") from None
    with site:
        url = f"http://127.0.0.1:{site.server_port}/"
        print(f"The book is at {url} (Ctrl+C stops it)")
        if sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:
            webbrowser.open(url)
        site.serve_forever()


@app.command("export")
def export_notebooks(root: Root = Path()) -> None:
    """Write the notebooks to notebooks/, keeping any that you have edited."""
    book = Book(root)
    for page, notebook in export(book, together=True).items():
        try:
            written = write_unless_edited(notebook, book.root / page.notebook)
        except OSError as error:
            raise BookError(f"{page.notebook} is left as it was: {error}") from None
        if not written:
            print(f"Kept your edits in {page.notebook}. Rename or delete it to get a new copy.")


@app.command("run")
def run_notebooks(
    root: Root = Path(),
    chapter: Chapter = "",
    jobs: Annotated[int, typer.Option(min=1, help="Notebooks to run at once.")] = 1,
) -> None:
    """Run the exported notebooks from top to bottom, outside the checkout."""
    book = Book(root)
    chosen = book.select(chapter)
    notebooks = {page.notebook: each for page, each in export(book).items() if page in chosen}
    runs = {name: partial(execute, each, name) for name, each in notebooks.items()}
    failures = together(runs.values(), jobs)
    # One notebook's engine takes most of the card, and each library has its own error for that.
    while failures and jobs > 1:
        jobs = max(jobs // 4, 1)
        company = "alone" if jobs == 1 else f"as one of {jobs}"
        names = [each.partition(": ")[0] for each in failures]
        for name, failure in zip(names, failures, strict=True):
            print(f"{name}: failed beside others, and will run {company}. {_cause(failure)}")
        failures = together([runs[name] for name in names], jobs)
    summary = f"notebooks: {len(runs) - len(failures)} passed, {len(failures)} failed"
    if failures:
        raise BookError("\n\n".join([*failures, summary]))
    print(summary)


def _cause(failure: str) -> str:
    """The last exception's first line. CUDA's errors go on with advice that suits any of them."""
    raised = re.findall(r"^\w+: .*", failure, re.MULTILINE)
    return shorten(raised[-1] if raised else failure.splitlines()[-1], 160)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    try:
        app(prog_name="python -m warpup.book")
    except BookError as error:
        sys.exit(str(error))
