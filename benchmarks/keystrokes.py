"""The time from a keystroke to its error, through `presk lsp`, and of the editor's other questions.

The imported models are residual networks from ONNX, of four nodes to a block.
"""

from __future__ import annotations

import re
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import click

import presk
from benchmarks.speed import heading, row
from presk.api.examples import FOLDER
from tests.support import onnx_models
from tests.support.lsp import Client, place

# What is typed into a name: a letter makes it unknown, and a bracket breaks the syntax.
# Each has the start of its error's code.
KEYS = {"q": "E2", "(": "E0"}
ACTIVATIONS = ("Relu", "Tanh", "Sigmoid")


def imported(nodes: int, folder: Path) -> str:
    blocks, weights = [], {}
    for n in range(nodes // 4):
        weights |= {f"w{n}": (4, 4), f"b{n}": (4,)}
        blocks += [
            f"p{n} = MatMul(x{n}, w{n}) s{n} = Add(p{n}, b{n})",
            f"a{n} = {ACTIVATIONS[n % 3]}(s{n}) x{n + 1} = Add(x{n}, a{n})",
        ]
    graph = f"g (float[N, 4] x0) => (x{nodes // 4}) {{ {' '.join(blocks)} }}"
    onnx_models.saved(folder / "model.onnx", graph, weights=weights)
    return presk.from_onnx(folder / "model.onnx", check=False)[0].source


def seconds(work: Callable[[], object]) -> float:
    start = perf_counter()
    assert work()
    return perf_counter() - start


def measure(client: Client, title: str, text: str, turns: int) -> None:
    """At the first name that is called in the last `let`."""
    *_, last = re.finditer(r"(?m)^ +let .*?= .*?(\w+)\(", text)
    line, column = text.count("\n", 0, last.start()), last.start(1) + 1 - last.start()
    uri, versions = f"untitled:{title}", iter(range(2, 10**6))

    def edit(end: int, new: str) -> list[str]:
        span = {"start": place(line, column), "end": place(line, end)}
        client.change(uri, version := next(versions), {"range": span, "text": new})
        return [each["code"][:2] for each in client.published(uri, version)]

    def keystroke(key: str) -> float:
        taken = seconds(lambda: edit(column, key) == [KEYS[key]])
        mended.append(seconds(lambda: edit(column + 1, "") == []))
        return taken

    def asking(what: str, at: int) -> list[float]:
        return [seconds(lambda: client.ask(what, uri, line, at)) for _ in range(turns)]

    client.open(uri, text)
    assert client.published(uri, 1) == []
    mended: list[float] = []
    times = [[keystroke(key) for _ in range(turns)] for key in KEYS]
    times += [mended, asking("hover", column), asking("completion", last.end() - last.start())]
    cells = (f"{1e3 * statistics.median(x):,.0f}" for x in times)
    row(title, f"{text.count(chr(10)):,}", *cells, f"{1e3 * max(times[0] + times[1]):,.0f}")
    client.close(uri)


@click.command(help=__doc__)
@click.option("--nodes", default=1000, help="Of the smaller imported model.")
@click.option("--turns", default=20, help="Keystrokes of each kind in gpt.psk.")
def main(nodes: int, turns: int) -> None:
    titles = ("Unknown name", "Open bracket", "Mended", "Hover", "Completion", "Slowest error")
    heading("Median ms", "Lines", *titles)
    with tempfile.TemporaryDirectory() as folder, Client(folder) as client:
        client.initialize()
        measure(client, "`gpt.psk`", (FOLDER / "gpt.psk").read_text("utf-8"), turns)
        for size in (nodes, 10 * nodes):
            text = imported(size, Path(folder))
            measure(client, f"Imported, {size:,} nodes", text, max(turns // 6, 1))


if __name__ == "__main__":
    main()
