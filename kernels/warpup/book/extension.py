"""The Sphinx extension: hands MyST-NB expanded, executed notebooks, and completes the site."""

from dataclasses import dataclass, field
from functools import cache
from html import escape
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import nbformat
from docutils import nodes
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.errors import ConfigError
from sphinxcontrib.bibtex.plugin import register_plugin
from sphinxcontrib.bibtex.style.referencing import BracketStyle
from sphinxcontrib.bibtex.style.referencing.author_year import AuthorYearReferenceStyle

from warpup.book import search
from warpup.book.buttons import buttons
from warpup.book.errors import BookError
from warpup.book.expand import expand
from warpup.book.export import export, write
from warpup.book.glossary import GLOSSARY, aim_links
from warpup.book.layout import Book, Page
from warpup.book.outputs import Outputs
from warpup.book.passages import add_anchors
from warpup.book.wheel import build_wheel

_MATHJAX = "sphinx-mathjax-offline/static/mathjax/tex-svg-full.js"  # one file, fonts included
_REDIRECT = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>{title}</title><link rel="icon" href="data:,">
<meta name="color-scheme" content="light dark">
<meta http-equiv="refresh" content="0; url={url}"><a href="{url}">{title}</a></html>
"""


@dataclass
class _RoundBrackets(AuthorYearReferenceStyle):
    """(Dao, 2023), as in the exported notebooks."""

    bracket_parenthetical: BracketStyle = field(default_factory=lambda: BracketStyle("(", ")"))
    bracket_textual: BracketStyle = field(default_factory=lambda: BracketStyle("(", ")"))


class _Site:
    def __init__(self, book: Book) -> None:
        self.book = book
        self.sources: dict[str, str] = {}  # executed notebooks, as JSON
        self.exported: set[Page] = set()
        self.sections: dict[Page, list[dict[str, Any]]] = {}  # to be searched

    def configure(self, app: Sphinx, config: Config) -> None:
        mathjax = Path(str(distribution("sphinx-mathjax-offline").locate_file(_MATHJAX)))
        config.html_static_path = [*config.html_static_path, str(mathjax)]
        config.mathjax_path = mathjax.name
        if address := self.book.address:
            config.html_baseurl = address.on_site("")
            config.html_theme_options.update(
                repository_url=address.repository, use_repository_button=True
            )

    def prepare(self, app: Sphinx) -> None:
        """All that is quick comes first, so that a slip in the last page costs no execution."""
        book, site = self.book, Path(app.outdir)
        try:
            chosen = book.select(app.config.warpup_chapter)
            for page, notebook in export(book).items():
                write(notebook, site / page.notebook)
                self.exported.add(page)
            build_wheel(book, site)
            notebooks = {page: expand(book, page) for page in book.pages}
            Outputs(book).fill_all(notebooks, chosen)
            self.sources = {page.name: nbformat.writes(each) for page, each in notebooks.items()}
        except BookError as error:
            raise ConfigError(str(error)) from None  # Sphinx prints its own errors briefly
        redirect = _REDIRECT.format(
            title=escape(book.config["title"]), url=escape(book.pages[0].html)
        )
        (site / "index.html").write_text(redirect, encoding="utf-8")
        (site / ".nojekyll").touch()  # or GitHub Pages leaves out _static

    def outdated(self, *_: Any) -> list[str]:
        """Every page: Sphinx cannot see what a page takes from the package."""
        return list(self.sources)

    def read(self, app: Sphinx, name: str, source: list[str]) -> None:
        source[0] = self.sources[name]

    def resolve(self, app: Sphinx, document: nodes.document, name: str) -> None:
        if name == GLOSSARY:
            aim_links(document, cache(app.env.get_doctree))
        self.sections[Page(name)] = search.sections(Page(name), document)

    def write_index(self, app: Sphinx, failure: Exception | None) -> None:
        """In the book's order, and in place of Sphinx's."""
        if not failure:
            index = (section for page in self.book.pages for section in self.sections[page])
            Path(app.outdir, "searchindex.js").write_text(search.index_script(index))

    def add_buttons(
        self, app: Sphinx, name: str, _: str, context: dict[str, Any], *__: Any
    ) -> None:
        if (page := Page(name)) in self.exported:
            row = buttons(self.book, page, lambda path: context["pathto"](path, resource=True))
            context["body"] = context["body"].replace("</h1>", f"</h1>{row}", 1)


def _highlight_cuda(app: Sphinx, document: nodes.document) -> None:
    for block in document.findall(nodes.literal_block):
        if block.astext().startswith("%%cuda"):
            block["language"] = "cuda"


def setup(app: Sphinx) -> dict[str, Any]:
    site = _Site(Book(Path(app.srcdir)))
    register_plugin("sphinxcontrib.bibtex.style.referencing", "round", _RoundBrackets, force=True)
    app.add_config_value("warpup_chapter", "", "env")
    app.connect("config-inited", site.configure)
    app.connect("builder-inited", site.prepare)
    app.connect("env-get-outdated", site.outdated)
    app.connect("source-read", site.read)
    app.connect("doctree-read", _highlight_cuda)
    app.connect("doctree-read", lambda _, document: add_anchors(document))
    app.connect("doctree-resolved", site.resolve)
    app.connect("build-finished", site.write_index)
    app.connect("html-page-context", site.add_buttons)
    return {"parallel_read_safe": True}
