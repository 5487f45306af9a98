"""What the chapter tells the reader to set, and to see."""

import re

from warpup.lessons.catalogue import figure

PAGE = "chapters/attention/plain"


def slide(widget, **positions):
    for key, position in positions.items():
        widget.locator(f'[data-control="{key}"] input').fill(str(position))


def favourite(widget):
    """The chosen query's largest weight, and the number and text of the key that gets it."""
    said = widget.locator(".wu-say").inner_text()
    percent, key, text = re.search(r"weight, (\d+)%, to token (\d+) “(.*)”", said).groups()
    return int(percent), int(key), text


def test_the_tour_of_gpt2s_heads(open_page, says):
    widget = open_page(f"{PAGE}.html").locator('[data-widget="attention_maps"]')
    says(PAGE, 'In layer 5, head 5, the final "red" puts nearly all its weight on "cube"')
    assert "In layer 5, head 5, token 14 “red”" in widget.locator(".wu-say").inner_text()
    percent, _, text = favourite(widget)
    assert (percent > 85, text) == (True, "cube")

    says(PAGE, "the empty triangle is the causal mask")
    cells = widget.locator("svg").first.locator("rect.wu-s")
    places = cells.evaluate_all("all => all.map(c => [c.x.baseVal.value, c.y.baseVal.value])")
    assert max(x - y for x, y in places) < places[0][0] + 1

    says(PAGE, "Now choose layer 4, head 11, where every token looks at the one before it.")
    slide(widget, layer=4, head=11)
    for query in range(1, 15):
        slide(widget, query=query)
        assert favourite(widget)[1] == query - 1

    says(PAGE, "most heads in the later layers pile their weight on the first token")
    for layer in (7, 10):
        keys = []
        for head in range(12):
            slide(widget, layer=layer, head=head)
            keys.append(favourite(widget)[1])
        assert keys.count(0) > 6


def test_the_tour_of_the_temporaries(open_page, says):
    widget = open_page(f"{PAGE}.html").locator('[data-widget="score_memory"]')
    said = widget.locator(".wu-say")
    says(PAGE, "That is still 16 times the size of everything else.")
    assert said.inner_text().endswith("16 times as much. That fits on both cards.")

    says(PAGE, "At 8,192 tokens they overflow a T4, and at 32,768 an H100")
    for length, fits in [
        (8192, "an H100 only"),
        (16_384, "an H100 only"),
        (32_768, "neither card"),
    ]:
        widget.get_by_role("button", name="Next Length").click()
        assert said.inner_text().startswith(f"At N = {length:,},")
        assert said.inner_text().endswith(f"That fits on {fits}.")
    says(PAGE, "the inputs and the output are still only 2 GB")
    assert "the inputs and the output take 2.15 GB" in said.inner_text()


def test_the_cells_show_what_the_text_reads_from_them(open_page, says):
    page = open_page(f"{PAGE}.html")
    says(PAGE, "Find the four with `s_ptr` or `p_ptr`")
    lines = page.locator(".wu-output tr", has_text=re.compile("[sp]_ptr")).all_inner_texts()
    assert ["16,384" in line for line in lines] == [True] * 4

    says(PAGE, "The arithmetic needs about 0.7 ms.")
    says(PAGE, "The two that we throw away need about 3 ms")
    printed = page.locator(".cell_output", has_text="GFLOP").inner_text()
    arithmetic, needed, temporary = map(float, re.findall(r"([\d.]+) ms", printed))
    assert (round(arithmetic, 1), round(needed, 1), round(temporary)) == (0.7, 0.1, 3)

    limits = page.locator(".wu-output tr", has_text="the limits").locator("td").all_inner_texts()
    assert limits[2:] == [figure("roofline.bandwidth"), figure("roofline.peak.bfloat16")]
