"""The constants that a causal mask leaves above the diagonal, and what operations make of them."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass

from presk.core.algebra import Scalar


@dataclass(frozen=True)
class Beyond:
    """A value's constant above the diagonal.

    Unless it is `exact`, it is a zero of either sign, or else a number at least so far from zero.
    """

    value: float
    exact: bool = True

    @property
    def least(self) -> float:
        return self.value if self.exact or self.value > 0 else -math.inf

    @property
    def most(self) -> float:
        return self.value if self.exact or self.value < 0 else math.inf


def _compared(op: Scalar, left: Beyond, right: Beyond) -> Beyond | None:
    if any(x.value == 0 and not x.exact for x in (left, right)):
        return None  # It may be 0 · ∞.
    holds = operator.lt if op is Scalar.LT else operator.le
    if holds(left.most, right.least):
        return Beyond(1.0)
    return None if holds(left.least, right.most) else Beyond(0.0)


def computed_beyond(op: Scalar, args: list[Beyond | None]) -> Beyond | None:
    zero = [arg is not None and arg.value == 0 for arg in args]
    first, last = args[0], args[-1]
    match op:
        case Scalar.SELECT if first:
            return args[2 if zero[0] else 1]
        case Scalar.AND if any(zero):
            return Beyond(0.0)
        case Scalar.OR if first and last:
            return Beyond(float(not all(zero)))
        case Scalar.NOT if first:
            return Beyond(float(zero[0]))
        case Scalar.LT | Scalar.LE if first and last:
            return _compared(op, first, last)
        case Scalar.NEG | Scalar.CAST if first and not first.exact and not zero[0]:
            return Beyond(-first.value, exact=False) if op is Scalar.NEG else first
        case Scalar.CAST | Scalar.NEAREST if zero[0]:
            return args[0]
        case Scalar.SELECT if zero[1] and zero[2]:
            pass
        case Scalar.MUL if any(zero):
            pass
        case Scalar.DIV | Scalar.NEG if zero[0]:
            pass
        case Scalar.ADD | Scalar.SUB if all(zero):
            pass
        case _:
            return None
    return Beyond(0.0, exact=False)
