"""The roofline widget says what the chapter says that it will."""

PAGE = "chapters/machine/roofline.html"


def test_a_batch_moves_the_linear_layers_and_not_attention(open_page):
    widget = open_page(PAGE).locator('[data-widget="roofline_explorer"]')

    def part(name):
        return widget.locator(f'[data-part="{name}"]').inner_text()

    widget.locator('[data-control="card"] input[value="T4"]').click()
    assert "1, memory-bound" in part("decode linear layers")
    assert "11 ms" in part("decode linear layers")  # 3.6 GB at 320 GB/s
    assert "compute-bound" in part("prefill linear layers")
    assert "57 ms" in part("prefill linear layers")  # 3.7 TFLOP at 65 TFLOP/s
    assert "datasheet" in widget.inner_text()

    widget.locator('[data-control="batch"] [type=range]').press("End")
    assert "compute-bound" in part("decode linear layers")
    assert "1, memory-bound" in part("decode attention")
