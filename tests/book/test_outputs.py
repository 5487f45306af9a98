import threading

import pytest
from nbformat import v4

from warpup.book.errors import BookError
from warpup.book.expand import code_cells, expand
from warpup.book.layout import Book, Page
from warpup.book.outputs import Outputs

RANDOM = "```{code-cell}\nimport uuid; print(uuid.uuid4())\n```"


@pytest.fixture
def shown(book_with):
    def outputs(text=RANDOM, *, run=False):
        book, page = book_with(text)
        notebook = expand(book, page)
        Outputs(book).fill(page, notebook, run=run)
        return code_cells(notebook)[0].outputs

    return outputs


def test_outputs_are_kept_until_something_behind_them_changes(shown, root, monkeypatch):
    first = shown(run=True)
    assert first
    assert shown("New prose.\n\n" + RANDOM, run=True) == first
    assert shown(RANDOM.replace("uuid4", "uuid1")) == []

    for name in ("a.py", "a.js", "a.css", "steps/a.cu", "../../assets/recordings/a.json"):
        (root / "kernels/warpup" / name).touch()
        assert shown() == [], name
        (root / "kernels/warpup" / name).unlink()

    for name in ("WARPUP_SIMULATE", "WARPUP_MODEL"):
        with monkeypatch.context() as patch:
            patch.setenv(name, "another")
            assert shown() == [], name

    (root / "kernels/warpup/__pycache__").mkdir()
    (root / "kernels/warpup/__pycache__/a.pyc").touch()
    assert shown() == first


def test_editing_a_lesson_reruns_only_the_chapters_that_import_it(shown, root):
    lessons = root / "kernels/warpup/lessons"
    for name, text in {"one": "", "two": "from warpup.lessons.one import x", "three": ""}.items():
        (lessons / name).mkdir(parents=True)
        (lessons / name / "cells.py").write_text(text)
    page = RANDOM.replace("import uuid", "if False: import warpup.lessons.two.cells\nimport uuid")
    assert page != RANDOM
    first = shown(page, run=True)
    for name, kept in [("three", first), ("two", []), ("one", [])]:
        (lessons / name / "widget.js").touch()
        assert shown(page) == kept, name
        (lessons / name / "widget.js").unlink()


def test_chapters_run_in_pairs_but_one_that_takes_timings_runs_alone(root, monkeypatch):
    running, company, pair = set(), {}, threading.Barrier(2, timeout=60)

    def execute(notebook, name):
        running.add(name)
        if name != "timed.md":
            pair.wait()
        company[name] = len(running)
        if name != "timed.md":
            pair.wait()
        running.remove(name)
        raise BookError(f"{name} failed")

    monkeypatch.setattr("warpup.book.outputs.execute", execute)
    monkeypatch.setattr("shutil.which", lambda program: None)
    notebooks = {
        Page(name): v4.new_notebook(cells=[v4.new_code_cell("1", metadata={"tags": tags})])
        for name, tags in (("a", []), ("timed", ["times-the-cpu"]), ("b", []))
    }
    with pytest.raises(BookError, match=r"a\.md failed\n\nb\.md failed\n\ntimed\.md failed"):
        Outputs(Book(root)).fill_all(notebooks, notebooks)
    assert company == {"a.md": 2, "b.md": 2, "timed.md": 1}
