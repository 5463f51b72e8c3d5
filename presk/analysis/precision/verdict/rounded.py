"""Runs in binary64 that round as another program might.

Nobody knows where that program rounds, so these runs round the operands and the result of every
operation. Each rounds to a grid that is stretched by a factor of its own. So their errors are
independent of each other, and equal elements still err alike, as they do on a machine.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from presk.analysis.precision.case import Case
from presk.analysis.precision.doubles import Doubles
from presk.analysis.precision.sweep import map_reals
from presk.analysis.precision.tape import Array, Rounding
from presk.analysis.precision.verdict.watched import Watched
from presk.core import ops
from presk.core.algebra import FORWARD, Side, Tensor
from presk.core.evaluate import Frame
from presk.core.ir import Let
from presk.core.work import Work, work_of
from presk.data.nearest import nearest
from presk.diag import PreskError
from presk.lowering.realize.products import OperandFormat, Products
from presk.lowering.realize.realization import Realization
from presk.lowering.realize.sites import Typing, computes
from presk.types.formats import Format

# Nothing that a model computes is as large. Masks are.
MASKING = 1e30


@dataclass(frozen=True, eq=False)
class _Noisy(Doubles):
    """Each rounding inside a primitive errs at random, with the variance that `unit` gives it."""

    unit: float = 0.0
    draws: np.random.Generator = field(default_factory=np.random.default_rng)

    def tensor(
        self,
        array: Any,
        back: Callable[[Array], None] | None = None,
        rounding: Rounding | None = None,
        copies: Sequence[Tensor] = (),
    ) -> Tensor:
        if rounding and self.unit:
            spread = np.nan_to_num(np.sqrt(rounding.sizes()[1]), posinf=0.0)
            noise = self.unit * spread * self.draws.standard_normal(np.shape(array))
            # Whole numbers, such as positions, stay whole.
            array = np.where(array == np.rint(array), array, array + noise)
        return super().tensor(array, back, rounding, copies)

    @property
    def binary64(self) -> Doubles:
        return replace(self, unit=0.0)


def modelled(realization: Realization) -> Realization:
    """What follows a product whose result is narrow may be computed in that type, too."""
    operands = [
        x for each in realization.all_products for side in FORWARD for x in _operands(each, side)
    ]
    has_integers = realization.quant or realization.matrices or realization.activations
    if has_integers or not all(type(x) is Format for x in operands):
        raise PreskError(
            None,
            "`verdict` judges rounding to element types, and `format` has scales",
            help="pass the values that the scaled weights denote, and the type of the arithmetic",
        )
    if realization.params:
        message = "`verdict` takes the weights as they are given, so `format` can have no `params`"
        raise PreskError(None, message, help="round them first")
    outputs = [products.output for products in realization.all_products if products.output]
    return replace(realization, default=_coarsest([realization.default, *outputs]))


class Rounded(Watched):
    """The run of this number. The first has the formats' own grids.

    Nothing overflows in it, since the other program may keep such a value wide, but `exceeds` says
    whether any value so far has been beyond its format.
    """

    def __init__(
        self, case: Case, theirs: Iterable[str], realization: Realization, number: int
    ) -> None:
        draws = np.random.default_rng(number)
        self._exact = Doubles()
        self._noisy = _Noisy(
            order=realization.order, unit=realization.default.arithmetic.unit, draws=draws
        )
        self._current: Doubles = self._exact
        super().__init__(case, theirs)
        self._typing = Typing(self.core, realization)
        self._stretch = float(draws.uniform(1, 2)) if number else 1.0
        self.exceeds = False

    @property
    def algebra(self) -> Doubles:
        return self._current

    def primitive(self, frame: Frame, let: Let, op: ops.Primitive, args: Sequence[Any]) -> Any:
        if not computes(let):
            return super().primitive(frame, let, op, args)
        stored = self._typing.nests(frame)[let.var.id].format
        reads = [stored] * len(args)
        products = self._typing.products(frame.path)
        if products and work_of(op) is Work.CONTRACTION and len(args) == 2:
            reads = [_coarsest([stored, *_operands(products, side)]) for side in FORWARD]
        # A lookup commutes with rounding, and its table is far larger than its result.
        if isinstance(op, ops.Embed | ops.Take):
            reads = [Format.F64] * len(args)
        is_narrow = any(x.is_narrow for x in (stored, *reads))
        self._current = self._exact if is_narrow else self._noisy
        pairs = zip(let.args, args, reads, strict=True)
        operands = [map_reals(arg.type, x, self._to(format)) for arg, x, format in pairs]
        value = super().primitive(frame, let, op, operands)
        self._current = self._exact
        return map_reals(let.var.type, value, self._to(stored))

    def _to(self, format: Format) -> Callable[[Tensor], Tensor]:
        return lambda x: self._current.tensor(self.rounded(x.data.array, format))

    def rounded(self, x: Array, format: Format) -> Array:
        """A tensor that the format holds, such as weights that were saved in it, stays as it is."""
        if not Format.F32.holds(format):
            return x
        y = nearest(x, format)
        if np.array_equal(x, y):
            return x
        if self._stretch != 1:
            y = nearest(x * self._stretch, format) / self._stretch
        if not np.abs(x).max() * self._stretch <= format.largest:
            size = np.abs(x)
            self.exceeds |= bool(((size > format.largest) & (size < MASKING)).any())
            y = np.where(size * self._stretch > format.largest, x, y)
        return y


def _operands(products: Products, side: Side) -> list[OperandFormat]:
    return [each.of(side) for each in (products, products.batched) if each]


def _coarsest(formats: Iterable[OperandFormat]) -> Format:
    return max((x for x in formats if isinstance(x, Format)), key=lambda format: format.unit)
