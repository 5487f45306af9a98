"""Each lesson belongs to a page, and uses only the lessons before it."""

from pathlib import Path

import pytest

from warpup.book.dependencies import Lessons, mentioned
from warpup.book.layout import Book

BOOK = Book(Path(__file__).parents[2])
ORDER = [page.lesson for page in BOOK.pages]
LESSONS = Lessons(BOOK.package)


@pytest.mark.parametrize("lesson", sorted(LESSONS.files))
def test_a_lesson_imports_only_earlier_ones(lesson):
    assert LESSONS.imported_by(lesson) <= set(ORDER[: ORDER.index(lesson)])


def test_every_way_of_naming_a_lesson_is_seen():
    text = """
    from warpup.lessons.one.cells import table
    from warpup.lessons import two, three
    from warpup.lessons import (
        four,
    )
    #include "lessons/five/steps/tiles.cuh"
    six = "a lesson"
    """
    assert mentioned(text) == {"one", "two", "three", "four", "five"}
    assert "flash" in LESSONS.imported_by("hopper")
