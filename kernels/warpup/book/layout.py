"""Which files make up a book, and where their products go on the site."""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from warpup.book.address import Address
from warpup.book.errors import BookError
from warpup.book.fingerprint import fingerprint


@dataclass(frozen=True)
class Page:
    name: str  # as in _toc.yml: chapters/attention/flash

    @property
    def source(self) -> str:
        return f"{self.name}.md"

    @property
    def lesson(self) -> str:
        """Its folder in `warpup.lessons`, if it has one."""
        return Path(self.name).name.replace("-", "_")

    @property
    def html(self) -> str:
        return f"{self.name}.html"

    @property
    def notebook(self) -> str:
        return f"notebooks/{self.name.removeprefix('chapters/')}.ipynb"


class Book:
    """The book in a checkout."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.package = self.root / "kernels" / "warpup"
        self.output = self.root / "_build"
        self.site = self.output / "html"
        self.config = yaml.safe_load(self.read("_config.yml"))
        self.address = Address.from_config(self.config)
        self.pages = [Page(name) for name in _listed(yaml.safe_load(self.read("_toc.yml")))]

    def read(self, path: str) -> str:
        if not (self.root / path).is_file():
            raise BookError(f"{path} does not exist in {self.root}")
        return (self.root / path).read_text(encoding="utf-8")

    def select(self, chapter: str) -> list[Page]:
        """The pages that `flash`, `attention/flash` or a path stands for; all if it is empty."""
        ending = "/" + chapter.removesuffix(".md")
        found = [page for page in self.pages if not chapter or f"/{page.name}".endswith(ending)]
        if not found:
            names = ", ".join(Path(page.name).name for page in self.pages)
            raise BookError(f"There is no chapter {chapter!r}. The chapters are: {names}")
        return found

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.package)

    @cached_property
    def wheel(self) -> str:
        """The wheel's path on the site."""
        project = tomllib.loads(self.read("pyproject.toml"))["project"]
        return f"wheels/{project['name']}-{project['version']}-py3-none-any.whl"


def _listed(entry: dict[str, Any]) -> Iterator[str]:
    if name := entry.get("root") or entry.get("file"):
        yield name.removesuffix(".md")
    for level in ("parts", "chapters", "sections"):
        for child in entry.get(level, []):
            yield from _listed(child)
