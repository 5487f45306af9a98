"""What the chapter tells the reader to expect of its two widgets."""

import itertools

PAGE = "chapters/attention/swizzles"


def slide(widget, position):
    widget.locator("[type=range]").fill(str(position))


def coloured(widget, panel):
    """The first square's pieces, as (x, y). Panel 0 has them as stored, and 1 as served."""
    pieces = widget.locator("svg").nth(panel).locator("rect:is(.wu-k, .wu-v)")
    return pieces.evaluate_all("all => all.map(p => [p.x.baseVal.value, p.y.baseVal.value])")


def columns_and_wavefronts(widget):
    return len({x for x, _ in coloured(widget, 0)}), len({y for _, y in coloured(widget, 1)})


def lanes(widget):
    """Where the stored panel draws each lane's number."""
    labels = widget.locator("svg").first.locator("rect:is(.wu-k, .wu-v, .wu-grey) + text")
    return labels.evaluate_all("all => all.map(t => [t.getAttribute('x'), t.getAttribute('y')])")


def test_the_tour_of_the_layouts(open_page, choose, says):
    widget = open_page(f"{PAGE}.html").locator('[data-widget="operand_banks"]')
    said = widget.locator(".wu-say")

    says(PAGE, "In the **plain** layout they stand in one column, so each needs a wavefront")
    assert "in 32 wavefronts" in said.inner_text()
    assert columns_and_wavefronts(widget) == (1, 8)

    says(PAGE, "2. Choose **padded**.")
    says(PAGE, "The eight pieces lie on a diagonal, and are served together.")
    choose(widget, layout="padded")
    assert columns_and_wavefronts(widget) == (8, 1)
    assert all(a[0] < b[0] and a[1] < b[1] for a, b in itertools.pairwise(coloured(widget, 0)))

    says(
        PAGE,
        "3. Choose **swizzled**, and move the slider. The pattern changes with the features, but "
        "it always has one piece in each column.",
    )
    choose(widget, layout="swizzled")
    patterns = set()
    for position in range(4):
        slide(widget, position)
        assert columns_and_wavefronts(widget) == (8, 1)
        patterns.add(str(coloured(widget, 0)))
    assert len(patterns) == 4

    says(PAGE, "4. Choose **V**.")
    says(PAGE, "lanes 8 to 23 have changed places, yet the cost is the same")
    k = lanes(widget)
    choose(widget, operand="V")
    assert lanes(widget) == k[:8] + k[16:24] + k[8:16] + k[24:] != k
    assert "in 4 wavefronts" in said.inner_text()

    says(PAGE, "The number of instructions changes, but never the cost of one.")
    says(PAGE, "They are equal for every layout and every tile, to the last wavefront.")
    for size, keys in itertools.product((64, 128), (32, 64)):
        choose(widget, size=size, keys=keys)
        assert f"in 4 wavefronts. A warp needs {size * keys // 256} such" in said.inner_text()
        _, *rows = (row.split("\t") for row in widget.locator("tr").all_inner_texts())
        assert [simulated == counted for _, simulated, counted in rows] == [True] * 3


def test_the_sentence_names_the_instruction_and_the_size_of_its_tile(open_page, choose):
    widget = open_page(f"{PAGE}.html").locator('[data-widget="operand_banks"]')
    choose(widget, operand="V", size=128, keys=32)
    slide(widget, 11)
    for layout, wavefronts, pitch in [("plain", 32, 256), ("padded", 4, 272), ("swizzled", 4, 256)]:
        choose(widget, layout=layout)
        assert widget.locator(".wu-say").inner_text() == (
            f"This ldmatrix fetches features 48 to 63 of keys 16 to 31, in {wavefronts} wavefronts."
            " A warp needs 16 such instructions to read this tile of V, "
            f"which fills {32 * pitch:,} bytes."
        )


def test_the_tour_of_the_copies(open_page, choose, says):
    widget = open_page(f"{PAGE}.html").locator('[data-widget="copy_timeline"]')
    said, cycles = widget.locator(".wu-say"), widget.locator("output")

    def gaps():
        """Between the passes with two buffers, in pixels. The bars are drawn 1.5 short."""
        passes = widget.locator("svg").last.locator("rect.wu-s")
        boxes = passes.evaluate_all(
            "all => all.map(p => [p.x.baseVal.value, p.width.baseVal.value])"
        )
        return {round(b[0] - sum(a) - 1.5) for a, b in itertools.pairwise(boxes)}

    says(PAGE, "only the first copy is left in the open, which holds so short a run to 1.36")
    assert "a gain of 1.36 times" in said.inner_text()
    assert gaps() == {0}
    assert "A model, not a timing" in widget.inner_text()

    says(PAGE, "Drag the copy's time past 1,300 cycles, and the gaps come back")
    slide(widget, 4)
    assert (cycles.inner_text(), gaps()) == ("1,300", {0})
    slide(widget, 5)
    assert min(gaps()) > 0

    says(PAGE, "Now return to 600, and put **2** blocks on the SM. The gain vanishes.")
    slide(widget, 2)
    choose(widget, blocks=2)
    assert cycles.inner_text() == "600"
    assert "gains nothing" in said.inner_text()
