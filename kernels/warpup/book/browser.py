"""The browser in which the site is tested."""

import shutil

# The first takes little more than half the time of the others.
BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
NO_BROWSER = "No chromium on PATH. On Debian: sudo apt-get install chromium-headless-shell"


def find_browser() -> str | None:
    return next(filter(None, map(shutil.which, BROWSERS)), None)
