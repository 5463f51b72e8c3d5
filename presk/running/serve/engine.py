"""A generation function on a machine backend, with its weights at rest and its cache."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from presk.backends.arguments import stored
from presk.backends.cpu.compressed import InPlace
from presk.backends.cpu.packing import Packing
from presk.backends.cpu.program import HostProgram, launches
from presk.backends.device import RESIDENT, Runner
from presk.backends.machine import Machine
from presk.core.defined import check_defined
from presk.core.entry import Entry
from presk.lowering.graph.elements import Array
from presk.lowering.realize.parameters import Storage, leaf_formats
from presk.lowering.schedule.buffers import Buffer, Home
from presk.lowering.schedule.incremental import CAPACITY, NEW, NotCausal
from presk.running.pipeline import Growth, Pipeline
from presk.types import REAL, TupleType, flatten, leaves, unflatten
from presk.types.polynomial import evaluate, variable

# The programs beside that of one text: the step of several texts, and the source's.
Part = Literal["together", "encoding"]

CAPACITY_SIZE = variable(CAPACITY)


class Loaded(dict[str, Any]):
    """The tree for the program of one text. `others` has those that were made for the parts."""

    def __init__(self, tree: Mapping[str, Any]) -> None:
        super().__init__(tree)
        self.others: dict[HostProgram, Any] = {}


class Engine:
    """The entry takes a tree first, and at position `context` tokens whose last axis is `length`.

    With `has_source`, the tensor before those is what an encoder reads.
    `refusal` says why there is no cache although one was wanted. Nothing is built before a call.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        context: int,
        length: str,
        *,
        cache: bool,
        has_source: bool = False,
    ) -> None:
        self.pipeline, self.context, self.length = pipeline, context, length
        self.device = pipeline.options.machine
        self.refusal: str | None = None
        self._weights = len(leaves(pipeline.entry.parameters[0].type))
        self._growth = self._derive(has_source) if cache else None
        self._runner: Runner | None = None
        self._defined: dict[Hashable, tuple[int, int]] = {}
        self._parts: dict[Part, HostProgram] = {}
        self._runners: dict[Part, Runner] = {}

    @property
    def cached(self) -> bool:
        return self._growth is not None

    def _derive(self, has_source: bool) -> Growth | None:
        if self.pipeline.depends_on_dims:
            self.refusal = "an `interleaved` sum groups its terms by their number"
            return None
        before = self.pipeline.entry.parameters[: self.context]
        leaf = sum(len(leaves(parameter.type)) for parameter in before)
        growth = Growth(leaf, self.length, leaf - 1 if has_source else None)
        self.refusal = self._refusal_of(growth)
        return None if self.refusal else growth

    def _refusal_of(self, growth: Growth) -> str | None:
        try:
            self.pipeline.incremental(growth)
        except NotCausal as error:
            origin = error.origin
            return f"`{origin.op}` at {origin.span or origin.site}: {error.reason}"
        return None

    @cached_property
    def apart(self) -> str | None:
        """Why several texts cannot take a step together, if they cannot."""
        if self._growth is None:
            return "there is no cache"
        if self.pipeline.planned:
            return "the plan lays out the loops of one text"
        return self._refusal_of(replace(self._growth, part="together"))

    def _part(self, part: Part) -> HostProgram:
        assert self._growth is not None
        if part not in self._parts:
            program = self.pipeline.host(growth=replace(self._growth, part=part))
            # An encoder's products have many rows, and read dense reals as fast.
            self._parts[part] = self.device.packed(program, self._weights * (part == "together"))
        return self._parts[part]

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

    @cached_property
    def caches(self) -> list[Buffer]:
        """With the values that are computed once from the source."""
        arguments = sum(len(leaves(parameter.type)) for parameter in self.pipeline.entry.parameters)
        return list(filter(None, self._packed.inputs[arguments:])) if self.cached else []

    def call_dims(self, dims: Mapping[str, int], length: int, new: int) -> dict[str, int]:
        """Those of one call, when `dims` are those of the longest."""
        further = {NEW: new, CAPACITY: dims[self.length]} if self.cached else {}
        return {**dims, self.length: length, **further}

    def check(self, dims: Mapping[str, int]) -> None:
        """A cached program that is defined at two lengths of the context is defined between."""
        others = tuple((name, n) for name, n in dims.items() if name != self.length)
        length = dims[self.length]
        least, most = self._defined.get(others, (length + 1, length - 1))
        if not (self.cached and least <= length <= most):
            check_defined(self.pipeline.differentiated, self.pipeline.entry, dims)
            self._defined[others] = min(least, length), max(most, length)

    def runner(self, dims: Mapping[str, int]) -> Runner:
        """Builds the kernels, the first time."""
        if self._runner is None or self.pipeline.depends_on_dims:
            growing = self.length if self.cached else None
            self._runner = self.device.build(self.program(dims), growing)
        return self._runner

    def load(self, weights: Iterable[Array]) -> Loaded:
        """The tree at rest. Its leaves come one at a time, so that only one is ever held twice."""
        held = [self._held(k, array, self._resting.get(k)) for k, array in enumerate(weights)]
        return Loaded(unflatten(self.pipeline.entry.parameters[0].type, held))

    @cached_property
    def _resting(self) -> Mapping[int, Packing | InPlace]:
        """A leaf that only the encoder reads rests in its form."""
        encoding = self._part("encoding").packings if self.encodes else {}
        read = _inputs_read(self._packed) if encoding else set()
        return {k: x for k, x in encoding.items() if k not in read} | dict(self.packings)

    def _held(self, number: int, array: Array, packing: Packing | InPlace | None) -> Any:
        form = *self._storage[number], packing
        # Integers take their form now, so that the first token does not wait for it.
        return stored(self.device.hold(array, *form), *form)

    @cached_property
    def _storage(self) -> list[tuple[Storage, str]]:
        entry = self.pipeline.entry
        formats = leaf_formats(self.pipeline.realization, entry)[0]
        pairs = zip(formats, leaves(entry.parameters[0].type), strict=True)
        return [(how, leaf.path) for how, leaf in pairs]

    def for_part(self, part: Part, held: Loaded, weights: Callable[[], Iterable[Array]]) -> Any:
        """The tree for another part. Only a leaf that it reads in another form is read again."""
        program, tree = self._part(part), self.pipeline.entry.parameters[0].type
        if program not in held.others:
            own = flatten(tree, held)
            read = (k for k in _inputs_read(program) if k < len(own))
            differing = {k for k in read if program.packings.get(k) != self._resting.get(k)}
            for number, array in enumerate(weights() if differing else ()):
                if number in differing:
                    own[number] = self._held(number, array, program.packings.get(number))
            held.others[program] = unflatten(tree, own)
        return held.others[program]

    def allocate(self, dims: Mapping[str, int], texts: int) -> list[Any]:
        """The caches of so many texts of at most the length in `dims`, along a first axis."""
        room = self.call_dims(dims, dims[self.length], 1)
        return [
            self.device.allocate((texts, *(evaluate(n, room) for n in x.shape)), x.dtype.numpy)
            for x in self.caches
            if CAPACITY_SIZE in x.shape
        ]

    def cache_bytes(self, call_dims: Mapping[str, int], texts: int) -> int:
        """The texts share what is computed from the source."""
        sizes = (x.bytes * (texts if CAPACITY_SIZE in x.shape else 1) for x in self.caches)
        return sum(evaluate(size, call_dims) for size in sizes)

    def copy(self, target: Sequence[Any], source: Sequence[Any], positions: slice) -> None:
        """These positions of one text's caches, to those of another."""
        shapes = (x.shape for x in self.caches if CAPACITY_SIZE in x.shape)
        for shape, to, of in zip(shapes, target, source, strict=True):
            before = (slice(None),) * (1 + shape.index(CAPACITY_SIZE))
            self.device.copy(to, of, (*before, positions))

    def state(self, caches: Sequence[Any], encoded: Sequence[Any]) -> list[Any]:
        """The two kinds of further input, in the order in which the programs take them."""
        each_cache, each_encoded = iter(caches), iter(encoded)
        return [next(each_cache if CAPACITY_SIZE in x.shape else each_encoded) for x in self.caches]

    @property
    def encodes(self) -> bool:
        """Whether the cached program takes values that are computed once from the source."""
        return any(CAPACITY_SIZE not in x.shape for x in self.caches)

    def encode(self, args: Sequence[Any], dims: Mapping[str, int]) -> list[Any]:
        """Those values. The first argument is the tree for the part `encoding`."""
        results = TupleType((REAL,) * len(self._part("encoding").outputs))
        entry = replace(self.pipeline.entry, result=results)
        return list(self.machine("encoding", entry)(args, dims, RESIDENT))

    def machine(self, part: Part, entry: Entry | None = None) -> Machine:
        pipeline, program = self.pipeline, self._part(part)
        if part not in self._runners:
            growing = self.length if part == "together" else None
            self._runners[part] = self.device.build(program, growing)
        runner = self._runners[part]
        return Machine(self.device, entry or pipeline.entry, pipeline.realization, lambda _: runner)

    def session(self, dims: Mapping[str, int], state: Sequence[Any] | None = None) -> Continuation:
        """One text, by default with a new cache. `dims` are those of its longest call."""
        pipeline = self.pipeline
        state = self.allocate(dims, 1) if state is None else state
        machine = Machine(self.device, pipeline.entry, pipeline.realization, self.runner, state)
        return Continuation(self, dict(dims), machine)


def _inputs_read(program: HostProgram) -> set[int]:
    buffers = (slot.buffer for launch, _ in launches(program.body) for slot in launch.slots)
    return {x.number for x in buffers if x and x.home is Home.INPUT}


@dataclass
class Continuation:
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
            engine.check(self.dims | {engine.length: length})
        arguments[engine.context] = arguments[engine.context][..., self.done :]
        dims = engine.call_dims(self.dims, length, length - self.done)
        result = self.machine(arguments, dims)
        self.done = length * engine.cached
        return result
