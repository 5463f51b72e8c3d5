"""How a realization computes contractions: what their operands are rounded to, and which unit adds.

The operands of `a · b` are its left and its right one. In the backward pass each of the two meets
the cotangent, and keeps its own format.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

from presk.core.algebra import FORWARD, TO_LEFT, TO_RIGHT, Side
from presk.diag import Code, PreskError
from presk.types.formats import Format
from presk.types.units import ROWS, TensorCore

Unit = Literal["fma", "a100", "h100"]
UNITS: tuple[Unit, ...] = get_args(Unit)


@dataclass(frozen=True)
class Products:
    left: Format
    right: Format
    # That of a cotangent, if it is not the left operand's.
    cotangents: Format | None = None
    unit: Unit = "fma"
    # What the sum is rounded to, before its site stores it.
    output: Format | None = None

    def __post_init__(self) -> None:
        for left, right in (FORWARD, TO_LEFT, TO_RIGHT) if self.unit != "fma" else ():
            _require_pair(self.unit, self.of(left), self.of(right))

    def of(self, side: Side) -> Format:
        if side == "cotangent":
            return self.cotangents or self.left
        return self.left if side == "left" else self.right


def _require_pair(unit: Unit, left: Format, right: Format) -> None:
    if not TensorCore.of(unit, left, right):
        taken = ", or of ".join(" and ".join(group) for group in ROWS[unit])
        raise PreskError(
            Code.E7001,
            f"the unit `{unit}` has no product of {left} and {right}",
            notes=[f"it multiplies any two operands of {taken}"],
            help="the unit `fma` takes every pair",
        )
