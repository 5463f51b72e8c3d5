"""Arithmetic, functions of one element and choices. A real scalar may be a Python number."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from presk.core import ops
from presk.data.nearest import Rounding
from presk.diag import PreskError
from presk.interop.export.pytorch.code import (
    Code,
    Level,
    binary,
    call,
    method,
    number,
    power,
    unary,
)
from presk.interop.export.pytorch.site import Site
from presk.types import ScalarType
from presk.types.formats import Format

_EXACT_INTEGERS = 2**53
_NOT_IN_TORCH = {"gelu": "F.gelu", "softplus": "ops.softplus"}
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def on_numbers(code: Code, function: Callable[..., Any], *operands: Code) -> Code | None:
    """`code` as a Python number. `None` if Python would raise where a tensor gets ∞ or NaN."""
    if not all(operand.is_number for operand in operands):
        return None
    if any(operand.value is None for operand in operands):
        return replace(code, is_number=True)
    try:
        value = function(*(float(operand.value or 0) for operand in operands))
    except (ArithmeticError, ValueError):
        return None
    is_large = abs(value) >= _EXACT_INTEGERS and not code.text.startswith("math.")
    return replace(call("float", code) if is_large else code, is_number=True, value=value)


def arithmetic(at: Site, primitive: ops.Elementwise, *operands: Code) -> Code:
    sign, (a, b) = _SIGNS[primitive.name], at.broadcast(primitive, *operands)
    if at.is_guarded and not b.is_number and (sign == "/" or not a.is_number):
        return call("ops.guarded", f"torch.{primitive.name}", at.frame.tensor(a), b)
    if a.is_number and b.is_number:
        plain = on_numbers(binary(a, sign, b), _ARITHMETIC[sign], a, b)
        return plain or binary(at.frame.tensor(a), sign, b)
    return binary(a, sign, b)


def negation(at: Site, primitive: ops.Neg, x: Code) -> Code:
    return on_numbers(unary("-", x), operator.neg, x) or unary("-", x)


def raised(at: Site, primitive: ops.Pow, x: Code) -> Code:
    n = primitive.exponent
    if at.is_guarded and not x.is_number:
        return call("ops.guarded", "torch.pow", x, n)
    return on_numbers(power(x, n), lambda base: base**n, x) or power(at.frame.tensor(x), n)


def real_power(at: Site, primitive: ops.RealPow, *operands: Code) -> Code:
    x, p = at.broadcast(primitive, *operands)
    if at.is_guarded:
        return call("ops.guarded", "torch.pow", at.frame.tensor(x), p)
    # Python's own power of a negative number is complex.
    return power(at.frame.tensor(x) if p.is_number else x, p.at(Level.UNARY))


def atan2(at: Site, primitive: ops.Atan2, *operands: Code) -> Code:
    y, x = at.broadcast(primitive, *operands)
    return call("ops.guarded", "torch.atan2", y, x) if at.is_guarded else call("torch.atan2", y, x)


def function(at: Site, primitive: ops.Elementwise, x: Code) -> Code:
    name = primitive.name
    if hasattr(math, name) and (
        plain := on_numbers(call(f"math.{name}", x), getattr(math, name), x)
    ):
        return plain
    own, x = _NOT_IN_TORCH.get(name, f"torch.{name}"), at.frame.tensor(x)
    return call("ops.guarded", own, x) if at.is_guarded else call(own, x)


def extreme(at: Site, primitive: ops.Elementwise, *operands: Code) -> Code:
    a, b = at.broadcast(primitive, *operands)
    return call(f"ops.{primitive.name}imum", at.frame.tensor(a) if b.is_number else a, b)


def hyper(at: Site, primitive: ops.HyperArithmetic, *operands: Code) -> Code:
    a, b = operands[0], operands[-1]
    if primitive.operator == "neg":
        code = unary("-", a)
    elif primitive.operator == "pow":
        code = power(a, b)
    elif primitive.operator == "div" and at.types[0] is ScalarType.NAT:
        code = binary(a, "//", b)
    elif primitive.operator == "div" and at.types[0] is ScalarType.INT:
        code = call("int", call("Fraction", a, b))
    else:
        code = binary(a, _SIGNS[primitive.operator], b)
    if any(operand.value is None for operand in operands):
        return code
    try:
        value = primitive.compute(*(operand.value for operand in operands))
    except PreskError:
        # It fails when it runs, as it does in Presk.
        return code
    is_finite = not isinstance(value, float) or math.isfinite(value)
    return replace(code, value=value) if is_finite else number(value)


def real(at: Site, primitive: ops.Real, x: Code) -> Code:
    if primitive.of_index:
        return at.frame.as_wide_reals(x)
    is_large = isinstance(x.value, int) and abs(x.value) >= _EXACT_INTEGERS
    converts = is_large or at.types[0] is ScalarType.RAT
    return replace(call("float", x) if converts else x, is_number=True, value=x.value)


def comparison(at: Site, primitive: ops.Compare, *operands: Code) -> Code:
    a, b = at.broadcast(primitive, *operands)
    if a == b and primitive.sign == "==":
        return unary("~", method(at.frame.tensor(a), "isnan"))
    return binary(at.frame.tensor(a) if b.is_number else a, primitive.sign, b)


def logical(at: Site, primitive: ops.Logical, *masks: Code) -> Code:
    if len(masks) == 1:
        return unary("~", masks[0])
    m, n = at.broadcast(primitive, *masks)
    return binary(m, "&" if isinstance(primitive, ops.And) else "|", n)


def where(at: Site, primitive: ops.Where, *operands: Code) -> Code:
    mask, a, b = at.broadcast(primitive, *operands)
    return call("torch.where", mask, at.frame.tensor(a) if b.is_number else a, b)


def stop_grad(at: Site, primitive: ops.StopGrad, x: Code) -> Code:
    return x if x.is_number else method(x, "detach")


def rounded(at: Site, primitive: ops.Rounded, x: Code) -> Code:
    format = primitive.format
    if format is Format.F64:
        return x
    limits = number(format.largest), number(Rounding(format).beyond)
    return call("ops.rounded", x, format.fraction_bits, format.least_exponent, *limits)
