"""`python -m warpup.book`, from end to end."""

import subprocess
import sys

# Stands in for a host that has no Sphinx and cannot build a wheel.
WITHOUT_SPHINX = """
import runpy, sys
sys.modules.update(dict.fromkeys(["sphinx", "docutils", "jupyter_book", "myst_nb", "hatchling"]))
runpy.run_module("warpup.book", run_name="__main__")
"""


def command(root, *arguments, start=("-m", "warpup.book")):
    line = [sys.executable, *start, *arguments]
    return subprocess.run(line, cwd=root, capture_output=True, text=True)


def test_a_build_then_one_chapter_alone_on_github(root, monkeypatch):
    site = root / "_build/html"
    result = command(root, "build")
    assert result.returncode == 0, result.stderr
    page = (site / "chapters/attention/flash.html").read_text()
    assert "total 2.0" in page
    assert '<div class="wu-widget" data-widget="sample">' in page
    assert "IntProgress(value" not in page
    assert "vnd.jupyter.widget" not in page
    assert "How to run this in Colab" in page
    assert "front page\n" in (site / "chapters/index.html").read_text()
    for path in ("notebooks/attention/flash.ipynb", "wheels/warpup-0.1.0-py3-none-any.whl"):
        assert (site / path).exists()
    assert 'aria-label="Toggle hidden content"' not in page
    assert command(root, "build").stdout.startswith("Nothing has changed.")

    front = root / "chapters/index.md"
    front.write_text(front.read_text() + "\nAn afterthought.\n")
    assert "flash.md: unchanged" in command(root, "build").stdout
    assert "An afterthought." in (site / "chapters/index.html").read_text()

    step = root / "kernels/warpup/steps/second.py"
    step.write_text(step.read_text().replace("return total", "return -total"))
    monkeypatch.setenv("GITHUB_REPOSITORY", "owner/book")
    result = command(root, "build", "--chapter", "flash")
    assert result.returncode == 0, result.stderr
    page = (site / "chapters/attention/flash.html").read_text()
    assert "total -2.0" in page
    assert "/github/owner/book/blob/gh-pages/notebooks/attention/flash.ipynb" in page
    assert "How to run this in Colab" not in page
    front = (site / "chapters/index.html").read_text()
    assert "front page\n" not in front
    assert "the cells here have no output" in front


def test_a_warning_fails_the_build(book_with, root):
    book_with("# Title\n\n### A level too deep\n")
    result = command(root, "build")
    assert result.returncode == 1
    assert "Non-consecutive header level" in result.stderr
    assert not (root / "_build/html").exists()


def test_an_unknown_chapter_lists_the_known_ones(root):
    result = command(root, "run", "--chapter", "flush")
    assert result.stderr.endswith("The chapters are: index, flash, bibliography\n")


def test_a_notebook_that_others_left_no_room_runs_again(root):
    (root / "tries").mkdir()
    (root / "chapters/appendix/bibliography.md").write_text(
        f"# Title\n```{{code-cell}}\nimport os, tempfile\ntempfile.mkdtemp(dir='{root}/tries')\n"
        f"if len(os.listdir('{root}/tries')) < 3:\n"
        "    raise RuntimeError('CUDA error: out of memory\\nSome advice.')\n```"
    )
    result = command(root, "run", "--jobs", "8")
    assert result.stdout.count("bibliography.ipynb: running") == 3
    assert "will run as one of 2. RuntimeError: CUDA error: out of memory\n" in result.stdout
    assert "will run alone. RuntimeError: CUDA error: out of memory\n" in result.stdout
    assert result.stdout.endswith("notebooks: 3 passed, 0 failed\n")


def test_notebooks_run_together_outside_the_checkout_without_sphinx(root):
    (root / "chapters/appendix/bibliography.md").write_text(
        "# Title\n```{code-cell}\nimport os\nraise ValueError(os.path.exists('_toc.yml'))\n```"
    )
    result = command(root, "run", "--jobs", "2", start=("-c", WITHOUT_SPHINX))
    assert result.returncode == 1
    assert "ValueError: False" in result.stderr
    assert result.stderr.endswith("notebooks: 2 passed, 1 failed\n")


def test_a_notebook_finds_what_a_setting_names_by_a_relative_path(root, monkeypatch):
    names = ["WARPUP_MODEL", "WARPUP_CHAT_MODEL", "WARPUP_SCORES", "WARPUP_TRACES", "HF_HOME"]
    (root / "mine").mkdir()
    for name in names:
        monkeypatch.setenv(name, "mine")
    (root / "chapters/appendix/bibliography.md").write_text(
        f"# Title\n```{{code-cell}}\nimport os\nfor name in {names}:\n"
        f"    assert os.path.samefile(os.environ[name], '{root}/mine'), name\n```"
    )
    result = command(root, "run", "--chapter", "bibliography")
    assert result.stdout.endswith("notebooks: 1 passed, 0 failed\n"), result.stderr
