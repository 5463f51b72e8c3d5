"""From a key to its red mark, in a live JupyterLab: `python -m benchmarks.marks [KEYS]`."""

import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from tests.browser.editor import Editor, eventually
from tests.browser.guard import chromium
from tests.browser.lab import running
from tools.pictures import EXAMPLES

# A letter typed at each of these places makes an error of another stage of the check.
PLACES = (
    "axis seq2‸, overlap",
    "use expand      : Affine‸",
    "mixed + contract.apply(wide)‸",
    "model: 0..D‸]",
)
# On the page's own clock: from the key's event to the frame after the one that has the mark.
WATCH = """(editor) => {
  window.taken = new Promise((resolve) => {
    let pressed;
    const press = (event) => (pressed = event.timeStamp);
    window.addEventListener("keydown", press, { once: true, capture: true });
    const stop = () => resolve(performance.now() - pressed);
    const look = () => requestAnimationFrame(editor.querySelector(".presk-error") ? stop : look);
    look();
  });
}"""


def milliseconds(editor: Editor, place: str) -> float:
    editor.go(place).node.evaluate(WATCH)
    editor.type("q")
    taken: float = editor.page.evaluate("window.taken")
    editor.type("\b")
    eventually(editor.errors).to_have_count(0)
    return taken


def main(keys: int = 20) -> None:
    source = (EXAMPLES / "gpt.psk").read_text(encoding="utf-8")
    with (
        sync_playwright() as playwright,
        chromium(playwright) as browser,
        TemporaryDirectory() as folder,
        running(browser, Path(folder)) as jupyter,
    ):
        holders = {
            "The file": lambda: jupyter.open("gpt.psk", source).node,
            "A `%%presk` cell": lambda: jupyter.notebook(f"%%presk gpt\n{source}").cells.first,
        }
        rows = ["| gpt.psk | Median, ms | Slowest, ms |", "|---|---:|---:|"]
        for name, holder in holders.items():
            editor = Editor(holder()).is_presk()
            times = [milliseconds(editor, PLACES[number % len(PLACES)]) for number in range(keys)]
            rows.append(f"| {name} | {median(times):.0f} | {max(times):.0f} |")
    print("\n".join(rows))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
