"""The tours that "The GPU" gives of its widgets, in a browser."""

import re

from touring import assert_results_fit_a_phone, positions, room_on_a_phone, said, widget_on

from warpup.lessons.gpu.widgets.chip_explorer import NAMES
from warpup.measure import recordings

CHAPTER = "chapters/machine/gpu"
PAGE = f"{CHAPTER}.html"


def test_the_tour_of_the_chip(open_page, says, choose):
    widget = widget_on(open_page(PAGE), "chip_explorer")

    def plan():
        parts = widget.locator("[data-part]").evaluate_all("all => all.map(p => p.dataset.part)")
        bandwidth = re.search(r"DRAM: .*, ([\d,]+) GB/s", widget.inner_text())[1]
        return set(parts), parts.count("sm"), int(bandwidth.replace(",", ""))

    says(CHAPTER, "Step through the parts, or press them in the picture.")
    stepped = [(name, said(widget).split(".")[0]) for name in positions(widget, "part")]
    assert stepped == [(name, name) for name in NAMES.values()]
    for part, name in NAMES.items():  # a GPC and a TPC show only round the edge of what they hold
        edge = {"x": 1, "y": 8} if part in ("gpc", "tpc") else None
        widget.locator(f'[data-part="{part}"]').nth(0).click(position=edge)
        assert said(widget).startswith(f"{name}. ")

    says(CHAPTER, "Then switch between the H100 and the T4")
    says(CHAPTER, "ten times the bandwidth separate them, and the plan is the same")
    parts, sms, bandwidth = plan()
    choose(widget, card="T4")
    assert plan()[:2] == (parts, 40)
    assert (parts, sms, round(bandwidth / plan()[2])) == (set(NAMES), 132, 10)


def test_the_tour_of_the_placement(open_page, says):
    widget = widget_on(open_page(PAGE), "block_placement")
    (row,) = recordings.load("machine").where(part="placement")

    says(CHAPTER, "Now use the slider to find some blocks.")
    sms, starts = [], []
    for _ in positions(widget, "first"):
        found = re.search(r"SMs ([\d, ]+), starting \w+ (\d+)", said(widget))
        sms += map(int, found[1].split(", "))
        starts.append(int(found[2]))
    assert sms == row["sm"]

    says(CHAPTER, "The first 264 blocks start together. The rest wait")
    assert max(starts[: 264 // 8]) < 5 < 95 < min(starts[264 // 8 :])
    says(CHAPTER, "Low numbers tend to start first, but block 5 is not on SM 5")
    assert starts[0] < starts[len(starts) // 2] < starts[-1]
    assert sms[5] != 5
    says(CHAPTER, "the later blocks go wherever a place happens to come free")
    assert sms[264:528] != sms[:264]


def test_the_tour_of_the_waves(open_page, says, choose):
    widget = widget_on(open_page(PAGE), "block_waves")
    says(CHAPTER, "It starts with the launch that we measured on the H100.")
    assert "H100 holds 264 at once, so the grid takes 3 waves, and the last has 66" in said(widget)

    says(CHAPTER, "Give each thread 64 registers, and the wave halves.")
    choose(widget, registers=64)
    assert "holds 132 at once, so the grid takes 5 waves" in said(widget)

    says(CHAPTER, "Give it 128, and a block no longer fits at all.")
    choose(widget, registers=128)
    assert "cannot be launched. One block needs 131,072 registers" in said(widget)

    says(CHAPTER, "Then go back to 32 registers, and choose blocks of 32 threads")
    says(CHAPTER, "the block slots run out with the SM half empty")
    choose(widget, registers=32, threads=32)
    assert widget.locator(".wu-meter span:has(strong)").all_inner_texts() == ["block slots: full"]
    assert "an occupancy of 50%" in said(widget)

    says(CHAPTER, "Blocks of 128 to 512 threads avoid both ends")
    for threads in (128, 256, 512):
        choose(widget, threads=threads, registers=32)
        assert "an occupancy of 100%" in said(widget)
        choose(widget, registers=128)
        assert "cannot be launched" not in said(widget)

    choose(widget, card="T4", registers=32, shared=96)
    assert "an SM of the T4 has 64" in said(widget)


def test_on_a_phone_each_result_is_in_view_with_its_controls(open_page):
    page = open_page(PAGE, touch=True, width=380)
    assert_results_fit_a_phone(page, "chip_explorer", "block_placement", "block_waves")

    chip = widget_on(page, "chip_explorer")
    chip.locator('[data-part="l1"]').tap()
    assert "One array of 256 KB" in said(chip)
    sentence, sm = chip.locator(".wu-say").bounding_box(), chip.locator("svg").last.bounding_box()
    assert sm["y"] + sm["height"] - sentence["y"] <= room_on_a_phone(page)
