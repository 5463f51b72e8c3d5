"""How long the diagram takes to make and to answer a click: `python -m benchmarks.diagrams`.

It needs Chromium and PyTorch. `--small` only tries the script.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from playwright.sync_api import Locator, sync_playwright

import presk
import workbench as wb
from benchmarks.unrolled import Flat, Nested, source
from tests.browser.guard import chromium, guarded_page
from tests.browser.lab import running
from tools.pictures import EXAMPLES, LLAMA_8B

TARGET_MS = 200
# The slowest of five clicks, each from the event until the frame after its answer is painted.
# A selection is answered once the explanation beside it has changed too.
CLICKS = """async (diagram, [selector, beside]) => {
  const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  const read = () => document.querySelector(beside).textContent;
  const cards = [...diagram.querySelectorAll(selector)];
  const canvas = diagram.querySelector(".pd-canvas");
  let slowest = 0;
  for (let k = 0; k < 5; k += 1) {
    canvas.dispatchEvent(new KeyboardEvent("keydown", { key: "Escape" }));
    await new Promise((done) => setTimeout(done, 400));
    const [before, start] = [beside && read(), performance.now()];
    cards[Math.floor((k * cards.length) / 5)].click();
    while (beside && read() === before && performance.now() - start < 10000) await painted();
    await painted();
    slowest = Math.max(slowest, performance.now() - start);
  }
  return slowest;
}"""
ROWS = {
    "Select a node": ('.pd-card[data-kind="param"]', False),
    "Select a node, until its trace shows": ('.pd-card[data-kind="op"]', True),
    "Close or open the box that holds them all": ('.pd-box[aria-level="2"]', False),
}


def clicks(diagram: Locator, trace: str) -> list[float]:
    """With every box open."""
    diagram.get_by_label("Level").select_option("all")
    return [diagram.evaluate(CLICKS, [cards, waits and trace]) for cards, waits in ROWS.values()]


def imported(small: bool) -> None:
    models = {"nested": Nested(2 if small else 17), "flat": Flat(2 if small else 32)}
    columns = {}
    with (
        TemporaryDirectory() as name,
        sync_playwright() as playwright,
        chromium(playwright) as browser,
    ):
        folder = Path(name)
        for form, model in models.items():
            (path := folder / f"{form}.psk").write_text(source(model), "utf-8")
            view = wb.explain(presk.load(path).compile("forward", realize="f32"), exact=False)
            view.save(path.with_suffix(".html"))
            with guarded_page(browser) as (page, _):
                page.goto(f"{path.with_suffix('.html').as_uri()}#tab=network")
                title = f"Page, {form}, {len(view.network.df):,} nodes"
                columns[title] = clicks(page.locator(".pd"), "#trace")
        with running(browser, folder) as jupyter:
            notebook = jupyter.notebook()
            for form in models:
                path = str(folder / f"{form}.psk")
                live = notebook.run(
                    "import presk, workbench as wb\n"
                    f"fn = presk.load({path!r}).compile('forward', realize='f32')\n"
                    "wb.explain(fn, exact=False).widget()"
                )
                live.get_by_role("tab", name="Network").click()
                columns[f"Notebook, {form}"] = clicks(live.locator(".pd"), ".presk-trace")
                notebook.clear()
    print(f"| The slowest click, ms | {' | '.join(columns)} | Target |\n|---|{'--:|' * 5}")
    for row, name in enumerate(ROWS):
        times = " | ".join(f"{column[row]:.0f}" for column in columns.values())
        print(f"| {name} | {times} | {TARGET_MS} |")


def llama() -> None:
    times = [perf_counter()]
    program = presk.load(EXAMPLES / "llama.psk", LLAMA_8B)
    view = wb.network(program.compile("Llama.apply", dims={"B": 1, "T": 8192}, realize="bf16"))
    view.html()
    times.append(perf_counter())
    view.widget()
    times.append(perf_counter())
    print("| `wb.network` of a Llama | Milliseconds |\n|---|--:|")
    for k, step in enumerate(("Check, count and draw", "Its first `widget()`")):
        print(f"| {step} | {1000 * (times[k + 1] - times[k]):.0f} |")


if __name__ == "__main__":
    llama()
    print()
    imported("--small" in sys.argv)
