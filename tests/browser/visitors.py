"""One small way of driving Chromium and Firefox, so that the same tests serve both.

Playwright drives only its own build of Firefox, so the system's is driven through Marionette.
Elements go by CSS selectors. Clicks and keys are the browser's own, and not scripted events.
"""

import json
import shutil
import time
from contextlib import contextmanager

from marionette_driver import By
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

from tests.support.tools import FIREFOX

PATIENCE = 20
SIZE = 1440, 900
# Marionette's profile turns off updates, telemetry and remote settings. These leave Firefox no
# name to resolve and no proxy to ask.
OFFLINE = {"network.dns.disabled": True, "network.trr.mode": 5, "network.proxy.type": 0}
# Firefox cannot emulate a theme for one page, so it shows them all in the dark one.
DARK = {"layout.css.prefers-color-scheme.content-override": 0}
ERRORS = """
const errors = Services.console.getMessageArray().filter(
  (x) => x instanceof Ci.nsIScriptError && !x.flags && x.sourceName.startsWith("file:"));
Services.console.reset();
return errors.map(String);
"""


class Visitor:
    """A subclass has `goto`, `reload`, `back`, `forward`, `resize`, `js`, `click` and `press`."""

    def each(self, selector, expression):
        """The value of a JavaScript expression in `x`, for each element."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.js(f"{found}.map((x) => {expression})")

    def text(self, selector):
        return "\n".join(self.each(selector, "x.textContent"))

    def wait(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not self.js(condition):
            assert time.monotonic() < deadline, f"`{condition}` never held"
            time.sleep(0.05)

    def focus(self, selector):
        self.js(f"document.querySelector({json.dumps(selector)}).focus()")

    def enter(self, selector, text):
        """Types over a field's text."""
        self.click(selector)
        self.each(selector, "x.select()")
        self.press("Backspace", *text, "Enter")


class Chromium(Visitor):
    def __init__(self, page):
        self.page, self.goto, self.reload, self.js = page, page.goto, page.reload, page.evaluate
        self.back, self.forward = page.go_back, page.go_forward

    def resize(self, width, height):
        self.page.set_viewport_size({"width": width, "height": height})

    def click(self, selector):
        self.page.locator(selector).first.click()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)


class Firefox(Visitor):
    def __init__(self, driver):
        self.driver, self.goto, self.reload = driver, driver.navigate, driver.refresh
        self.back, self.forward = driver.go_back, driver.go_forward

    def js(self, expression):
        return self.driver.execute_script(f"return {expression}", sandbox=None)

    def resize(self, width, height):
        """Its window is at least 500 pixels wide."""
        bars = self.js("outerHeight - innerHeight")
        self.driver.set_window_rect(width=width, height=height + bars)

    def click(self, selector):
        self.driver.find_element(By.CSS_SELECTOR, selector).click()

    def press(self, *keys):
        strokes = self.driver.actions.sequence("key", "keyboard")
        for key in keys:
            name = key.upper().replace("ARROW", "ARROW_").replace("BACK", "BACK_")
            strokes.send_keys(key if len(key) == 1 else getattr(Keys, name))
        strokes.perform()

    def begin(self):
        self.goto("about:blank")
        self.resize(*SIZE)

    def errors(self):
        """Those of pages in files, since the last call."""
        with self.driver.using_context("chrome"):
            return self.driver.execute_script(ERRORS)


@contextmanager
def firefox_in(folder):
    """The profile and the log go to the folder."""
    places = {"workspace": str(folder), "gecko_log": str(folder)}
    binary, prefs = shutil.which(FIREFOX), OFFLINE | DARK
    driver = Marionette(port=0, app="fxdesktop", bin=binary, headless=True, prefs=prefs, **places)
    try:
        driver.start_session()
        yield Firefox(driver)
    finally:
        driver.cleanup()
