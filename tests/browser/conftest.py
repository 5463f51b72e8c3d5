"""Real Chromium, found on PATH. A test fails on any console error or outside request."""

import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

NAMES = ("chromium", "chromium-browser", "google-chrome")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
OUTSIDE = re.compile(r"^(?!(file|data|blob|about):|(http|ws)://(localhost|127\.0\.0\.1)[:/])")


@pytest.fixture(scope="module")
def browser():
    """For one module only, since Playwright keeps an event loop running while it is open."""
    path = next(filter(None, map(shutil.which, NAMES)), None)
    assert path, "the browser tests need Chromium on PATH: apt-get install chromium"
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=path, args=QUIET)
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    problems = []

    def refuse(route):
        problems.append(f"an outside request for {route.request.url}")
        route.abort()

    context = browser.new_context(viewport={"width": 1440, "height": 900})
    context.route(OUTSIDE, refuse)
    opened = context.new_page()
    opened.on("console", lambda line: line.type == "error" and problems.append(line.text))
    opened.on("pageerror", lambda error: problems.append(error.stack))
    yield opened
    context.close()
    assert not problems
