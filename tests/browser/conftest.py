"""Real Chromium, found on PATH. A test fails on any console error or outside request."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.browser.guard import guarded_page
from tests.support.tools import CHROMIUM, need

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    """For one module only, since Playwright keeps an event loop running while it is open."""
    need("chromium")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=shutil.which(CHROMIUM), args=QUIET)
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    with guarded_page(browser) as (opened, problems):
        yield opened
    assert not problems
