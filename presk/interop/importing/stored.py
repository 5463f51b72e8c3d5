"""A model's inputs and stored tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from presk.interop.importing import forms
from presk.interop.importing.graph import Axis, Kind, Leaf, Node, Own, current
from presk.interop.importing.names import axis_names
from presk.interop.importing.ops import shapes
from presk.interop.importing.refusal import Refusal
from presk.interop.importing.signatures import WHOLE_NUMBERS
from presk.interop.importing.tensor import DType, Tensor, literal, positions
from presk.types.polynomial import Size

# A vector up to this length stands in the source.
_LISTED = 8
_DIMENSIONS = {"batch": "B", "seq": "T", "feature": "D", "channel": "C", "row": "H", "col": "W"}


def dimension_name(rank: int, d: int, dtype: DType) -> str:
    return _DIMENSIONS.get(axis_names(rank, is_real=dtype is DType.FLOAT)[d], "N")


def given(name: str, shape: Sequence[Size], dtype: DType, *, is_signed: bool = False) -> Tensor:
    """An input of the entry. Integers are indices, unless they may be negative."""
    kinds = {DType.BOOL: Kind.MASK, DType.INT: Kind.REAL if is_signed else Kind.INDEX}
    axes = map(Axis, axis_names(len(shape), is_real=dtype is DType.FLOAT), shape)
    return Tensor.plain(current().input(name, list(axes), kinds.get(dtype, Kind.REAL)), dtype)


def stored(leaf: Leaf, shape: Sequence[int], dtype: DType) -> Tensor:
    if dtype is DType.INT and np.abs(leaf.read().astype(float)).max(initial=0) > WHOLE_NUMBERS:
        raise Refusal(f"`{leaf.name}` holds integers beyond {WHOLE_NUMBERS:,}")
    axes = map(Axis, axis_names(len(shape), is_stored=True), shape)
    return Tensor.plain(current().stored(leaf, list(axes)), dtype)


def written_out(array: NDArray[Any], dtype: DType) -> Tensor | None:
    """A constant that needs no storage: one number throughout, or positions."""
    flat = array.reshape(-1)
    if not flat.size or (flat == flat[0]).all():
        return literal(flat[0].item() if flat.size else 0, array.shape, dtype)
    if dtype is DType.INT and np.array_equal(flat, np.arange(flat.size)):
        return (
            shapes.reshape(positions(flat.size), array.shape) if flat.size in array.shape else None
        )
    return None


def is_short(array: NDArray[Any]) -> bool:
    """Whether it reads well as a list."""
    return array.size <= _LISTED and array.size in (1, *array.shape)


def constant(array: NDArray[Any], dtype: DType, name: str) -> Tensor:
    """Written out if it is simple or short, and otherwise a buffer of the module that reads it."""
    if simple := written_out(array, dtype):
        return simple
    is_huge = dtype is DType.INT and np.abs(array.astype(float)).max() > WHOLE_NUMBERS
    if is_huge or not is_short(array):
        return stored(Leaf(name, current().call.instance, True, lambda: array), array.shape, dtype)
    listed = ", ".join(forms.number(float(x)) for x in array.flat)
    node = current().emit("[{}: {}]", Own(0), listed, axes=[Axis("feature", array.size)])
    return shapes.reshape(Tensor.plain(node, dtype), array.shape)


def stand_in(shape: Sequence[Size], dtype: DType) -> Tensor:
    """For the result of a refused operator, so that those after it are tried too."""
    axes = map(Axis, axis_names(len(shape)), shape)
    return Tensor.plain(Node((), tuple(axes), call=current().call), dtype)
