"""The built site in a real browser, served from a sub-path as GitHub Pages serves it."""

import os
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from warpup.book.browser import NO_BROWSER, find_browser
from warpup.book.serve import server

SITE = Path(__file__).parents[2] / "_build" / "html"


def unavailable(advice):
    """In CI a skipped browser test would pass for a checked site."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(advice)


def pytest_addoption(parser):
    parser.addoption("--site", type=Path, default=SITE, help="the built site to test")
    parser.addoption("--axe", type=Path, help="axe-core's axe.min.js, to scan each page with")


def pytest_itemcollected(item):
    if {"site", "browser"} & set(item.fixturenames):
        item.add_marker("browser")


def pytest_generate_tests(metafunc):
    """A test that takes `page_path` runs for every page of the built site. The tests of one
    page run together, so that they can share `desk` and `phone`."""
    if "page_path" in metafunc.fixturenames:
        site = metafunc.config.getoption("--site", SITE)
        pages = sorted(
            page.relative_to(site).as_posix() for page in site.glob("chapters/**/*.html")
        )
        grouped = [
            pytest.param(page, marks=pytest.mark.xdist_group(Path(page).stem))
            for page in pages or ["index.html"]
        ]
        metafunc.parametrize("page_path", grouped, scope="session")


@pytest.fixture(scope="session")
def site(pytestconfig):
    """The folder of the built site."""
    folder = pytestconfig.getoption("--site", SITE).resolve()
    if not (folder / "index.html").exists():
        unavailable("The site is not built. Run `make book`.")
    return folder


@pytest.fixture(scope="session")
def site_url(site, tmp_path_factory):
    host = tmp_path_factory.mktemp("host")
    (host / "some-book").symlink_to(site)
    with server(host) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}/some-book/"
        running.shutdown()


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    path = find_browser()
    if path is None:
        unavailable(NO_BROWSER)
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=path, args=["--disable-gpu", "--disable-quic"]
        )
        yield chromium
        chromium.close()


@contextmanager
def visiting(site_url, browser):
    """Fails on a console error, an uncaught exception, a missing file, or a request for anything
    outside the site. Such a request is stopped before it is sent."""
    contexts, problems = [], []

    def refuse(route):
        problems.append(f"request outside the site: {route.request.url}")
        route.abort()

    def note_console(message):
        if message.type == "error":
            problems.append(f"console error: {message.text} ({message.location.get('url')})")

    def open_page(path, *, touch=False, dark=False, width=1280, maths=False):
        context = browser.new_context(
            viewport={"width": width, "height": 900},
            color_scheme="dark" if dark else "light",
            has_touch=touch,
            reduced_motion="reduce",
        )
        contexts.append(context)
        context.route(lambda url: not url.startswith(site_url), refuse)
        if not maths:  # typesetting is most of a page's load
            context.route("**/tex-svg-full.js*", lambda route: route.fulfill(body=""))
        page = context.new_page()
        page.set_default_navigation_timeout(120_000)  # MathJax is slow on a busy machine
        page.on("console", note_console)
        page.on("pageerror", lambda error: problems.append(f"uncaught: {error}"))
        page.goto(site_url + path)
        if maths:
            page.evaluate("() => window.MathJax?.startup?.promise.then(() => null)")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not problems, "\n".join(problems)


@pytest.fixture
def open_page(site_url, browser):
    """Opens a path such as "chapters/attention/tiles.html" and gives the Playwright page."""
    with visiting(site_url, browser) as open_page:
        yield open_page


@pytest.fixture(scope="session")
def desk(site_url, browser, page_path):
    """The page on a wide screen, in the dark theme."""
    with visiting(site_url, browser) as open_page:
        yield open_page(page_path, dark=True)


@pytest.fixture(scope="session")
def phone(site_url, browser, page_path):
    """The page on a narrow touch screen, in the light theme, with its maths."""
    with visiting(site_url, browser) as open_page:
        yield open_page(page_path, touch=True, width=380, maths=True)


@pytest.fixture
def choose():
    """`choose(widget, key=value)` presses that button of each control."""

    def choose(widget, **settings):
        for key, value in settings.items():
            widget.locator(f'[data-control="{key}"] input[value="{value}"]').check()

    return choose
