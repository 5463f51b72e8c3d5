"""A page on which outside requests are blocked, and those and console errors are collected."""

import re
import shutil
from contextlib import closing, contextmanager

from tests.support.tools import CHROMIUM

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
OUTSIDE = re.compile(r"^(?!(file|data|blob|about):|(http|ws)://(localhost|127\.0\.0\.1)[:/])")


def chromium(playwright):
    return closing(playwright.chromium.launch(executable_path=shutil.which(CHROMIUM), args=QUIET))


@contextmanager
def guarded_page(browser):
    """Yields the page, and the list of its problems so far."""
    problems = []

    def refuse(route):
        problems.append(f"an outside request for {route.request.url}")
        route.abort()

    context = browser.new_context(viewport={"width": 1440, "height": 900})
    context.route(OUTSIDE, refuse)
    page = context.new_page()
    page.on("console", lambda line: line.type == "error" and problems.append(line.text))
    page.on("pageerror", lambda error: problems.append(error.stack))
    try:
        yield page, problems
    finally:
        context.close()
