"""Runs the points of an entry's nests one by one, for their times and their bits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any

from presk.analysis.lab.bench.clock import Times, undisturbed
from presk.analysis.lab.bench.profile import NANOSECOND
from presk.analysis.lab.tune import choice
from presk.analysis.lab.tune.journal import Journal
from presk.analysis.lab.tune.machine import Machine
from presk.analysis.lab.tune.model import KernelPrice, seconds_of
from presk.analysis.lab.tune.planner import of_nests
from presk.analysis.lab.tune.pricing import Priced, Pricer
from presk.analysis.lab.tune.selection import Settings, sampled
from presk.analysis.lab.tune.sweeps import BASELINE, Line
from presk.backends.cpu.layout.decisions import Layout
from presk.backends.cpu.layout.space import baseline, point_zero, space
from presk.data.listeners import Progress
from presk.running.call.nests import Nest
from presk.running.call.points import Points, Ran, capture, timed_in_turns
from presk.running.invocation import Invocation
from presk.running.train.processes import Processes

# The key of what a run without a plan does. It is timed for the plan's sake, and is in no file.
UNPLANNED = "unplanned"
# Under MPI, each process checks so many points between two meetings.
ROUND = 16
FEW_POINTS = 20
# Points are timed in turns for about so long. That much is lost if the sweep is ended.
LOT_SECONDS = 10

# Sees the lines so far.
Watch = Callable[[Sequence[Line]], None]


def config_of(call: Invocation) -> str:
    """The constants that were replaced and the dimensions, as in `D=64,B=2`."""
    return ",".join(f"{name}={n}" for name, n in (*call.checked.consts.items(), *call.dims.items()))


@dataclass(frozen=True)
class Task:
    key: str
    layout: Layout
    kernels: tuple[KernelPrice, ...]


def name_of(nest: Nest, key: str) -> tuple[str, str, str, str]:
    return nest.site, nest.shape, str(nest.dtype), key


@dataclass(eq=False)
class Sweeper:
    """`totals` are those of `Sweep`, by their names there, and go on from the journal's."""

    call: Invocation
    settings: Settings
    machine: Machine
    pricer: Pricer | None
    journal: Journal
    team: Processes
    totals: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def __post_init__(self) -> None:
        self.totals |= self.journal.totals
        # Each run prices and captures all the nests again, so one run's time is the sweep's.
        for name in ("cost_seconds", "capture_seconds"):
            self.totals["wall_seconds"] -= self.totals.pop(name, 0.0)

    @contextmanager
    def clock(self, *names: str) -> Iterator[None]:
        start = perf_counter()
        yield
        for name in (*names, "wall_seconds"):
            self.totals[name] += perf_counter() - start

    def tasks(self, nest: Nest) -> list[Task]:
        """In the order of the nest's lines."""
        settings, width, pricer = self.settings, self.machine.vector_bytes, self.pricer
        which = of_nests(settings.space)
        with self.clock(*["cost_seconds"] * bool(pricer)), undisturbed():
            points = space(nest.geometry, which, self.machine.workers, width)
            prices = {x: pricer.kernels(nest, x) if pricer else () for x in points}
        if settings.sample:
            priced = [Priced(x, y, s) for x, y in prices.items() if (s := seconds_of(y))]
            points = sampled(points, priced, settings.sample)
        first, step = settings.part or (0, 1)
        tasks = [Task(layout.key, layout, prices[layout]) for layout in points[first::step]]
        if first == 0:
            usual = baseline(nest.geometry, width)
            tasks.append(Task(BASELINE, usual, pricer.kernels(nest, usual) if pricer else ()))
        if settings.makes_plan:
            tasks.append(Task(UNPLANNED, choice.unplanned(nest, width), ()))
        return tasks

    def run(self, nests: Sequence[Nest], progress: Progress, watch: Watch) -> list[Line]:
        """All the lines, in order. Only the first process has them."""
        # Shapes that differ only in the names of their axes are swept once.
        nests = list({name_of(nest, ""): nest for nest in nests}.values())
        tasks = [self.tasks(nest) for nest in nests]
        known = self.team.gather({(*line.subject, line.key) for line in self.journal.lines})[0]
        total, done = sum(map(len, tasks)), float(len(known))
        with self.clock("capture_seconds"):
            captured = capture(self.call.pipeline, nests, self.call.args, self.call.dims)
        todos = [
            [task for task in own if name_of(nest, task.key) not in known]
            for nest, own in zip(nests, tasks, strict=True)
        ]
        self._build_small(nests, todos)
        for nest, operands, todo in zip(nests, captured, todos, strict=True):
            self._nest(nest, operands, todo, _part(progress, done, len(todo), total), watch)
            done += len(todo)
        lines = {(*line.subject, line.key): line for line in self.journal.lines}
        names = (name_of(x, task.key) for x, own in zip(nests, tasks, strict=True) for task in own)
        return [lines[name] for name in names] if self.team.is_first else []

    def _build_small(self, nests: Sequence[Nest], todos: Sequence[Sequence[Task]]) -> None:
        """Nests with few points share modules, as starting the compilers is their main cost."""
        with self.clock("sweep_seconds", "compile_seconds"):
            programs = (
                nest.program(layout, self.machine.vector_bytes)
                for nest, todo in zip(nests, todos, strict=True)
                if 0 < len(todo) <= FEW_POINTS
                for layout in (point_zero(nest.geometry), *(task.layout for task in todo))
            )
            _, new = self.call.pipeline.options.machine.build_ahead(programs)
        # Each nest's own build is about to find these in the cache.
        self.totals["cache_hits"] -= new

    def _nest(
        self, nest: Nest, operands: Any, todo: Sequence[Task], progress: Progress, watch: Watch
    ) -> None:
        """Adds the lines to the journal. Building is the first half of the progress."""
        if not todo:
            return
        shares = _dealt(todo, self.team.size)
        own, zero = shares[self.team.rank], point_zero(nest.geometry)
        native = Points(nest, operands, self.machine.workers, self.call.pipeline.options.backend)
        interpreter = Points(nest, operands, self.machine.workers, "kernel")
        with self.clock("sweep_seconds", "compile_seconds"):
            built = native.build([zero, *(x.layout for x in own)], lambda done: progress(done / 2))
        self.totals["cache_hits"] += built.cache_hits
        with self.clock("sweep_seconds"):
            expected = native.run(zero).output

        longest, start = max(map(len, shares)), 0
        while start < longest:
            is_shared = self.team.size > 1
            lot = self._lot(own[start : start + ROUND if is_shared else None], native, expected)
            with self.clock("sweep_seconds"):
                times = timed_in_turns([ran for _, ran, _ in lot], self.settings.repeat)
            lines = [
                self._line(nest, task, seconds, interpreter, expected if identical else None)
                for (task, _, identical), seconds in zip(lot, times, strict=True)
            ]
            for line in (x for part in self.team.gather(lines) for x in part):
                self.journal.add([line], self.totals)
            start += ROUND if is_shared else len(lot)
            progress((1 + min(start, longest) / longest) / 2)
            watch(self.journal.lines)

    def _lot(
        self, tasks: Sequence[Task], native: Points, expected: bytes
    ) -> list[tuple[Task, Ran, bool]]:
        """The first points, as many as are timed in turns, and whether each has the right bits."""
        lot, seconds = [], 0.0
        with self.clock("sweep_seconds"):
            for task in tasks:
                ran = native.run(task.layout)
                lot.append((task, replace(ran, output=b""), ran.output == expected))
                seconds += ran.seconds * self.settings.repeat
                if self.team.size == 1 and (seconds > LOT_SECONDS or not self.settings.repeat):
                    break
        return lot

    def _line(
        self,
        nest: Nest,
        task: Task,
        seconds: Sequence[float],
        interpreter: Points,
        expected: bytes | None,
    ) -> Line:
        """Nothing is `expected` of a point whose native bits differ already."""
        identical = expected is not None
        if interp := self.settings.interp and task.key != UNPLANNED:
            with self.clock("interp_seconds"):
                identical &= interpreter.run(task.layout).output == expected
        times = Times(tuple(max(each, NANOSECOND) for each in seconds))
        return Line(
            entry=self.call.pipeline.entry.name,
            config=config_of(self.call),
            nest=nest.site,
            op=nest.op,
            shape=nest.shape,
            dtype=str(nest.dtype),
            layout=task.layout.as_json(),
            key=task.key,
            baseline=task.key == BASELINE,
            timed=bool(times.seconds),
            seconds=times.seconds,
            median=times.median if times.seconds else None,
            mad=times.mad if times.seconds else None,
            predicted=seconds_of(task.kernels),
            identical=identical,
            interp_checked=bool(interp),
            kernels=task.kernels,
        )


def _part(progress: Progress, before: float, size: int, total: int) -> Progress:
    return lambda fraction: progress((before + fraction * size) / total)


def _dealt(tasks: Sequence[Task], processes: int) -> list[list[Task]]:
    """The splits of one layout share a kernel, so they go to the one process that builds it."""
    shares: list[list[Task]] = [[] for _ in range(processes)]
    places: dict[Layout, int] = {}
    for task in tasks:
        place = places.setdefault(replace(task.layout, split=None), len(places))
        shares[place % processes].append(task)
    return shares
