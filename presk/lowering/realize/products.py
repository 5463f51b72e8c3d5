"""How a realization computes contractions: what their operands are rounded to, and which unit adds.

The operands of `a · b` are its left and its right one. In the backward pass each of the two meets
the cotangent, and keeps its own format.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

from presk.core.algebra import FORWARD, TO_LEFT, TO_RIGHT, Factors, Lengths, Side
from presk.diag import Code, PreskError
from presk.types.formats import Format
from presk.types.scaled import Scaled
from presk.types.units import ROWS, TensorCore

OperandFormat = Format | Scaled
Unit = Literal["fma", "a100", "h100"]
UNITS: tuple[Unit, ...] = get_args(Unit)


@dataclass(frozen=True)
class Products:
    left: OperandFormat
    right: OperandFormat
    # That of a cotangent, if it is not the left operand's.
    cotangents: OperandFormat | None = None
    unit: Unit = "fma"
    # What the sum is rounded to, before its site stores it.
    output: Format | None = None
    # What takes its place where both operands have an axis of the result, as in attention.
    batched: Products | None = None

    def __post_init__(self) -> None:
        for left, right in (FORWARD, TO_LEFT, TO_RIGHT) if self.unit != "fma" else ():
            _require_pair(self.unit, self.multiplied(left), self.multiplied(right))

    def chosen(self, factors: Factors, kept: Lengths) -> Products:
        """Itself, or its `batched`, for one contraction."""
        (_, rows), (_, columns) = factors
        is_batched = any(label < len(kept) for label in {*rows} & {*columns})
        return self.batched if self.batched and is_batched else self

    def of(self, side: Side) -> OperandFormat:
        if side == "cotangent":
            return self.cotangents or self.left
        return self.left if side == "left" else self.right

    def multiplied(self, side: Side) -> Format:
        """The type of what the unit multiplies. A block's scale is part of that."""
        format = self.of(side)
        if isinstance(format, Format):
            return format
        if format.block is None and isinstance(format.element, Format):
            return format.element
        if self.unit != "fma":
            message = f"the unit `{self.unit}` has no product of {format}"
            raise PreskError(Code.E7001, message, help="the unit `fma` takes every format")
        return Format.F32


def _require_pair(unit: Unit, left: Format, right: Format) -> None:
    if not TensorCore.of(unit, left, right):
        taken = ", or of ".join(" and ".join(group) for group in ROWS[unit])
        raise PreskError(
            Code.E7001,
            f"the unit `{unit}` has no product of {left} and {right}",
            notes=[f"it multiplies any two operands of {taken}"],
            help="the unit `fma` takes every pair",
        )
