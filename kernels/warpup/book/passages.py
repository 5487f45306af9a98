"""The passages of a page: what a search result or a glossary link leads to."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from docutils import nodes
from sphinx.search.en import SearchEnglish

_WORD = re.compile(r"[^\W_]+")
_stem = cache(SearchEnglish({}).stem)


def stems(text: str) -> str:
    """Between spaces, so that `in` finds a phrase whatever its words' endings."""
    return f" {' '.join(map(_stem, _WORD.findall(text.lower())))} "


@dataclass(frozen=True)
class Passage:
    """A paragraph, a table's row or a block of code."""

    node: nodes.Element
    section: nodes.section

    @property
    def anchor(self) -> str:
        return str(self.node["ids"][0])

    @property
    def is_code(self) -> bool:
        return isinstance(self.node, nodes.literal_block)

    @property
    def text(self) -> str:
        return self.node.astext() if self.is_code else plain(self.node)

    def stressed(self, kind: type[nodes.Element]) -> list[str]:
        return [plain(phrase) for phrase in self.node.findall(kind)]


def plain(node: nodes.Node) -> str:
    """On one line, with a table's cells kept apart, and without formulas that need typesetting."""
    if isinstance(node, nodes.Text):
        return re.sub(r"\s+", " ", node.astext())
    if isinstance(node, nodes.raw) or (isinstance(node, nodes.math) and "\\" in node.astext()):
        return "…"
    parts = map(plain, node.children)
    return " · ".join(filter(None, parts)) if isinstance(node, nodes.row) else "".join(parts)


def passages(node: nodes.Element, section: nodes.section | None = None) -> Iterator[Passage]:
    """Outputs are left out, and so are hints and solutions, which a search must not give away."""
    classes = {*node.get("classes", ()), *node.get("container_classes", ())}
    if classes & {"cell_output", "wu-help", "toctree-wrapper"}:
        return
    if section and isinstance(node, nodes.paragraph | nodes.row | nodes.literal_block):
        yield Passage(node, section)
        return
    for child in node.children:
        if isinstance(child, nodes.Element):
            yield from passages(child, child if isinstance(child, nodes.section) else section)


def add_anchors(document: nodes.document) -> None:
    for number, passage in enumerate(passages(document), 1):
        if not passage.node["ids"]:
            passage.node["ids"].append(f"passage-{number}")
