"""Importing another program's weights into a parameter tree. No value is ever rounded."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from presk.data.decimals import listed
from presk.data.files import StrPath
from presk.data.keys import seed_key
from presk.data.listeners import Note, Progress, ignore
from presk.data.reals import convert
from presk.data.sources import Source, Tensor, open_source
from presk.data.sources.tensor import same_reals
from presk.data.synthesize import initial_leaves
from presk.data.weight_maps import LeafSource, Names, origins
from presk.data.weights import write_leaves
from presk.diag import Code, PreskError
from presk.types import TreeType, unflatten
from presk.types.formats import ENCODINGS, Format, join

Missing = Literal["error", "init"]

# The manual promises that F16 becomes `f32`, unless an encoding is asked for.
_ENCODINGS = {format.name: format for format in ENCODINGS} | {"F16": Format.F32}
# GPT-2 checkpoints store each layer's causal mask, which is no parameter.
_MASK_BUFFER = re.compile(r"(.*\.)?attn\.(masked_)?bias")
_TIED_HEAD = "lm_head.weight"


@dataclass(frozen=True)
class Leftovers:
    """The tensors of the source that no leaf uses, and the paths that were initialised instead."""

    unused: tuple[str, ...]
    initialized: tuple[str, ...]

    @property
    def remarks(self) -> list[str]:
        """What to tell the user."""
        lists = (
            ("tensors of the source that are not used", self.unused),
            ("parameters that the source lacks, which are initialised", self.initialized),
        )
        return [f"{what}: {', '.join(names)}" for what, names in lists if names]


@dataclass(frozen=True)
class _Import:
    """A source that was checked to fit a tree. `initial` has the leaves that it lacks."""

    tensors: Mapping[str, Tensor]
    origins: Sequence[LeafSource]
    initial: Mapping[str, NDArray[np.float64]]

    def encoding(self, origin: LeafSource) -> Format:
        """The narrowest encoding that holds the type of each of a leaf's tensors."""
        if origin.path in self.initial:
            return Format.F64
        own = [_ENCODINGS[self.tensors[name].element] for name in origin.names]
        return join(own or [Format.F64])

    def parts(self, origin: LeafSource) -> Iterator[NDArray[Any]]:
        """A leaf, whole or slice by slice along its first axis."""
        if origin.path in self.initial:
            yield self.initial[origin.path]
            return
        encoding, shape = self.encoding(origin), origin.shape[bool(origin.depth) :]
        each = math.prod(origin.shape[1 : origin.depth])

        def load(name: str) -> NDArray[Any]:
            tensor = convert(self.tensors[name].load(), encoding)
            turned = tensor.swapaxes(-1, -2) if origin.transpose else tensor
            return np.ascontiguousarray(turned).reshape(origin.part_shape)

        for first in range(0, len(origin.names), each or 1):
            own = [*map(load, origin.names[first : first + each])]
            yield (np.stack(own) if each > 1 else own[0]).reshape(shape)

    def leaf(self, origin: LeafSource) -> NDArray[Any]:
        if not origin.depth or origin.path in self.initial:
            return next(self.parts(origin))
        stacked = np.empty(origin.shape, self.encoding(origin).numpy)
        for layer, part in enumerate(self.parts(origin)):
            stacked[layer] = part
        return stacked

    def leftovers(self) -> Leftovers:
        unused = _unused(self.tensors, self.origins)
        used = (self.tensors.get(name) for origin in self.origins for name in origin.names)
        if _TIED_HEAD in unused and any(
            same_reals(self.tensors[_TIED_HEAD], tensor) for tensor in filter(None, used)
        ):
            unused.remove(_TIED_HEAD)
        return Leftovers(tuple(unused), tuple(self.initial))


def import_tree(
    tree: TreeType,
    source: Source,
    names: Names = None,
    missing: Missing = "error",
    *,
    seed: int = 0,
) -> tuple[Any, Leftovers]:
    """The value of a tree with constant lengths: new arrays, each in its own encoding.

    Under `missing="init"` a leaf that the source lacks is as training at `seed` would start it.
    """
    plan = _plan(tree, source, names, missing, seed)
    return unflatten(tree, [plan.leaf(origin) for origin in plan.origins]), plan.leftovers()


def import_leaves(tree: TreeType, source: Source, note: Note) -> Iterator[NDArray[Any]]:
    """The leaves of a source whose tensors are named by their paths, one at a time."""
    plan = _plan(tree, source, None, "error", 0)
    for remark in plan.leftovers().remarks:
        note(remark)
    return map(plan.leaf, plan.origins)


def import_file(
    path: StrPath,
    tree: TreeType,
    source: Source,
    names: Names = None,
    encoding: Format | None = None,
    progress: Progress = ignore,
) -> Leftovers:
    """Write a weights file, holding one tensor of the source at a time."""
    plan = _plan(tree, source, names, "error", 0)
    encodings = [plan.encoding(origin) if encoding is None else encoding for origin in plan.origins]
    leftovers = plan.leftovers()
    write_leaves(path, tree, map(plan.parts, plan.origins), encodings, progress)
    return leftovers


def _plan(tree: TreeType, source: Source, names: Names, missing: Missing, seed: int) -> _Import:
    if missing not in ("error", "init"):
        raise PreskError(None, f'`missing` is "error" or "init", not {missing!r}')
    tensors = open_source(source)
    sources = origins(tree, names, tensors)
    lacking = [
        origin.path
        for origin in sources
        if missing == "init" and not any(name in tensors for name in origin.names)
    ]
    faults = [_fault(origin, tensors) for origin in sources if origin.path not in lacking]
    if any(faults):
        what = "the mapping" if isinstance(source, Mapping) else source
        raise PreskError(
            Code.E9005,
            f"{what} does not fit `{tree}`: {'; '.join(filter(None, faults))}",
            notes=Leftovers(tuple(_unused(tensors, sources)), ()).remarks,
            help="a weight map renames, transposes and reshapes tensors",
        )
    initial = initial_leaves(tree, seed_key(seed), lacking) if lacking else {}
    return _Import(tensors, sources, initial)


def _fault(origin: LeafSource, tensors: Mapping[str, Tensor]) -> str | None:
    if absent := [name for name in origin.names if name not in tensors]:
        return f"`{origin.path}` lacks the tensor {listed([f'`{name}`' for name in absent])}"
    for name in origin.names:
        if (element := tensors[name].element) not in _ENCODINGS:
            return f"`{origin.path}` needs F64, F32, F16 or BF16, and `{name}` holds {element}"
        if misfit := origin.misfit(name, tensors[name].shape):
            return misfit
    return None


def _unused(tensors: Mapping[str, Tensor], sources: Sequence[LeafSource]) -> list[str]:
    used = {name for origin in sources for name in origin.names}
    return [name for name in tensors if name not in used and not _MASK_BUFFER.fullmatch(name)]
