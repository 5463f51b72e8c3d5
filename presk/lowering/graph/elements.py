"""Element types of machine tensors, and each scalar operation on NumPy arrays of them."""

from __future__ import annotations

from collections.abc import Callable
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cython_kernels import elementary
from presk.core.algebra import Scalar
from presk.lowering.realize import formats
from presk.lowering.realize.realization import Format

Array = NDArray[Any]


class DType(StrEnum):
    F64 = "f64"
    F32 = "f32"
    BF16 = "bf16"
    I64 = "i64"

    @property
    def size(self) -> int:
        return _SIZES[self]

    @property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(np.int64) if self is DType.I64 else formats.dtype_of(Format(self))

    def widens_to(self, other: DType) -> bool:
        return DType.I64 not in (self, other) and self.size < other.size


_SIZES = {DType.F64: 8, DType.F32: 4, DType.BF16: 2, DType.I64: 8}

# These give masks.
COMPARISONS = frozenset({Scalar.LT, Scalar.LE, Scalar.EQ, Scalar.AND, Scalar.OR, Scalar.NOT})
ELEMENTARY = frozenset({Scalar.EXP, Scalar.LOG, Scalar.TANH, Scalar.SIN, Scalar.COS, Scalar.ERF})

_FUNCTIONS: dict[Scalar, Callable[..., Any]] = {
    Scalar.ADD: np.add,
    Scalar.SUB: np.subtract,
    Scalar.MUL: np.multiply,
    Scalar.DIV: np.divide,
    Scalar.NEG: np.negative,
    Scalar.ABS: np.abs,
    Scalar.SQRT: np.sqrt,
    Scalar.FLOOR: np.floor,
    Scalar.AND: np.logical_and,
    Scalar.OR: np.logical_or,
    Scalar.NOT: np.logical_not,
    Scalar.LT: np.less,
    Scalar.LE: np.less_equal,
    Scalar.EQ: np.equal,
    Scalar.SELECT: np.where,
    **{op: getattr(elementary, op) for op in ELEMENTARY},
}


def compute(op: Scalar, dtype: DType, *operands: Array) -> Array:
    """The operation's result, of type `dtype`. The caller silences NumPy's warnings."""
    if op is not Scalar.CAST:
        return np.asarray(_FUNCTIONS[op](*operands), dtype.numpy)
    (x,) = operands
    if dtype is DType.I64:
        return x.astype(np.int64)
    return formats.convert(x.astype(np.float64) if x.dtype == np.int64 else x, Format(dtype))


def cost(op: Scalar) -> int:
    """Roughly the vector instructions that it takes, to weigh recomputing against keeping."""
    return 20 if op in ELEMENTARY else 3 if op in (Scalar.DIV, Scalar.SQRT) else 1
