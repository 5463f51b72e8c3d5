"""Arithmetic on hyperparameters, which the host computes exactly or in binary64."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal

from presk.core.algebra import Algebra
from presk.core.error import Bound, Rounding
from presk.core.ir import Number
from presk.core.ops.base import Flat, Role, Use
from presk.diag import Code, PreskError
from presk.types import ScalarType, Type

MAX_BITS = 1 << 20
MAX_FACTORS = 1 << 20


@dataclass(frozen=True)
class HyperArithmetic(Flat):
    """`neg` takes one operand, and the others two. The second one of `pow` is a `nat`."""

    operator: Literal["add", "sub", "mul", "div", "neg", "pow"]

    name = "host"

    @property
    def role(self) -> Role:
        return Role.HOST

    @property
    def detail(self) -> str:
        return self.operator

    def infer(self, first: ScalarType, *others: ScalarType) -> Type:
        leaves_naturals = first is ScalarType.NAT and self.operator in ("sub", "div", "neg")
        return ScalarType.INT if leaves_naturals else first

    def value(self, m: Algebra, at: Use, *operands: Number) -> Number:
        return self.compute(*operands)

    def compute(self, a: Any, b: Any = None) -> Number:
        result: Number
        match self.operator:
            case "add":
                result = a + b
            case "sub":
                result = a - b
            case "mul":
                result = a * b
            case "neg":
                result = -a
            case "div":
                result = _quotient(a, b)
            case "pow":
                result = _power(a, b)
        _check_size(_bits(result))
        return result

    def error(self, r: Rounding, at: Use, *operands: Bound) -> float:
        # Every executor leaves this to the host.
        return 0.0


def _bits(x: Number) -> int:
    return 0 if isinstance(x, float) else max(abs(x.numerator), x.denominator).bit_length()


def _check_size(bits: int) -> None:
    if bits > MAX_BITS:
        message = f"a hyperparameter of {bits:,} bits is above the limit of {MAX_BITS:,}"
        raise PreskError(Code.E7001, message)


def _quotient(a: Number, b: Number) -> Number:
    if isinstance(a, float):
        return a / b if b else a * math.copysign(math.inf, b)
    if not b:
        raise PreskError(Code.E7001, "a hyperparameter is divided by zero")
    return Fraction(a) / b if isinstance(a, Fraction) else math.trunc(Fraction(a) / b)


def _power(a: Number, n: int) -> Number:
    if not isinstance(a, float):
        _check_size((_bits(a) - 1) * n)
        return a**n
    product = 1.0
    if n > MAX_FACTORS:
        raise PreskError(
            Code.E7001, f"a power of an `f64` may have {MAX_FACTORS:,} factors, not {n:,}"
        )
    for _ in range(n):
        product *= a
    return product
