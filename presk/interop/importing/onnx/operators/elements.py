"""Operators on one element at a time."""

from __future__ import annotations

import math
from functools import partial, reduce

from presk.interop.importing.onnx.operators.table import onnx
from presk.interop.importing.onnx.values import dtype_of, range_of, type_name
from presk.interop.importing.ops import OPERATORS, arithmetic, functions, shapes
from presk.interop.importing.ops.arithmetic import (
    Operand,
    add,
    clamp,
    div,
    equal,
    formula,
    greater,
    less,
    mul,
    sub,
    where,
)
from presk.interop.importing.ops.shapes import along
from presk.interop.importing.refusal import Refusal
from presk.interop.importing.signatures import WHOLE_NUMBERS
from presk.interop.importing.tensor import DType, Tensor, literal

_ALIKE = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor HardSwish IsNaN Log "
    "Log1p Mish Neg Reciprocal Relu Sigmoid Sign Sin Sinh Sqrt Tan Tanh Pow"
)
_ATEN = {name: name.lower() for name in _ALIKE.split()} | {
    "Round": "round.default",
    "Equal": "eq",
    "Less": "lt",
    "LessOrEqual": "le",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
    "And": "logical_and",
    "Or": "logical_or",
    "Xor": "logical_xor",
    "Not": "logical_not",
    "Where": "where.self",
}
for _name, _aten in _ATEN.items():
    onnx(_name)(OPERATORS[_aten])
onnx("Softplus")(partial(formula, "softplus({})"))
onnx("Softsign")(partial(formula, "{0} / (1 + abs({0}))"))
onnx("Gelu", "presk.Gelu")(functions.gelu)
onnx("presk.Silu")(OPERATORS["silu"])
onnx("Max")(lambda *own: reduce(arithmetic.maximum, own))
onnx("Min")(lambda *own: reduce(arithmetic.minimum, own))
onnx("Sum")(lambda *own: reduce(add, own))
onnx("Mean")(lambda *own: div(reduce(add, own), len(own)))
onnx("LeakyRelu")(lambda x, *, alpha: functions.leaky_relu(x, alpha))
onnx("Elu")(lambda x, *, alpha: functions.elu(x, alpha))
onnx("Selu")(lambda x, *, alpha, gamma: functions.elu(x, alpha, gamma))
onnx("HardSigmoid")(lambda x, *, alpha, beta: clamp(add(mul(alpha, x), beta), 0, 1))
onnx("ThresholdedRelu")(lambda x, *, alpha: where(greater(x, alpha), x, 0))
onnx("Clip")(lambda x, min=None, max=None: clamp(x, min, max))

_WRAPS = "Presk has no integers that wrap around"


def _is_narrow(elem: int) -> bool:
    return dtype_of(elem) is DType.INT and range_of(elem)[1] < WHOLE_NUMBERS


def _is_unsigned(elem: int) -> bool:
    return type_name(elem).startswith("uint")


def _unwrapped(name: str, a: Tensor, b: Tensor, *, elem: int) -> Tensor:
    if _is_narrow(elem) or (name == "sub" and _is_unsigned(elem)):
        raise Refusal(_WRAPS)
    result: Tensor = OPERATORS[name](a, b)
    return result


for _name in ("Add", "Sub", "Mul"):
    onnx(_name)(partial(_unwrapped, _name.lower()))


@onnx("PRelu")
def sloped(x: Tensor, slope: Tensor, *, version: int) -> Tensor:
    if version < 7 and slope.shape not in ([], [1], x.shape):
        raise Refusal("before opset 7, ONNX does not say which axis its slopes are for")
    return where(less(x, 0), mul(x, slope), x)


@onnx("Div")
def divide(a: Tensor, b: Tensor) -> Tensor:
    return div(a, b, "trunc" if a.dtype is DType.INT else None)


@onnx("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    rest = (arithmetic.fmod if fmod else arithmetic.remainder)(a, b)
    if a.dtype is DType.INT or (b.value is not None and math.isfinite(b.value)):
        return rest
    beside_infinity = a if fmod else where(less(mul(a, b), 0), b, a)
    is_finite = less(functions.absolute(a), math.inf)
    return where(arithmetic.logical_and(functions.isinf(b), is_finite), beside_infinity, rest)


@onnx("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    if detect_negative and detect_positive:
        return functions.isinf(x)
    if detect_negative or detect_positive:
        return equal(x, math.inf if detect_positive else -math.inf)
    return literal(False, x.shape)


@onnx("Cast")
def cast(x: Tensor, *, to: int, source: int, saturate: int = 1, round_mode: str = "") -> Tensor:
    """The last two are for the types that it refuses."""
    if to != source and type_name(to).startswith(("float8", "float4")):
        raise Refusal(f"it rounds to `{type_name(to)}`", "formats belong to the realization")
    if dtype_of(to) is x.dtype is DType.INT:
        (low, high), (least, most) = range_of(source), range_of(to)
        if (_is_narrow(to) and (low < least or high > most)) or low < least == 0:
            raise Refusal(_WRAPS)
    return arithmetic.cast(x, dtype_of(to))


@onnx("Dropout", fixed="training_mode")
def dropout(
    x: Tensor, ratio: Operand | None = None, training_mode: bool | None = None, *, seed: int = 0
) -> tuple[Tensor, Tensor]:
    if training_mode and (ratio is None or arithmetic.tensor(ratio).value != 0):
        raise Refusal("it drops elements at random", "export the model in inference mode")
    return x, literal(True, x.shape)


def _per_element(own: Tensor | None, x: Tensor, axis: int, block_size: int) -> Operand:
    """A scale or a zero point, for the whole tensor, along an axis or for each block."""
    if own is None or own.shape in ([], [1]):
        return 0 if own is None else shapes.reshape(own, [])
    d = x.dim(axis)
    if not block_size:
        return along(own, d, x.rank)
    return shapes.narrow(shapes.repeat_each(own, block_size, d), d, 0, x.shape[d])


@onnx("DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    laid = partial(_per_element, x=x, axis=axis, block_size=block_size)
    return mul(sub(x, laid(zero)), laid(scale))


@onnx("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    elem: int,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    if dtype_of(elem) is not DType.INT:
        raise Refusal(f"it rounds to `{type_name(elem)}`", "formats belong to the realization")
    laid = partial(_per_element, x=x, axis=axis, block_size=block_size)
    y = clamp(add(arithmetic.nearest(div(x, laid(scale))), laid(zero)), *range_of(elem))
    return Tensor(y.node, y.dims, DType.INT)
