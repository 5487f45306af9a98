"""Which lessons a piece of code uses, so that editing one reruns only the chapters that need it."""

import re
from collections.abc import Iterable
from pathlib import Path

from warpup.book.fingerprint import digest, package_files

# As a module, as a path to include or to load, or in `from warpup.lessons import a, b`.
_MENTION = re.compile(r"\blessons(?:[./](\w+)|\s+import\s+(\([^)]*|.*))")


def mentioned(text: str) -> set[str]:
    return {
        name for match in _MENTION.findall(text) for name in re.findall(r"\w+", " ".join(match))
    }


class Lessons:
    """The package's files: each lesson's own, and the rest, which is the library."""

    def __init__(self, package: Path) -> None:
        self.files: dict[str, dict[str, Path]] = {}
        self._library: dict[str, Path] = {}
        for name, path in package_files(package).items():
            owner = re.match(r"lessons/(\w+)/", name)
            (self.files.setdefault(owner[1], {}) if owner else self._library)[name] = path

    def imported_by(self, lesson: str) -> set[str]:
        texts = (path.read_text("utf-8") for path in self.files[lesson].values())
        return mentioned("\n".join(texts)) & self.files.keys() - {lesson}

    def used_by(self, code: Iterable[str]) -> list[str]:
        """Directly or through other lessons. The catalogue imports them all."""
        names = mentioned("\n".join(code))
        used = sorted(self.files if "catalogue" in names else names & self.files.keys())
        for lesson in used:
            used += sorted(self.imported_by(lesson) - set(used))
        return used

    def fingerprint(self, code: Iterable[str]) -> str:
        """Of the library, and of the lessons that `code` uses."""
        used = {name: path for one in self.used_by(code) for name, path in self.files[one].items()}
        return digest(self._library | used)
