"""What the chapter tells the reader to set, and to see."""

import pytest

PAGE = "chapters/attention/tensor-cores"


def fragments(page, index):
    return page.locator('[data-widget="fragments"]').nth(index)


def held(widget):
    """For each panel, the label of each of the chosen lane's cells, by (row, column)."""
    widget.locator("svg").first.wait_for()
    read = "all => all.map(cell => [cell.dataset.chosen, cell.nextSibling.textContent])"
    panels = (
        svg.locator("[data-chosen]").evaluate_all(read) for svg in widget.locator("svg").all()
    )
    return [{tuple(map(int, at.split(","))): text for at, text in cells} for cells in panels]


def corners(panel):
    """The square of 8 x 8 in which each register lies."""
    return {text: (row // 8, column // 8) for (row, column), text in panel.items()}


@pytest.mark.parametrize("width", [1280, 380])
def test_the_tour_of_one_product(open_page, choose, says, width):
    widget = fragments(open_page(f"{PAGE}.html", width=width), 0)
    said = widget.locator(".wu-say")

    says(PAGE, "Lane 5 has $g = 1$ and $t = 2$.")
    assert said.inner_text().startswith("Lane 5 has g = 1 and t = 2.")
    says(PAGE, "lane 5 receives $C_{1,2}$")
    says(PAGE, "It holds only a quarter of that row, and none of that column.")
    a, b, c = held(widget)
    assert (1, 2) in c
    assert (sum(row == 1 for row, _ in a), sum(column == 2 for _, column in b)) == (8 / 4, 0)

    says(PAGE, "Work out where lane 30 will be, and then click it.")
    widget.locator("svg").first.locator("rect").nth(7 * 8 + 4).click()
    assert said.inner_text() == (
        "Lane 30 has g = 7 and t = 4. In A it holds rows 7 and 15, at columns 4 and 5. "
        "In B it holds rows 4 and 5, at column 7. In C it holds rows 7 and 15, at columns 4 and 5."
    )

    says(PAGE, "label the cells with their **register**")
    says(PAGE, "a lane has `a[0]` for row $g$ and `a[1]` for row $g + 8$")
    choose(widget, text="register")
    a, _, c = held(widget)
    assert "A, in a[ ]" in widget.locator("svg").first.text_content()
    assert a == {(7, 4): "0", (7, 5): "0", (15, 4): "1", (15, 5): "1"}

    says(
        PAGE,
        "Choose it in the widget above. $A$ now has four squares, numbered down and then across, "
        "and $B$ has two. The rule is the same, and $C$ has not changed.",
    )
    choose(widget, view="m16n8k16")
    deep_a, deep_b, deep_c = held(widget)
    assert corners(deep_a) == {"0": (0, 0), "1": (1, 0), "2": (0, 1), "3": (1, 1)}
    assert corners(deep_b) == {"0": (0, 0), "1": (1, 0)}
    assert deep_c == c


def test_the_tour_from_scores_to_weights(open_page, choose, says):
    widget = fragments(open_page(f"{PAGE}.html"), 1)
    says(
        PAGE, "The cells that it holds in two neighbouring results are exactly those that it needs"
    )
    for lane in (0, 22, 31):
        widget.locator("[type=range]").fill(str(lane))
        left, right, weights = held(widget)
        assert len(weights) == 8
        assert set(weights) == {*left, *((row, column + 8) for row, column in right)}

    says(PAGE, "Label them with registers: `c[0]` and `c[1]` of the left result become `a[0]`.")
    choose(widget, text="register")
    left, _, weights = held(widget)
    assert [left[at] for at, register in weights.items() if register == "0"] == ["0", "1"]


def test_the_tour_of_ldmatrix(open_page, choose, says):
    widget = fragments(open_page(f"{PAGE}.html"), 2)
    said = widget.locator(".wu-say")

    def pointers():
        cells = widget.locator("svg").first.locator("rect + text").all_text_contents()
        return {int(lane): place for place, lane in enumerate(cells)}

    says(PAGE, "Lane 5 points to key 5, but receives parts of keys 1 and 9.")
    assert "points to key 5, at features 0 to 7. It receives keys 1 and 9," in said.inner_text()
    plainly = pointers()

    says(PAGE, "so `b[0]` and `b[1]` lie side by side, and `b[2]` and `b[3]` will feed a second")
    choose(widget, text="register")
    assert corners(held(widget)[1]) == {"0": (0, 0), "1": (0, 1), "2": (1, 0), "3": (1, 1)}

    says(PAGE, "Now choose **ldmatrix.trans**. Each pair stands upright: one feature of two keys.")
    says(PAGE, "`b[1]` must lie *below* `b[0]`")
    choose(widget, view="ldmatrix.trans")
    received = held(widget)[1]
    assert [at for at, register in received.items() if register == "0"] == [(2, 1), (3, 1)]
    assert corners(received)["1"] == (1, 0)

    says(PAGE, "We arrange that by changing where lanes 8 to 23 point.")
    choose(widget, text="lane")
    moved = [lane for lane, place in pointers().items() if place != plainly[lane]]
    assert sorted(moved) == list(range(8, 24))


def test_the_tour_of_the_banks(open_page, choose, says):
    widget = open_page(f"{PAGE}.html").locator('[data-widget="banks"]')
    said, busy = widget.locator(".wu-say"), widget.locator("rect:is(.wu-q, .wu-k)")

    says(
        PAGE,
        "One `ldmatrix` moves 512 bytes, which would fit in 4 wavefronts. It takes 32, with 28 of "
        "the 32 banks idle in every one.",
    )
    assert "takes 32 wavefronts. Its 512 distinct bytes could fit in 4." in said.inner_text()
    assert busy.count() == 32  # a piece of four banks in each

    says(
        PAGE,
        "Choose **mma**, and there too each load, or `ld.shared` in the menu, leaves all the work "
        "to four banks.",
    )
    choose(widget, group="mma")
    assert "ld.shared" in widget.locator("option:checked").inner_text()
    assert "takes 8 wavefronts" in said.inner_text()
    for load in widget.locator("option", has_text="ld.shared").all_inner_texts():
        widget.locator("select").select_option(label=load)
        assert len(set(busy.evaluate_all("all => all.map(bank => bank.x.baseVal.value)"))) == 4

    choose(widget, group="ldmatrix")
    assert "ldmatrix" in widget.locator("option:checked").inner_text()
