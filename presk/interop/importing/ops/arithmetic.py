"""Arithmetic, comparisons and logic, element by element with broadcasting."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from presk.interop.importing import layout
from presk.interop.importing.graph import Kind, current
from presk.interop.importing.lining import from_the_end, line_up
from presk.interop.importing.ops.table import aten
from presk.interop.importing.ramps import Ramp
from presk.interop.importing.refusal import Refusal
from presk.interop.importing.tensor import DType, Tensor, as_mask, as_reals, literal, solid
from presk.types.polynomial import Polynomial, terms_of

Operand = Tensor | float | Polynomial


def tensor(x: Operand) -> Tensor:
    if isinstance(x, Tensor):
        return x
    if isinstance(x, int | float):
        return literal(x)
    if not isinstance(x, Polynomial):
        raise Refusal(f"it takes a `{type(x).__name__}` for a real number")

    def length(name: str) -> Tensor:
        node = current().emit(
            "sum(ones(n: {}))", Polynomial((((name,), 1),)), axes=(), hint="count"
        )
        return Tensor(node, (), DType.INT)

    terms = (reduce(mul, map(length, names), literal(int(k))) for names, k in terms_of(x))
    return reduce(add, reversed(list(terms)))


def pointwise(text: str, *operands: Tensor, dtype: DType, kind: Kind = Kind.REAL) -> Tensor:
    """One operation on several tensors, or any formula of one."""
    own = list(operands)
    if all(x.value is not None for x in own):
        own[0] = solid(own[0])
    # The older tensor names the axes and orders them, so that a residual stream keeps its type.
    order = sorted(
        range(len(own)), key=lambda k: (-len(own[k].node.axes), own[k].node.number or np.inf)
    )
    lined = line_up(own, from_the_end(own), order=order)
    labels = range(-max(x.rank for x in own), 0)
    own, axes = list(lined.tensors), lined.axes(labels)
    whole = [k for k in order if len(own[k].node.axes) == len(axes)]
    if not whole and text == "{} * {}":
        listed = ", ".join(axis.name for axis in axes)
        node = current().emit("ein[{}]({} * {})", listed, *(x.node for x in own), axes=axes)
        return lined.result(node, labels, dtype)
    if not whole:
        whole = [max(order, key=lambda k: own[k].rank)]
        own[whole[0]] = lined.complete(whole[0])
    first, leader = min(whole), own[min(whole, key=lambda k: own[k].node.is_stored)].node
    own[first] = layout.reordered(
        own[first], [own[first].node.names.index(x) for x in leader.names]
    )
    node = current().emit(text, *(x.node for x in own), axes=leader.axes, kind=kind, pins=())
    return lined.result(node, labels, dtype)


def formula(text: str, x: Operand, dtype: DType = DType.FLOAT) -> Tensor:
    """A real function of each element."""
    own = solid(as_reals(tensor(x)))
    return Tensor(current().emit(text, own.node, axes=own.node.axes, pins=()), own.dims, dtype)


def broadcast(x: Tensor, *others: Tensor) -> Tensor:
    """In the shape that it has beside the others."""
    for other in others:
        x = x.with_dims(0, 0, *[()] * (other.rank - x.rank))
        for d, length in enumerate(other.shape, x.rank - other.rank):
            x = layout.stretched(x, d, length) if x.shape[d] == 1 and length != 1 else x
    return x


def _binary(
    text: str, fold: Callable[..., Any], a: Operand, b: Operand, dtype: DType | None = None
) -> Tensor:
    x, y = tensor(a), tensor(b)
    kind = Kind.MASK if dtype is DType.BOOL else Kind.REAL
    dtype = max(x.dtype, y.dtype) if dtype is None else dtype
    if x.value is not None and y.value is not None:
        with np.errstate(all="ignore"):
            return literal(float(fold(x.value, y.value)), broadcast(x, y).shape, dtype)
    if (simpler := _of_ramps(fold, x, y)) is not None:
        return simpler
    if fold is np.equal and x.node.truth and y.value == 0:
        return broadcast(logical_not(as_mask(x)), y)
    left, right = _NEUTRAL.get(fold, ((), ()))
    if x.value in left or y.value in right:
        kept, other = (y, x) if x.value in left else (x, y)
        return replace(broadcast(kept, other), dtype=dtype)
    return pointwise(text, as_reals(x), as_reals(y), dtype=dtype, kind=kind)


def _of_ramps(fold: object, x: Tensor, y: Tensor) -> Tensor | None:
    is_shifted = x.node.ramp and y.value in (-1, 1)
    if is_shifted and fold in (np.add, np.subtract) and DType.FLOAT in (x.dtype, y.dtype):
        whole = _of_ramps(fold, replace(x, dtype=DType.INT), replace(y, dtype=DType.INT))
        return whole and replace(whole, dtype=DType.FLOAT)
    a, b = Ramp.of(x), Ramp.of(y)
    if not (a and b):
        return None
    if fold is np.multiply and (x.value is not None or y.value is not None):
        scaled = a.times(b.start) if y.value is not None else b.times(a.start)
        return scaled.plus(a.plus(b).times(0)).tensor()
    if fold is np.add:
        return a.plus(b).tensor()
    difference = a.plus(b.times(-1))
    if fold in _MARGINS:
        sign, margin = _MARGINS[fold]
        return difference.times(sign).plus(Ramp(-margin, (), ())).nonnegative()
    return difference.tensor() if fold is np.subtract else None


# A comparison of a and b holds where sign·(a - b) is at least the margin.
_MARGINS: dict[object, tuple[int, int]] = {
    np.greater_equal: (1, 0),
    np.greater: (1, 1),
    np.less_equal: (-1, 0),
    np.less: (-1, 1),
}
# The operands, on the left and on the right, that change nothing.
_NEUTRAL: dict[object, tuple[tuple[int, ...], tuple[int, ...]]] = {
    np.add: ((0,), (0,)),
    np.subtract: ((), (0,)),
    np.multiply: ((1,), (1,)),
    np.divide: ((), (1,)),
    np.power: ((), (1,)),
}


def _are_truths(*operands: Operand) -> bool:
    return all(isinstance(x, bool) or getattr(x, "dtype", None) is DType.BOOL for x in operands)


@aten("add")
def add(a: Operand, b: Operand, alpha: Operand = 1) -> Tensor:
    if _are_truths(a, b):
        return logical_or(a, logical_and(b, alpha))
    return _binary("{} + {}", np.add, a, mul(alpha, b))


@aten("sub")
def sub(a: Operand, b: Operand, alpha: Operand = 1) -> Tensor:
    return _binary("{} - {}", np.subtract, a, mul(alpha, b))


@aten("rsub")
def rsub(a: Operand, b: Operand, alpha: Operand = 1) -> Tensor:
    return sub(b, a, alpha)


@aten("mul")
def mul(a: Operand, b: Operand) -> Tensor:
    return logical_and(a, b) if _are_truths(a, b) else _binary("{} * {}", np.multiply, a, b)


@aten("div", "true_divide")
def div(a: Operand, b: Operand, rounding_mode: str | None = None) -> Tensor:
    ratio = _binary("{} / {}", np.divide, a, b, DType.FLOAT)
    if rounding_mode is None:
        return ratio
    rounded = floor(ratio) if rounding_mode == "floor" else trunc(ratio)
    return replace(rounded, dtype=max(tensor(a).dtype, tensor(b).dtype))


floor_divide = aten("floor_divide")(partial(div, rounding_mode="floor"))


@aten("remainder")
def remainder(a: Operand, b: Operand) -> Tensor:
    rest = sub(a, mul(floor_divide(a, b), b))
    if _is_finite(b):
        return rest
    is_opposed = less(mul(a, formula("sign({})", b)), 0)
    return where(_is_nearer_zero(a, b), where(is_opposed, add(a, b), a), rest)


@aten("fmod")
def fmod(a: Operand, b: Operand) -> Tensor:
    rest = sub(a, mul(div(a, b, "trunc"), b))
    return rest if _is_finite(b) else where(_is_nearer_zero(a, b), a, rest)


def _is_finite(divisor: Operand) -> bool:
    """Whether it is known to be. The quotient 0 times an infinite divisor would be NaN."""
    x = tensor(divisor)
    return x.dtype is not DType.FLOAT or (x.value is not None and bool(np.isfinite(x.value)))


def _is_nearer_zero(a: Operand, b: Operand) -> Tensor:
    return less(formula("abs({})", a), formula("abs({})", b))


@aten("pow")
def power(a: Operand, b: Operand) -> Tensor:
    x, y = tensor(a), tensor(b)
    dtype = max(x.dtype, y.dtype)
    if x.value is None and y.value in _POWERS:
        is_fraction = y.value is not None and y.value < 0
        real = formula(_POWERS[y.value], x, DType.FLOAT if is_fraction else dtype)
        return broadcast(cast(real, dtype), y)
    result = _binary("{}^{}", np.power, x, y)
    # A real power is within a few units in the last place, and an integer is exact.
    return formula("round({})", result, dtype) if dtype is DType.INT else result


_POWERS: dict[float | None, str] = {n: f"{{}}^{n}" for n in range(2, 9)}
_POWERS |= {0.5: "sqrt({})", -0.5: "1 / sqrt({})", -1: "1 / {}", -2: "1 / {}^2"}


@aten("neg")
def neg(a: Operand) -> Tensor:
    x = tensor(a)
    return formula("-{}", x, x.dtype) if x.value is None else mul(-1, x)


def _rounding(text: str, fold: Callable[[float], Any], a: Operand) -> Tensor:
    x = tensor(a)
    if x.value is not None:
        return literal(float(fold(x.value)), x.shape, x.dtype)
    return formula(text, x) if x.dtype is DType.FLOAT else x


floor = aten("floor")(partial(_rounding, "floor({})", np.floor))
ceil = aten("ceil")(partial(_rounding, "-floor(-{})", np.ceil))
trunc = aten("trunc")(partial(_rounding, "sign({0}) * floor(abs({0}))", np.trunc))
nearest = aten("round.default")(partial(_rounding, "round({})", np.rint))
maximum = aten("maximum", "max.other")(partial(_binary, "max({}, {})", np.maximum))
minimum = aten("minimum", "min.other")(partial(_binary, "min({}, {})", np.minimum))
atan2 = aten("atan2")(partial(_binary, "atan2({}, {})", np.arctan2, dtype=DType.FLOAT))
equal = aten("eq")(partial(_binary, "{} == {}", np.equal, dtype=DType.BOOL))
less = aten("lt")(partial(_binary, "{} < {}", np.less, dtype=DType.BOOL))
at_most = aten("le")(partial(_binary, "{} <= {}", np.less_equal, dtype=DType.BOOL))
greater = aten("gt")(partial(_binary, "{} > {}", np.greater, dtype=DType.BOOL))
at_least = aten("ge")(partial(_binary, "{} >= {}", np.greater_equal, dtype=DType.BOOL))


@aten("ne")
def unequal(a: Operand, b: Operand) -> Tensor:
    return logical_not(equal(a, b))


@aten("clamp", "clamp_min")
def clamp(x: Operand, low: Operand | None = None, high: Operand | None = None) -> Tensor:
    """At a limit, the gradient goes to `x`."""
    raised = tensor(x) if low is None else maximum(low, x)
    return raised if high is None else minimum(high, raised)


@aten("clamp_max")
def clamp_max(x: Operand, high: Operand) -> Tensor:
    return clamp(x, None, high)


@aten("logical_not")
def logical_not(a: Operand) -> Tensor:
    x = tensor(a)
    if x.value is not None:
        return literal(not x.value, x.shape)
    if x.node.kind is not Kind.MASK:
        return equal(x, 0)
    if x.node.parts[::2] == ("not(", ")"):
        return Tensor(x.node.operands[0], x.dims, DType.BOOL)
    return replace(x, node=x.view("not({})", x.node, axes=x.node.axes, pins=()), dtype=DType.BOOL)


def _logical(name: str, a: Operand, b: Operand) -> Tensor:
    x, y = sorted((tensor(a), tensor(b)), key=lambda own: own.value is not None)
    if y.value is None:
        masks = as_mask(x), as_mask(y)
        return pointwise(f"{name}({{}}, {{}})", *masks, dtype=DType.BOOL, kind=Kind.MASK)
    decides = bool(y.value) == (name == "or")
    return broadcast(cast(y if decides else x, DType.BOOL), x, y)


logical_and = aten("logical_and")(partial(_logical, "and"))
logical_or = aten("logical_or")(partial(_logical, "or"))


@aten("logical_xor")
def logical_xor(a: Operand, b: Operand) -> Tensor:
    return unequal(cast(a, DType.BOOL), cast(b, DType.BOOL))


def _bitwise(logical: Callable[..., Tensor], *operands: Operand) -> Tensor:
    if not _are_truths(*operands):
        raise Refusal("Presk has no operations on the bits of integers")
    return logical(*operands)


aten("bitwise_and", "__and__")(partial(_bitwise, logical_and))
aten("bitwise_or", "__or__")(partial(_bitwise, logical_or))
aten("bitwise_xor", "__xor__")(partial(_bitwise, logical_xor))
aten("bitwise_not")(partial(_bitwise, logical_not))


@aten("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar")
def where(condition: Operand, a: Operand, b: Operand) -> Tensor:
    mask, x, y = tensor(condition), tensor(a), tensor(b)
    dtype = max(x.dtype, y.dtype)
    if mask.value is not None:
        return replace(broadcast(x if mask.value else y, mask, x, y), dtype=dtype)
    if (x.value, y.value) == (1, 0):
        return replace(broadcast(as_reals(as_mask(mask)), x, y), dtype=dtype)
    return pointwise("where({}, {}, {})", as_mask(mask), as_reals(x), as_reals(y), dtype=dtype)


@aten("masked_fill")
def masked_fill(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return where(mask, cast(value, x.dtype), x)


@aten("prims.convert_element_type")
def cast(a: Operand, dtype: DType | None) -> Tensor:
    """A model is mathematics over the reals, so no floating type rounds."""
    x = tensor(a)
    if dtype is None or dtype >= x.dtype:
        return x if dtype is None else replace(x, dtype=dtype)
    if dtype is DType.INT:
        return replace(x if x.node.ramp else trunc(x), dtype=dtype)
    return replace(as_mask(x), dtype=dtype) if x.value is None else literal(bool(x.value), x.shape)
