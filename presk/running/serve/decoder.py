"""The results of a generation function for several texts, each of which has a place and a cache."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from presk.backends.machine import Machine, Sized
from presk.data.reals import widen
from presk.lowering.graph.elements import Array
from presk.lowering.graph.scalars import to_float, value_of
from presk.lowering.schedule.together import SPREAD, TEXTS
from presk.running.call.compiler import Compiled
from presk.running.serve.engine import Continuation, Engine, Part
from presk.running.serve.generator import Generator

# Fewer tokens are computed as fast as their cache is copied.
FEWEST_SHARED = 8


class Ask(NamedTuple):
    """What a call takes for one text."""

    text: Array
    key: bytes
    temperature: float | Fraction


@dataclass(frozen=True)
class Model:
    """A generation function with its weights. It has no engine on the reference."""

    generator: Generator
    compiled: Compiled
    engine: Engine | None
    weights: Any
    # Gives the leaves of the weights again.
    read_weights: Callable[[], Iterable[Array]]
    window: int | None
    source: Array | None

    def arguments(self, ask: Ask, part: Part | None = None) -> list[Any]:
        generator, weights = self.generator, self.weights
        if part and self.engine:
            weights = self.engine.for_part(part, weights, self.read_weights)
        return [
            weights,
            *[ask.key] * generator.takes_key,
            *([] if self.source is None else [self.source]),
            ask.text[None, -(self.window or 0) :],
            *[ask.temperature] * (generator.temperature is not None),
        ]


def shared_length(a: Array, b: Array) -> int:
    length = min(len(a), len(b))
    if a[:length].tobytes() == b[:length].tobytes():
        return length
    differing = np.flatnonzero(a[:length] != b[:length])
    return int(differing[0]) if differing.size else length


class Decoder:
    """`dims` are those of the longest call. A place computes only what its last text lacked."""

    def __init__(self, model: Model, dims: Mapping[str, int], places: int = 1) -> None:
        self.model, self.dims, self.places = model, dict(dims), places
        self.capacity = dims[model.generator.length]
        self._caches = model.engine.allocate(dims, places) if model.engine else []
        self._held: list[Ask | None] = [None] * places
        self._states: dict[tuple[int, int], list[Any]] = {}
        # By the number of texts, that of their last step.
        self._sized: dict[int, Sized] = {}
        self._encoded: list[Any] | None = None

    def cached(self, place: int, ask: Ask) -> int:
        """The number of this text's first tokens that the place has computed."""
        held = self._held[place]
        is_alike = held is not None and held.temperature == ask.temperature
        return shared_length(held.text, ask.text) if held and is_alike else 0

    def is_due(self, place: int, ask: Ask) -> bool:
        """Whether the place has all of the text but its last token."""
        return self.cached(place, ask) >= len(ask.text) - 1

    def read(self, place: int, ask: Ask) -> Any:
        """The token or the logits that follow the text."""
        model, engine = self.model, self.model.engine
        if engine is None:
            length = {model.generator.length: model.window or len(ask.text)}
            return _plain(model.compiled.executable(model.arguments(ask), self.dims | length))[0]
        call = self._alone
        call.machine.state = self._state(place, place + 1, ask)
        call.done = min(self.cached(place, ask), len(ask.text) - 1)
        # An interrupted call may leave half of its keys.
        self._held[place] = ask._replace(text=ask.text[: call.done])
        result = call(model.arguments(ask))
        self._held[place] = ask if engine.cached else None
        return _plain(result)[0]

    def step(self, asks: Sequence[Ask]) -> Sequence[Any]:
        """`read` at the first places. Texts that each lack one token take their step together."""
        if all(map(self.is_due, range(len(asks)), asks)):
            return self.step_due(asks)
        return [self.read(place, ask) for place, ask in enumerate(asks)]

    def step_due(self, asks: Sequence[Ask]) -> Sequence[Any]:
        """`step`, where each place `is_due`."""
        engine, count = self.model.engine, len(asks)
        if count == 1 or engine is None or engine.apart:
            return [self.read(place, ask) for place, ask in enumerate(asks)]
        lengths = [len(ask.text) for ask in asks]
        dims = engine.call_dims(self.dims, max(lengths), 1)
        dims |= {TEXTS: count, SPREAD: max(lengths) - min(lengths) + 1}
        machine = self._together
        last = self._sized.get(count)
        sized = machine.grown(last, dims) if last else machine.sized(dims)
        program = sized.runner.program
        # The temperature is the last leaf, and the only one that is a number.
        scalars = {
            own: [to_float(value_of(x, [own] * len(program.inputs), dims)) for x in program.scalars]
            for own in {ask.temperature for ask in asks}
        }
        machine.state = [
            np.array([length - 1 for length in lengths], np.int64),
            np.array([scalars[ask.temperature] for ask in asks], np.float64),
            *self._state(0, count, asks[0]),
        ]
        newest = asks[0]._replace(text=np.array([ask.text[-1] for ask in asks], np.int64))
        for place, (ask, held) in enumerate(zip(asks, self._held, strict=False)):
            if held and len(held.text) >= len(ask.text):
                self._held[place] = ask._replace(text=ask.text[:-1])
        results = machine(self.model.arguments(newest, "together"), dims, sized=sized)
        self._held[:count], self._sized[count] = asks, sized
        return list(_plain(results)[:, 0])

    def read_sharing(self, place: int, ask: Ask) -> Any:
        """`read`, which first copies what another place has computed of the text's beginning."""
        engine, length = self.model.engine, len(ask.text)
        shared = [min(self.cached(other, ask), length - 1) for other in range(self.places)]
        if engine and (most := max(shared)) >= shared[place] + FEWEST_SHARED:
            self.take(place, self, shared.index(most), most)
        if engine:
            # `read` checks only a text that it begins.
            engine.check(self.dims | {engine.length: length})
        return self.read(place, ask)

    def take(self, place: int, other: Decoder, from_place: int, most: int | None = None) -> None:
        """Gives a place the cache of another, in a decoder of the same model and capacity."""
        engine, held = self.model.engine, other._held[from_place]
        held = held and held._replace(text=held.text[:most])
        self._encoded = other._encoded
        if engine and held:
            positions = slice(self.cached(place, held), len(held.text))
            self._held[place] = None
            ours, theirs = self._rows(place, place + 1), other._rows(from_place, from_place + 1)
            engine.copy(ours, theirs, positions)
            self._held[place] = held

    @cached_property
    def _alone(self) -> Continuation:
        assert self.model.engine is not None
        return self.model.engine.session(self.dims, ())

    @cached_property
    def _together(self) -> Machine:
        assert self.model.engine is not None
        return self.model.engine.machine("together")

    def _state(self, first: int, end: int, ask: Ask) -> list[Any]:
        """The further inputs of a call for these places."""
        assert self.model.engine is not None
        if (first, end) not in self._states:
            parts = self._rows(first, end), self._from_source(ask)
            self._states[first, end] = self.model.engine.state(*parts)
        return self._states[first, end]

    def _rows(self, first: int, end: int) -> list[Any]:
        device = self.model.compiled.pipeline.options.machine
        return [device.rows(cache, first, end) for cache in self._caches]

    def _from_source(self, ask: Ask) -> list[Any]:
        engine = self.model.engine
        if self._encoded is None and engine and engine.encodes:
            dims = self.dims | {engine.length: len(ask.text)}
            self._encoded = engine.encode(self.model.arguments(ask, "encoding"), dims)
        return self._encoded or []


def _plain(result: Array) -> Array:
    """Tokens as they are, and logits in a type in which NumPy computes."""
    return result.astype(np.float64) if result.dtype.kind == "O" else widen(result)
