"""A JupyterLab on loopback that keeps all its state in one folder, and one page that shows it."""

import json
import os
import re
import secrets
import subprocess
import sys
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from queue import Queue
from threading import Thread

import nbformat
from playwright.sync_api import expect

from tests.browser.guard import guarded_page

ROOT = Path(__file__).parents[2]
# Every wait is for a condition, so only a failure takes this long.
PATIENCE_SECONDS = int(os.environ.get("PRESK_TEST_PATIENCE", 240))
PATIENCE = 1000 * PATIENCE_SECONDS
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "docmanager-extension/plugin": {"autosave": False},
    # Otherwise the cells that are out of sight are not in the page.
    "notebook-extension/tracker": {"windowingMode": "none"},
}
FLAGS = (
    "--no-browser",
    "--allow-root",
    "--ip=127.0.0.1",
    "--port=0",
    "--expose-app-in-browser",
    "--LabApp.extension_manager=readonly",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LanguageServerManager.autodetect=False",
    "--ServerApp.terminals_enabled=False",
)
COMPLAINT = '[data-mime-type="application/vnd.jupyter.stderr"]'
# What ipywidgets itself throws for a notebook that has no kernel.
NO_KERNEL = re.compile(r"TypeError: .* \(reading 'kernel'\)\n.*/@jupyter-widgets/")
THEMES = {"light": "JupyterLab Light", "dark": "JupyterLab Dark"}
IS_IDLE = """widget => {
  const kernel = widget.sessionContext.session?.kernel;
  return kernel?.connectionStatus === "connected" && kernel.status === "idle";
}"""
OPEN = """async ([path, kernel]) => {
  const kernelPreference = { shouldStart: kernel, canStart: kernel };
  const widget = await jupyterapp.commands.execute("docmanager:open", { path, kernelPreference });
  await widget.context.ready;
  await widget.revealed;
  return widget;
}"""
CLOSE_OTHERS = """async lasting => {
  for (const widget of [...jupyterapp.shell.widgets("main")]) {
    if (lasting.includes(widget.context?.path)) continue;
    await widget.context?.sessionContext.shutdown();
    widget.dispose();
  }
}"""


@contextmanager
def running(browser, folder, python=sys.executable):
    """Yields a `Jupyter` of that Python. Its kernels have this checkout."""
    with _serve(folder, python) as address, guarded_page(browser) as (page, problems):
        yield Jupyter(page, address, folder / "work", problems)


@contextmanager
def _serve(folder, python):
    for name, settings in SETTINGS.items():
        path = folder / f"settings/@jupyterlab/{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings), encoding="utf-8")
    (work := folder / "work").mkdir(exist_ok=True)

    token = secrets.token_hex()
    places = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTERLAB_WORKSPACES_DIR", "IPYTHONDIR")
    environment = os.environ | {name: str(folder / name.lower()) for name in places}
    environment |= {
        "JUPYTERLAB_SETTINGS_DIR": str(folder / "settings"),
        "JUPYTER_TOKEN": token,
        "PATH": f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
    }
    command = [python, "-m", "jupyterlab", *FLAGS]
    pipes = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, cwd=work, env=environment, **pipes) as server:
        addresses = Queue()
        Thread(target=_read_log, args=(server.stderr, addresses), daemon=True).start()
        try:
            address = addresses.get(timeout=PATIENCE_SECONDS)
            assert address, "JupyterLab ended before it served"
            yield f"{address}/lab?token={token}"
        finally:
            server.terminate()
            try:
                server.wait(PATIENCE_SECONDS)
            finally:
                server.kill()


def _read_log(log, addresses):
    for line in log:
        print(line, end="", file=sys.stderr)
        if found := re.search(r"http://127\.0\.0\.1:[1-9][0-9]*", line):
            addresses.put(found[0])
    addresses.put(None)


