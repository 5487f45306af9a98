"""What the chapter tells the reader to set, and to see."""

import re

PAGE = "chapters/attention/inside"


def pick(widget, text):
    """From the widget's menu, the first entry that has this text."""
    entry = widget.locator("option", has_text=text).first
    widget.locator("select").select_option(value=entry.get_attribute("value"))


def lefts(shapes):
    return shapes.evaluate_all("all => all.map(shape => shape.x.baseVal.value)")


def test_the_tour_of_the_listing(open_page, choose, says):
    widget = open_page(f"{PAGE}.html").locator('[data-widget="listing"]')
    said, code = widget.locator(".wu-say"), widget.locator(".wu-pane").last

    says(PAGE, "The chosen line computes the weights. It became 64 `FFMA`")
    says(PAGE, "and 64 `MUFU.EX2`")
    says(PAGE, "one of each instruction for each score, and nothing else")
    assert "p = tl.exp2" in widget.locator("option:checked").inner_text()
    assert sorted(re.findall(r"\d+ [A-Z]\w+", said.inner_text())) == ["64 FFMA", "64 MUFU"]
    assert code.inner_text().count("MUFU.EX2") == 64

    says(PAGE, "choose **everything**, you will see that in SASS a line's instructions are scatter")
    widget.get_by_role("radio", name="everything").check()
    assert code.locator("div:not(.wu-chosen) + .wu-chosen").count() > 20

    says(PAGE, "choose **TTGIR** and **this line**, and the line `k = tl.load(k_ptr + kv_at)`")
    says(PAGE, "It has become `async_copy_global_to_local`")
    says(PAGE, "It appears twice")
    choose(widget, level="TTGIR")
    widget.get_by_role("radio", name="this line").check()
    pick(widget, "k = tl.load(k_ptr + kv_at)")
    assert code.inner_text().count("async_copy_global_to_local") == 2

    says(PAGE, "Go back to **SASS** in the listing, and choose the line `m_new = ...`.")
    says(PAGE, "with a run of `FMNMX`")
    says(PAGE, "That is two shuffles for each of two rows")
    choose(widget, level="SASS")
    pick(widget, "m_new = ")
    assert re.search(r"became \d+ FMNMX", said.inner_text())
    copies_of_the_loop = 2
    assert code.inner_text().count("SHFL.BFLY") == copies_of_the_loop * 2 * 2


def test_the_tour_of_the_swizzle(open_page, choose, says):
    widget = open_page(f"{PAGE}.html").locator('[data-widget="swizzle"]')
    orange = widget.locator("svg").last.locator("rect.wu-k")

    says(PAGE, "Choose **none**, and the orange pieces stand in one column of banks.")
    widget.get_by_role("radio", name="none").check()
    assert (orange.count(), len(set(lefts(orange)))) == (8, 1)

    says(
        PAGE,
        "Go back to **8**, and slide through the features: whichever piece you read, its eight "
        "rows are in eight different columns.",
    )
    choose(widget, phases=8)
    for piece in range(8):
        widget.locator("[type=range]").fill(str(piece))
        assert len(set(lefts(orange))) == 8
        assert widget.locator(".wu-say").inner_text().endswith("takes 1 wavefront.")


def test_the_tour_of_the_banks(open_page, choose, says):
    widget = open_page(f"{PAGE}.html").locator('[data-widget="banks"]')
    said, shown = widget.locator(".wu-say"), widget.locator("option:checked")
    pieces = widget.locator("rect:is(.wu-q, .wu-k)")  # of four banks each

    says(PAGE, "The widget opens on the **A100**'s `ldmatrix` of $K$, which fills all 32 banks")
    opening = shown.inner_text()
    assert "ldmatrix" in opening
    assert "tl.trans(k)" in widget.locator("code").inner_text()
    says(PAGE, "in each of its four wavefronts, as does every other instruction there")
    for entry in [*widget.locator("option").all_inner_texts(), opening]:
        pick(widget, entry)
        assert said.inner_text().startswith("This access takes 4 wavefronts.")
        assert pieces.count() == 4 * 8

    says(PAGE, "Move the lane slider from 0 to 7, and watch the swizzle scatter eight rows")
    places = set()
    for lane in range(8):
        widget.locator("[type=range]").fill(str(lane))
        places.update(lefts(widget.locator("rect.wu-k")))
    assert len(places) == 8

    says(
        PAGE, "**A100, no swizzle** is our `row_major` layout, with seven eighths of the banks idle"
    )
    choose(widget, group="A100, no swizzle")
    assert said.inner_text().startswith("This access takes 32 wavefronts.")
    assert pieces.count() == 32

    says(
        PAGE,
        "Then choose the **T4**, which opens on its `ld.shared.v4.b32` on the line of the first "
        "product. It has the same disease",
    )
    choose(widget, group="T4")
    assert shown.inner_text().endswith("ld.shared.v4.b32")
    assert "tl.trans(k)" in widget.locator("code").inner_text()
    assert said.inner_text().startswith("This access takes 32 wavefronts.")
    assert len(set(lefts(pieces))) == 1
