"""Builds and runs the points of one nest's space, each alone on the same operands."""

from __future__ import annotations

import gc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from presk.backends.arguments import stored
from presk.backends.cpu import toolchain
from presk.backends.cpu.layout.decisions import Layout
from presk.backends.cpu.native import Native
from presk.backends.cpu.program import HostProgram
from presk.backends.device import Backend, Runner
from presk.backends.devices import machine_of
from presk.backends.memory import aligned
from presk.lowering.graph.elements import Array
from presk.lowering.graph.scalars import to_float, value_of
from presk.lowering.realize.parameters import leaf_formats
from presk.lowering.schedule.buffers import Buffer
from presk.running.call.nests import Nest
from presk.running.pipeline import Pipeline
from presk.types import TupleType, flatten
from presk.types.polynomial import evaluate

# A shorter launch is first repeated for so many seconds, to wake the workers and fill the caches.
LONG_LAUNCH, WARM_UP = 3e-3, 2e-4


def capture(
    pipeline: Pipeline, nests: Sequence[Nest], args: Sequence[Any], dims: Mapping[str, int]
) -> list[tuple[Any, ...]]:
    """The leaves of each nest's operands at its first launch, from one run of the entry."""
    if not nests:
        return []
    types = [TupleType(tuple(operand.type for operand in nest.entry.parameters)) for nest in nests]
    outputs = tuple(source for nest in nests for source in nest.sources)
    graph = replace(nests[0].graph, outputs=outputs)
    values = pipeline.inspecting(graph, TupleType(tuple(types)), merge=True)(args, dims)
    return [tuple(flatten(ty, value)) for ty, value in zip(types, values, strict=True)]


@dataclass(frozen=True)
class Built:
    kernels: int
    cache_hits: int
    seconds: float


@dataclass(frozen=True)
class Ran:
    """The bytes of the nest's value, what their launch took, and how to launch it again."""

    output: bytes
    seconds: float
    launch: Callable[[], None]


def timed_in_turns(points: Sequence[Ran], repeat: int) -> list[tuple[float, ...]]:
    """Each point's times, one from each pass over them all.

    A machine's speed drifts. A point's launches in a row would all meet the same speed, and agree
    far better than they deserve to.
    """
    times: list[list[float]] = [[] for _ in points]
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        for point, own in list(zip(points, times, strict=True)) * repeat:
            start = perf_counter()
            while point.seconds < LONG_LAUNCH and perf_counter() - start < WARM_UP:
                point.launch()
            start = perf_counter()
            point.launch()
            own.append(perf_counter() - start)
    finally:
        if was_collecting:
            gc.enable()
    return [tuple(own) for own in times]


class Points:
    """`operands` has the leaves of the nest's operands."""

    def __init__(
        self, nest: Nest, operands: Sequence[Any], threads: int, backend: Backend = "native"
    ) -> None:
        self.nest, self.device = nest, machine_of(backend, threads)
        formats = (how for storage in leaf_formats(nest.realization, nest.entry) for how in storage)
        pairs = zip(operands, formats, strict=True)
        self._inputs = [_aligned_copy(stored(x, how, nest.site)) for x, how in pairs]
        self._outputs: list[Array] = []
        self._last: Native | None = None

    def _program(self, layout: Layout) -> HostProgram:
        return self.nest.program(layout, toolchain.vector_bytes())

    def build(
        self, layouts: Sequence[Layout], progress: Callable[[float], None] | None = None
    ) -> Built:
        """Compiles what the cache lacks. Without this, each point builds its own module."""
        start = perf_counter()
        # The split of a contraction's own loops is only a run-time argument.
        distinct = (
            replace(x, split="none") if x.form in ("tiled", "row-wise") else x for x in layouts
        )
        programs = map(self._program, dict.fromkeys(distinct))
        kernels, new = self.device.build_ahead(programs, progress)
        return Built(kernels, kernels - new, perf_counter() - start)

    def _runner(self, program: HostProgram) -> Runner:
        runner = self.device.build(program)
        if isinstance(runner, Native):
            if self._last:  # Fresh pages would be part of the first launch.
                runner.arena, runner.workers = self._last.arena, self._last.workers
            self._last = runner
        return runner

    def run(self, layout: Layout) -> Ran:
        """One launch into outputs full of NaN."""
        program = self._program(layout)
        runner = self._runner(program)
        prepared = runner.prepare({})
        self._outputs = self._outputs or [
            aligned(tuple(evaluate(n, {}) for n in x.shape), x.dtype.numpy)
            for x in program.outputs
            if isinstance(x, Buffer)
        ]
        for output in self._outputs:
            output.reshape(-1).view(np.uint8)[...] = 0xFF
        scalars = np.array([to_float(value_of(x, self._inputs, {})) for x in program.scalars])
        leaves = [*self._inputs, *self._outputs]
        launch, start = partial(runner.run, prepared, scalars, leaves, True), perf_counter()
        launch()
        seconds = perf_counter() - start
        return Ran(b"".join(output.tobytes() for output in self._outputs), seconds, launch)


def _aligned_copy(value: Any) -> Any:
    """Where an operand starts in a cache line changes a point's time."""
    if not isinstance(value, np.ndarray):
        return value
    copy = aligned(value.shape, value.dtype)
    copy[...] = value
    return copy
