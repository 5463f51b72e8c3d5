"""The tensor algebra with a machine's roundings, each of which reports to a ledger.

Values are held in float64. A rounding is an identity on the tape, which meets its cotangent on the
way back. Scatters and prefix sums are rounded once, so their last bits may not be the machine's.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from presk.analysis.precision import partials
from presk.analysis.precision.doubles import Doubles
from presk.analysis.precision.ledger import Kind, Ledger
from presk.analysis.precision.partials import MARGIN, Summed, half_place, of_addition
from presk.analysis.precision.tape import Array, Cell, Rounding
from presk.core.algebra import Factors, Lengths, Scalar, Side, Sides, Tensor
from presk.core.error import COMPOSED, ELEMENTARY
from presk.data.reals import convert
from presk.lowering.graph.composed import COMPOSITIONS
from presk.lowering.graph.elements import COMPARISONS, compute
from presk.lowering.realize.products import Products
from presk.types.formats import Beyond, Format

# In units in the last place, just above the worst that `make ulp` finds among all inputs.
F32_ULPS = {
    Scalar.EXP: 1.91,
    Scalar.LOG: 1.21,
    Scalar.TANH: 1.58,
    Scalar.SIN: 0.62,
    Scalar.COS: 0.62,
    Scalar.ERF: 1.0,
}

_COPYING = (Scalar.NEG, Scalar.ABS, Scalar.SELECT)


class Uncounted(Exception):
    """The run has an error for which there is no ceiling here. The message says which."""


@dataclass(frozen=True, eq=False)
class Emulated(Doubles):
    """For one run of one binding, which computes in `format`."""

    format: Format = Format.F64
    products: Products | None = None
    ledger: Ledger = field(default_factory=Ledger)
    # The roundings' site, and what tells them apart there.
    site: str = ""
    places: Iterator[Hashable] = field(default_factory=count)
    # Whether a cotangent will come. If not, a product gives its value alone, which is quicker.
    weighs: bool = True
    # The types from which each cell's elements come.
    _held: dict[Cell, frozenset[Format]] = field(default_factory=dict)

    def tensor(
        self,
        array: Any,
        back: Callable[[Array], None] | None = None,
        rounding: Rounding | None = None,
        copies: Sequence[Tensor] = (),
    ) -> Tensor:
        """An operation that has no rule of its own here costs what `rounding` says, in full."""
        x = super().tensor(array, back, None, copies)
        if rounding is None:
            return self.holding(x, self.formats(copies) if copies else {self.format})
        format, times = self.format, rounding.count
        return self._erring(
            x,
            nearest_in(x.data.array, format),
            Kind.WORST,
            lambda: rounding.sizes()[0] * format.unit + times * format.underflow,
        )

    def converted(self, x: Tensor, format: Format) -> Tensor:
        """The real as this type holds it. A narrow type is reached by way of `f32`."""
        if not x.data.holds_reals or all(map(format.holds, self.formats([x]))):
            return Tensor(self, x.data, x.shape)
        x = self.converted(x, Format.F32) if format.is_narrow else x
        exact = x.data.array

        def ceilings() -> Array:
            if format.beyond is not Beyond.LARGEST:
                return half_place(exact, format)
            beyond = np.abs(exact) * MARGIN - format.largest
            return np.asarray(np.maximum(half_place(exact, format), beyond))

        return self._erring(x, nearest_in(exact, format), Kind.RANDOM, ceilings, format=format)

    def formats(self, tensors: Sequence[Tensor]) -> frozenset[Format]:
        return frozenset().union(*(self._held.get(x.data.cell, ()) for x in tensors))

    def holding(self, x: Tensor, formats: Iterable[Format]) -> Tensor:
        """The tensor in this algebra, with the types from which its elements come."""
        if x.data.holds_reals:
            self._held[x.data.cell] = frozenset(formats)
        return Tensor(self, x.data, x.shape)

    def number(self, value: Any) -> Tensor:
        x = self._plain.number(value)
        exact, y = x.data.array, self._constant(x)
        if x.data.cell.rounding is None:
            return y
        # Float64 may not hold it either.
        ceilings = partial(half_place, exact, Format.F64)
        y = self.binary64._erring(y, y.data.array, Kind.WORST, ceilings)
        return self.holding(y, {self.format})

    def map(self, op: Scalar, operands: Sequence[Tensor]) -> Tensor:
        operands, format = [self.converted(x, self.format) for x in operands], self.format
        if op is Scalar.CAST:
            if operands[0].data.holds_reals:
                return operands[0]
            return self._constant(self._plain.map(op, operands))
        x = self._plain.map(op, operands)
        exact, arrays = x.data.array, [operand.data.array for operand in operands]
        if op in COMPARISONS or x.data.cell.rounding is None:
            formats = self.formats(operands) if op in _COPYING else {format}
            return self.holding(x, formats)
        if op in COMPOSITIONS:
            value = self._composed(op, arrays)
            return self._erring(x, value, Kind.RANDOM, lambda: COMPOSED * _place(exact, format))
        if op in F32_ULPS:
            halves = 2 * F32_ULPS[op] if format is Format.F32 else ELEMENTARY
            value = convert(compute(op, format, convert(arrays[0], format)), Format.F64)
            return self._erring(x, value, Kind.RANDOM, lambda: halves * _place(exact, format))
        ceilings = partial(_of_arithmetic, op, arrays, exact, format)
        return self._erring(x, nearest_in(exact, format), Kind.RANDOM, ceilings)

    def sum(self, x: Tensor, axes: Sequence[int], *, row: bool = False) -> Tensor:
        x = self.converted(x, self.format)
        summed = partials.summed(x.data.array, axes, self.order, self.format, row=row)
        return self._summed(self._plain.sum(x, axes, row=row), summed)

    def contract(
        self, factors: Factors, kept: Lengths, summed: Lengths, *, dot: bool = False
    ) -> Tensor:
        left, right = ((self.converted(x, self.format), axes) for x, axes in factors)
        arrays = [(x.data.array, axes) for x, axes in (left, right)]
        own, inner = ([int(length) for length in lengths] for lengths in (kept, summed))
        chained = partials.contracted(
            arrays, own, inner, self.order, self.format, dot=dot, weighs=self.weighs
        )
        if not self.weighs:
            return self.tensor(chained.totals)
        return self._summed(self._plain.contract((left, right), kept, summed, dot=dot), chained)

    def product(
        self, factors: Factors, kept: Lengths, summed: Lengths, *, sides: Sides | None, dot: bool
    ) -> Tensor:
        if not (self.products and sides):
            return super().product(factors, kept, summed, sides=sides, dot=dot)
        products = self.products.chosen(factors, kept)
        if products.unit != "fma" and summed:
            raise Uncounted(f"it does not count what the unit `{products.unit}` cuts off")

        def operand(x: Tensor, side: Side) -> Tensor:
            if not isinstance(format := products.of(side), Format):
                raise Uncounted(f"it does not count the rounding of operands to {format}")
            return self.converted(x, format)

        pairs = zip(factors, sides, strict=True)
        left, right = ((operand(x, side), axes) for (x, axes), side in pairs)
        total = super().product((left, right), kept, summed, sides=None, dot=dot)
        return self.converted(total, products.output) if products.output else total

    def maximum(self, x: Tensor, axis: int) -> Tensor:
        return self.holding(super().maximum(x, axis), self.formats([x]))

    @property
    def binary64(self) -> Emulated:
        return replace(self, format=Format.F64)

    @property
    def _plain(self) -> Doubles:
        """Exact as far as float64 goes, on the same tape."""
        return Doubles(self.tape, self.order)

    def _composed(self, op: Scalar, arrays: Sequence[Array]) -> Array:
        m = Emulated(format=self.format, weighs=False)
        value = COMPOSITIONS[op](m, self.format.fraction_bits + 1, *map(m.tensor, arrays))
        return np.asarray(value.data.array)

    def _constant(self, x: Tensor) -> Tensor:
        """A number or an index as a real, whose error is known."""
        exact = x.data.array
        value = nearest_in(exact, self.format)
        if np.array_equal(exact, value):
            return self.holding(x, {self.format} if exact.any() else ())
        y = super().tensor(value, lambda g: self.ledger.add_known(self.site, g, exact, value))
        return self.holding(y, {self.format})

    def _summed(self, x: Tensor, summed: Summed) -> Tensor:
        return self._erring(x, summed.totals, Kind.RANDOM, lambda: summed.ceilings, summed.squares)

    def _erring(
        self,
        x: Tensor,
        value: Array,
        kind: Kind,
        ceilings: Callable[[], Array],
        squares: Array | None = None,
        format: Format | None = None,
    ) -> Tensor:
        """`value` in place of `x`. A sum has several roundings, and gives their `squares`."""
        format, ledger, exact = format or self.format, self.ledger, x.data.array
        kind = Kind.WORST if format is Format.F64 else kind
        place = next(self.places)

        def back(g: Array) -> None:
            # An overflow is no error of the first order. What it does shows in the remainder.
            errors, sizes = (
                np.where(np.isfinite(value), y, 0) for y in (value - exact, ceilings())
            )
            account = ledger.account(self.site, place, kind)
            account.add(g, errors, sizes, format)
            if kind is Kind.RANDOM:
                account.add_squares(g, sizes if squares is None else np.sqrt(squares), exact)
            x.data.add(g)

        return self.holding(super().tensor(value, back), {format})


def nearest_in(x: Array, format: Format) -> Array:
    return convert(convert(x, format), Format.F64)


def _place(x: Array, format: Format) -> Array:
    """Half a last place, for a function whose value may be too small even for float64."""
    return np.maximum(half_place(x, format), format.underflow)


def _of_arithmetic(op: Scalar, operands: Sequence[Array], exact: Array, format: Format) -> Array:
    if op in (Scalar.ADD, Scalar.SUB):
        return of_addition(operands[0], operands[1], exact, format)
    ceilings = half_place(exact, format)
    if op not in (Scalar.MUL, Scalar.DIV):
        return ceilings
    # Scaling by a power of two is exact, unless it underflows.
    first, second = (np.abs(np.frexp(x)[0]) == 0.5 for x in operands)
    return np.where(first | second if op is Scalar.MUL else second, format.underflow, ceilings)
