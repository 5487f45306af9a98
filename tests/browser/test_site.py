"""What must hold on every page of the built site."""

import re
import zipfile
from pathlib import Path
from urllib.parse import unquote, urldefrag

import nbformat
import pytest
from playwright.sync_api import expect

FRONT = "chapters/index.html"

# Boxes of some size in the article that are nearly white. Pictures may keep a light ground.
WHITE_BOXES = """() => [...document.querySelectorAll(".bd-article :not(img, input, svg *)")]
  .filter(box => box.offsetWidth > 100 && box.offsetHeight > 16)
  .filter(box => {
    const colour = getComputedStyle(box).backgroundColor.match(/^rgb\\((\\d+), (\\d+), (\\d+)\\)/);
    return colour && colour.slice(1).every(channel => channel > 200);
  })
  .map(box => box.tagName + "." + box.className)"""

# With every fold open. They are then left as they were.
OVERFLOW = """() => {
  const folds = [...document.querySelectorAll(".bd-article details:not([open])")];
  folds.forEach(fold => fold.open = true);
  const excess = document.documentElement.scrollWidth - document.documentElement.clientWidth;
  folds.forEach(fold => fold.open = false);
  return excess;
}"""

SERIOUS = """async () => (await axe.run({ resultTypes: ["violations"] })).violations
  .filter(rule => ["serious", "critical"].includes(rule.impact))
  .map(rule => `${rule.id} (${rule.nodes.length}): ${rule.nodes[0].html.slice(0, 200)}`)"""


def test_the_root_leads_to_the_front_page(open_page, site_url):
    page = open_page("")
    page.wait_for_url(site_url + FRONT)
    expect(page.locator(".bd-article h1")).to_be_visible()


def test_maths_is_typeset_and_no_myst_is_left(phone):
    expect(phone.locator(".bd-article .math:not(:has(mjx-container))")).to_have_count(0)
    expect(phone.locator("[data-mjx-error]")).to_have_count(0)
    assert not re.search(r"\{(recorded|cite:\w|step-\w+)\}", phone.inner_text(".bd-article"))


def test_dark_mode_has_no_white_box(desk):
    expect(desk.locator("html")).to_have_attribute("data-theme", "dark")
    assert desk.evaluate(WHITE_BOXES) == []


def test_nothing_widens_a_phone(phone):
    assert phone.evaluate(OVERFLOW) == 0


@pytest.mark.parametrize("dark", [False, True], ids=["light phone", "dark desk"])
def test_axe_finds_nothing_serious(pytestconfig, open_page, page_path, dark):
    if not (script := pytestconfig.getoption("--axe", None)):
        pytest.skip("`make test-axe` runs this")
    page = open_page(page_path, dark=dark, width=1280 if dark else 380, maths=True)
    page.add_script_tag(path=script)
    assert page.evaluate(SERIOUS) == []


def test_pages_carry_no_live_widget_machinery(site, page_path):
    html = (site / page_path).read_text()
    assert not re.search(r"vnd\.jupyter\.widget|require(\.min)?\.js|thebe", html)
    assert len(html.encode()) < 2_000_000


def test_links_within_the_site_lead_somewhere(desk, site, site_url):
    links = desk.eval_on_selector_all("a[href]", "all => all.map(a => a.href)")
    inside = {link for link in links if link.startswith("http://127.0.0.1")}
    assert inside
    for link in inside:
        url, fragment = urldefrag(link)
        target = site / unquote(url.removeprefix(site_url).partition("?")[0])
        assert target.is_file(), link
        assert not fragment or f'id="{unquote(fragment)}"' in target.read_text(), link


def test_a_page_with_code_offers_its_notebook_and_a_way_to_colab(desk, page_path):
    if not desk.locator("div.cell").count():
        expect(desk.locator(".wu-buttons")).to_have_count(0)
        return
    with desk.expect_download() as download:
        desk.get_by_role("link", name="Download notebook").click()
    notebook = nbformat.read(download.value.path(), as_version=4)
    with desk.expect_download() as download:
        desk.get_by_role("link", name="Package wheel").click()
    assert download.value.suggested_filename in notebook.cells[0].source
    assert "warpup/__init__.py" in zipfile.ZipFile(download.value.path()).namelist()

    if '.whl", None' in notebook.cells[0].source:
        expect(desk.locator(".wu-colab")).to_have_count(0)
        desk.get_by_text("How to run this in Colab").click()
        expect(desk.locator(".wu-upload ol")).to_be_visible()
    else:
        ending = re.compile(rf"/blob/gh-pages/notebooks/(.+/)?{Path(page_path).stem}\.ipynb$")
        expect(desk.locator(".wu-colab")).to_have_attribute("href", ending)


def test_a_downloaded_notebook_starts_briefly_and_its_links_work(open_page, site, site_url):
    page = open_page("chapters/attention/flash.html")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download notebook").click()
    assert download.value.suggested_filename == "flash.ipynb"
    notebook = nbformat.read(download.value.path(), as_version=4)
    assert notebook.cells[0].source.count("\n") < 16
    text = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    links = re.findall(r"\]\(([^<)]*)(chapters/[^)#]*)", text)
    assert links
    for address, path in links:
        assert address == site_url or ".github.io/" in address
        assert (site / path).is_file()


def test_code_cells_are_numbered_as_profiles_and_faults_count(desk):
    numbered = set()
    for cell in desk.locator(".cell_input pre").all_text_contents():
        for number, line in enumerate(cell.rstrip().split("\n"), 1):
            assert line.lstrip().startswith(str(number))
            numbered.add((str(number), line.lstrip().removeprefix(str(number)).strip()))
    shown = {text for _, text in numbered}
    outputs = desk.locator(".cell_output :is(pre, td > code)").all_text_contents()
    for number, text in re.findall(r"(?m)(?:^|⚑ |, line )(\d+): (.+)", "\n".join(outputs)):
        assert text.strip() not in shown or (number, text.strip()) in numbered


def test_hints_and_solutions_show_the_focus(open_page):
    page = open_page("chapters/attention/flash.html")
    first, second, *_ = page.locator("details.wu-help > summary").all()
    first.focus()
    page.keyboard.press("Tab")
    expect(second).to_be_focused()
    expect(second).to_have_css("outline-style", "solid")
    expect(second).to_have_css("outline-width", "3px")


@pytest.mark.parametrize("width", [380, 1280])
def test_the_contents_lead_to_a_chapter(open_page, site_url, width):
    page = open_page(FRONT, touch=True, width=width)
    if width == 380:
        page.locator(".bd-header-article .primary-toggle").tap()
    page.locator("nav.bd-links a[href='attention/flash.html']").tap()
    expect(page).to_have_url(site_url + "chapters/attention/flash.html")
