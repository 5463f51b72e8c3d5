"""Builds and runs the points of one nest's space, each alone on the same operands."""

from __future__ import annotations

import gc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from presk.backends.arguments import stored
from presk.backends.cpu import cache, toolchain
from presk.backends.cpu.assemble import assemble
from presk.backends.cpu.layout.decisions import Layout
from presk.backends.cpu.native import Native, kernels_of, text_of
from presk.backends.cpu.program import HostProgram
from presk.backends.machine import Machine, Runner
from presk.backends.memory import aligned
from presk.backends.numpy.interpreted import Interpreted
from presk.diag.limits import deep_stack
from presk.lowering.graph.elements import Array
from presk.lowering.graph.scalars import to_float, value_of
from presk.lowering.realize.parameters import leaf_formats
from presk.lowering.schedule.buffers import Buffer
from presk.running.call.nests import Nest
from presk.running.pipeline import Backend, Pipeline
from presk.types import TupleType, flatten
from presk.types.polynomial import evaluate

# Kernels in one module. Starting the compilers takes as long as building ten.
BATCH = 64


def capture(
    pipeline: Pipeline, nests: Sequence[Nest], args: Sequence[Any], dims: Mapping[str, int]
) -> list[tuple[Any, ...]]:
    """The leaves of each nest's operands at its first launch, from one run of the entry."""
    if not nests:
        return []
    types = [TupleType(tuple(each.type for each in nest.entry.parameters)) for nest in nests]
    outputs = tuple(source for nest in nests for source in nest.sources)
    with deep_stack():
        program = assemble(replace(nests[0].graph, outputs=outputs), {}, merge=True)
    runner, entry = (
        pipeline.runner(program),
        replace(pipeline.entry, result=TupleType(tuple(types))),
    )
    values = Machine(entry, pipeline.options.realization, lambda _: runner)(args, dims)
    return [tuple(flatten(ty, value)) for ty, value in zip(types, values, strict=True)]


@dataclass(frozen=True)
class Built:
    kernels: int
    cache_hits: int
    seconds: float


@dataclass(frozen=True)
class Ran:
    """The bytes of the nest's value, and the time of each timed launch."""

    output: bytes
    seconds: tuple[float, ...]


class Points:
    """`operands` has the leaves of the nest's operands."""

    def __init__(
        self, nest: Nest, operands: Sequence[Any], threads: int, backend: Backend = "native"
    ) -> None:
        self.nest, self.threads, self.backend = nest, threads, backend
        formats = (how for each in leaf_formats(nest.realization, nest.entry) for how in each)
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
        if self.backend == "kernel":
            return Built(0, 0, 0.0)
        # The split of a contraction's own loops is only a run-time argument.
        distinct = (
            replace(x, split="none") if x.form in ("tiled", "row-wise") else x for x in layouts
        )
        kernels = (k for x in dict.fromkeys(distinct) for k in kernels_of(self._program(x)))
        texts = list(dict.fromkeys(map(text_of, kernels)))
        tools = toolchain.toolchain(clang=self.backend == "llvm")
        missing = cache.missing(tools, texts)
        for first in range(0, len(missing), BATCH):
            cache.addresses(tools, missing[first : first + BATCH])
            if progress:
                progress(min(1.0, (first + BATCH) / len(missing)))
        return Built(len(texts), len(texts) - len(missing), perf_counter() - start)

    def _runner(self, program: HostProgram) -> Runner:
        if self.backend == "kernel":
            return Interpreted(program)
        native = Native(program, self.threads, clang=self.backend == "llvm")
        if self._last:  # Fresh pages would be part of the first launch.
            native.arena, native.workers = self._last.arena, self._last.workers
        self._last = native
        return native

    def run(self, layout: Layout, repeat: int = 0) -> Ran:
        """One launch into outputs full of NaN, and then `repeat` timed ones."""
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
        runner.run(prepared, scalars, leaves, True)
        value = b"".join(output.tobytes() for output in self._outputs)

        seconds, was_collecting = [], gc.isenabled()
        gc.disable()
        try:
            for _ in range(repeat):
                start = perf_counter()
                runner.run(prepared, scalars, leaves, True)
                seconds.append(perf_counter() - start)
        finally:
            if was_collecting:
                gc.enable()
        return Ran(value, tuple(seconds))


def _aligned_copy(value: Any) -> Any:
    """Where an operand starts in a cache line changes a point's time."""
    if not isinstance(value, np.ndarray):
        return value
    copy = aligned(value.shape, value.dtype)
    copy[...] = value
    return copy
