"""Lengths of vectors, and distances between them."""

from __future__ import annotations

import math

import numpy as np

from presk.interop.importing import stored
from presk.interop.importing.ops import shapes
from presk.interop.importing.ops.arithmetic import add, cast, equal, power, sub, unequal, where
from presk.interop.importing.ops.functions import absolute, root
from presk.interop.importing.ops.lookup import index_select
from presk.interop.importing.ops.reductions import Dims, anywhere, largest, smallest, summed
from presk.interop.importing.ops.table import aten
from presk.interop.importing.sizes import constant
from presk.interop.importing.tensor import DType, Tensor


@aten("linalg_vector_norm")
def norm(
    x: Tensor, p: float = 2, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None
) -> Tensor:
    """At zero its gradient is 0."""
    x = cast(x, DType.FLOAT)
    if p == 0:
        return cast(summed(unequal(x, 0), dim, keepdim), DType.FLOAT)
    if math.isinf(p):
        return (largest if p > 0 else smallest)(absolute(x), dim, keepdim)
    if p >= 1:
        total = summed(power(x if p % 2 == 0 else absolute(x), p), dim, keepdim)
        return root(total, p) if p > 1 else total
    is_zero = equal(x, 0)
    terms = where(is_zero, 0.0, power(absolute(where(is_zero, 1.0, x)), p))
    y = root(summed(terms, dim, keepdim), p)
    return y if p > 0 else where(anywhere(is_zero, None if dim == [] else dim, keepdim), 0.0, y)


@aten("cdist", "_cdist_forward")
def between(a: Tensor, b: Tensor, p: float = 2, _how: int | None = None) -> Tensor:
    """From the differences, which cancel less than products do."""
    differences = sub(shapes.unsqueeze(a, -2), shapes.unsqueeze(b, -3))
    return norm(differences, p if a.shape[-1] != 0 else 1, -1)


@aten("pdist", "_pdist_forward")
def among(x: Tensor, p: float = 2) -> Tensor:
    pairs = np.triu_indices(constant(x.shape[0], "the number of its pairs"), 1)
    a, b = (index_select(x, 0, stored.constant(at, DType.INT, "pairs")) for at in pairs)
    return norm(sub(a, b), p if x.shape[-1] != 0 else 1, -1)


@aten("hypot")
def hypotenuse(a: Tensor, b: Tensor) -> Tensor:
    return root(add(power(a, 2), power(b, 2)), 2)
