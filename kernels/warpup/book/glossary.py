"""Leads each link of the glossary past its heading, to the passage there that teaches the term."""

import posixpath
import re
from collections.abc import Callable
from itertools import product
from urllib.parse import urlencode

from docutils import nodes

from warpup.book.passages import Passage, passages, plain, stems

GLOSSARY = "chapters/appendix/glossary"


def terms(entry: Passage) -> list[str]:
    """Those in the bold words that open an entry, and then those in italics or in code."""
    opening = next((child for child in entry.node.children if child.astext()), None)
    if not (isinstance(opening, nodes.strong) and opening.astext().endswith(".")):
        return []
    names = re.split(", | and ", opening.astext().removesuffix("."))
    return [*names, *entry.stressed(nodes.emphasis), *entry.stressed(nodes.literal)]


def _stressed(passage: Passage) -> list[str]:
    return [*map(stems, passage.stressed(nodes.strong) + passage.stressed(nodes.emphasis))]


def teaching(names: list[str], section: nodes.section) -> Passage | None:
    """The first passage that stresses one of the terms, or else that uses one. If only the heading
    does, the first of all."""
    prose = [each for each in passages(section, section) if not each.is_code]
    tests: list[Callable[[str, Passage], bool]] = [
        lambda name, each: name in _stressed(each),
        lambda name, each: name in "".join(_stressed(each)),
        lambda name, each: name in stems(each.text),
        lambda name, _: name in stems(plain(section[0])),
    ]
    trials = product(tests, map(stems, names), prose)
    return next((each for test, name, each in trials if test(name, each)), None)


def aim_links(glossary: nodes.document, read: Callable[[str], nodes.document]) -> None:
    """`read` gives a page by its name. A link stays at its heading if the term is not under it."""
    for entry in passages(glossary):
        for link in entry.node.findall(nodes.reference):
            path, _, heading = link.get("refuri", "").partition("#")
            if not (link.get("internal") and heading and (names := terms(entry))):
                continue
            page = read(posixpath.normpath(f"{GLOSSARY}/../{path}").removesuffix(".html"))
            for section in page.findall(nodes.section):
                if heading in section["ids"] and (passage := teaching(names, section)):
                    query = urlencode({"mark": names}, doseq=True)
                    link["refuri"] = f"{path}?{query}#{passage.anchor}"
