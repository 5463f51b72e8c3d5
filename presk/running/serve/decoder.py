"""The results of a generation function for several texts, each of which has a place and a cache."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from presk.backends.machine import Machine
from presk.data.reals import widen
from presk.lowering.graph.elements import Array
from presk.lowering.graph.scalars import to_float, value_of
from presk.lowering.schedule.together import SPREAD, TEXTS
from presk.running.call.compiler import Compiled
from presk.running.serve.engine import Continuation, Engine, Part
from presk.running.serve.generator import Generator
from presk.types import leaves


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
    differing = np.flatnonzero(a[:length] != b[:length])
    return int(differing[0]) if differing.size else length


class Decoder:
    """`dims` are those of the longest call. A place computes only what its last text lacked."""

    def __init__(self, model: Model, dims: Mapping[str, int], places: int = 1) -> None:
        self.model, self.dims, self.places = model, dict(dims), places
        self.capacity = dims[model.generator.length]
        self._caches = model.engine.allocate(dims, places) if model.engine else []
        self._held: list[Ask | None] = [None] * places
        self._continuations: dict[int, Continuation] = {}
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
        if place not in self._continuations:
            state = engine.state(self._rows(place, place + 1), self._from_source(ask))
            self._continuations[place] = engine.session(self.dims, state)
        call = self._continuations[place]
        call.done = min(self.cached(place, ask), len(ask.text) - 1)
        # An interrupted call may leave half of its keys.
        self._held[place] = ask._replace(text=ask.text[: call.done])
        result = call(model.arguments(ask))
        self._held[place] = ask if engine.cached else None
        return _plain(result)[0]

    def step(self, asks: Sequence[Ask]) -> Sequence[Any]:
        """`read` at the first places. Texts that each lack one token take their step together."""
        engine = self.model.engine
        are_due = map(self.is_due, range(len(asks)), asks)
        if len(asks) == 1 or engine is None or not all(are_due) or engine.apart:
            return [self.read(place, ask) for place, ask in enumerate(asks)]
        lengths = [len(ask.text) for ask in asks]
        dims = engine.call_dims(self.dims, max(lengths), 1)
        dims |= {TEXTS: len(asks), SPREAD: max(lengths) - min(lengths) + 1}
        machine, count = self._together, len(asks)
        sized = machine.sized(dims)
        # The temperature is the last leaf, and the only one that is a number.
        arguments = sum(len(leaves(x.type)) for x in machine.entry.parameters)
        scalars = [
            [to_float(value_of(x, given, dims)) for x in sized.runner.program.scalars]
            for given in ([ask.temperature] * arguments for ask in asks)
        ]
        machine.state = [
            np.array(lengths, np.int64) - 1,
            np.array(scalars, np.float64),
            *engine.state(self._rows(0, count), self._from_source(asks[0])),
        ]
        newest = asks[0]._replace(text=np.array([ask.text[-1] for ask in asks], np.int64))
        self._held[:count] = [ask._replace(text=ask.text[:-1]) for ask in asks]
        results = machine(self.model.arguments(newest, "together"), dims, sized=sized)
        self._held[:count] = asks
        return list(_plain(results)[:, 0])

    def take(self, place: int, other: Decoder, from_place: int) -> None:
        """Gives a place the cache of another, in a decoder of the same model and capacity."""
        engine, held = self.model.engine, other._held[from_place]
        self._encoded = other._encoded
        if engine and held:
            positions = slice(self.cached(place, held), len(held.text))
            self._held[place] = None
            ours, theirs = self._rows(place, place + 1), other._rows(from_place, from_place + 1)
            engine.copy(ours, theirs, positions)
            self._held[place] = held

    @cached_property
    def _together(self) -> Machine:
        assert self.model.engine is not None
        return self.model.engine.machine("together")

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
