"""Writing a parameter tree as the tensors that a weight map would import it from."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from presk.data.elements import pieces
from presk.data.files import StrPath
from presk.data.listeners import Note, Progress, ignore
from presk.data.reals import FORMATS, convert
from presk.data.sources import Source, Tensor, open_source
from presk.data.sources.safetensors import write_file
from presk.data.sources.tensor import REAL_TYPES, element_name, equal_reals, same_reals
from presk.data.weight_maps import LeafSource, Names, origins
from presk.diag import Code, PreskError
from presk.diag.spelling import option
from presk.types import TreeType, flatten
from presk.types.formats import Format


def write_safetensors(
    path: StrPath,
    tree: TreeType,
    value: Any,
    names: Names = None,
    *,
    like: Source | None = None,
    note: Note = ignore,
    progress: Progress = ignore,
) -> None:
    write_file(path, tree_tensors(tree, value, names, like=like, note=note), progress)


def tree_tensors(
    tree: TreeType,
    value: Any,
    names: Names = None,
    *,
    like: Source | None = None,
    note: Note = ignore,
) -> dict[str, Tensor]:
    """The value of a tree with constant lengths, with the map `names` undone.

    A tensor that the source `like` has takes its shape there, and its type if that is exact.
    """
    models = {} if like is None else open_source(like)
    tensors: dict[str, Tensor] = {}
    owners: dict[str, str] = {}
    for origin, supplied in zip(origins(tree, names, models), flatten(tree, value), strict=True):
        leaf = np.asarray(supplied)
        if leaf.shape != origin.shape:
            raise PreskError(
                Code.E9005,
                f"`{origin.path}` has the shape {list(origin.shape)}, not {list(leaf.shape)}",
            )
        leaf = leaf if FORMATS.get(leaf.dtype) in REAL_TYPES.values() else convert(leaf, Format.F64)
        for layer, name in zip(np.ndindex(leaf.shape[: origin.depth]), origin.names, strict=True):
            part = leaf[(*layer, ...)]
            tensor = _tensor(part, origin, name, models.get(name))
            if name in tensors and not same_reals(tensor, tensors[name]):
                raise PreskError(
                    Code.E9005,
                    f"`{owners[name]}` and `{origin.path}` differ, and both are `{name}`",
                    help="give one of them another name in the map",
                )
            tensors[name], owners[name] = tensor, origin.path
        if origin.reshape and origin.names and origin.names[0] not in models:
            shape = list(tensors[origin.names[0]].shape)
            advice = f"{option('like')} takes shapes from a source"
            note(f"`{origin.path}` is reshaped to {shape}; {advice}")
    return tensors


def _tensor(part: NDArray[Any], origin: LeafSource, name: str, model: Tensor | None) -> Tensor:
    if model is not None:
        shape = model.shape
    else:
        shape = origin.turned(_merged(origin) if origin.reshape else origin.part_shape)
    if misfit := origin.misfit(name, shape):
        raise PreskError(Code.E9005, misfit)
    element = element_name(part.dtype)
    if model is not None and model.element in REAL_TYPES and _holds(model.element, part):
        element = model.element
    return Tensor(shape, element, partial(_arranged, part, origin, shape, element))


def _merged(origin: LeafSource) -> tuple[int, ...]:
    """The shape that `reshape` came from, which a map does not record.

    Reshaping usually splits one axis of a projection into heads. So the longer of the first and
    the last axis stays and the others merge; with two axes the tensor was a bias.
    """
    shape = origin.part_shape
    if len(shape) < 3:
        return shape if origin.transpose or not shape else (math.prod(shape),)
    first_stays, last_stays = (shape[0], math.prod(shape[1:])), (math.prod(shape[:-1]), shape[-1])
    if shape[0] == shape[-1] and first_stays != last_stays:
        raise PreskError(
            Code.E9005,
            f"`{origin.path}` may come from the shape {list(first_stays)} or {list(last_stays)}",
            help=f"{option('like')} takes the shapes from the tensors that were imported",
        )
    return first_stays if shape[0] > shape[-1] else last_stays


def _holds(element: str, values: NDArray[Any]) -> bool:
    return all(equal_reals(convert(piece, Format[element]), piece) for piece in pieces(values))


def _arranged(
    part: NDArray[Any], origin: LeafSource, shape: tuple[int, ...], element: str
) -> NDArray[Any]:
    tensor = convert(part, Format[element]).reshape(origin.turned(shape))
    return tensor.swapaxes(-1, -2) if origin.transpose else tensor
