"""The roofline widget says what the chapter says that it will, and the plots follow the theme."""

import re

import pytest

PAGE = "chapters/machine/roofline.html"


class Explorer:
    def __init__(self, page):
        self.page, self.widget = page, page.locator('[data-widget="roofline_explorer"]')

    def part(self, name):
        return self.widget.locator(f'[data-part="{name}"]').inner_text()

    def floor_ms(self, name):
        amount, unit = re.search(r"([\d.,]+) (µs|ms)$", self.part(name)).groups()
        return float(amount.replace(",", "")) / (1000 if unit == "µs" else 1)

    def number(self, pattern):
        return float(
            re.search(pattern, self.widget.locator(".wu-figure").text_content())[1].replace(",", "")
        )

    def slide(self, control, value, least):
        self.widget.locator(f'[data-control="{control}"] [type=range]').fill(
            str((value // least).bit_length() - 1)
        )
        assert (
            self.widget.locator(f'[data-control="{control}"] output').inner_text() == f"{value:,}"
        )

    def dot(self, phase, colour):
        """How far right and how far up it is."""
        dot = self.widget.locator(f'svg[aria-label*="{phase}"] circle.{colour}')
        return float(dot.get_attribute("cx")), -float(dot.get_attribute("cy"))


GREEN, PURPLE = "wu-v", "wu-s"


@pytest.fixture
def explorer(open_page):
    found = Explorer(open_page(PAGE))
    found.part("crossing")  # waits until it is drawn
    return found


def test_a_batch_moves_the_linear_layers_and_not_attention(explorer):
    green, purple = explorer.dot("decode", GREEN), explorer.dot("decode", PURPLE)
    assert explorer.floor_ms("decode attention") < explorer.floor_ms("decode linear layers")
    for batch, bound in ((256, "memory-bound"), (512, "compute-bound")):
        explorer.slide("batch", batch, least=1)
        assert bound in explorer.part("decode linear layers")
        assert all(a > b for a, b in zip(explorer.dot("decode", GREEN), green, strict=True))
        assert explorer.dot("decode", PURPLE) == pytest.approx(purple)
    assert explorer.floor_ms("decode attention") > explorer.floor_ms("decode linear layers")

    crossing = int(re.search(r"\d+", explorer.part("crossing"))[0])
    assert f"says where: at {crossing}." in explorer.page.locator("article").inner_text()
    ridge = explorer.number(r"ridge (\d{3})")
    assert ridge < crossing < 1.05 * ridge
    assert round(ridge, -1) == 260  # as the sums by hand have it


def test_a_short_prompt_comes_down_the_slope(explorer):
    green = explorer.dot("prefill", GREEN)
    explorer.slide("length", 16, least=16)
    assert all(a < b for a, b in zip(explorer.dot("prefill", GREEN), green, strict=True))
    assert "16, memory-bound" in explorer.part("prefill linear layers")


def test_8_bit_weights_help_decode_alone(explorer, choose):
    parts = ("prefill linear layers", "decode linear layers")
    prefill, decode = map(explorer.floor_ms, parts)
    choose(explorer.widget, dtype="8-bit weights")
    assert [*map(explorer.floor_ms, parts)] == [prefill, pytest.approx(decode / 2, rel=0.02)]


def test_a_t4_has_lower_roofs_and_much_the_same_ridge(explorer, choose):
    patterns = (r"roof, ([\d,]+) GB/s", r"roof, ([\d,]+) TFLOP/s", r"ridge (\d{3})")
    h100 = [*map(explorer.number, patterns)]
    choose(explorer.widget, card="T4")
    ratios = [ours / explorer.number(p) for ours, p in zip(h100, patterns, strict=True)]
    assert ratios == pytest.approx([10, 10, 1], rel=0.3)
    assert explorer.floor_ms("decode linear layers") == 11  # 3.6 GB at 320 GB/s
    assert explorer.floor_ms("prefill linear layers") == 57  # 3.7 TFLOP at 65 TFLOP/s
    assert "datasheet" in explorer.widget.inner_text()


@pytest.mark.parametrize("path", [PAGE, "chapters/appendix/measuring.html"])
@pytest.mark.parametrize("dark", [False, True])
def test_the_plots_can_be_read_on_a_phone_in_either_theme(open_page, path, dark):
    labels = open_page(path, dark=dark, width=380).locator(".wu-output svg text")
    looks = labels.evaluate_all(
        """texts => texts.map((text) => {
          const [style, { a, b }] = [getComputedStyle(text), text.getScreenCTM()];
          const box = text.getBoundingClientRect();
          return {
            themed: style.fill === getComputedStyle(text.closest(".wu")).color,
            pixels: parseFloat(style.fontSize) * Math.hypot(a, b),
            inside: box.left >= 0 && box.right <= 380,
          };
        })"""
    )
    assert looks
    assert all(look["themed"] and look["inside"] for look in looks)
    assert min(look["pixels"] for look in looks) >= 9.5
