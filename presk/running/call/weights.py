"""Parameters that a caller supplies: a file of weights, or a mapping from path to array."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from presk.core.entry import Parameter
from presk.data.compressed import expanded
from presk.data.container import is_container
from presk.data.importing import import_leaves
from presk.data.listeners import Note
from presk.data.weights import read_leaves
from presk.running.call.arrays import Array
from presk.running.call.caller import observe
from presk.running.call.dims import closed, solve
from presk.running.call.values import reader
from presk.types import TreeType, flatten, unflatten

Weights = str | os.PathLike[str] | Mapping[str, Any]


def weights_dims(
    tree: TreeType, weights: Weights | None, dims: Mapping[str, int], name: str
) -> dict[str, int]:
    """`dims`, and those that the shapes of a mapping fix. A file is checked against them."""
    if weights is None or isinstance(weights, str | os.PathLike):
        return dict(dims)
    return _read_mapping(tree, weights, dims, name)[1]


def load_weights(
    tree: TreeType,
    weights: Weights,
    dims: Mapping[str, int],
    name: str,
    note: Note | None = None,
    *,
    compressed: bool = False,
) -> Any:
    """The nested value of the tree at these dimensions. It may share the caller's arrays.

    Compressed leaves are expanded, unless they are to stay `compressed`.
    """
    if isinstance(weights, str | os.PathLike):
        found = weight_leaves(tree, weights, dims, note)
    else:
        found = flatten(tree, _read_mapping(tree, weights, dims, name)[0])
    return unflatten(tree, list(found if compressed else map(expanded, found)))


def weight_leaves(
    tree: TreeType, weights: Weights, dims: Mapping[str, int], note: Note | None = None
) -> Iterable[Array]:
    """As `load_weights`, but a file is read one leaf at a time, and none is expanded."""
    if not isinstance(weights, str | os.PathLike):
        return flatten(tree, load_weights(tree, weights, dims, "params", compressed=True))
    if is_container(weights):
        return read_leaves(weights, closed_tree(tree, dims), dims, note)
    return import_leaves(closed_tree(tree, dims), weights, note or warnings.warn)


def closed_tree(tree: TreeType, dims: Mapping[str, int]) -> TreeType:
    sized = closed(tree, dims, f"`{tree}`")
    assert isinstance(sized, TreeType)
    return sized


def _read_mapping(
    tree: TreeType, weights: object, dims: Mapping[str, int], name: str
) -> tuple[Any, dict[str, int]]:
    arrays: list[Array] = []
    value = reader(tree, name)(weights, arrays)
    shapes = tuple(array.shape for array in arrays)
    return value, solve(observe([Parameter(name, tree)], shapes), dims)
