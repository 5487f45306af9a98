"""The site at 380 pixels, by touch."""

from playwright.sync_api import expect

# A link in a sentence is as high as its line, and is exempt. A card's link covers its card.
SMALL_TARGETS = """() => [
    ...document.querySelectorAll("a[href], button, summary, input, select, .wu-pane > div")]
  .filter(target => target.checkVisibility({ visibilityProperty: true }))
  .filter(target => !target.closest(".skip-link, .sd-stretched-link"))
  .filter(target => getComputedStyle(target).display !== "inline"
    || target.parentElement.textContent.trim() === target.textContent.trim())
  .map(target => [target, target.getBoundingClientRect()])
  .filter(([, box]) => box.width && Math.min(box.width, box.height) < 23.9)
  .map(([target, box]) => `${box.width} x ${box.height}: ${target.outerHTML.slice(0, 120)}`)"""

SILENT_SCROLLERS = """() => [
    ...document.querySelectorAll(".bd-article :is(div, pre):not(.wu-pane)")]
  .filter(box => box.checkVisibility() && box.scrollWidth > box.clientWidth + 2)
  .filter(box => ["auto", "scroll"].includes(getComputedStyle(box).overflowX))
  .filter(box => getComputedStyle(box).maskImage === "none"
    || box.querySelector("table, mjx-container")
      && !getComputedStyle(box, "::after").content.includes("scrolls"))
  .map(box => box.outerHTML.slice(0, 120))"""

SETTLED = """() => new Promise(done =>
  requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(done))))"""


def test_targets_are_24_pixels_or_more(phone):
    assert phone.evaluate(SMALL_TARGETS) == []


def test_whatever_scrolls_shows_that_it_does(phone):
    phone.evaluate(SETTLED)
    assert phone.evaluate(SILENT_SCROLLERS) == []


def test_profiles_show_every_count_without_scrolling(phone):
    for table in phone.locator(".wu-table:has(.wu-code)").all():
        assert table.evaluate("box => box.scrollWidth <= box.clientWidth")


def test_the_links_to_other_chapters_stay_on_the_page(phone):
    parts = phone.locator(".prev-next-area a, .prev-next-area a :is(p, svg)").all()
    assert parts
    for box in (part.bounding_box() for part in parts):
        assert 0 <= box["x"] <= 380 - box["width"]


def test_a_number_that_an_edge_cuts_is_blanked_until_it_is_whole(open_page):
    page = open_page("chapters/appendix/setup.html", touch=True, width=380)
    box = page.locator(".pst-scrollable-table-container").filter(has_text="164 KB")
    expect(box).to_have_attribute("data-more", "right")
    blanked = "() => [...CSS.highlights.get('wu-cut')].map(String)"
    box.evaluate("""box => {
      box.querySelector("table").style.marginLeft = "400px";
      const text = [...box.querySelectorAll("p")].find(p => p.textContent === "164 KB");
      box.scrollLeft += text.getBoundingClientRect().left + 12 - box.getBoundingClientRect().right;
    }""")
    page.wait_for_function(f"({blanked})().includes('164')")
    box.evaluate("box => box.scrollLeft += 40")
    page.wait_for_function(f"!({blanked})().includes('164')")


def test_choosing_from_on_this_page_closes_the_drawer(open_page):
    page = open_page("chapters/machine/transpose.html", touch=True, width=380)
    page.locator(".secondary-toggle").tap()
    drawer = page.locator("#pst-secondary-sidebar-modal")
    expect(drawer).to_be_visible()
    assert page.evaluate(SMALL_TARGETS) == []
    drawer.get_by_role("link", name="Banks").tap()
    expect(drawer).to_be_hidden()
    expect(page.locator("#banks > h2")).to_be_in_viewport()
