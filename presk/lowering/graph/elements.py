"""Each scalar operation on NumPy arrays, and what it costs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cython_kernels import elementary
from presk.core.algebra import Scalar
from presk.data.nearest import nearest, rounding_of
from presk.data.reals import convert
from presk.types.formats import Format

Array = NDArray[Any]


# These give masks.
COMPARISONS = frozenset({Scalar.LT, Scalar.LE, Scalar.EQ, Scalar.AND, Scalar.OR, Scalar.NOT})
ELEMENTARY = frozenset({Scalar.EXP, Scalar.LOG, Scalar.TANH, Scalar.SIN, Scalar.COS, Scalar.ERF})


def _nearest(x: Array, code: Array) -> Array:
    if not code.size:
        return x
    format, saturate = rounding_of(int(code.flat[0]))
    return nearest(x, format, saturate=saturate)


_FUNCTIONS: dict[Scalar, Callable[..., Any]] = {
    Scalar.ADD: np.add,
    Scalar.SUB: np.subtract,
    Scalar.MUL: np.multiply,
    Scalar.DIV: np.divide,
    Scalar.NEG: np.negative,
    Scalar.ABS: np.abs,
    Scalar.SQRT: np.sqrt,
    Scalar.FLOOR: np.floor,
    Scalar.NEAREST: _nearest,
    Scalar.AND: np.logical_and,
    Scalar.OR: np.logical_or,
    Scalar.NOT: np.logical_not,
    Scalar.LT: np.less,
    Scalar.LE: np.less_equal,
    Scalar.EQ: np.equal,
    Scalar.SELECT: np.where,
    **{op: getattr(elementary, op) for op in ELEMENTARY},
}


def compute(op: Scalar, dtype: Format, *operands: Array) -> Array:
    """The operation's result, of type `dtype`. The caller silences NumPy's warnings."""
    if op is not Scalar.CAST:
        return np.asarray(_FUNCTIONS[op](*operands), dtype.numpy)
    (x,) = operands
    if dtype is Format.I64:
        return x.astype(np.int64)
    return convert(x.astype(np.float64) if x.dtype == np.int64 else x, dtype)


def cost(op: Scalar) -> int:
    """Roughly the vector instructions that it takes, to weigh recomputing against keeping."""
    return 20 if op in ELEMENTARY else 3 if op in (Scalar.DIV, Scalar.SQRT, Scalar.NEAREST) else 1
