"""Runs the benchmarks. Keep the machine otherwise idle, and pin the cores with `taskset`."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib.metadata import version

import click

from benchmarks import decoding, overheads, processes, speed
from cython_kernels import host

# Each takes the turns and the text that picks rows.
TABLES: dict[str, Callable[[int, str], None]] = {
    "models": speed.models,
    "operations": speed.operations,
    "products": speed.products,
    "resident": lambda *_: processes.resident(),
    "starting": lambda turns, _: processes.starting(turns),
    "editing": lambda turns, _: processes.editing(turns),
    "bf16": lambda turns, _: overheads.narrow(turns),
    "overheads": lambda turns, _: overheads.overheads(turns),
    "decoding": lambda turns, _: decoding.decoding(turns),
    "serving": lambda *_: decoding.serving_memory(),
}
WITH_ROWS = {"models", "operations", "products"}


@click.command()
@click.argument("tables", nargs=-1, type=click.Choice(list(TABLES)))
@click.option("--turns", type=click.IntRange(1), default=7, help="Timed turns of each contestant.")
@click.option("--only", default="", help="Only the rows of the first three tables with this text.")
def main(tables: tuple[str, ...], turns: int, only: str) -> None:
    """Print the named tables of docs/performance.md, or all of them."""
    chosen = tables or tuple(TABLES)
    if only and not WITH_ROWS.issuperset(chosen):
        raise click.UsageError(f"--only needs tables among {', '.join(sorted(WITH_ROWS))}")
    peers = ", ".join(f"{name} {version(name)}" for name in ("torch", "jax", "numpy"))
    load = os.getloadavg()[0]
    print(f"{len(os.sched_getaffinity(0))} cores, {host.VARIANTS[0]}, load {load:.1f}; {peers}")
    print(f"Measured peak: {speed.peak_flops() / 1e9:.0f} GFLOP/s in f32")
    for name in chosen:
        TABLES[name](turns, only)


if __name__ == "__main__":
    main()
