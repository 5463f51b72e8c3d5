"""Finds the layouts of an entry's launches by timing them where they run, in whole calls.

Every launch has a clock of its own. So one call tries a move in each of many launches, and the
number of calls does not grow with the model. A move is kept if it wins twice: among all the moves
of its round, and again among the winners alone.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from presk.analysis.lab.bench.calls import Workload, bits_of
from presk.analysis.lab.bench.clock import undisturbed
from presk.analysis.lab.bench.profile import NANOSECOND
from presk.analysis.lab.tune.moves import (
    DECISIONS,
    Move,
    Moves,
    Named,
    launched_sites,
    name_of,
    with_moves,
)
from presk.analysis.lab.tune.sweeps import Tried
from presk.backends.cpu.layout.launches import LaunchLayout, by_site
from presk.backends.cpu.layout.plan import Plan, planned_launches
from presk.backends.cpu.native import Native
from presk.backends.cpu.planned_launches import with_launch_layouts
from presk.backends.cpu.program import HostProgram, Launch, launches
from presk.backends.machine import Machine
from presk.data.listeners import Progress
from presk.diag import Code, PreskError
from presk.lowering.graph.elements import Array
from presk.running.invocation import Invocation
from presk.running.pipeline import Pipeline

# Launches with a smaller share of a call are left as they are.
LEAST_SHARE = 0.005
# A move must gain this share of its launches' time, and win this share of the turns.
LEAST_GAIN, LEAST_WINS = 0.03, 0.7
# A short call is repeated for so long, within these numbers of turns.
RACE_SECONDS, LEAST_TURNS, MOST_TURNS = 0.05, 3, 51


def _usual(seconds: Array) -> Array:
    """The lower quartile of the turns, since whatever disturbs a launch only slows it."""
    return np.asarray(np.quantile(seconds, 0.25, axis=0, method="lower"))


class _Variant:
    """The entry under some layouts. `places` has the numbers of the launches of each stage."""

    def __init__(self, named: Named, native: Native, machine: Machine) -> None:
        self.named, self.native, self.machine = named, native, machine
        self.launches = [launch for launch, _ in launches(native.program.body)]
        self.places: dict[str, set[int]] = {}
        for number, launch in enumerate(self.launches):
            for step in launch.steps:
                self.places.setdefault(name_of(step), set()).add(number)

    def unlike(self, other: _Variant) -> dict[int, set[int]]:
        """The launches whose steps are not those of one of the other's, each with its nests."""

        def steps(launch: Launch) -> Hashable:
            return tuple((x.origins, x.stage_extents) for x in launch.steps)

        theirs = set(map(steps, other.launches))
        own = ((number, x) for number, x in enumerate(self.launches) if steps(x) not in theirs)
        return {number: {origin.nest for origin in x.origins} for number, x in own}


@dataclass(frozen=True)
class _Race:
    """Each has the seconds by turn and launch."""

    old: _Variant
    new: _Variant
    before: Array
    after: Array

    @cached_property
    def _regrouped(self) -> tuple[dict[int, set[int]], dict[int, set[int]]]:
        return self.old.unlike(self.new), self.new.unlike(self.old)

    def _moved(self, name: str) -> tuple[list[int], list[int]]:
        """The old and the new launches among which the stage's fusion has moved some work."""
        old, new = self._regrouped
        nests, reached = (
            set[int](),
            {x for k in self.old.places.get(name, ()) for x in old.get(k, ())},
        )
        while reached != nests:
            nests = reached
            reached = nests.union(*(x for x in (*old.values(), *new.values()) if x & nests))
        return [k for k, x in old.items() if x & nests], [k for k, x in new.items() if x & nests]

    def times(self, move: Move) -> tuple[Array, Array]:
        """Of the launches that the move changes, by turn."""
        old, new = (sorted(x.places.get(move.name, ())) for x in (self.old, self.new))
        if move.change.fuse:
            old, new = self._moved(move.name)
        return self.before[:, old].sum(axis=1), self.after[:, new].sum(axis=1)

    def is_won_by(self, move: Move) -> bool:
        before, after = self.times(move)
        is_steady = np.mean(after < before) >= LEAST_WINS
        return bool(is_steady and _usual(after) < (1 - LEAST_GAIN) * _usual(before))

    @property
    def is_won(self) -> bool:
        """A launch may gain at the cost of the next, which finds other things in the caches."""
        return bool(_usual(self.after).sum() < _usual(self.before).sum())


