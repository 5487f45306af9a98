"""The convolution's widget says what its chapter claims."""

from playwright.sync_api import expect


def test_only_requested_bytes_put_a_step_above_the_roof(open_page):
    widget = open_page("chapters/machine/convolution.html").locator('[data-widget="input_reuse"]')
    figure = widget.locator(".wu-figure")
    expect(figure).to_contain_text("loaded from global memory 15 times")
    expect(figure).to_contain_text("cannot all have come from DRAM")
    widget.locator('input[value="dram"]').click()
    for step, loads in {
        "constant": "15 times",
        "shared": "1 time.",
        "registers": "5 times",
    }.items():
        widget.locator(f'input[value="{step}"]').click()
        expect(figure).to_contain_text(f"loaded from global memory {loads}")
        expect(figure).not_to_contain_text("cannot all have come from DRAM")
