"""PyTorch's types, lengths and stored tensors as an import's."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from operator import add, mul
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from presk.interop.importing.refusal import Refusal
from presk.interop.importing.tensor import DType
from presk.types.polynomial import Size, product


def dtype_of(dtype: torch.dtype) -> DType:
    if dtype.is_complex:
        raise Refusal("an input or a parameter cannot be complex", "use `view_as_real`")
    return DType.FLOAT if dtype.is_floating_point else DType(dtype is not torch.bool)


def array_of(tensor: torch.Tensor) -> NDArray[Any]:
    """Without a copy, but for the floating types narrower than `f32`."""
    own = tensor.detach().cpu()
    return np.asarray(own.float() if own.is_floating_point() and own.itemsize < 4 else own)


def size_of(length: Any, symbols: Mapping[Any, Size]) -> Size:
    """Of a whole number, a `SymInt` or its expression."""
    own = length.node.expr if isinstance(length, torch.SymInt) else length
    if isinstance(own, int) or own.is_Integer:
        return int(own)
    if own in symbols:
        return symbols[own]
    if own.is_Add or own.is_Mul:
        return reduce(add if own.is_Add else mul, (size_of(x, symbols) for x in own.args))
    if "Pow" in type(own).__name__ and own.args[1].is_Integer and own.args[1] >= 0:
        return product([size_of(own.args[0], symbols)] * int(own.args[1]))
    if not own.free_symbols <= symbols.keys():
        raise Refusal("a length depends on a tensor's values")
    spelled = own.subs({symbol: type(symbol)(str(size)) for symbol, size in symbols.items()})
    raise Refusal(f"the length {spelled} is no polynomial", "let fewer lengths vary")
