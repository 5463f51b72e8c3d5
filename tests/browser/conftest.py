"""Real Chromium, found on PATH. A test fails on any console error or outside request."""

import pytest
from playwright.sync_api import sync_playwright

import presk
from presk.api.explanation import explain_call
from tests.browser.guard import chromium, guarded_page
from tests.browser.lab import running
from tests.browser.pages import DIMS, GPT, saved
from tests.support.tools import need

PRELUDE = "%reset -f\n%reload_ext workbench\nimport numpy as np, presk, workbench as wb"


@pytest.fixture(scope="package")
def playwright():
    """For this folder only, since Playwright keeps an event loop running while it is open."""
    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="package")
def browser(playwright):
    need("chromium")
    with chromium(playwright) as launched:
        yield launched


@pytest.fixture
def page(browser):
    with guarded_page(browser) as (opened, problems):
        yield opened
    assert not problems


@pytest.fixture(scope="package")
def found():
    return explain_call(presk.load(GPT).compile("loss_grad", DIMS, realize="bf16"), exact=False)


@pytest.fixture(scope="package")
def address(found, tmp_path_factory):
    return saved(found, tmp_path_factory.mktemp("page"))


@pytest.fixture(scope="package")
def shared_jupyter(browser, tmp_path_factory):
    with running(browser, tmp_path_factory.mktemp("lab")) as started:
        yield started


@pytest.fixture(scope="package")
def shared_notebook(shared_jupyter):
    return shared_jupyter.notebook(lasting=True)


@pytest.fixture(scope="module")
def module_notebook(shared_notebook):
    """The shared notebook, with no cell or variable of another module."""
    shared_notebook.show()
    shared_notebook.clear()
    shared_notebook.run(PRELUDE)
    return shared_notebook


@pytest.fixture
def jupyter(shared_jupyter):
    """The JupyterLab. What a test opens in it is closed afterwards, and the theme is light."""
    yield shared_jupyter
    assert not shared_jupyter.tidy()


@pytest.fixture
def lab(module_notebook, jupyter):
    """The module's notebook, in front, with `np`, `presk`, `wb` and the magic."""
    module_notebook.show()
    return module_notebook
