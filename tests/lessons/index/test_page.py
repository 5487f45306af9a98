"""The front page's tour, and a rule for its widget and those of Part II."""

import pytest

from warpup.lessons.catalogue import figure

PAGE = "chapters/index"
PART_II = ["plain", "flash", "tiles", "inside", "tensor-cores", "swizzles", "backward", "hopper"]
PHONE = {"width": 380, "height": 740}


def test_the_ladder_has_the_bars_that_the_text_counts(open_page, says):
    bars = open_page(f"{PAGE}.html").locator(".wu-output .wu-meter")
    names = bars.locator("span").all_inner_texts()
    says(PAGE, "The first is plain PyTorch. The next eight are the book's kernels in Triton")
    assert names[0].startswith("PyTorch")
    assert ("Triton" in names[1], "Triton" in names[8], "CUDA C++" in names[9]) == (True,) * 3

    says(PAGE, "Then we start again in CUDA C++, slower at first, and climb past them")
    lengths = bars.locator("i").evaluate_all("all => all.map(bar => bar.offsetWidth)")
    assert lengths[9] < max(lengths[1:9]) < lengths[-3]

    says(PAGE, "The two grey bars are the kernels behind PyTorch's")
    assert bars.locator(".wu-grey").count() == 2
    assert names[-2:] == ["SDPA flash", "SDPA cuDNN"]
    for bar, name in [(bars.first, "plain"), (bars.nth(-3), "flash_attention")]:
        rate, time = (figure(f"steps.causal.{name}.{unit}") for unit in ("tflops", "ms"))
        assert bar.locator("strong").inner_text() == f"{rate} · {time}"


def test_the_tour_of_the_tile_widget(open_page, choose, says):
    widget = open_page(f"{PAGE}.html").locator('[data-widget="tile_explorer"]')
    result = widget.locator(".wu-say").first
    assert "no spills" in result.inner_text()

    says(PAGE, "Choose **128** queries and **128** keys in a tile, and watch the registers run out")
    choose(widget, m=128, n=128)
    assert "bytes spilled" in result.inner_text()
    assert widget.locator('[data-meter="registers"] strong').inner_text() == "255 a thread"

    says(PAGE, "Give it **8** warps to mend that.")
    choose(widget, warps=8)
    assert "no spills" in result.inner_text()

    says(PAGE, "Then move it to an **L4**, which has too little shared memory to launch it.")
    choose(widget, arch="sm_89")
    assert "cannot launch" in widget.locator(".wu-alarm").inner_text()
    assert "of shared memory; the L4 gives" in widget.locator(".wu-alarm").inner_text()


# Takes each choice to its last value, and gives the longest way from the first control to a result.
REACH = """widget => {
  const reach = () => widget.querySelector(".wu-say, .wu-alarm").getBoundingClientRect().bottom
    - widget.querySelector("[data-control]").getBoundingClientRect().top;
  const seen = [reach()];
  for (const input of widget.querySelectorAll("[type=radio]")) {
    input.click();
    seen.push(reach());
  }
  return Math.max(...seen);
}"""


@pytest.mark.parametrize("name", ["index", *(f"attention/{name}" for name in PART_II)])
def test_on_a_phone_the_controls_and_their_result_are_in_view_together(open_page, name):
    page = open_page(f"chapters/{name}.html", touch=True, width=PHONE["width"])
    room = PHONE["height"] - page.locator(".bd-header-article").bounding_box()["height"]
    widgets = page.locator('.wu-widget:not([data-widget="prediction"])')
    assert widgets.count()
    for widget in widgets.all():
        widget.locator(".wu-figure > div").wait_for()
        assert widget.evaluate(REACH) <= room, widget.get_attribute("data-widget")