class Search:
    """`plan` has the layouts of nests, which stay as they are. `repeat` is a race's least turns."""

    def __init__(
        self, call: Invocation, plan: Plan, threads: int, repeat: int, sites: Collection[str] | None
    ) -> None:
        old = call.pipeline
        self.pipeline = Pipeline(old.core, old.entry, replace(old.options, plan=plan))
        self.workload = Workload.of(self.pipeline, call.args, call.dims)
        self.dims, self.threads, self.repeat = call.dims, threads, max(repeat, LEAST_TURNS)
        self.sites = set(sites or launched_sites(self.pipeline, call.dims))
        self.result = self.workload()
        self.expected = bits_of(self.workload, self.result)
        self.fused: dict[frozenset[tuple[str, LaunchLayout]], HostProgram] = {}
        self.tried: list[Tried] = []
        self.memory: Native | None = None
        self.best = self._variant({})

    def run(self, progress: Progress) -> tuple[Named, list[Tried]]:
        """The best layouts, and all the moves that were tried."""
        for done, decision in enumerate(DECISIONS):
            rounds = list(self._rounds(decision))
            for number, moves in enumerate(rounds, 1):
                self._try(moves)
                progress((done + number / len(rounds)) / len(DECISIONS))
        progress(1.0)
        return self.best.named, self.tried

    def _rounds(self, decision: Callable[[Moves], Iterator[Move]]) -> Iterator[list[Move]]:
        """No two moves of a round meet in a launch."""
        best = self.best
        seconds = _usual(np.array([self._timed(best) for _ in range(self.repeat)]))
        offered = (decision(Moves(x, self.dims, self.threads, self.sites)) for x in best.launches)
        waiting = [
            move
            for move in dict.fromkeys(move for own in offered for move in own)
            if seconds[sorted(best.places[move.name])].sum() >= LEAST_SHARE * seconds.sum()
        ]
        while waiting:
            moves, later, taken = [], [], set[int]()
            for move in waiting:
                if taken.isdisjoint(best.places[move.name]):
                    taken |= best.places[move.name]
                    moves.append(move)
                else:
                    later.append(move)
            yield moves
            waiting = later

    def _try(self, moves: Sequence[Move]) -> None:
        race = first = self._race(moves)
        if kept := list(filter(first.is_won_by, moves)):
            race = self._race(kept)
            again = list(filter(race.is_won_by, kept))
            if again and again != kept:
                race = self._race(again)
            kept = again if race.is_won else []
        if kept:
            self.best = race.new
        for move in moves:
            before, after = map(_usual, (race if move in kept else first).times(move))
            line = Tried(move.name, move.change.key, float(before), float(after), move in kept)
            self.tried.append(line)

    def _race(self, moves: Sequence[Move]) -> _Race:
        old, new = self.best, self._variant(with_moves(self.best.named, moves))
        once = self._timed(old).sum() + self._timed(new).sum()
        turns = max(self.repeat, min(int(RACE_SECONDS / max(once, NANOSECOND)), MOST_TURNS))
        with undisturbed():
            times = [(self._timed(old), self._timed(new)) for _ in range(turns)]
        before, after = map(np.array, zip(*times, strict=True))
        return _Race(old, new, before, after)

    def _timed(self, variant: _Variant) -> Array:
        """The seconds of each launch in one call."""
        nanoseconds = np.zeros(len(variant.launches), np.int64)
        with variant.native.clocks(nanoseconds, None):
            self._call(variant, self.result)
        return NANOSECOND * nanoseconds

    def _call(self, variant: _Variant, out: Any) -> Any:
        """All the variants work in the same memory, so that none is luckier in its pages."""
        native, last = variant.native, self.memory or variant.native
        native.arena, native.workers, self.memory = last.arena, last.workers, native
        return variant.machine(self.workload.args, self.dims, out)

    def _variant(self, named: Named) -> _Variant:
        pipeline, device = self.pipeline, self.pipeline.options.machine
        native = device.build(device.packed(self._program(named)))
        assert isinstance(native, Native)
        machine = Machine(device, pipeline.entry, pipeline.realization, lambda _: native)
        variant = _Variant(named, native, machine)
        if bits_of(self.workload, self._call(variant, None)) != self.expected:
            notes = [f"{name}: {layout.key}" for name, layout in named.items()]
            message = "the layouts of some launches gave other bits than no plan"
            raise PreskError(Code.E7001, message, notes=notes, help="that is a defect of Presk")
        return variant

    def _program(self, named: Named) -> HostProgram:
        """Only a new fusion has to be scheduled."""
        pipeline = self.pipeline
        fusions = {name: LaunchLayout(fuse=x.fuse) for name, x in named.items() if x.fuse}
        cuts, whole = (
            planned_launches(pipeline.final, pipeline.realization, by_site(x))
            for x in (fusions, named)
        )
        if (key := frozenset(fusions.items())) not in self.fused:
            layouts = replace(pipeline.layouts, dims=self.dims, launches=cuts)
            graph, merge = pipeline.traced(self.dims), pipeline.options.merge
            self.fused[key] = pipeline.assembled(graph, merge=merge, layouts=layouts)
        return with_launch_layouts(self.fused[key], whole)
