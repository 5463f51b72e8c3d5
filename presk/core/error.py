"""The terms in which every primitive states its error rule.

A rule gives a ceiling on max |realized − exact| of its result, with products of errors dropped.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

# An elementary function is within two units in the last place, which is four unit roundoffs.
ELEMENTARY = 4
# One that a machine builds from the others, such as `log1p`, is within four.
COMPOSED = 8


def ratio(x: float, y: float) -> float:
    """x / y for sizes, with 0 / 0 = 0."""
    if y:
        return x / y
    return math.inf if x else 0.0


@dataclass(frozen=True)
class Bound:
    """The largest and the smallest |x| of an exact value, and a ceiling on its error."""

    magnitude: float
    floor: float
    error: float

    @property
    def relative(self) -> float:
        return ratio(self.error, self.magnitude)

    @property
    def over_floor(self) -> float:
        return ratio(self.error, self.floor)


@dataclass(frozen=True)
class Summation:
    """Each output adds `terms` products of `factors` elements, and is then divided by `divisor`.

    `form` tells which of a realization's orders can apply to it. A `row` includes its operand's
    last axis, and a `column` does not. A `dot` is a `contraction` that may also be interleaved.
    """

    terms: int
    factors: int = 1
    form: Literal["row", "column", "dot", "contraction", "sequential"] = "sequential"
    divisor: int = 1


@dataclass(frozen=True)
class Linear:
    """A first-order error. `dropped` is about the share of it that the higher orders would add."""

    error: float
    dropped: float


class Rounding(Protocol):
    """One execution of a binding under a realization and an error model."""

    @property
    def magnitude(self) -> float:
        """Of the result."""

    @property
    def store(self) -> float:
        """The error of rounding the result to its storage type."""

    @property
    def holds_integers(self) -> bool:
        """Whether the storage type has every integer up to the magnitude."""

    def roundings(self, count: float, size: float) -> float:
        """The error of so many operations of the arithmetic type, on numbers of this size."""

    def first_order(self, floor: Linear, relative: Linear | None = None) -> float:
        """An error that neglects something. `relative` assumes errors proportional to elements."""

    def summed(self, summation: Summation, operands: Sequence[Bound]) -> float:
        """The error of a sum or contraction before it is stored."""


def largest(operands: Sequence[Bound]) -> float:
    return max((x.error for x in operands), default=0.0)
