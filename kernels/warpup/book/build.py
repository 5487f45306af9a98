"""Builds the site with Jupyter Book."""

import hashlib
from pathlib import Path
from tempfile import TemporaryDirectory

from jupyter_book.sphinx import build_sphinx

from warpup.book.accessibility import mend_markup
from warpup.book.errors import BookError
from warpup.book.layout import Book
from warpup.book.outputs import world

_SOURCES = ("_*.yml", "pyproject.toml", "README.md", "LICENSE", "chapters/**/*", "assets/**/*")


def _digest(book: Book, chapter: str) -> str:
    """Of all that the site is made from. The README and the licence go into its wheel."""
    digest = hashlib.sha256(repr((world(), book.fingerprint, book.address, chapter)).encode())
    for path in sorted(path for pattern in _SOURCES for path in book.root.glob(pattern)):
        if path.is_file():
            digest.update(repr((path.relative_to(book.root), path.read_bytes())).encode())
    return digest.hexdigest()


def build(book: Book, chapter: str = "") -> None:
    """Replace the site with a new one, or leave it alone if there is any error or warning.

    After any change Sphinx starts from nothing, so no removed page lingers and no warning is shown
    only once. Running the cells is what takes long, and their outputs are kept.
    """
    stamp, digest = book.site / ".digest", _digest(book, chapter)
    if stamp.exists() and stamp.read_text() == digest:
        print("Nothing has changed.")
        return
    book.output.mkdir(exist_ok=True)
    with TemporaryDirectory(prefix="draft-", dir=book.output) as folder:
        draft = Path(folder) / "html"
        failure = build_sphinx(
            book.root,
            draft,
            noconfig=True,
            path_config=book.root / "_config.yml",
            confoverrides={"warpup_chapter": chapter, "latex_individualpages": False},
            warningiserror=True,
            keep_going=True,
            quiet=True,
        )
        if failure:
            raise BookError("The site was not built: see above. Warnings count as errors.")
        mend_markup(draft)
        (draft / stamp.name).write_text(digest)
        if book.site.exists():  # moved at once, so that an interruption never leaves half a site
            book.site.rename(Path(folder) / "previous")
        draft.rename(book.site)
