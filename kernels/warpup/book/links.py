"""Links between pages, for notebooks: they lead to the site, or to the other notebooks."""

import posixpath
import re
from dataclasses import dataclass
from itertools import pairwise
from urllib.parse import quote, urlsplit

from warpup.book.errors import BookError
from warpup.book.layout import Book, Page
from warpup.book.myst import BLOCKS

LABEL = re.compile(r"^\(([^()\s]+)\)= *$\n?", re.MULTILINE)
_LABEL_AND_TITLE = re.compile(LABEL.pattern + r"(?:\s*#+ (.*))?", re.MULTILINE)


@dataclass(frozen=True)
class _Target:
    page: Page
    fragment: str
    title: str
    heading: str = ""  # the one that the fragment is at


class Links:
    def __init__(self, book: Book, *, to_notebooks: bool = False) -> None:
        self._address, self._to_notebooks = book.address, to_notebooks
        self._targets: dict[str, _Target] = {}  # by "page.md", "page.md#heading" and "#label"
        for page in book.pages:
            self._index(page, book.read(page.source))

    def markdown(self, origin: Page, text: str, destination: str) -> str:
        """The link `[text](destination)` on `origin`. With no text it takes its target's title."""
        if urlsplit(destination).scheme:
            return f"[{text or destination}]({destination})"
        target = self._find(origin, destination)
        return f"[{text or target.title}]({self._url(origin, target)})"

    def _url(self, origin: Page, target: _Target) -> str:
        def relative(path: str) -> str:
            return quote(posixpath.relpath(path, posixpath.dirname(origin.notebook)))

        if self._to_notebooks:
            # JupyterLab names a heading by its words with hyphens between, and decodes no escapes.
            heading = quote(target.heading.replace("`", "").replace(" ", "-"), safe="',:;?!")
            return relative(target.page.notebook) + (f"#{heading}" if heading else "")
        if self._address:
            return self._address.on_site(target.page.html) + target.fragment
        return relative(target.page.html) + target.fragment  # book.js completes it on download

    def _find(self, origin: Page, destination: str) -> _Target:
        path, mark, anchor = destination.partition("#")
        source = origin.source
        if path:
            joined = posixpath.join("/", posixpath.dirname(origin.name), path)
            source = posixpath.normpath(joined).lstrip("/").removesuffix(".md") + ".md"
        for key in (source + mark + anchor, f"#{anchor or path}"):
            if key in self._targets:
                return self._targets[key]
        raise BookError(f"the link to {destination!r} leads to no page, heading or label")

    def _index(self, page: Page, text: str) -> None:
        for label, title in _LABEL_AND_TITLE.findall(text):
            self._targets[f"#{label}"] = _Target(page, _fragment(label), title or label, title)
        for opening, inline in pairwise(BLOCKS.parse(text)):
            if opening.type == "heading_open":
                title = inline.content
                slug = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
                self._targets.setdefault(page.source, _Target(page, "", title))
                target = _Target(page, _fragment(title), title, title)
                self._targets[f"{page.source}#{slug}"] = target


def _fragment(name: str) -> str:
    """The id that docutils gives a heading or a label."""
    return "#" + re.sub(r"^[-\d]+|-+$", "", re.sub(r"[^a-z\d]+", "-", name.lower()))
