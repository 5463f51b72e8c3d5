"""A generation function on a machine backend, with its weights at rest and its cache."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from presk.backends.arguments import stored
from presk.backends.cpu.compressed import InPlace
from presk.backends.cpu.packing import Packing
from presk.backends.cpu.program import HostProgram
from presk.backends.device import Runner
from presk.backends.machine import Machine
from presk.core.defined import check_defined
from presk.lowering.graph.elements import Array
from presk.lowering.realize.parameters import leaf_formats
from presk.lowering.schedule.buffers import Buffer
from presk.lowering.schedule.incremental import CAPACITY, NEW, NotCausal
from presk.running.pipeline import Growth, Pipeline
from presk.types import leaves, unflatten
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
        self._runner: Runner | None = None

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
    def _packed(self) -> HostProgram:
        return self.device.packed(self.pipeline.host(growth=self._growth), self._weights)

    @property
    def packings(self) -> Mapping[int, Packing | InPlace]:
        """By leaf. None is packed if each length has a program of its own."""
        return {} if self.pipeline.depends_on_dims else self._packed.packings

    def program(self, dims: Mapping[str, int]) -> HostProgram:
        """What runs. Its inputs are the entry's, the weights as they rest, and then the caches."""
        return self.pipeline.host(dims) if self.pipeline.depends_on_dims else self._packed

    @property
    def caches(self) -> list[Buffer]:
        arguments = sum(len(leaves(parameter.type)) for parameter in self.pipeline.entry.parameters)
        return list(filter(None, self._packed.inputs[arguments:])) if self.cached else []

    def call_dims(self, dims: Mapping[str, int], length: int, new: int) -> dict[str, int]:
        """Those of one call, when `dims` are those of the longest."""
        further = {NEW: new, CAPACITY: dims[self.length]} if self.cached else {}
        return {**dims, self.length: length, **further}

    def runner(self, dims: Mapping[str, int]) -> Runner:
        """Builds the kernels, the first time."""
        if self._runner is None or self.pipeline.depends_on_dims:
            growing = self.length if self.cached else None
            self._runner = self.device.build(self.program(dims), growing)
        return self._runner

    def load(self, weights: Iterable[Array]) -> Any:
        """The tree at rest. Its leaves come one at a time, so that only one is ever held twice."""
        pipeline, tree = self.pipeline, self.pipeline.entry.parameters[0].type
        storage = leaf_formats(pipeline.realization, pipeline.entry)[0]
        held = []
        triples = zip(leaves(tree), storage, weights, strict=True)
        for number, (leaf, how, array) in enumerate(triples):
            form = how, leaf.path, self.packings.get(number)
            # Integers take their form now, so that the first token does not wait for it.
            held.append(stored(self.device.hold(array, *form), *form))
        return unflatten(tree, held)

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
        engine, arguments = self.engine, list(args)
        length = arguments[engine.context].shape[-1]
        assert self.done < length <= self.dims[engine.length]
        if not self.done:
            first = self.dims | {engine.length: length}
            check_defined(engine.pipeline.differentiated, engine.pipeline.entry, first)
        arguments[engine.context] = arguments[engine.context][..., self.done :]
        dims = engine.call_dims(self.dims, length, length - self.done)
        result = self.machine(arguments, dims)
        self.done = length * engine.cached
        return result
