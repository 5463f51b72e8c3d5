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


class Structure:
    """How a caller's value of one type holds its leaves. A call that is made often keeps it."""

    def __init__(self, ty: Type) -> None:
        self._items = [*map(Structure, ty.items)] if isinstance(ty, TupleType) else None
        is_tree = isinstance(ty, TreeType | StackType)
        self._paths = dict.fromkeys(leaf.path for leaf in leaves(ty)) if is_tree else None

    def fits(self, value: Any) -> bool:
        """Whether it has the tuples and the paths of the type, whatever its leaves are."""
        if (items := self._items) is not None:
            is_as_long = isinstance(value, tuple | list) and len(value) == len(items)
            return is_as_long and all(map(Structure.fits, items, value))
        if (paths := self._paths) is not None:
            return isinstance(value, dict | Mapping) and value.keys() == paths.keys()
        return True

    def parts(self, value: Any) -> list[Any]:
        """The leaves of a value that fits."""
        if self._items is not None:
            pairs = zip(self._items, value, strict=True)
            return [x for item, part in pairs for x in item.parts(part)]
        return [value] if self._paths is None else [value[path] for path in self._paths]

    def assembled(self, parts: Iterator[Any]) -> Any:
        """The value with these leaves."""
        if self._items is not None:
            return tuple([item.assembled(parts) for item in self._items])
        return next(parts) if self._paths is None else dict(zip(self._paths, parts, strict=False))
