"""The fourteen workloads of `presk versus` beside NumPy, PyTorch and JAX, timed in turns."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Mapping
from contextlib import ExitStack
from importlib import import_module
from multiprocessing.connection import Connection

import click
import platformdirs

from benchmarks.race import REST_SECONDS, Timing, process_of, turn
from benchmarks.speed import heading, row
from experiments.peers.script import keep_freed_memory
from presk.analysis.lab.versus import oracle
from presk.analysis.lab.versus.battery import Call, System
from presk.analysis.lab.versus.names import WORKLOADS
from presk.analysis.lab.versus.ours import Presk
from presk.analysis.lab.versus.workloads import Workload, workloads
from presk.backends.cpu.native import usable_cores

OURS = "Presk"
PEERS = {
    "NumPy": ("with_numpy", "peer"),
    "PyTorch": ("with_torch", "eager"),
    "torch.compile": ("with_torch", "compiled"),
    "JAX": ("with_jax", "peer"),
}
TURN_SECONDS = 0.15
# A peer whose best turn is so many times the fastest peer's takes no further turn.
HOPELESS = 2.0


def _system(name: str) -> System:
    if name == OURS:
        return Presk()
    keep_freed_memory()
    module, maker = PEERS[name]
    return getattr(import_module(f"experiments.peers.{module}"), maker)(usable_cores())


def _serve(name: str, line: Connection) -> None:
    """A workload is answered with what is wrong, if anything, and `None` with a turn's time."""
    system = _system(name)
    call: Call = tuple
    while True:
        if (work := line.recv()) is None:
            line.send(turn(call, TURN_SECONDS))
            continue
        try:
            inputs = work.inputs()
            loaded = system.load(work, inputs, ())
            # Every contestant returns a new array, as its users would get.
            call = loaded.whole if name == OURS else loaded.call
            line.send(oracle.mismatch(work, inputs, loaded.output()))
        except Exception as error:
            line.send(f"{type(error).__name__}: {error}")


def _race(lines: Mapping[str, Connection], work: Workload, turns: int) -> dict[str, Timing]:
    """The times of those that pass the oracle."""
    for line in lines.values():
        line.send(work)
    times: dict[str, list[float]] = {}
    for name, line in lines.items():
        if fault := line.recv():
            click.echo(f"{name} fails {work.name}: {fault}", err=True)
        else:
            times[name] = []
    running = list(times)
    for _ in range(turns):
        for name in running:
            time.sleep(REST_SECONDS)
            lines[name].send(None)
            times[name].append(lines[name].recv())
        best = min((min(times[name]) for name in running if name != OURS), default=0)
        running = [name for name in running if name == OURS or min(times[name]) < HOPELESS * best]
    return {name: Timing.of(each) for name, each in times.items()}


def battery(turns: int, only: str, *, small: bool = False) -> None:
    """`only` has parts of the workloads' names, with commas between them."""
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", platformdirs.user_cache_dir("presk-inductor"))
    names = [name for name in WORKLOADS if any(part.strip() in name for part in only.split(","))]
    if not names:
        raise click.UsageError(f"--only matches none of {', '.join(WORKLOADS)}")
    contestants, ratios = (OURS, *PEERS), []
    heading("Milliseconds", *contestants, "Presk ÷ best peer")
    with ExitStack() as stack:
        lines = {name: stack.enter_context(process_of(name, _serve)) for name in contestants}
        for name in names:
            found = _race(lines, workloads(small=small)[name], turns)
            cells = [found.get(each, "failed") for each in contestants]
            if (ours := found.pop(OURS, None)) and found:
                ratios.append(ours.median / min(peer.median for peer in found.values()))
                cells.append(f"{ratios[-1]:.2f}")
            row(f"`{name}`", *cells)
    if len(ratios) < len(names):
        raise SystemExit("a workload has no ratio, so there is no mean")
    row("Geometric mean", *[""] * len(contestants), f"{statistics.geometric_mean(ratios):.2f}")


@click.command()
@click.option("--turns", type=click.IntRange(1), default=5, help="Timed turns of each contestant.")
@click.option("--only", default="", help="Only these workloads, with commas between them.")
@click.option("--small", is_flag=True, help="The small sizes, to try the benchmark.")
def main(turns: int, only: str, small: bool) -> None:
    """Print the battery's table. Keep the machine otherwise idle."""
    battery(turns, only, small=small)


if __name__ == "__main__":
    main()
