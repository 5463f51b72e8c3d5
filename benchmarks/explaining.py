"""`presk explain` on the GPT's gradient, and its page: `python -m benchmarks.explaining`."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

from playwright.sync_api import Browser, sync_playwright

import presk

GPT = Path(presk.__file__).with_name("examples") / "gpt.psk"
FLAGS = "--entry loss_grad --dim B=16 --dim T=256 --realize f32 --no-exact --format html"
LAYERS = (6, 48)
TURNS = 3
TARGETS = {
    "The command, s": 20,
    "The page, MB": 5,
    "Opening it, s": 2,
    "The slowest click on a line, ms": 200,
    "The slowest click on a box, ms": 200,
}
# A click is answered once the frame after it has been painted.
SLOWEST_CLICK = """async (selector) => {
  const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  let slowest = 0;
  for (let k = 0, target; (target = document.querySelectorAll(selector)[k]); k += 1) {
    await painted();
    const start = performance.now();
    target.click();
    await painted();
    slowest = Math.max(slowest, performance.now() - start);
    if (!target.isConnected || !target.matches(selector)) k -= 1;
  }
  return slowest;
}"""


def measure(browser: Browser, layers: int, out: Path) -> list[float]:
    command = [sys.executable, "-m", "presk", "explain", str(GPT), *FLAGS.split()]
    start = perf_counter()
    subprocess.run([*command, f"--const=L={layers}", f"--out={out}"], check=True, stdout=sys.stderr)
    seconds, file = perf_counter() - start, out / "explain.html"

    page = browser.new_page(viewport={"width": 1440, "height": 900})
    start = perf_counter()
    page.goto(file.as_uri())
    page.wait_for_selector("#trace h2")
    opening = perf_counter() - start
    line = page.evaluate(SLOWEST_CLICK, ".line.runs")
    page.get_by_role("tab", name="Network").click()
    box = page.evaluate(SLOWEST_CLICK, '.pd-card[aria-expanded="false"]')
    page.close()
    return [seconds, file.stat().st_size / 1e6, opening, line, box]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        turns = [[measure(browser, n, Path(folder)) for n in LAYERS] for _ in range(TURNS)]
    print(f"| `presk explain` | {LAYERS[0]} layers | {LAYERS[1]} layers | Ratio | Target |")
    print("|---|---:|---:|---:|---:|")
    for row, (name, target) in enumerate(TARGETS.items()):
        few, many = (median(turn[k][row] for turn in turns) for k in range(2))
        print(f"| {name} | {few:.3g} | {many:.3g} | {many / few:.2f} | {target} |")


if __name__ == "__main__":
    main()
