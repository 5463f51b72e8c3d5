"""Everyday work and the layers of real models, timed beside PyTorch eager in one process."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

import click
import numpy as np
import torch

from benchmarks.cases.case import Call, Case
from benchmarks.cases.layers import LAYERS
from benchmarks.cases.plain import PLAIN
from benchmarks.race import Timing, turn
from benchmarks.speed import heading, row
from presk.backends.cpu.native import usable_cores

GROUPS = {"plain": PLAIN, "layers": LAYERS}
TURN_SECONDS = 0.05
# Of the largest element. Long sums in f32 differ by their order; a wrong twin differs by far more.
TOLERANCE = 2e-3


def check(name: str, ours: Call, theirs: Call) -> None:
    for found, tensor in zip(ours(), theirs(), strict=True):
        expected = tensor.detach().numpy()
        gap = np.abs(found - expected).max() / np.abs(expected).max()
        if found.shape != expected.shape or not gap <= TOLERANCE:
            raise SystemExit(f"{name}: the results differ by {gap:.1e} of the largest element")


def _timed(call: Call, clock: Callable[[], float]) -> float:
    time.sleep(TURN_SECONDS)  # The other's threads stop spinning.
    call()
    return turn(call, TURN_SECONDS, clock)


def _race(name: str, case: Case, turns: int, alone: bool) -> list[Timing]:
    calls = case.calls(torch.get_num_threads())
    check(name, *calls)
    clock = time.thread_time if alone else time.perf_counter
    times = [[_timed(call, clock) for call in calls] for _ in range(turns)]
    return [Timing.of(each) for each in zip(*times, strict=True)]


@click.command()
@click.argument("names", nargs=-1)
@click.option("--turns", type=click.IntRange(1), default=7, help="Timed turns of each contestant.")
@click.option("--alone", is_flag=True, help="One thread and its CPU time, for a busy machine.")
def main(names: tuple[str, ...], turns: int, alone: bool) -> None:
    """Time the cases whose names contain one of NAMES, the groups `plain` or `layers`, or all."""
    chosen = {
        name: case
        for group, cases in GROUPS.items()
        for name, case in cases.items()
        if not names or group in names or any(part in name for part in names)
    }
    if not chosen:
        raise click.UsageError(f"the cases are: {'; '.join(PLAIN | LAYERS)}")
    torch.set_num_threads(1 if alone else usable_cores())
    heading("Milliseconds", "Presk", "PyTorch", "Presk ÷ PyTorch")
    ratios = []
    for name, case in chosen.items():
        ours, theirs = _race(name, case, turns, alone)
        ratios.append(ours.median / theirs.median)
        row(name[0].upper() + name[1:], ours, theirs, f"{ratios[-1]:.2f}")
    row("Geometric mean", "", "", f"{statistics.geometric_mean(ratios):.2f}")
    row("Worst", "", "", f"{max(ratios):.2f}")


if __name__ == "__main__":
    main()
