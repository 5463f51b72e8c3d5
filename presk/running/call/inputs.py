"""The arguments that a seed stands for."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from presk.core.entry import Entry
from presk.data.keys import seed_key, split
from presk.data.room import require_bytes
from presk.data.synthesize import synthesize
from presk.running.call.dims import closed
from presk.types import REAL, TensorType, Type, leaves

BYTES_PER_ELEMENT = 8


def synthesize_arguments(
    entry: Entry, dims: Mapping[str, int], seed: int, skip: Collection[int] = ()
) -> dict[int, Any]:
    """The arguments by position, but for those to skip, whose absence moves no other."""
    types = {
        position: closed(parameter.type, dims, f"`{parameter.name}`")
        for position, parameter in enumerate(entry.parameters)
        if position not in skip
    }
    check_room(types.values(), f"the arguments of `{entry.name}`")
    key = seed_key(seed)
    return {
        position: synthesize(ty, split(key, position), entry.parameters[position].default)
        for position, ty in types.items()
    }


def default_of(entry: Entry, position: int) -> Any:
    """The default of a parameter, as an executable takes it."""
    parameter = entry.parameters[position]
    assert parameter.default is not None
    if parameter.type == REAL:
        return np.array(float(parameter.default))
    return parameter.default


def check_room(types: Iterable[Type], what: str) -> None:
    """Refuse values of closed types that the machine cannot hold, before any is made."""
    tensors = [x.type for ty in types for x in leaves(ty) if isinstance(x.type, TensorType)]
    needed = BYTES_PER_ELEMENT * sum(math.prod(ty.extents) for ty in tensors)
    require_bytes(needed, what, "use smaller dimensions or constants")
