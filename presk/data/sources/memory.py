"""Mappings from names to arrays, such as a PyTorch state dict."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from presk.data.reals import from_torch
from presk.data.sources.tensor import Tensor, element_name
from presk.diag import Code, PreskError
from presk.types.formats import BY_LIBRARY_NAME


def mapping_tensors(mapping: Mapping[Any, Any], prefix: str = "") -> dict[str, Tensor]:
    """The arrays of a mapping. The keys of nested mappings are joined by dots."""
    tensors: dict[str, Tensor] = {}
    for key, value in mapping.items():
        name = f"{prefix}{key}"
        is_nested = isinstance(value, Mapping)
        own = mapping_tensors(value, f"{name}.") if is_nested else {name: _tensor(value, name)}
        if repeated := own.keys() & tensors.keys():
            raise PreskError(Code.E9005, f"the mapping has `{min(repeated)}` twice")
        tensors |= own
    return tensors


def _tensor(value: Any, name: str) -> Tensor:
    # If torch is not loaded, nothing is a tensor of it.
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        format = BY_LIBRARY_NAME.get(str(value.dtype).removeprefix("torch."))
        element = format.name if format else str(value.dtype)
        return Tensor(tuple(value.shape), element, lambda: _from_torch(torch, value, name))
    try:
        array = np.asarray(value)
    except (ValueError, TypeError):
        raise PreskError(Code.E9005, f"`{name}` is not a rectangular array of numbers") from None
    if array.dtype.kind == "i" and isinstance(value, list | tuple | int):
        array = array.astype(np.float64)
    return Tensor(array.shape, element_name(array.dtype), array.copy)


def _from_torch(torch: Any, tensor: Any, name: str) -> NDArray[Any]:
    if tensor.is_meta or tensor.layout != torch.strided:
        raise PreskError(Code.E9005, f"`{name}` is not a dense tensor with values")
    return from_torch(tensor).copy()
