"""The magnitudes of each value and cotangent of a call, against the range of one type.

The call runs in binary64, so each value has its true size, whatever overflowed before it.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from presk.analysis.precision.blame.naming import Names
from presk.analysis.precision.case import Case
from presk.analysis.precision.tape import Array
from presk.analysis.precision.unrolled import Kind, Step, unroll
from presk.analysis.precision.walk import Visit, Walk, argument_leaves
from presk.core.ir import Field, site_name
from presk.core.ops import Primitive
from presk.data.listeners import Progress, ignore
from presk.diag import Span
from presk.lowering.realize.parameters import holds_parameters, leaf_formats
from presk.lowering.realize.realization import Realization
from presk.lowering.realize.sites import Typing
from presk.types import is_real, leaves
from presk.types.formats import Beyond, Format

Of = Literal["value", "cotangent"]

# Elements counted at a time, so that the temporaries stay in the cache.
_SLICE = 1 << 15
_BIAS = 1023


@dataclass(frozen=True)
class Place:
    """A variable in one call path, over all the steps of any loop around it."""

    path: str
    name: str
    site: str
    span: Span | None
    is_argument: bool
    # Whether a realization in the type gives it that type. Scalars and fixed values stay wide.
    is_narrow: bool
    # Whether it is inside a rounding group.
    is_inner: bool

    @property
    def is_stored(self) -> bool:
        return self.is_narrow and not self.is_inner

    @property
    def address(self) -> str:
        return ": ".join(filter(None, (self.path, self.name)))


@dataclass
class Spread:
    """The counts are of the elements that are finite and not zero, as `count` is."""

    place: Place
    of: Of
    # For each e, how many magnitudes are at least 2ᵉ and below twice that.
    binades: Counter[int] = field(default_factory=Counter)
    largest: float = 0.0
    overflowed: int = 0
    flushed: int = 0
    subnormal: int = 0
    # The sums of the squares of all elements, and of the flushed ones.
    squares: float = 0.0
    flushed_squares: float = 0.0

    @property
    def count(self) -> int:
        return self.binades.total()

    @property
    def lost(self) -> float:
        """The 2-norm of the flushed elements, relative to that of all."""
        if self.flushed == self.count:
            return float(self.count > 0)
        return math.sqrt(self.flushed_squares / self.squares)

    def share(self, count: int) -> float:
        return count / (self.count or 1)

    def quantile(self, share: float) -> float:
        """Rounded down to a power of two."""
        below, wanted = 0, share * self.count
        for exponent, count in sorted(self.binades.items()):
            if (below := below + count) >= wanted:
                return math.ldexp(1, exponent)
        return 0.0

    def add(self, array: Array, format: Format) -> None:
        flat, limit = array.reshape(-1), _overflow_limit(format)
        for start in range(0, flat.size, _SLICE):
            size = np.abs(flat[start : start + _SLICE], dtype=np.float64)
            if not (size.min() > 0 and size.max() < math.inf):
                size = size[(size > 0) & (size < math.inf)]
            counts = np.bincount(size.view(np.int64) >> 52)
            self.binades.update({int(k) - _BIAS: int(counts[k]) for k in np.flatnonzero(counts)})
            self.largest = max(self.largest, float(size.max(initial=0.0)))
            small = size[size < format.least_normal]
            flushed = small[small <= format.underflow]
            self.overflowed += int(np.count_nonzero(size >= limit))
            self.flushed += flushed.size
            self.subnormal += small.size - flushed.size
            with np.errstate(over="ignore"):
                self.squares += float(np.square(size).sum())
            self.flushed_squares += float(np.square(flushed).sum())


def _overflow_limit(format: Format) -> float:
    """The least magnitude that rounds to more than the largest number, unless that one is even."""
    tie = format.largest + math.ldexp(format.unit, format.greatest_exponent)
    return math.nextafter(tie, math.inf) if format.beyond is Beyond.NAN else tie


@dataclass(frozen=True)
class Ranges:
    """`rows` has the values in the order of the run, and then their cotangents in that order.

    The cotangents are those of the result times `loss_scale`, which is `None` without them.
    """

    format: Format
    loss_scale: float | None
    rows: tuple[Spread, ...]

    def stored(self, of: Of) -> list[Spread]:
        return [row for row in self.rows if row.of == of and row.place.is_stored]

    @property
    def overflows(self) -> bool:
        return any(row.overflowed and row.place.is_stored for row in self.rows)

    @property
    def best_loss_scale(self) -> float | None:
        """The largest `loss_scale` times a power of two under which no cotangent overflows."""
        largest = max((row.largest for row in self.stored("cotangent")), default=0.0)
        room = _overflow_limit(self.format) / largest if largest else math.inf
        if self.loss_scale is None or room == math.inf:
            return None
        return math.ldexp(self.loss_scale, math.ceil(math.log2(room)) - 1)

    def flushed_at(self, loss_scale: float) -> float:
        """The share of the cotangents' elements that would flush, at such a scale."""
        assert self.loss_scale
        least = math.log2(self.format.underflow * self.loss_scale / loss_scale)
        rows = self.stored("cotangent")
        flushed = sum(n for row in rows for e, n in row.binades.items() if e < least)
        return flushed / (sum(row.count for row in rows) or 1)


