"""A batch that the caller has made, checked against the objective and cut into shards."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from presk.core.ir import Core
from presk.data.elements import first_true
from presk.data.matching import batch_axis
from presk.diag import Code, PreskError, counted, did_you_mean
from presk.running.call.arrays import Array
from presk.running.call.caller import check_range, index_ranges, observe
from presk.running.call.dims import Observed, complete, dimensions_of, solve, wrong_rank
from presk.running.call.values import listed, reader
from presk.running.train.objective import Objective, with_shard_size
from presk.types import Element, unflatten


@dataclass(frozen=True)
class Batch:
    """`dims` are those of one shard."""

    objective: Objective
    tensors: Sequence[Array]
    dims: dict[str, int]
    shards: int

    @property
    def size(self) -> int:
        """Its samples. Without a `batch` axis it is one."""
        pairs = zip(self.tensors, map(batch_axis, self.objective.tensors), strict=True)
        return next((x.shape[axis] for x, axis in pairs if axis is not None), 1)

    def shard(self, number: int) -> Any:
        """As a value of the batch's type."""
        tensors = self.tensors
        if self.shards > 1:
            pairs = zip(tensors, map(batch_axis, self.objective.tensors), strict=True)
            cut = (np.split(x, self.shards, axis or 0)[number] for x, axis in pairs)
            tensors = list(map(np.ascontiguousarray, cut))
        return unflatten(self.objective.batch_type, tensors)

    def digest(self) -> bytes:
        digest = hashlib.sha256(repr([(x.shape, x.dtype.name) for x in self.tensors]).encode())
        for tensor in self.tensors:
            digest.update(tensor.tobytes())
        return digest.digest()


class BatchReader:
    """The first batch fixes the dimensions of the weights, and those in `steady`."""

    def __init__(
        self,
        core: Core,
        objective: Objective,
        dims: Mapping[str, int],
        shards: int = 1,
        steady: Collection[str] = (),
    ) -> None:
        self._core, self._objective, self._shards = core, objective, shards
        self._fixed, self._steady = dict(dims), {*steady, *dimensions_of(objective.tree)}

    def __call__(self, value: Any) -> Batch:
        """A checked copy, since a loader may fill the same arrays again."""
        objective, tensors = self._objective, _tensors(self._objective, value)
        observed = observe(objective.batch, tuple(x.shape for x in tensors))
        solved = solve(observed, self._fixed) if self._shards == 1 else self._of_shard(observed)
        dims = complete(self._core, objective.entry, solved)
        for place, bound, what in index_ranges(observed, dims):
            check_range(tensors[place], bound, what)
        for tensor, seen in zip(tensors, observed, strict=True):
            if (axis := batch_axis(seen.type)) is not None and not seen.shape[axis]:
                raise PreskError(Code.E7001, f"{seen.what} has no sample")
            if seen.type.element is Element.REAL and not (finite := np.isfinite(tensor)).all():
                at = first_true(~finite)
                fault = f"{seen.what} has {tensor[at]}" + f" at {list(at)}" * bool(at)
                raise PreskError(Code.E7001, f"{fault}, which is not a finite number")
        self._fixed |= {x: n for x, n in dims.items() if x in self._steady or x not in solved}
        return Batch(objective, [x.copy() for x in tensors], dims, self._shards)

    def _of_shard(self, observed: Sequence[Observed]) -> dict[str, int]:
        sizes, shards = [], []
        for tensor in observed:
            if len(tensor.shape) != len(tensor.type.axes):
                raise wrong_rank(tensor)
            shape, axis = list(tensor.shape), batch_axis(tensor.type) or 0
            sizes.append(shape[axis])
            has = f"{tensor.what} has {counted(shape[axis], 'sample')}"
            if shape[axis] != sizes[0]:
                raise PreskError(Code.E7001, f"{has}, and {observed[0].what} has {sizes[0]}")
            if shape[axis] % self._shards:
                message = f"{has}, which cannot be cut into {self._shards} equal shards"
                advice = "make each batch a multiple of the replicas, as `drop_last=True` helps to"
                raise PreskError(Code.E7001, message, help=advice)
            shape[axis] //= self._shards
            shards.append(Observed(f"a shard of {tensor.what}", tensor.type, tuple(shape)))
        return solve(shards, with_shard_size(self._objective, self._fixed, sizes[0], self._shards))


def is_batch(objective: Objective, value: Any) -> bool:
    """Whether it has the parts and the axes of a batch, whatever it holds."""

    def fits(parts: Any, ty: Any) -> bool:
        if not hasattr(ty, "items"):
            return np.ndim(parts) == len(ty.axes)
        is_tuple = isinstance(parts, tuple | list) and len(parts) == len(ty.items)
        return is_tuple and all(map(fits, parts, ty.items))

    try:
        parts = _parts(objective, value)
        return all(fits(part, x.type) for part, x in zip(parts, objective.batch, strict=True))
    except (PreskError, ValueError):
        return isinstance(value, Mapping)


@contextmanager
def naming(place: str) -> Iterator[None]:
    """A refusal in the block starts with this place, such as a step."""
    try:
        yield
    except PreskError as error:
        first, *others = error.found
        first = replace(first, message=f"{place}: {first.message}")
        raise PreskError.of([first, *others]) from error.__cause__


def _tensors(objective: Objective, value: Any) -> list[Array]:
    tensors: list[Array] = []
    for part, parameter in zip(_parts(objective, value), objective.batch, strict=True):
        reader(parameter.type, parameter.name)(part, tensors)
    return tensors


def _parts(objective: Objective, value: Any) -> Sequence[Any]:
    """One for each parameter of the batch."""
    names = [parameter.name for parameter in objective.batch]
    if isinstance(value, Mapping):
        missing = [name for name in names if name not in value]
        unknown = [str(name) for name in value if name not in names]
        faults = [f"lacks {listed(missing)}"] * bool(missing)
        faults += [f"has {listed(unknown)}, which the objective does not take"] * bool(unknown)
        if faults:
            advice = did_you_mean(unknown[0], missing) if unknown else None
            raise PreskError(Code.E7001, f"the batch {' and '.join(faults)}", help=advice)
        return [value[name] for name in names]
    is_sequence = isinstance(value, tuple | list)
    if len(names) == 1:
        # A loader puts even one tensor in a list.
        is_wrapped = is_sequence and len(value) == 1 and len(objective.tensors) == 1
        is_wrapped = is_wrapped and getattr(value[0], "ndim", -1) == len(objective.tensors[0].axes)
        return value if is_wrapped and objective.batch_type in objective.tensors else [value]
    if not is_sequence or len(value) != len(names):
        instead = f"has {len(value)}" if is_sequence else f"is a `{type(value).__name__}`"
        message = f"a batch is a tuple or a dict of {listed(names)}, but this one {instead}"
        raise PreskError(Code.E7001, message)
    return list(value)
