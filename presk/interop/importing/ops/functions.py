"""Functions of one element."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from presk.interop.importing.forms import number
from presk.interop.importing.ops.arithmetic import (
    Operand,
    at_least,
    at_most,
    clamp,
    div,
    equal,
    formula,
    greater,
    less,
    logical_or,
    mul,
    nearest,
    power,
    tensor,
    unequal,
    where,
)
from presk.interop.importing.ops.table import aten
from presk.interop.importing.tensor import DType, Tensor, literal

_BUILTIN = ("exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tanh", "sigmoid", "erf")
FORMULAS = {name: f"{name}({{}})" for name in _BUILTIN} | {
    "rsqrt": "1 / sqrt({})",
    "reciprocal": "1 / {}",
    "exp2": "2^{}",
    "log2": f"log({{}}) / {math.log(2)}",
    "log10": f"log({{}}) / {math.log(10)}",
    "tan": "sin({0}) / cos({0})",
    "asin": "atan2({0}, sqrt((1 - {0}) * (1 + {0})))",
    "acos": "atan2(sqrt((1 - {0}) * (1 + {0})), {0})",
    "atan": "atan2({}, 1)",
    "sinh": "(expm1({0}) - expm1(-{0})) / 2",
    "cosh": "(exp({0}) + exp(-{0})) / 2",
    "acosh": "log1p({0} - 1 + sqrt({0} - 1) * sqrt({0} + 1))",
    "atanh": "(log1p({0}) - log1p(-{0})) / 2",
    "silu": "nn.silu({})",
    "mish": "nn.mish({})",
    "log_sigmoid": "-softplus(-{})",
    "hardsigmoid": "clamp({} + 3, 0, 6) / 6",
    "hardswish": "{0} * clamp({0} + 3, 0, 6) / 6",
    "relu6": "min(relu({}), 6)",
}
for _name, _text in FORMULAS.items():
    aten(_name)(partial(formula, _text))


def keeping_type(text: str, x: Operand) -> Tensor:
    return formula(text, x, tensor(x).dtype)


absolute = aten("abs")(partial(keeping_type, "abs({})"))
aten("relu")(partial(keeping_type, "relu({})"))
aten("sign", "sgn")(partial(keeping_type, "sign({})"))


def root(x: Tensor, degree: float) -> Tensor:
    """At zero, where the slope is infinite, it passes no gradient on."""
    is_zero = equal(x, 0)
    return where(is_zero, 0.0, power(where(is_zero, 1.0, x), 1 / degree))


@aten("asinh")
def asinh(x: Tensor) -> Tensor:
    side = where(less(x, 0), -1.0, 1.0)
    return mul(side, formula("log1p({0} + {0}^2 / (1 + sqrt(1 + {0}^2)))", mul(side, x)))


@aten("gelu")
def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    return formula("nn.gelu_tanh({})" if approximate == "tanh" else "gelu({})", x)


@aten("leaky_relu")
def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    return formula(f"nn.leaky_relu({{}}, {float(negative_slope)!r})", x)


@aten("elu")
def elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    if input_scale == 1:
        return mul(scale, formula(f"nn.elu({{}}, {float(alpha)!r})", x))
    below = formula(f"{number(alpha)} * expm1({number(input_scale)} * min(0, {{}}))", x)
    return mul(scale, where(greater(x, 0), x, below))


@aten("hardtanh")
def hardtanh(x: Tensor, low: float = -1, high: float = 1) -> Tensor:
    """At a limit there is no gradient."""
    if low > high:
        return clamp(x, low, high)
    return keeping_type(f"clamp({{}}, {number(low)}, {number(high)})", x)


@aten("softplus")
def softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    scaled = mul(beta, x)
    return where(greater(scaled, threshold), x, mul(1 / beta, formula("softplus({})", scaled)))


@aten("isnan")
def isnan(x: Tensor) -> Tensor:
    return unequal(x, x)


@aten("signbit")
def signbit(x: Operand) -> Tensor:
    """The angle tells a machine's -0 from 0. A NaN has no sign."""
    own = tensor(x)
    if own.value is not None:
        return literal(math.copysign(1, own.value) < 0, own.shape)
    return less(formula("atan2({}, -1)", own), 0)


@aten("copysign")
def copysign(x: Tensor, sign: Operand) -> Tensor:
    return mul(where(signbit(sign), -1.0, 1.0), absolute(x))


@aten("angle")
def angle(x: Tensor) -> Tensor:
    return where(isnan(x), math.nan, where(less(x, 0), math.pi, 0.0))


def _known(is_better: Callable[..., Tensor], a: Tensor, b: Tensor) -> Tensor:
    return where(logical_or(is_better(a, b), isnan(b)), a, b)


aten("fmax")(partial(_known, at_least))
aten("fmin")(partial(_known, at_most))


@aten("round.decimals")
def rounded(x: Tensor, decimals: int) -> Tensor:
    there, back = (mul, div) if decimals >= 0 else (div, mul)
    return back(nearest(there(x, 10.0 ** abs(decimals))), 10.0 ** abs(decimals))


@aten("isinf")
def isinf(x: Tensor) -> Tensor:
    return equal(absolute(x), math.inf)


@aten("presk.stop_grad")
def stop_grad(x: Tensor) -> Tensor:
    return formula("stop_grad({})", x) if x.dtype is DType.FLOAT and x.node.varies else x
