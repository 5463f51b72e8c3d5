"""A JupyterLab on loopback that keeps all its state in one folder, and a notebook open in it."""

import json
import os
import re
import secrets
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from queue import Queue
from threading import Thread

import nbformat
from playwright.sync_api import expect

ROOT = Path(__file__).parents[2]
# Every wait is for a condition, so only a failure takes this long.
PATIENCE_SECONDS = 240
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
IS_IDLE = """() => {
  const kernel = window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel;
  return kernel?.connectionStatus === "connected" && kernel.status === "idle";
}"""


@contextmanager
def serve(folder):
    """Yields the address of an empty notebook, whose kernel is this Python and this checkout."""
    for name, settings in SETTINGS.items():
        path = folder / f"settings/@jupyterlab/{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings), encoding="utf-8")
    (work := folder / "work").mkdir(exist_ok=True)
    kernel = {"name": "python3", "display_name": "Python 3"}
    cells = [nbformat.v4.new_code_cell()]
    nbformat.write(
        nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), work / "live.ipynb"
    )

    token = secrets.token_hex()
    places = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTERLAB_WORKSPACES_DIR", "IPYTHONDIR")
    environment = os.environ | {name: str(folder / name.lower()) for name in places}
    environment |= {
        "JUPYTERLAB_SETTINGS_DIR": str(folder / "settings"),
        "JUPYTER_TOKEN": token,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
    }
    command = [sys.executable, "-m", "jupyterlab", *FLAGS]
    pipes = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, cwd=work, env=environment, **pipes) as server:
        addresses = Queue()
        Thread(target=_read_log, args=(server.stderr, addresses), daemon=True).start()
        try:
            address = addresses.get(timeout=PATIENCE_SECONDS)
            assert address, "JupyterLab ended before it served"
            yield f"{address}/lab/tree/live.ipynb?token={token}"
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


class Notebook:
    def __init__(self, page, address):
        self.page, self.cells = page, page.locator(".jp-Notebook .jp-CodeCell")
        page.set_default_timeout(PATIENCE)
        page.goto(address)
        page.wait_for_function(IS_IDLE)
        page.locator("#jupyterlab-splash").wait_for(state="detached")

    def start(self, source):
        """Type into the last cell, and press Shift+Enter, which adds another."""
        count = self.cells.count()
        cell = self.cells.nth(count - 1)
        cell.locator(".cm-content").fill(source)
        self.page.keyboard.press("Shift+Enter")
        expect(self.cells).to_have_count(count + 1, timeout=PATIENCE)
        return cell

    def finish(self, cell):
        """The cell's output, once it has its number."""
        expect(cell.locator(".jp-InputPrompt")).to_have_text(re.compile(r"\d"), timeout=PATIENCE)
        self.page.wait_for_function(IS_IDLE)
        return cell.locator(".jp-Cell-outputArea")

    def run(self, source, *, fails=False):
        output = self.finish(self.start(source))
        if fails:
            output.locator(COMPLAINT).wait_for()
        else:
            assert not output.locator(COMPLAINT).count(), output.inner_text()
        return output
