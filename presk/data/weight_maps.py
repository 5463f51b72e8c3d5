"""Weight maps: which tensors of a source make up each leaf of a parameter tree."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import Struct, field

from presk.data.container import Layout
from presk.data.files import StrPath
from presk.data.json_input import read_json, validate
from presk.diag import Code, PreskError, did_you_mean
from presk.types import TreeType

Names = StrPath | Mapping[str, Any] | None

MAX_LAYERS = 10_000

_LAYER = "{l}"
# A model saved with its head keeps the backbone under this name, and one saved without does not.
_BACKBONE = "transformer."


class _Rule(Struct, forbid_unknown_fields=True):
    source: str | list[Any] = field(name="from")
    transpose: bool = False
    reshape: bool = False


@dataclass(frozen=True)
class LeafSource:
    """Where the leaf `path`, of `shape`, comes from: one tensor for each layer, in order.

    Its first `depth` axes run over the layers.
    """

    path: str
    shape: tuple[int, ...]
    names: tuple[str, ...]
    depth: int
    transpose: bool
    reshape: bool

    @property
    def part_shape(self) -> tuple[int, ...]:
        """The shape that each tensor fills."""
        return self.shape[self.depth :]

    def turned(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """A shape after `transpose`, which undoes itself."""
        return (*shape[:-2], *shape[:-3:-1]) if self.transpose else shape

    def misfit(self, name: str, shape: tuple[int, ...]) -> str | None:
        """Why a tensor of this shape cannot fill its part of the leaf."""
        if self.transpose and len(shape) < 2:
            return f"`{self.path}` transposes `{name}`, which has the shape {list(shape)}"
        actual, wanted = self.turned(shape), self.part_shape
        if actual == wanted or (self.reshape and math.prod(actual) == math.prod(wanted)):
            return None
        where = " in each layer" if self.depth else ""
        turned = f", or {list(actual)} transposed" if self.transpose else ""
        return (
            f"`{self.path}` has the shape {list(wanted)}{where}, and `{name}` {list(shape)}{turned}"
        )


def origins(tree: TreeType, names: Names, available: Collection[str] = ()) -> list[LeafSource]:
    """The origin of each leaf, under the map `names`, spelt as among the `available` tensors."""
    shapes = {column.path: column.type.extents for column in Layout.of(tree).columns}
    rules = _read_rules(names, shapes, tree)
    sources = []
    for path, shape in shapes.items():
        rule = rules.get(path, _Rule(path))
        listed, depth = _layers(path, shape, rule.source)
        own = tuple(_spelling(name, available) for name in listed)
        sources.append(LeafSource(path, shape, own, depth, rule.transpose, rule.reshape))
    return sources


def rule_of(names: Sequence[str], counts: Sequence[int]) -> str | list[Any]:
    """What a map says of a leaf whose first axes, of these lengths, run over the tensors."""
    parts = names[0].split(".")
    for k in range(len(parts) if len(counts) == 1 else 0):
        pattern = ".".join([*parts[:k], _LAYER, *parts[k + 1 :]])
        if all(name == pattern.replace(_LAYER, str(n)) for n, name in enumerate(names)):
            return pattern
    return np.array(names, object).reshape(counts).tolist()  # type: ignore[no-any-return]


def _layers(path: str, shape: tuple[int, ...], source: Any) -> tuple[list[str], int]:
    """The tensors' names, and the number of axes that they run over."""
    if isinstance(source, str) and _LAYER not in source:
        return [source], 0
    if not shape:
        what = f"`{_LAYER}`" if isinstance(source, str) else "a list of names"
        raise PreskError(Code.E9005, f"`{path}` is a scalar, so {what} has no axis to run over")
    if isinstance(source, str):
        if shape[0] > MAX_LAYERS:
            message = f"`{path}` has {shape[0]} layers, and `{_LAYER}` may run over {MAX_LAYERS}"
            raise PreskError(Code.E9005, message)
        return [source.replace(_LAYER, str(n)) for n in range(shape[0])], 1
    level, depth = [source], 0
    while depth < len(shape) and level:
        if not all(isinstance(x, list) and len(x) == shape[depth] for x in level):
            break
        level, depth = [name for names in level for name in names], depth + 1
    if not all(isinstance(name, str) for name in level):
        message = f"`{path}` has the shape {list(shape)}, which its list of names does not fit"
        advice = "list one name, or one such list, for each position along the first axis"
        raise PreskError(Code.E9005, message, help=advice)
    return level, depth


def _read_rules(names: Names, paths: Collection[str], tree: TreeType) -> dict[str, _Rule]:
    what, members = "the map", {} if names is None else names
    if isinstance(names, str | os.PathLike):
        what, members = str(names), read_json(names, Code.E9005)
    stated = validate(members, dict[str, Any], what, Code.E9005)
    if strangers := [key for key in stated if key not in paths]:
        raise PreskError(
            Code.E9005,
            f"{what} names {', '.join(f'`{key}`' for key in strangers)}, which `{tree}` lacks",
            notes=[f"the paths are {', '.join(paths)}"],
            help=did_you_mean(strangers[0], paths),
        )
    return {
        path: _Rule(rule)
        if isinstance(rule, str | list)
        else validate(rule, _Rule, f"`{path}` in {what}", Code.E9005)
        for path, rule in stated.items()
    }


def _spelling(name: str, available: Collection[str]) -> str:
    spellings = (name, _BACKBONE + name, name.removeprefix(_BACKBONE))
    return next((spelling for spelling in spellings if spelling in available), name)
