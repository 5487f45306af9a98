import nbformat
import pytest

from warpup.book.errors import BookError
from warpup.book.expand import expand
from warpup.book.export import export
from warpup.lessons.flash import exercises
from warpup.lessons.inside.exercises import EXERCISES as INSIDE
from warpup.lessons.tiles.exercises import EXERCISES as TILES
from warpup.notebook.exercises.kinds import find


@pytest.fixture(autouse=True)
def _one_of_each_kind_in_this_lesson(monkeypatch):
    monkeypatch.setattr(exercises, "EXERCISES", [*INSIDE, *TILES])


PAGE = """\
# Title

Before.

```{exercise} window-tiles
At {recorded}`speed`, how many?
```

````{exercise} row-maxima
Like this:

```cuda
x = 1;
```
````

After.
"""
figure = {"speed": "3 ms"}.__getitem__


def test_an_exercise_becomes_its_task_code_check_and_folded_help(book_with):
    notebook = expand(*book_with(PAGE), figure)
    before, ask, box, answer, task, skeleton, check, solution, after = notebook.cells
    assert (before.source.strip(), after.source.strip()) == ("# Title\n\nBefore.", "After.")
    assert ask.source == "### 1. Count the tiles under a window\n\nAt 3 ms, how many?"
    assert box.source.endswith('predict(exercises, "window-tiles")')
    assert "**186 tiles.**" in answer.source.partition("{dropdown} Solution")[2]
    assert task.source.startswith("### 2. ")
    assert task.source.endswith("```cuda\nx = 1;\n```")
    assert skeleton.source == f"%%cuda\n{find(exercises, 'row-maxima').source.skeleton}"
    assert check.source.endswith('check_exercise(exercises, "row-maxima", row_maxima)')
    assert find(exercises, "row-maxima").source.solution in solution.source
    assert len(notebook.metadata.source_map) == len(notebook.cells)
    nbformat.validate(notebook)


def test_a_plain_notebook_folds_the_hints_and_the_solution(book_with):
    book, page = book_with(PAGE)
    text = "\n".join(cell.source for cell in export(book, figure)[page].cells)
    assert text.count("<summary><b>Hint</b>") == text.count("<summary><b>Solution</b>") == 2
    assert "{dropdown}" not in text
    assert "wu-help" not in text


def test_an_example_of_the_directive_is_left_alone(book_with):
    text = "````md\n```{exercise} absent\nTask\n```\n````"
    assert [cell.source for cell in expand(*book_with(text)).cells] == [text]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("```{exercise} row-maximum\nTask\n```", "Did you mean 'row-maxima'"),
        ("```{exercise} row-maxima\n```", "the task as its body"),
        ("```{exercise} row-maxima\n:class: a\nTask\n```", "no options"),
        (":::{note}\n```{exercise} row-maxima\nTask\n```\n:::", "inside another block"),
        ("- ```{exercise} row-maxima\n  Task\n  ```", "inside another block"),
    ],
)
def test_a_slip_names_the_page_and_the_cause(book_with, text, message):
    with pytest.raises(BookError, match=r"^chapters/attention/flash\.md:4: ") as error:
        expand(*book_with("```{code-cell}\npass\n```\n" + text))
    assert message in str(error.value)
