"""The notebooks' first cell, with the real pip in an empty environment that has no index."""

import os
import subprocess
import threading
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest

from warpup.book.export import install_cell
from warpup.book.layout import Book
from warpup.book.serve import server
from warpup.book.wheel import build_wheel


@pytest.fixture
def run(tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/pip").symlink_to(Path(find_spec("pip").origin).parent)

    def run(cell, folder=tmp_path, package=""):
        path = os.pathsep.join([str(tmp_path / "tools"), str(package)])
        return subprocess.run(
            [tmp_path / "venv/bin/python", "-c", cell],
            cwd=folder,
            env={"PYTHONPATH": path, "PIP_NO_INDEX": "1", "HOME": str(tmp_path)},
            capture_output=True,
            text=True,
        )

    return run


def test_a_checkout_is_left_alone_even_when_edited(root, run):
    cell = install_cell(Book(root))
    (root / "kernels/warpup/mine.py").touch()
    assert run(cell, package=root / "kernels").stdout == "warpup is ready.\n"


def test_with_no_address_and_no_wheel_it_says_what_to_upload(root, run):
    result = run(install_cell(Book(root)))
    assert result.returncode
    assert "Download warpup-0.1.0-py3-none-any.whl from this chapter's page" in result.stderr


def test_an_uploaded_wheel_is_installed_once_and_replaces_another_build(root, run, tmp_path):
    for recording in ("old", "new"):
        (root / "assets/recordings/speed.json").write_text(recording)
        book = Book(root)
        folder = build_wheel(book, tmp_path / recording).parent
        result = run(install_cell(book), folder)
        assert result.stdout == "warpup is ready.\n", result.stderr
        assert run(install_cell(book)).stdout == "warpup is ready.\n"  # with no wheel at hand
    assert next(tmp_path.glob("venv/**/recordings/speed.json")).read_text() == "new"


def test_the_wheel_comes_from_the_books_own_site(root, run, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_REPOSITORY", "owner/book")
    book = Book(root)
    published = "https://owner.github.io/book/"
    assert f'"{published}{book.wheel}"' in install_cell(book)
    with server(tmp_path / "site") as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        cell = install_cell(book).replace(published, f"http://127.0.0.1:{site.server_port}/")
        missing = run(cell)
        build_wheel(book, tmp_path / "site")
        present = run(cell)
        site.shutdown()
    assert "pip failed" in missing.stderr
    assert "put it beside this notebook" in missing.stderr
    assert present.stdout == "warpup is ready.\n", present.stderr
