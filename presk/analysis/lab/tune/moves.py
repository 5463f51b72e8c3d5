"""The changes of a launch's layout that are worth trying, one decision after another."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from presk.backends.cpu.blocking import LINE_ELEMENTS, TILE_ROWS, Blocking, blocking
from presk.backends.cpu.forms import forms
from presk.backends.cpu.layout.decisions import IllFormedError
from presk.backends.cpu.layout.launches import LaunchLayout, lengths_of, stage_name
from presk.backends.cpu.layout.plan import nest_at
from presk.backends.cpu.planned_launches import blocks_of, takes_blocks
from presk.backends.cpu.program import Launch, Pack, Product, Step, launches
from presk.lowering.schedule.ir import Kernel
from presk.running.pipeline import Pipeline
from presk.types.polynomial import evaluate

# So many of a launch's steps, the largest first, have their own decisions tried.
LARGEST_STEPS = 3
# Rows in a block: multiples of a product's tile, and under a mask of the diagonal's steps.
PRODUCT_ROWS, MASKED_ROWS = (12, 24, 48, 96, 192, 384), (16, 32, 48, 96, 192)

# By the names of their stages.
Named = Mapping[str, LaunchLayout]


@dataclass(frozen=True)
class Move:
    """States these decisions for the stage of this name, beside those that it has."""

    name: str
    change: LaunchLayout


def with_moves(named: Named, moves: Sequence[Move]) -> Named:
    old = LaunchLayout()
    new = {x.name: replace(named.get(x.name, old), **x.change.decisions) for x in moves}
    return {**named, **new}


def launched_sites(pipeline: Pipeline, dims: Mapping[str, int]) -> list[str]:
    """Those of the steps that a plan can name. A copy of an argument has none."""
    steps = (x for launch, _ in launches(pipeline.host(dims).body) for x in launch.steps)
    sites = []
    for site in dict.fromkeys(step.origins[0].site for step in steps):
        with suppress(IllFormedError):
            nest_at(pipeline.final, pipeline.options.realization, site)
            sites.append(site)
    return sites


def name_of(step: Step) -> str:
    return stage_name(step.origins[0].site, lengths_of(step.stage_extents))


@dataclass(frozen=True)
class Moves:
    """Of one launch. They are about the stages of these `sites`."""

    launch: Launch
    dims: Mapping[str, int]
    threads: int
    sites: Collection[str]

    @property
    def steps(self) -> list[Step]:
        """Those that a plan can name, the one with most work first."""

        def size(step: Step) -> int:
            points = math.prod(evaluate(n, self.dims) for n in step.stage_extents)
            return max(points, evaluate(step.work, self.dims))

        own = (x for x in self.launch.steps if not isinstance(x.routine, Pack) and x.once is None)
        named = (x for x in own if x.origins[0].site in self.sites and not self.launch.share)
        return sorted(named, key=size, reverse=True)

    @property
    def cut(self) -> Blocking:
        return blocking(self.launch, self.dims, self.threads)

    @property
    def has_product(self) -> bool:
        return any(isinstance(step.routine, Product) for step in self.launch.steps)

    def _whole(self, *changes: LaunchLayout) -> Iterator[Move]:
        return (Move(name_of(step), change) for step in self.steps[:1] for change in changes)

    def fusions(self) -> Iterator[Move]:
        for step in self.steps[:LARGEST_STEPS]:
            others = [x for x in self.launch.steps if x.origins[0].nest != step.origins[0].nest]
            has_readers = any(_feeds(step, x) for x in others)
            has_operands = any(_feeds(x, step) for x in others)
            if others:
                yield Move(name_of(step), LaunchLayout(fuse="none"))
            if has_readers and has_operands:
                yield Move(name_of(step), LaunchLayout(fuse="operands"))
                yield Move(name_of(step), LaunchLayout(fuse="readers"))

    def workers(self) -> Iterator[Move]:
        cut, rows = self.cut, evaluate(self.launch.rows, self.dims)
        if cut.threads > 1:
            yield from self._whole(LaunchLayout(workers="one"))
        if cut.threads < self.threads or (cut.within and self.threads > 1 and rows > 1):
            yield from self._whole(LaunchLayout(workers="blocks"))
        if self.has_product and self.threads > 1 and (cut.threads == 1 or not cut.within):
            yield from self._whole(LaunchLayout(workers="products", rows=max(rows, 1)))

    def rows(self) -> Iterator[Move]:
        cut, rows = self.cut, evaluate(self.launch.rows, self.dims)
        is_masked = any(step.clip is not None for step in self.launch.steps)
        wanted: Sequence[int]
        if self.has_product:
            unit, wanted = (LINE_ELEMENTS, MASKED_ROWS) if is_masked else (TILE_ROWS, PRODUCT_ROWS)
        else:
            unit, wanted = cut.unit, (cut.rows // 16, cut.rows // 4, cut.rows * 4, cut.rows * 16)
        shares = 1 if cut.within or self.launch.outer else cut.threads
        lengths = {_even(rows, n, unit, shares) for n in (*wanted, rows) if n > 0}
        yield from self._whole(*(LaunchLayout(rows=n) for n in sorted(lengths - {0, cut.rows})))

    def panels(self) -> Iterator[Move]:
        if any(step.panels for step in self.launch.steps):
            yield from self._whole(LaunchLayout(panels=not self.cut.packs))

    def blocks(self) -> Iterator[Move]:
        for step in filter(takes_blocks, self.steps[:LARGEST_STEPS]):
            yield from (Move(name_of(step), LaunchLayout(blocks=x)) for x in blocks_of(step)[1:])

    def vectors(self) -> Iterator[Move]:
        for step in [x for x in self.steps if isinstance(x.routine, Kernel)][:LARGEST_STEPS]:
            kernel = step.routine
            assert isinstance(kernel, Kernel)
            axes = {form.axis for _, form in forms(step, kernel)}
            if kernel.form:
                axes.discard(kernel.form.axis)
                yield Move(name_of(step), LaunchLayout(vector="none"))
            yield from (Move(name_of(step), LaunchLayout(vector=axis)) for axis in sorted(axes))


# Each decision's best value depends on those before it.
DECISIONS = (Moves.fusions, Moves.vectors, Moves.workers, Moves.rows, Moves.panels, Moves.blocks)


def _feeds(writer: Step, reader: Step) -> bool:
    return any(x.buffer is y.buffer for x in writer.written for y in reader.read)


def _even(rows: int, wanted: int, unit: int, shares: int) -> int:
    """About so many rows, in whole units, such that each worker gets as many blocks."""
    blocks = -(-max(1, round(rows / wanted)) // shares) * shares
    return min(rows, -(-rows // (blocks * unit)) * unit)
