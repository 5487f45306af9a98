import resource

import nbformat
import pytest

from warpup.book.errors import BookError
from warpup.book.export import export, write_unless_edited
from warpup.book.layout import Book

SITE = "https://some-owner.github.io/book/chapters"


@pytest.fixture
def plain(book_with):
    def convert(text):
        book, page = book_with(f"{text}\n\n```{{code-cell}}\npass\n```")
        return export(book)[page].cells[1].source

    return convert


@pytest.mark.parametrize(
    ("myst", "markdown"),
    [
        ("```{note}\nOne.\n\nTwo.\n```", "> **Note**\n>\n> One.\n>\n> Two."),
        ("```{admonition} Title\n$$\na\n> b\n$$\n```", "> **Title**\n>\n> $$ a > b $$"),
        ("> $a +\n> b$", "> $a + b$"),
        (
            ":::{admonition} Is `a<b`?\n:class: tip dropdown\nYes.\n:::",
            "<details>\n<summary><b>Is <code>a&lt;b</code>?</b></summary>\n\nYes.\n\n</details>",
        ),
        (
            "````{dropdown} Code\n```{code-block} c\n:linenos:\nx;\n```\n````",
            "<details>\n<summary><b>Code</b></summary>\n\n```c\nx;\n```\n\n</details>",
        ),
        ("::::{grid} 2\n:::{grid-item-card} Read\nText.\n:::\n::::", "**Read**\n\nText."),
        ("(label)=\n## Title", "## Title"),
        ("$$x[i](j)$$ (equation)", "$$x[i](j)$$"),
        ("| a |\n|---|\n| `f[i](x)` |", "| a |\n|---|\n| `f[i](x)` |"),
        (
            "See [`this`](../index.md) and [](#start).",
            "See [`this`](../../chapters/index.html) and "
            "[Where's the start?](../../chapters/index.html#start).",
        ),
        ("[out](https://example.org/a_(b))", "[out](https://example.org/a_(b))"),
        ("{cite:t}`one`", "[First Group (2018)](<https://example.org/one>)"),
        (
            "{cite:p}`two, three`",
            "([Café Group et al., 2022](<https://doi.org/10.0000/two>); "
            "Fourth Group and Fifth Group, 2023)",
        ),
    ],
)
def test_myst_becomes_plain_markdown(plain, myst, markdown):
    assert plain(myst) == markdown


def test_a_filtered_bibliography_lists_what_the_page_cites(plain):
    text = plain("{cite:t}`one`\n\n```{bibliography}\n:filter: docname in docnames\n```")
    assert text.endswith("\n- First Group (2018). [A Sample Entry](<https://example.org/one>).")
    assert plain("```{bibliography}\n```").count("- ") == 3


@pytest.mark.parametrize(
    ("myst", "markdown"),
    [
        ("[](../index.md)", f"[Front]({SITE}/index.html)"),
        ("[a](../index.md#wheres-the-start)", f"[a]({SITE}/index.html#where-s-the-start)"),
        ("[a](start)", f"[a]({SITE}/index.html#start)"),
        ("{ref}`a <start>`", f"[a]({SITE}/index.html#start)"),
        ("```{card} A\n:link: /chapters/index\n```", f"**[A]({SITE}/index.html)**"),
    ],
)
def test_links_lead_to_the_published_site(plain, monkeypatch, myst, markdown):
    monkeypatch.setenv("GITHUB_REPOSITORY", "Some-Owner/book")
    assert plain(myst) == markdown


@pytest.mark.parametrize(
    ("myst", "message"),
    [
        ("````{note}\n```{figure} a.png\n```\n````", "directive {figure}"),
        ("{numref}`a`", "role {numref}"),
        ("{cite:p}`absent`", "no entry 'absent'"),
        ("[a](absent.md)", "'absent.md' leads to no page"),
        ("![a](a.png)", "image files"),
        ("A claim.[^1]", "footnotes"),
    ],
)
def test_what_a_notebook_cannot_show_fails(plain, myst, message):
    with pytest.raises(BookError, match=r"flash\.md:1: ") as error:
        plain(myst)
    assert message in str(error.value)


def test_only_pages_with_code_become_notebooks_and_they_are_valid(root):
    notebooks = export(Book(root))
    names = [page.notebook for page in notebooks]
    assert names == ["notebooks/index.ipynb", "notebooks/attention/flash.ipynb"]
    for notebook in notebooks.values():
        nbformat.validate(notebook)
        assert (notebook.cells[0].id, notebook.cells[0].metadata) == ("install", {})


def test_notebooks_in_one_folder_link_to_each_other(book_with):
    book, page = book_with("[a](../index.md#wheres-the-start) [b](../appendix/bibliography.md)")
    notebooks = export(book, together=True)
    assert list(notebooks) == book.pages
    assert notebooks[page].cells[0].source == (
        "[a](../index.ipynb#Where's-the-start?) [b](../appendix/bibliography.ipynb)"
    )


def test_a_failed_write_leaves_the_old_notebook_whole(book_with, tmp_path):
    path = tmp_path / "folder/copy.ipynb"
    old, new = (
        export(book)[page]
        for book, page in map(book_with, (f"```{{code-cell}}\n{n}\n```" for n in (1, 2)))
    )
    write_unless_edited(old, path)
    before, limits = path.read_text(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            write_unless_edited(new, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_text() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_readers_copy_is_updated_until_it_is_edited(book_with, tmp_path):
    path = tmp_path / "copy.ipynb"

    def update(code):
        book, page = book_with(f"```{{code-cell}}\n{code}\n```")
        return write_unless_edited(export(book)[page], path)

    assert update("first")
    assert update("second")
    path.write_text(path.read_text().replace('"second"', '"mine"'))
    assert not update("third")
    assert nbformat.read(path, as_version=4).cells[1].source == "mine"
    for text in ("half a file", "[]", '{"nbformat": 5, "nbformat_minor": 0}'):
        path.write_text(text)
        assert not update("third")
        assert path.read_text() == text
