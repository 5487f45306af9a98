"""Search results and the glossary's links lead to a passage, which is in view and marked."""

import re
from urllib.parse import quote, urlsplit

import pytest
from playwright.sync_api import expect

GLOSSARY = "chapters/appendix/glossary.html"
ENTRIES = "section > p:has(> strong:first-child)"


def results(open_page, query, **options):
    page = open_page(f"search.html?q={quote(query)}", **options)
    page.locator("#search-results [role=status]").wait_for()
    return page, page.locator("ul.search > li")


def arrives(page, word):
    """Once the formulas and widgets above the passage have taken their room."""
    page.wait_for_load_state()
    page.evaluate("() => window.MathJax?.startup?.promise.then(() => null)")
    expect(page.locator(".wu-figure:empty")).to_have_count(0)
    mark = page.locator(":target mark").filter(has_text=word).first
    expect(mark).to_be_in_viewport()
    expect(mark).not_to_have_css("background-color", "rgba(0, 0, 0, 0)")


def test_the_search_box_leads_to_results(open_page):
    page = open_page("chapters/index.html")
    page.locator(".bd-sidebar-primary .search-button-field").click()
    page.locator("#pst-search-dialog input[type=search]").fill("softmax")
    page.keyboard.press("Enter")
    page.locator("ul.search a[href*='attention/flash.html']").first.click()
    expect(page.locator(".bd-article")).to_contain_text("softmax", ignore_case=True)


@pytest.mark.parametrize(
    ("query", "entry", "lesson"),
    [
        ("bank conflict", "Bank", "Transpose › Banks"),
        ("Bank conflicts", "Bank", "Transpose › Banks"),
        ("coalesced", "Coalesced", "First kernels › Sectors"),
        ("coalescing", "Coalesced", "First kernels › Sectors"),
        ("occupancy", "Occupancy", "The GPU › Occupancy"),
    ],
)
def test_the_definition_and_its_lesson_come_first(open_page, query, entry, lesson):
    _, found = results(open_page, query)
    assert found.locator("a").all_inner_texts()[:2] == [f"Glossary › {entry}", lesson]


@pytest.mark.parametrize("width", [380, 1280])
def test_a_result_lands_on_its_passage(open_page, width):
    page, found = results(open_page, "bank conflict", width=width, maths=True)
    found.nth(1).locator("a").click()
    page.wait_for_url("**/transpose.html*")
    arrives(page, "conflict")


def test_a_result_in_folded_code_is_unfolded(open_page):
    page, found = results(open_page, "ordered_kernel")
    found.filter(has=page.locator("code")).locator("a").first.click()
    page.wait_for_url("**/tiles.html*")
    arrives(page, "ordered")


def test_an_excerpt_keeps_a_tables_cells_apart(open_page):
    _, found = results(open_page, "Ampere 108")
    assert "A100 · Ampere, sm_80 · 108 · 164 KB" in found.locator("p").all_inner_texts()


@pytest.mark.parametrize("query", ["<img src=x> zebra", "(*", "constructor zebra"])
def test_a_query_that_finds_nothing_says_so(open_page, query):
    page, found = results(open_page, query)
    expect(found).to_have_count(0)
    expect(page.get_by_text("No passage has all of these words.")).to_be_visible()


def test_every_glossary_link_leads_to_a_passage_that_uses_its_term(open_page, site):
    """The build aims a link at a passage only if it finds the term under the link's heading."""
    page = open_page(GLOSSARY)
    links = page.locator(f"{ENTRIES} a").evaluate_all("all => all.map(a => a.getAttribute('href'))")
    assert len(links) >= page.locator(ENTRIES).count() > 100
    assert [link for link in links if not re.search(r"\?mark=.*#passage-\d+$", link)] == []
    for link in map(urlsplit, links):
        assert f'id="{link.fragment}"' in ((site / GLOSSARY).parent / link.path).read_text()


def test_a_glossary_link_lands_on_its_passage(open_page):
    page = open_page(GLOSSARY, width=380, maths=True)
    page.locator(ENTRIES).filter(has_text="Log-sum-exp. The").locator("a").click()
    page.wait_for_url("**/flash.html*")
    arrives(page, "exp")
