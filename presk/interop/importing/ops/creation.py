"""Tensors from nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from presk.interop.importing.ops.arithmetic import Operand, add, cast, mul
from presk.interop.importing.ops.shapes import expand, sizes
from presk.interop.importing.ops.table import aten
from presk.interop.importing.sizes import constant, floor_divided
from presk.interop.importing.tensor import DType, Tensor, positions
from presk.types.polynomial import Size


@aten("full")
def full(shape: Sequence[Size], value: Operand, dtype: DType | None = None) -> Tensor:
    return expand(cast(value, dtype), shape)


@aten("full_like", "fill")
def full_like(x: Tensor, value: Operand, dtype: DType | None = None) -> Tensor:
    return full(x.shape, value, x.dtype if dtype is None else dtype)


aten("scalar_tensor")(partial(full, ()))


@aten("empty.memory_format", "empty_strided", "empty_permuted")
def empty(shape: Sequence[Size], _order: object = None, dtype: DType | None = None) -> Tensor:
    return full(shape, 0, dtype)


@aten("arange.start_step", "arange.start")
def arange(start: Operand, end: Operand, step: Operand = 1, dtype: DType | None = None) -> Tensor:
    if (
        isinstance(start, int | float)
        and isinstance(end, int | float)
        and isinstance(step, int | float)
    ):
        count: Size = max(math.ceil((end - start) / step), 0)
    else:
        (first, stop), by = sizes([start, end]), constant(step, "the step")
        count = floor_divided((stop - first) * (1 if by > 0 else -1) + (abs(by) - 1), abs(by))
    return cast(add(mul(step, positions(count)), start), dtype)


aten("arange.default")(partial(arange, 0))
