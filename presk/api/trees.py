"""Callers' structured values as flat lists and vectors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from typing import Any

import numpy as np

from presk.data.reals import widen
from presk.diag import Code, PreskError
from presk.running.call.arrays import Array, real_array
from presk.types import StackType, TreeType, TupleType, Type, leaves


def flatten(tree: Mapping[str, Any]) -> tuple[Array, Callable[[Any], dict[str, Array]]]:
    """The tree as one float64 vector, and the function that turns such a vector back into a tree.

    Leaves follow one another in the tree's order, which a gradient shares with its parameters.
    """
    if not isinstance(tree, Mapping):
        message = f"`flatten` takes a dict of arrays, not a `{type(tree).__name__}`"
        raise PreskError(Code.E7001, message)
    arrays = {path: widen(real_array(leaf, f"`{path}`")) for path, leaf in tree.items()}
    shapes = {path: array.shape for path, array in arrays.items()}
    vector = np.concatenate([np.empty(0), *(array.reshape(-1) for array in arrays.values())])
    starts = list(accumulate(map(math.prod, shapes.values()), initial=0))

    def unflatten(vector: Any) -> dict[str, Array]:
        flat = np.array(widen(real_array(vector, "the vector")))
        if flat.shape != (starts[-1],):
            message = f"the vector must have the shape [{starts[-1]}], not {list(flat.shape)}"
            raise PreskError(Code.E7001, message)
        parts = zip(shapes.items(), starts, starts[1:], strict=False)
        return {path: flat[start:end].reshape(shape) for (path, shape), start, end in parts}

    return vector, unflatten


def parts_of(ty: Type, value: Any) -> list[Any]:
    """The leaves of a caller's value, which is known to have the structure of its type."""
    match ty:
        case TupleType(items):
            return [
                x for item, part in zip(items, value, strict=True) for x in parts_of(item, part)
            ]
        case TreeType() | StackType():
            return [value[leaf.path] for leaf in leaves(ty)]
    return [value]


def assembled(ty: Type, parts: Iterator[Any]) -> Any:
    """The caller's value with these leaves."""
    match ty:
        case TupleType(items):
            return tuple([assembled(item, parts) for item in items])
        case TreeType() | StackType():
            return {leaf.path: next(parts) for leaf in leaves(ty)}
    return next(parts)
