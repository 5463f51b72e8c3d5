"""Arguments as a realization stores them."""

from __future__ import annotations

from typing import Any

import numpy as np

from presk.data.reals import convert
from presk.lowering.graph.elements import Array
from presk.lowering.realize.parameters import Storage
from presk.lowering.realize.quantize import quantize
from presk.lowering.realize.realization import Quant


class AtRest(np.ndarray[Any, Any]):
    """Weights that are not converted again: packed ones, or the values that integers denote."""


def stored(value: Any, how: Storage, path: str) -> Any:
    """One leaf as a dense array, copied only if need be. A hyperparameter stays as it is."""
    if isinstance(value, bytes):
        return np.frombuffer(value, np.int64).copy()
    if not isinstance(value, np.ndarray | np.generic) or isinstance(value, AtRest):
        return value
    array: Array = np.asarray(value)
    if isinstance(how, Quant):
        return np.ascontiguousarray(quantize(array, how, path).dequantize()).view(AtRest)
    array = convert(array, how) if how else array.astype(np.int64, copy=False)
    return np.require(array, requirements=["C", "A"])
