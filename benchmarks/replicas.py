"""Training on several processes: its speed, the bytes sent, and a projection from its costs."""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from multiprocessing.connection import Client, Listener
from pathlib import Path
from time import perf_counter
from typing import Any

import click

from benchmarks import with_presk
from benchmarks.race import Timing
from benchmarks.speed import heading, row
from benchmarks.workloads import GPT, SMALL_GPT, Model
from presk.running.call.options import training_options
from presk.running.train.launch import mpiexec
from presk.running.train.plan import Settings
from presk.running.train.processes import processes
from presk.running.train.trainer import Trainer

LINKS_GBIT = (10, 100)
Costs = dict[str, float]


def _serve(address: str) -> None:
    """One process of a job. It takes a step when told to, and uses no core in between."""
    team, costs = processes(), Counter[str]()

    def timed(name: str, call: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any) -> Any:
            start = perf_counter()
            result = call(*args)
            costs[name] += perf_counter() - start
            return result

        return run

    with Client(address) as line:
        model, replicas, threads = line.recv()
        given = {"params": model.weights(), "data": model.batch(), "batch": model.B}
        settings = Settings(objective="loss", steps=10**6, replicas=replicas, **given)
        options = training_options(realize="f32", threads=threads)
        trainer = Trainer(with_presk.program(model).compiler, settings, options, print, team)
        gradient = trainer.gradient.executable
        trainer.watch = lambda call: timed("gradient" if call is gradient else "update", call)
        wait, swap = timed("waiting", team.gather), timed("exchange", team.swap)
        team.swap = lambda *parts: wait(None) and swap(*parts)
        while line.recv():
            costs.clear()
            team.gather(None)
            sent, record = team.sent, next(trainer)
            step = record["ms"] / 1e3
            costs["sum"] = step - sum(costs.values())
            line.send({**costs, "step": step, "sent": team.sent - sent, "loss": record["loss"]})


@contextmanager
def _job(model: Model, count: int, replicas: int, threads: int) -> Iterator[Callable[[], Costs]]:
    """Gives the function that takes a step, and returns the mean costs of the processes."""
    with tempfile.TemporaryDirectory() as folder, Listener(str(Path(folder, "line"))) as listener:
        worker = [sys.executable, "-m", "benchmarks.replicas", "--serve", listener.address]
        with subprocess.Popen([*mpiexec(), "-n", str(count), *worker], stdin=subprocess.DEVNULL):
            lines = [listener.accept() for _ in range(count)]

            def tell(message: object) -> None:
                for line in lines:
                    line.send(message)

            def step() -> Costs:
                tell(True)
                found = [line.recv() for line in lines]
                return {name: statistics.mean(each[name] for each in found) for name in found[0]}

            tell((model, replicas, threads))
            try:
                yield step
            finally:
                tell(False)


def speed(model: Model, turns: int) -> Costs:
    """Returns the median costs on two processes."""
    arms = {
        "1 process of 2 threads": (1, 1, 2),
        "1 process of 2 threads, 2 replicas": (1, 2, 2),
        "2 processes of 1 thread": (2, 2, 1),
    }
    with ExitStack() as stack:
        steps = [stack.enter_context(_job(model, *arm)) for arm in arms.values()]
        # The first turn compiles, and touches the memory.
        _, *taken = ([step() for step in steps] for _ in range(turns + 1))
    if any(one["loss"] != two["loss"] for _, one, two in taken):
        raise SystemExit("two replicas give other losses on two processes than on one")
    times = [Timing.of([costs["step"] for costs in arm]) for arm in zip(*taken, strict=True)]
    heading(f"GPT step, D = {model.D}, B = {model.B}", "Milliseconds", "Speed against the first")
    for name, timing in zip(arms, times, strict=True):
        row(name, timing, f"{times[0].median / timing.median:.2f}")
    return {name: statistics.median(turn[-1][name] for turn in taken) for name in taken[0][-1]}


def traffic() -> None:
    model = replace(SMALL_GPT, T=8)
    gradient = sum(leaf.nbytes for leaf in model.weights().values())
    heading(
        f"Processes, with 8 replicas of D = {model.D}", "Bytes sent by each a step", "Gradients"
    )
    for count in (2, 4, 8):
        with _job(model, count, 8, 1) as step:
            sent = step()["sent"]
        row(str(count), f"{sent:,.0f}", f"{sent / gradient:.2f}")


def projection(costs: Costs) -> None:
    """Each machine takes one shard as here, and its link carries its bytes with no overlap."""
    heading("Measured in each of 2 processes", "Milliseconds a step")
    for name in ("gradient", "waiting", "exchange", "sum", "update"):
        row(name, f"{1e3 * costs[name]:.1f}")
    # Each of two processes sends one gradient's bytes.
    gradient, alone = costs["sent"], costs["gradient"] + costs["update"]
    heading("Projection, not measured", "MB sent by each", "Milliseconds a step", "Speed-up")
    for machines in (8, 64):
        sent = 2 * gradient * (machines - 1) / machines
        for gbit in LINKS_GBIT:
            exchange = max(8 * sent / (gbit * 1e9), costs["exchange"] * sent / gradient)
            step = costs["step"] - costs["exchange"] + exchange
            figures = f"{sent / 1e6:.0f}", f"{1e3 * step:.0f}", f"{machines * alone / step:.1f}"
            row(f"{machines} machines at {gbit} Gbit/s", *figures)


@click.command()
@click.option("--turns", type=click.IntRange(1), default=7, help="Timed steps of each contestant.")
@click.option("--small", is_flag=True, help="Use the small GPT, to try the benchmark.")
@click.option("--serve", hidden=True)
def main(turns: int, small: bool, serve: str | None) -> None:
    """Print the tables on several processes of docs/performance.md."""
    if serve:
        return _serve(serve)
    costs = speed(SMALL_GPT if small else GPT, turns)
    traffic()
    projection(costs)


if __name__ == "__main__":
    main()
