"""An entry on the reference interpreter, which runs on the parameters as they are stored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from presk.backends.arguments import stored
from presk.backends.exact import Reference
from presk.core.defined import check_defined
from presk.core.ir import Core
from presk.data.compressed import expanded
from presk.data.reals import widen
from presk.diag.limits import deep_stack
from presk.lowering.realize.parameters import leaf_formats
from presk.lowering.realize.reach import Reach
from presk.lowering.realize.realization import Realization
from presk.types import TreeType, flatten, leaves, unflatten


class Exact:
    """`written` is the program before `--opt`, which may drop an operation that is undefined."""

    def __init__(self, reference: Reference, written: Core, realization: Realization) -> None:
        self._reference, self._core, self._entry = reference, written, reference.entry
        self._named = {*realization.params, *realization.quant}
        self._storage = leaf_formats(realization, reference.entry)
        self._reach = Reach(realization)
        self._defined: set[tuple[tuple[str, int], ...]] = set()

    def prepare(self, position: int, value: Any) -> Any:
        ty = self._entry.parameters[position].type
        found = flatten(ty, self._at_rest(position, value))
        return unflatten(ty, [x.copy() if isinstance(x, np.ndarray) else x for x in found])

    def _at_rest(self, position: int, value: Any) -> Any:
        ty = self._entry.parameters[position].type
        if isinstance(ty, TreeType):
            value = unflatten(ty, map(expanded, flatten(ty, value)))
        if position or not self._named:
            return value
        found = zip(leaves(ty), flatten(ty, value), self._storage[0], strict=True)
        return unflatten(
            ty,
            [
                widen(stored(x, how, leaf.path)) if leaf.path in self._named else x
                for leaf, x, how in found
            ],
        )

    def __call__(self, args: Sequence[Any], dims: Mapping[str, int], out: Any = None) -> Any:
        if (key := tuple(dims.items())) not in self._defined:
            check_defined(self._core, self._entry, dims)
            self._reach.check(dims)
            self._defined.add(key)
        with deep_stack():
            return self._reference([self._at_rest(*each) for each in enumerate(args)], dims)
