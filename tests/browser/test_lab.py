"""Widgets and cells in JupyterLab, where there is a Python behind them."""

import json
import os
import subprocess
import sys
import time

import nbformat
import pytest
from playwright.sync_api import expect

CELLS = [
    "import warpup\nwarpup.setup()\n"
    "from warpup.lessons.tiles.widgets.tile_explorer import TileExplorer\n"
    "(widget := TileExplorer())",
    "print('Python sees', widget.settings['stages'], 'stages')\n"
    "widget.settings = widget.settings | {'m': 32}",
    "from warpup.lessons.flash import exercises\n"
    "from warpup.notebook.exercises.cells import predict\n"
    "predict(exercises, next(each.name for each in exercises.EXERCISES if hasattr(each, 'unit')))",
    "%%cuda\n__global__ void first(float* x) { x[0] = 1; }",
    "print('Python has', first.name)",
    "from warpup.notebook.widgets.banks import Banks\nBanks({'rows': (range(0, 128, 4), 4)})",
]
OFFLINE = [
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]


pytestmark = pytest.mark.xdist_group("lab")


@pytest.fixture(scope="module")
def notebook_url(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("lab")
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, CELLS)])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, tmp_path / "live.ipynb")
    private = ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR")
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", *OFFLINE]
    with subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options, tmp_path],
        env=os.environ | dict.fromkeys(private, str(tmp_path)) | {"WARPUP_SIMULATE": "sm_80"},
    ) as lab:
        try:
            # It writes the page that would open a browser after the file that has its address.
            while not list(tmp_path.glob("jpserver-*-open.html")):
                assert lab.poll() is None
                time.sleep(0.2)
            server = json.loads(next(tmp_path.glob("jpserver-*.json")).read_text())
            yield f"{server['url']}lab/tree/live.ipynb?token={server['token']}"
        finally:
            lab.terminate()


@pytest.fixture(scope="module")
def lab(browser, notebook_url):
    with browser.new_context(viewport={"width": 1280, "height": 2400}) as context:
        context.route(lambda url: "//127.0.0.1:" not in url, lambda route: route.abort())
        context.set_default_timeout(120_000)
        page = context.new_page()
        page.goto(notebook_url)
        page.get_by_text("| Idle").wait_for()
        run(page, 0).locator(".wu-figure > div").wait_for()
        yield page


def cell(lab, index):
    return lab.locator(".jp-Notebook .jp-Cell").nth(index)


def run(lab, index):
    cell(lab, index).locator(".jp-InputPrompt").click()
    lab.keyboard.press("Control+Enter")
    return cell(lab, index).locator(".jp-OutputArea")


def test_changes_go_both_ways_and_the_button_compiles(lab, choose):
    widget = cell(lab, 0).locator(".wu")
    choose(widget, stages=2)
    run(lab, 1).get_by_text("Python sees 2 stages").wait_for()
    expect(widget.locator('[data-control="m"] input[value="32"]')).to_be_checked()
    widget.locator("button.wu-go").click()
    widget.get_by_text("There is no GPU here to time it on.").wait_for()


def test_arrows_and_enter_reach_the_controls(lab):
    widget = cell(lab, 0).locator(".wu")
    widget.locator('[data-control="stages"] input[value="2"]').click()
    for key, stages in (("ArrowRight", 3), ("ArrowUp", 2)):
        lab.keyboard.press(key)
        expect(widget.locator(f'[data-control="stages"] input[value="{stages}"]')).to_be_checked()

    box = run(lab, 2).locator(".wu")
    box.get_by_role("textbox").fill("18432 Sectors")
    lab.keyboard.press("Enter")
    expect(box.get_by_role("status")).to_have_text("Right: 18,432 sectors.")

    slider = run(lab, 5).get_by_role("slider").first
    slider.focus()
    start = int(slider.input_value())
    for key, step in (("ArrowRight", 1), ("ArrowUp", 2), ("ArrowLeft", 1), ("ArrowDown", 0)):
        lab.keyboard.press(key)
        expect(slider).to_have_value(str(start + step))


def test_a_kernel_that_is_renamed_in_its_cell_is_gone(lab):
    run(lab, 3)
    run(lab, 4).get_by_text("Python has first").wait_for()
    cell(lab, 3).get_by_role("textbox").fill(CELLS[3].replace("first", "second"))
    run(lab, 3)
    run(lab, 4).get_by_text("The cell that defined `first` no longer does").wait_for()


def test_after_a_restart_the_button_gives_advice(lab):
    """Last, since it leaves the kernel empty."""
    lab.locator('[data-command="notebook:restart-kernel"]').first.click()
    with lab.expect_response("**/restart*"):
        lab.locator(".jp-Dialog .jp-mod-accept").click()
    widget = cell(lab, 0).locator(".wu")
    widget.locator("button.wu-go").click()
    widget.get_by_text("If the kernel has restarted, run the cells above").wait_for()
