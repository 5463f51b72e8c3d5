"""Remakes the pictures of docs/images: `python -m tools.pictures`."""

import subprocess
import sys
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import Page, sync_playwright

import presk
import workbench as wb
from tests.browser.editor import Editor
from tests.browser.guard import chromium
from tests.browser.lab import Jupyter, running

IMAGES = Path(__file__).parent.parent / "docs" / "images"
EXAMPLES = Path(str(files("presk"))) / "examples"
LLAMA_8B = {"V": 128256, "D": 4096, "H": 32, "KV": 8, "L": 32, "FFN": 14336}


LINE = "softmax("
WIDGET = f"""import os, presk, workbench as wb
os.chdir({str(EXAMPLES)!r})
gpt = presk.load("gpt.psk", {{"D": 32, "H": 2}})
fn = gpt.compile("GPT.apply", {{"B": 2, "T": 16}}, realize="f32")
wb.explain(fn, exact=False).widget()"""

DIAGRAM = f"""import presk, workbench as wb
gpt = presk.load({str(EXAMPLES / "gpt.psk")!r}, {{"D": 32, "H": 2, "L": 4}})
fn = gpt.compile("GPT.apply", {{"B": 2, "T": 16}}, realize="bf16", backend="kernel")
θ, text = fn.inputs(0).values()
θ["tokens"] *= 50
θ["layers.attn.out.bias"][2] += 100
θ["layers.contract.bias"][2] -= 100
shares = wb.errors(fn, θ, text, cures=0).df.groupby("path")["share"].sum()
wb.network(fn, color=shares, box="layers").widget()"""

CELL = """%%presk net D=64
const D = 8
dim B

-- Each output takes a share of the input.
module Gate {
  param w : ℝ[D, out: D]  init = xavier_uniform

  fn apply(x : ℝ[batch: B, model: D]) -> ℝ[batch: B, out: D] =
    let mixed = x · w
    mixed * softmax(axis ot, mixed)
}"""


def _editor(jupyter: Jupyter) -> None:
    jupyter.page.set_viewport_size({"width": 1200, "height": 600})
    cell = jupyter.notebook(CELL, kernel=False).cells.first
    editor = Editor(cell)
    editor.errors.wait_for()
    editor.point("axis o‸t")
    editor.card.wait_for()
    cell.screenshot(path=IMAGES / "editor.png")


def _page(page: Page, folder: Path) -> None:
    words = "explain gpt.psk --entry loss_grad --dim B=4 --dim T=64 --realize f32 --no-exact"
    command = [sys.executable, "-m", "presk", *words.split(), "--format", "html", "--out", folder]
    subprocess.run(command, cwd=EXAMPLES, check=True)
    lines = (EXAMPLES / "gpt.psk").read_text("utf-8").splitlines()
    number = next(k for k, line in enumerate(lines, 1) if LINE in line)
    page.goto(f"{(folder / 'explain.html').as_uri()}#line={number}")
    page.locator('[data-part="Equation"] math').wait_for()
    page.screenshot(path=IMAGES / "explain.png")


def _widget(jupyter: Jupyter) -> None:
    jupyter.page.set_viewport_size({"width": 1520, "height": 1300})
    live = jupyter.notebook().run(WIDGET)
    live.locator(".presk-source option", has_text=LINE).click()
    live.locator(".presk-trace math").first.wait_for()
    live.locator(".presk-panel").first.screenshot(path=IMAGES / "explain-widget.png")


def _diagram(jupyter: Jupyter) -> None:
    jupyter.page.set_viewport_size({"width": 1300, "height": 1300})
    diagram = jupyter.notebook().run(DIAGRAM).locator(".pd")
    diagram.locator(".pd-card", has_text="before_attn").get_by_title("Formulas").click()
    diagram.locator("math").first.wait_for()
    diagram.screenshot(path=IMAGES / "diagram.png")


def _readme() -> None:
    """The view of its first lines of Python."""
    readme = (IMAGES.parents[1] / "README.md").read_text("utf-8")
    *lines, last = readme.partition("```python\n")[2].partition("\n```")[0].splitlines()
    exec("\n".join(["import torch; torch.manual_seed(0)", *lines]), variables := {})
    eval(last, variables).figure().savefig(IMAGES / "errors.png", dpi=100)


def main() -> None:
    with sync_playwright() as playwright, chromium(playwright) as browser:
        with TemporaryDirectory() as folder:
            _page(browser.new_page(viewport={"width": 1280, "height": 800}), Path(folder))
        with TemporaryDirectory() as folder, running(browser, Path(folder)) as jupyter:
            _widget(jupyter)
            _diagram(jupyter)
            _editor(jupyter)

    _readme()
    llama = presk.load(EXAMPLES / "llama.psk", LLAMA_8B)
    forward = llama.compile("Llama.apply", dims={"B": 1, "T": 2048}, realize="bf16")
    wb.network(forward, color="work", box="layers").save(IMAGES / "network.svg")

    gpt = presk.load(EXAMPLES / "gpt.psk")
    gradient = gpt.compile("loss_grad", dims={"B": 16, "T": 256}, realize="f32")
    sizes = {"B": [4, 8, 16, 32, 64], "T": [32, 64, 128, 256]}
    wb.memory(gradient, limit=1e9, **sizes).save(IMAGES / "memory.png")


if __name__ == "__main__":
    main()
