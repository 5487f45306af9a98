"""A widget in JupyterLab, where there is a Python behind it."""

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
]
OFFLINE = [
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]


@pytest.fixture
def notebook_url(tmp_path):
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


def test_changes_go_both_ways_and_the_button_compiles(browser, notebook_url, choose):
    with browser.new_context(viewport={"width": 1280, "height": 1600}) as context:
        context.route(lambda url: "//127.0.0.1:" not in url, lambda route: route.abort())
        context.set_default_timeout(120_000)
        page = context.new_page()
        page.goto(notebook_url)
        page.get_by_text("| Idle").wait_for()

        def run(index):
            page.locator(".jp-Notebook .jp-InputPrompt").nth(index).click()
            page.keyboard.press("Control+Enter")

        run(0)
        widget = page.locator(".jp-OutputArea .wu")
        choose(widget, stages=2)
        run(1)
        page.get_by_text("Python sees 2 stages").wait_for()
        expect(widget.locator('[data-control="m"] input[value="32"]')).to_be_checked()
        widget.locator("button.wu-go").click()
        widget.get_by_text("There is no GPU here to time it on.").wait_for()
