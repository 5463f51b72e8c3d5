"""Weight maps: which tensors of a source make up each leaf of a parameter tree."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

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
    source: str = field(name="from")
    transpose: bool = False
    reshape: bool = False


@dataclass(frozen=True)
class LeafSource:
    """Where the leaf `path`, of `shape`, comes from: one tensor, or if `layered` one per layer."""

    path: str
    shape: tuple[int, ...]
    names: tuple[str, ...]
    layered: bool
    transpose: bool
    reshape: bool

    @property
    def part_shape(self) -> tuple[int, ...]:
        """The shape that each tensor fills."""
        return self.shape[1:] if self.layered else self.shape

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
        where = " in each layer" if self.layered else ""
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
        layered = _LAYER in rule.source
        if layered and not shape:
            raise PreskError(
                Code.E9005, f"`{path}` is a scalar, so `{_LAYER}` has no axis to run over"
            )
        if layered and shape[0] > MAX_LAYERS:
            message = f"`{path}` has {shape[0]} layers, and `{_LAYER}` may run over {MAX_LAYERS}"
            raise PreskError(Code.E9005, message)
        layers = range(shape[0] if layered else 1)
        own = tuple(_spelling(rule.source.replace(_LAYER, str(n)), available) for n in layers)
        sources.append(LeafSource(path, shape, own, layered, rule.transpose, rule.reshape))
    return sources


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
        if isinstance(rule, str)
        else validate(rule, _Rule, f"`{path}` in {what}", Code.E9005)
        for path, rule in stated.items()
    }


def _spelling(name: str, available: Collection[str]) -> str:
    spellings = (name, _BACKBONE + name, name.removeprefix(_BACKBONE))
    return next((spelling for spelling in spellings if spelling in available), name)