class Jupyter:
    def __init__(self, page, address, folder, problems):
        self.page, self.folder, self.problems = page, folder, problems
        self.address = address
        self._numbers, self._lasting = count(1), []
        page.set_default_timeout(PATIENCE)
        page.goto(address)
        page.wait_for_function("window.jupyterapp?.restored.then(() => true)")
        self._settle()

    def command(self, name, **arguments):
        call = "async ([name, given]) => { await jupyterapp.commands.execute(name, given) }"
        self.page.evaluate(call, [name, arguments])

    def write(self, name, text):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())

    def open(self, name, text):
        """Write a file, and open it in front."""
        self.write(name, text)
        return Document(self, name)

    def notebook(self, *sources, name=None, kernel=True, lasting=False):
        """A new notebook with those cells, not run, and an empty one. It has its own kernel."""
        name = name or f"notebook{next(self._numbers)}.ipynb"
        cells = [nbformat.v4.new_code_cell(source) for source in (*sources, "")]
        metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        metadata["language_info"] = {"name": "python", "mimetype": "text/x-python"}
        self.write(name, nbformat.writes(nbformat.v4.new_notebook(cells=cells, metadata=metadata)))
        self._lasting += [name] * lasting
        return Notebook(self, name, kernel=kernel)

    def theme(self, name):
        """`light` or `dark`."""
        if self.page.locator("body").get_attribute("data-jp-theme-name") != THEMES[name]:
            self.command("apputils:change-theme", theme=THEMES[name])
            self.page.locator(f'body[data-jp-theme-name="{THEMES[name]}"]').wait_for(
                state="attached"
            )
            self._settle()

    def pictures(self, stem, place=None):
        """Write STEM-dark.png and STEM-light.png, of a locator or of the whole window."""
        for name in ("dark", "light"):
            self.theme(name)
            (place or self.page).screenshot(path=f"{stem}-{name}.png")

    def tidy(self):
        """Close all but the lasting notebooks, and hand over the page's problems so far."""
        found = [text for text in self.problems if not NO_KERNEL.match(text)]
        self.page.evaluate(CLOSE_OTHERS, self._lasting)
        self.theme("light")
        self.problems.clear()
        return found

    def _settle(self):
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")


class Document:
    """A file that exists, opened in a tab. `widget` is JupyterLab's, and `node` its locator."""

    def __init__(self, jupyter, name, *, kernel=False):
        self.jupyter, self.page = jupyter, jupyter.page
        self.widget = self.page.evaluate_handle(OPEN, [name, kernel])
        self.node = self.page.locator(f'[id="{self.widget.evaluate("widget => widget.id")}"]')

    def show(self):
        self.widget.evaluate("widget => jupyterapp.shell.activateById(widget.id)")
        self.page.wait_for_function("x => jupyterapp.shell.currentWidget === x", arg=self.widget)


class Notebook(Document):
    def __init__(self, jupyter, name, *, kernel=True):
        super().__init__(jupyter, name, kernel=kernel)
        self.cells = self.node.locator(".jp-CodeCell")
        if kernel:
            self.wait_until_idle()

    def wait_until_idle(self):
        self.page.wait_for_function(IS_IDLE, arg=self.widget)

    def clear(self):
        self.jupyter.command("notebook:select-all")
        self.jupyter.command("notebook:delete-cell")
        expect(self.cells).to_have_count(1, timeout=PATIENCE)

    def start(self, source):
        """Type into the last cell, and press Shift+Enter, which adds another."""
        before = self.cells.count()
        cell = self.cells.nth(before - 1)
        cell.locator(".cm-content").fill(source)
        self.page.keyboard.press("Shift+Enter")
        expect(self.cells).to_have_count(before + 1, timeout=PATIENCE)
        return cell

    def finish(self, cell):
        """The cell's output, once it has its number."""
        expect(cell.locator(".jp-InputPrompt")).to_have_text(re.compile(r"\d"), timeout=PATIENCE)
        self.wait_until_idle()
        return cell.locator(".jp-Cell-outputArea")

    def run(self, source, *, fails=False):
        output = self.finish(self.start(source))
        if fails:
            output.locator(COMPLAINT).wait_for()
        else:
            assert not output.locator(COMPLAINT).count(), output.inner_text()
        return output
