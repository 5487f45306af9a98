"""Writes the index that assets/static/searchtools.js searches: every passage of every page.

Sphinx's own index knows only which pages hold a word, so its results lead to the top of a page.
"""

import json
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from docutils import nodes

from warpup.book.glossary import GLOSSARY, terms
from warpup.book.layout import Page
from warpup.book.passages import Passage, passages, plain


def sections(page: Page, document: nodes.document) -> list[dict[str, Any]]:
    """A page's part of the index."""
    title = plain(next(document.findall(nodes.title)))
    # What Sphinx makes after it has read the page, such as a list of references, has no anchor.
    anchored = (passage for passage in passages(document) if passage.node["ids"])
    return [
        {
            "page": page.html,
            "title": title,
            "heading": plain(section[0]),
            "passages": [_entry(page, passage) for passage in group],
        }
        for section, group in groupby(anchored, lambda passage: passage.section)
    ]


def _entry(page: Page, passage: Passage) -> dict[str, Any]:
    entry = {
        "anchor": passage.anchor,
        "text": passage.text,
        "code": passage.is_code,
        "bold": passage.stressed(nodes.strong),
    }
    if page.name == GLOSSARY and (names := terms(passage)):
        links = [link.get("refuri") for link in passage.node.findall(nodes.reference)]
        entry |= {"terms": names, "lessons": links}
    return {key: value for key, value in entry.items() if value or key == "text"}


def index_script(index: Iterable[dict[str, Any]]) -> str:
    return f"const SECTIONS = {json.dumps(list(index), separators=(',', ':'))};\n"