def ranges(
    case: Case, format: Format, loss_scale: float | None, progress: Progress = ignore
) -> Ranges:
    """With a `loss_scale` the result is a scalar, and has cotangents."""
    core, entry = case.pipeline.final, case.pipeline.entry
    unrolled = unroll(core, entry, case.args, case.dims)
    # Each layer's gradient is seen where the layer reads its weights, and need not be kept.
    has_weights = any(holds_parameters(parameter.type) for parameter in entry.parameters)
    walk = Walk(
        unrolled if loss_scale else replace(unrolled, outputs=()),
        argument_leaves(entry, case.args),
        to_arguments=not has_weights,
        progress=progress,
    )
    names = Names(core, (step.frame.path for step in unrolled.steps))
    places, rows = _Places(case, format, walk, names), dict[tuple[Place, Of], Spread]()
    first: dict[Place, int] = {}
    for visit in walk.backward([np.asarray(loss_scale)] if loss_scale else []):
        for place, cell in zip(places.of(visit), visit.results, strict=False):
            first[place] = visit.step.number
            arrays: dict[Of, Array | None] = {"value": cell.array, "cotangent": cell.cotangent}
            for of, array in arrays.items():
                if array is not None:
                    rows.setdefault((place, of), Spread(place, of)).add(array, format)
    ordered = sorted(rows.values(), key=lambda row: (row.of != "value", first[row.place]))
    return Ranges(format, loss_scale, tuple(ordered))


class _Places:
    """What is computed has a place, and so has an argument: in each call that reads its field."""

    def __init__(self, case: Case, format: Format, walk: Walk, names: Names) -> None:
        self._names = names
        own = case.pipeline.realization
        realization = own if own.default is format else Realization(format)
        self._typing, self._format, self._walk = (
            Typing(case.pipeline.final, realization),
            format,
            walk,
        )
        self._storage = [x for each in leaf_formats(realization, case.pipeline.entry) for x in each]
        self._read: set[Step] = set()

    def of(self, visit: Visit) -> Sequence[Place]:
        step = visit.step
        if step.kind is Kind.COMPUTES:
            return list(self._computed(step))
        if step.kind is Kind.ARGUMENT and step not in self._read:
            return [self._argument(step, ".".join(filter(None, (step.var.name, step.leaf))), step)]
        is_field = step.kind is Kind.NAMES and step.let and isinstance(step.let.op, Field)
        if is_field and (argument := self._walk.argument_of(visit.operands[0])):
            self._read.add(argument)
            return [self._argument(step, argument.leaf.rpartition(".")[2], argument)]
        return []

    def _computed(self, step: Step) -> Iterator[Place]:
        assert step.let and isinstance(step.let.op, Primitive)
        nest = self._typing.nests(step.frame)[step.var.id]
        is_narrow, is_inner = nest.format_of(step.var) is self._format, nest.root != step.var.id
        for leaf in leaves(step.frame.binding.type(step.var.type)):
            if is_real(leaf.type):
                name = ".".join(filter(None, (step.var.name or step.let.op.name, leaf.path)))
                yield self._place(step, name, is_narrow=is_narrow, is_inner=is_inner)

    def _argument(self, step: Step, name: str, argument: Step) -> Place:
        return self._place(step, name, is_narrow=self._storage[argument.position] is self._format)

    def _place(self, step: Step, name: str, *, is_narrow: bool, is_inner: bool = False) -> Place:
        site = site_name(step.frame.function.name, step.var.id)
        span = step.let.span if step.let else None
        is_argument = step.kind is not Kind.COMPUTES
        return Place(
            self._names.path(step.frame.path), name, site, span, is_argument, is_narrow, is_inner
        )
