"""The predicted need of a training step beside what the process takes, and the views' speed."""

from __future__ import annotations

import multiprocessing
import resource
import sys
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import click
import numpy as np
import psutil

import presk
from presk.analysis.explain.memory import step_memory
from presk.analysis.lab.bench.clock import median, seconds_of
from presk.running.call.options import REMATS, training_options
from presk.running.train.plan import Settings, make_recipe
from presk.running.train.step import compile_gradient, compile_update

EXAMPLES = Path(presk.__file__).with_name("examples")
LLAMA_8B = {"V": 128256, "D": 4096, "H": 32, "KV": 8, "L": 32, "FFN": 14336}
MEGABYTE = 1e6
STEPS = 3


def resident(sizes: Mapping[str, int], remat: str) -> tuple[int, int, int]:
    """The need, what is allocated, and how far the peak resident size rises during a run."""
    tokens = np.random.default_rng(0).integers(92, size=(STEPS * sizes["B"], sizes["T"] + 1))
    prog = presk.load(EXAMPLES / "gpt.psk", {name: sizes[name] for name in "DHL"})
    run: dict[str, Any] = {
        "objective": "loss",
        "batch": sizes["B"],
        "realize": "f32",
        "remat": remat,
    }
    # The compiler's own memory is no part of the prediction, so it does its work first.
    options = training_options(realize="f32", remat=remat)
    recipe = make_recipe(prog.checked, Settings(objective="loss"), options)
    for half in (compile_gradient, compile_update):
        half(prog.compiler, recipe).build({"B": sizes["B"], "T": sizes["T"]})
    before = psutil.Process().memory_info().rss
    trainer = prog.trainer(data=(tokens[:, :-1], tokens[:, 1:]), **run)
    list(islice(trainer, STEPS))
    # Linux counts it in kibibytes, and macOS in bytes.
    unit = 1 if sys.platform == "darwin" else 1024
    growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit - before
    memory = step_memory(trainer.compiler, trainer.plan, trainer.plan.dims)
    return memory.needs, memory.allocated, growth


def views() -> dict[str, float]:
    """Seconds, with the program loaded and the workbench imported."""
    import workbench as wb
    from workbench.panel import Panel

    llama, shown = presk.load(EXAMPLES / "llama.psk", LLAMA_8B), []

    def show(entry: str, *, step: bool) -> None:
        fn = llama.compile(entry, {"B": 4, "T": 2048}, "f32" if step else "bf16")
        shown.append(wb.memory(fn, limit=80e9, step=step))
        shown[-1].html()

    seconds = {
        "`wb.memory` of Llama 8B, a call": seconds_of(partial(show, "logits", step=False)),
        "`wb.memory` of Llama 8B, a training step": seconds_of(partial(show, "loss", step=True)),
    }
    slider = Panel(shown[0]).controls["B"]
    moves = (partial(setattr, slider, "index", k) for k in (0, 1, 3, 4, 5, 4, 3))
    return seconds | {"A move of a slider": median([seconds_of(move) for move in moves])}


@click.command()
@click.option("--tiny", is_flag=True, help="A small model, to check that this runs.")
def main(tiny: bool) -> None:
    """Print the tables on memory of docs/performance.md."""
    sizes = dict(zip("DHLBT", (64, 2, 2, 4, 64) if tiny else (384, 6, 6, 16, 256), strict=True))
    at = ", ".join(f"{name}={value}" for name, value in sizes.items())
    print(f"| GPT step in f32 at {at} | Needs, MB | Allocated, MB | Resident growth, MB | Ratio |")
    print("|---|--:|--:|--:|--:|")
    # A peak resident size never falls, so each measurement has a process of its own.
    spawning = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawning, max_tasks_per_child=1) as pool:
        for remat in REMATS:
            needs, allocated, growth = pool.submit(resident, sizes, remat).result()
            cells = " | ".join(f"{x / MEGABYTE:.0f}" for x in (needs, allocated, growth))
            print(f"| `--remat {remat}` | {cells} | {needs / growth:.3f} |")
    print("\n| View | ms |\n|---|--:|")
    for name, seconds in views().items():
        print(f"| {name} | {1e3 * seconds:.0f} |")


if __name__ == "__main__":
    main()
