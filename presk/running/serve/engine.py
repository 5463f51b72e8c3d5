"""A generation function on a machine backend, with its weights at rest and its cache."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from presk.backends.arguments import stored
from presk.backends.cpu.packed import matrices_of, with_packed
from presk.backends.cpu.packing import Packing
from presk.backends.cpu.program import HostProgram
from presk.backends.device import Runner
from presk.backends.machine import Machine
from presk.core.defined import check_defined
from presk.lowering.graph.elements import Array
from presk.lowering.realize.parameters import leaf_formats
from presk.lowering.schedule.buffers import Buffer, Home
from presk.lowering.schedule.incremental import CAPACITY, NEW, NotCausal
from presk.running.pipeline import Growth, Pipeline
from presk.types import leaves, unflatten
from presk.types.formats import Format
from presk.types.polynomial import evaluate


class Engine:
    """The entry takes a tree first, and at position `context` tokens whose last axis is `length`.

    `refusal` says why there is no cache although one was wanted. Nothing is built before a call.
    """

    def __init__(self, pipeline: Pipeline, context: int, length: str, *, cache: bool) -> None:
        self.pipeline, self.context, self.length = pipeline, context, length
        self.device = pipeline.options.machine
        self.refusal: str | None = None
        self._weights = len(leaves(pipeline.entry.parameters[0].type))
        self._growth = self._derive() if cache else None
        self._runners: list[Runner] = []

    @property
    def cached(self) -> bool:
        return self._growth is not None

    def _derive(self) -> Growth | None:
        if self.pipeline.depends_on_dims:
            self.refusal = "an `interleaved` sum groups its terms by their number"
            return None
        before = self.pipeline.entry.parameters[: self.context]
        growth = Growth(sum(len(leaves(parameter.type)) for parameter in before), self.length)
        try:
            self.pipeline.incremental(growth)
        except NotCausal as error:
            origin = error.origin
            self.refusal = f"`{origin.op}` at {origin.span or origin.site}: {error.reason}"
            return None
        return growth

    @cached_property
    def _dense(self) -> HostProgram:
        return self.pipeline.host(growth=self._growth)

    @cached_property
    def packings(self) -> dict[int, Packing]:
        """By leaf. The kernel interpreter keeps dense weights, and so checks the packed ones."""
        options = self.pipeline.options
        if not options.device.builds_kernels or self.pipeline.depends_on_dims:
            return {}
        storage = leaf_formats(options.realization, self.pipeline.entry)[0]
        found = {
            buffer.number: Packing.of(matrices, tuple(evaluate(n, {}) for n in buffer.shape), how)
            for buffer, matrices in matrices_of(self._dense).items()
            if buffer.number < self._weights and (how := storage[buffer.number])
        }
        return {number: packing for number, packing in found.items() if packing}

    @cached_property
    def _packed(self) -> HostProgram:
        packed = {
            buffer: Buffer(
                Home.INPUT, Format.I64, (packing.words // 2,), (0,), number, buffer.origin
            )
            for number, packing in self.packings.items()
            if (buffer := self._dense.inputs[number])
        }
        return with_packed(self._dense, packed)

    def program(self, dims: Mapping[str, int]) -> HostProgram:
        """What runs. Its inputs are the entry's, the weights as they rest, and then the caches."""
        return self.pipeline.host(dims) if self.pipeline.depends_on_dims else self._packed

    @property
    def caches(self) -> list[Buffer]:
        given = sum(len(leaves(parameter.type)) for parameter in self.pipeline.entry.parameters)
        return [buffer for buffer in self._dense.inputs[given:] if buffer] if self.cached else []

    def call_dims(self, dims: Mapping[str, int], length: int, new: int) -> dict[str, int]:
        """Those of one call, when `dims` are those of the longest."""
        further = {NEW: new, CAPACITY: dims[self.length]} if self.cached else {}
        return {**dims, self.length: length, **further}

    def runner(self, dims: Mapping[str, int]) -> Runner:
        """Builds the kernels, the first time."""
        if not self._runners or self.pipeline.depends_on_dims:
            growing = self.length if self.cached else None
            self._runners = [self.device.build(self.program(dims), growing)]
        return self._runners[0]

    def load(self, given: Iterable[Array]) -> Any:
        """The tree at rest. Its leaves come one at a time, so that only one is ever held twice."""
        entry = self.pipeline.entry
        tree, storage = (
            entry.parameters[0].type,
            leaf_formats(self.pipeline.options.realization, entry)[0],
        )

        def at_rest() -> Iterator[Array]:
            for number, (leaf, how, array) in enumerate(
                zip(leaves(tree), storage, given, strict=True)
            ):
                if number in self.packings:
                    yield self.packings[number].pack(array, leaf.path)
                else:
                    made = stored(array, how, leaf.path)
                    yield self.device.hold(made) if type(made) is np.ndarray else made

        return unflatten(tree, at_rest())

    def session(self, dims: Mapping[str, int]) -> Session:
        """One sequence, with an empty cache. `dims` are those of its longest call."""
        pipeline, room = self.pipeline, self.call_dims(dims, dims[self.length], 1)
        check_defined(pipeline.differentiated, pipeline.entry, dims)
        caches = [
            self.device.allocate(tuple(evaluate(n, room) for n in cache.shape), cache.dtype.numpy)
            for cache in self.caches
        ]
        machine = Machine(self.device, pipeline.entry, pipeline.realization, self.runner, caches)
        return Session(self, dict(dims), machine)


@dataclass
class Session:
    """Each call's context must continue the one before it, of which `done` tokens are cached."""

    engine: Engine
    dims: dict[str, int]
    machine: Machine
    done: int = 0

    def __call__(self, args: Sequence[Any]) -> Any:
        engine, given = self.engine, list(args)
        length = given[engine.context].shape[-1]
        assert self.done < length <= self.dims[engine.length]
        if not self.done:
            pipeline = engine.pipeline
            check_defined(
                pipeline.differentiated, pipeline.entry, self.dims | {engine.length: length}
            )
        given[engine.context] = given[engine.context][..., self.done :]
        dims = engine.call_dims(self.dims, length, length - self.done)
        result = self.machine(given, dims)
        self.done = length * engine.cached
        return result
