"""Errors carried forwards through PSK-Core from the magnitudes of an envelope.

The primitives' rules are of first order. For a bound, what a rule neglects is added here, and
where that is not small there is no number. An estimate takes the rules as they are.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from presk.analysis.precision.case import Case
from presk.analysis.precision.doubles import LANES
from presk.analysis.precision.envelope import Figures, Terms
from presk.analysis.precision.flow import Flow, site_of
from presk.core.error import Bound, Linear, Summation, ratio
from presk.core.evaluate import Frame
from presk.core.ir import Let
from presk.core.ops import Primitive, UnlessZero, Use
from presk.core.ops.base import Copying
from presk.lowering.graph.summation import COLUMN_PIECE, ROW_PIECE
from presk.lowering.realize.parameters import leaf_formats
from presk.lowering.realize.realization import Order, Quant, Realization
from presk.lowering.realize.sites import Typing, computes
from presk.types import Leaf
from presk.types.formats import Format, join

Model = Literal["normwise", "k", "cond", "rss"]
MODELS: tuple[Model, ...] = ("normwise", "k", "cond", "rss")
# These take each element's error to be proportional to it, which a cancellation makes false.
ESTIMATES: tuple[Model, ...] = ("cond", "rss")

# First order is trusted while what it drops is at most this share of what it keeps.
FIRST_ORDER = 0.25
_LARGEST_EXPONENT = 700
_NOTHING = Bound(0.0, 0.0, 0.0)
_PIECES = {"row": ROW_PIECE, "dot": ROW_PIECE, "contraction": ROW_PIECE, "column": COLUMN_PIECE}


@dataclass(frozen=True)
class Propagated:
    """`error` is `None` if first order cannot be trusted, which first happens at `doubt`.

    `unbounded` has the sites that make an error infinite, and `sites` the worst error at each
    site that no doubt reaches.
    """

    magnitude: float
    error: float | None
    doubt: str | None
    unbounded: tuple[str, ...]
    sites: dict[str, float]


def propagate(case: Case, figures: Figures, realization: Realization, model: Model) -> Propagated:
    walk = _Walk(case, figures, realization, model)
    result = walk.join(walk.walk(case.dims))
    size, error = result.bound.magnitude, result.bound.error
    if error and model not in ESTIMATES:
        # The gap is taken from the reference as binary64 holds it.
        error += Format.F64.rounding(size)
    sites = {site: worst for site, worst in walk.worst.items() if site not in walk.doubted}
    return Propagated(
        size, None if result.doubt else error, result.doubt, tuple(walk.unbounded), sites
    )


def rounding_count(summation: Summation, order: Order) -> int:
    """How many roundings a term passes through. A product's last multiplication is fused."""
    (terms, levels), partials = _pieces(summation, order), order.size or 1
    additions = max(terms - 1, 0)
    if order.kind == "tree" and summation.form == "row":
        additions = -(-terms // LANES) + 3
    elif order.kind == "interleaved" and summation.form == "dot" and terms % partials == 0:
        additions = max(terms // partials + partials - 2, 0)
    return additions + levels + summation.factors - 1 + (summation.divisor != 1)


def _pieces(summation: Summation, order: Order) -> tuple[int, int]:
    """Ceilings on the terms of a piece, and on the levels of the tree that adds the pieces.

    They hold for any shape of the summed axes. Of a line's pieces, the last two exceed the limit
    together, and each other exceeds half of it. So there are fewer than 2 · terms / limit.
    """
    terms, limit = summation.terms, _PIECES.get(summation.form)
    if order.kind != "tree" or limit is None or terms <= limit:
        return terms, 0
    most_pieces = (2 * terms - 1) // limit
    return limit, (most_pieces - 1).bit_length()


@dataclass(frozen=True)
class _Held:
    """A value with the type it is stored in. `doubt` is a site before it that broke first order."""

    bound: Bound = _NOTHING
    format: Format | None = None
    doubt: str | None = None


def _within(format: Format, size: float, error: float) -> float:
    """The error, or infinity if the value may overflow. A NaN, from 0 · ∞, is infinite too."""
    return error if size + error < format.largest else math.inf


@dataclass
class _Rounding:
    """The `Rounding` of the error rules.

    `dropped` is the largest share that a rule neglected, and `counted` how often it has rounded.
    """

    magnitude: float
    storage: Format
    arithmetic: Format
    model: Model
    order: Order
    terms: Terms | None
    dropped: float = 0.0
    counted: float = 0.0

    @property
    def growth(self) -> float:
        """What is rounded is the realized value, so each rounding enlarges the error before it."""
        count = min((self.counted + LANES) * self.arithmetic.unit, _LARGEST_EXPONENT)
        return (1 + self.storage.unit) * math.exp(count)

    @property
    def store(self) -> float:
        return self.storage.rounding(self.magnitude)

    @property
    def holds_integers(self) -> bool:
        return self.magnitude * self.storage.unit <= 1

    def roundings(self, count: float, size: float) -> float:
        self.counted += count
        return count * self.arithmetic.rounding(size) if count else 0.0

    def first_order(self, floor: Linear, relative: Linear | None = None) -> float:
        forms = [floor, relative] if relative and self.model in ESTIMATES else [floor]
        chosen = min(forms, key=lambda form: (not form.dropped <= FIRST_ORDER, form.error))
        self.dropped = max(self.dropped, chosen.dropped)
        if self.model in ESTIMATES or not chosen.dropped <= FIRST_ORDER:
            return chosen.error
        # Each further order is at most that share of the one before it.
        return chosen.error / (1 - chosen.dropped)

    def summed(self, summation: Summation, operands: Sequence[Bound]) -> float:
        factors, count = operands[: summation.factors], rounding_count(summation, self.order)
        share = ratio(summation.terms, summation.divisor)
        sizes, relatives = [x.magnitude for x in factors], [x.relative for x in factors]
        if self.model == "k":
            total = share * math.prod(sizes)
            norms = [share * math.prod(sizes[:j] + sizes[j + 1 :]) for j in range(len(sizes))]
        else:
            assert self.terms is not None
            total, norms = self.terms.abs, list(self.terms.norms)

        if self.model not in ESTIMATES:
            moved = sum(x.error * norm for x, norm in zip(factors, norms, strict=True))
            products = share * _higher_orders(sizes, [x.error for x in factors])
        else:
            assert self.terms is not None
            spread = self.terms.rss if self.model == "rss" else total
            moved = sum(relatives) * spread
            products = spread * _higher_orders([1.0] * len(factors), relatives)
        # A chain errs by at most `count` roundings of its realized terms' sizes, however long it
        # is. Each level of the tree also rounds the errors below it.
        self.counted += _pieces(summation, self.order)[1]
        realized = total if self.model in ESTIMATES else total + moved + products
        roundings = math.sqrt(count) if self.model == "rss" else count
        error = moved + roundings * self.arithmetic.rounding(realized)
        if not realized * summation.divisor + error < self.arithmetic.largest:
            return math.inf
        error += share * self._out_of_range(factors)
        return self.first_order(Linear(error, ratio(products, error)))

    def _out_of_range(self, factors: Sequence[Bound]) -> float:
        """What one term loses if the product of some of its factors underflows or overflows."""
        sizes = sorted((x.magnitude + x.error for x in factors), reverse=True)
        if len(sizes) < 2 or not all(sizes):
            return 0.0
        if math.prod(max(size, 1) for size in sizes[:-1]) >= self.arithmetic.largest:
            return math.inf
        later = math.prod(max(size, 1) for size in sizes[:-2])
        return (len(sizes) - 1) * self.arithmetic.underflow * later


def _higher_orders(sizes: Sequence[float], errors: Sequence[float]) -> float:
    """The terms of Π (size + error) that hold two errors or more."""
    none, one, more = 1.0, 0.0, 0.0
    for size, error in zip(sizes, errors, strict=True):
        none, one, more = (
            none * size,
            one * size + none * error,
            more * (size + error) + one * error,
        )
    return more


class _Walk(Flow[_Held]):
    def __init__(
        self, case: Case, figures: Figures, realization: Realization, model: Model
    ) -> None:
        super().__init__(case.pipeline.final, case.pipeline.entry)
        self.figures, self.realization, self.model = figures, realization, model
        self.worst: dict[str, float] = {}
        self.doubted: set[str] = set()
        self.unbounded: dict[str, None] = {}
        self._storage = leaf_formats(realization, self.entry)
        self._typing = Typing(self.core, realization)

    def argument(self, site: str, position: int, number: int, leaf: Leaf) -> _Held:
        if (storage := self._storage[position][number]) is None:
            return _Held()
        size = self.figures.sites[site]
        format = Format.F32 if isinstance(storage, Quant) else storage
        error = format.rounding(size)
        if isinstance(storage, Quant) and storage.scaled:
            error += storage.scaled.rounding(size + error)
        elif isinstance(storage, Quant):
            steps = 2 ** (storage.bits - 1) - 1
            error += size / steps / (1 if storage.scheme == "pow2" else 2)
        return self._made(site, _within(format, size, error), format, [])

    def step(self, frame: Frame, let: Let, op: Primitive, use: Use, operands: list[_Held]) -> _Held:
        if not computes(let):
            return self.join(operands)
        site = site_of(frame, let.var)
        nest = self._typing.nests(frame)[let.var.id]
        format = nest.format_of(let.var)
        # Only a tensor is spared, and each operand of a primitive on tensors has one fact.
        read_as = [nest.format] * len(operands)
        if len(let.args) == len(operands):
            read_as = [nest.format_of(arg) for arg in let.args]
        # A magnitude of zero may be a value too small for binary64, unless it comes from zeros.
        least = Format.F64.smallest * any(x.bound.magnitude for x in operands)
        rounding = _Rounding(
            max(self.figures.sites.get(site, 0.0), least),
            format,
            self.realization.accum.get(site, format.arithmetic),
            self.model,
            self.realization.order,
            self.figures.terms.get(site),
        )
        error = op.error(rounding, use, *map(_read, operands, read_as))
        rounds = not isinstance(op, Copying | UnlessZero)
        # A rule that only copies counts no rounding, but a spared operand is narrowed here.
        reads = zip(operands, read_as, strict=True)
        if not rounds and any(x.format and read is not format for x, read in reads):
            error, rounds = error + rounding.store, True
        if rounds and self.model not in ESTIMATES:
            error *= rounding.growth
        held = self._made(
            site, _within(rounding.storage, rounding.magnitude, error), format, operands
        )
        # An infinite error is a true ceiling, whatever was dropped on the way to it.
        if not held.doubt and rounding.dropped > FIRST_ORDER and math.isfinite(held.bound.error):
            held = replace(held, doubt=site)
        if held.doubt:
            self.doubted.add(site)
        return held

    def join(self, facts: Sequence[_Held]) -> _Held:
        bounds = [x.bound for x in facts] or [_NOTHING]
        formats = {x.format for x in facts if x.format}
        return _Held(
            Bound(
                max(x.magnitude for x in bounds),
                min(x.floor for x in bounds),
                max(x.error for x in bounds),
            ),
            join(formats) if formats else None,
            _first_doubt(facts),
        )

    def bound(self, frame: Frame, let: Let, fact: _Held) -> _Held:
        """A carried value lies within its own site's figures, and within those of its source."""
        site, old = site_of(frame, let.var), fact.bound
        size = min(old.magnitude, self.figures.sites[site])
        floor = max(old.floor, self.figures.minima.get(site, 0.0))
        return replace(fact, bound=Bound(size, floor, old.error))

    def _made(self, site: str, error: float, format: Format, operands: Sequence[_Held]) -> _Held:
        if math.isinf(error) and all(math.isfinite(x.bound.error) for x in operands):
            self.unbounded[site] = None
        if site not in self.figures.sites:
            return _Held(Bound(0.0, 0.0, error), None, _first_doubt(operands))
        self.worst[site] = max(self.worst.get(site, 0.0), error)
        bound = Bound(self.figures.sites[site], self.figures.minima.get(site, 0.0), error)
        return _Held(bound, format, _first_doubt(operands))


def _first_doubt(facts: Sequence[_Held]) -> str | None:
    return next((x.doubt for x in facts if x.doubt), None)


def _read(x: _Held, format: Format) -> Bound:
    """An operand that the nest's type does not hold is rounded on its way in."""
    size = x.bound.magnitude
    if x.format is None or format.holds(x.format):
        return x.bound
    return replace(x.bound, error=_within(format, size, x.bound.error + format.rounding(size)))
