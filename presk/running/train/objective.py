"""The function that training minimises: `(params M, [key,] batch…) -> ℝ[]`, or with metrics."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from presk.core.entry import Entry
from presk.data.matching import BATCH, batch_axis
from presk.diag import Code, PreskError
from presk.language.front.blocks import fits
from presk.running.call.dims import Observed, dimensions_of, solve
from presk.running.call.inputs import default_of
from presk.running.call.values import tensors_of
from presk.types import Axis, Binding, Element, Shape, TensorType, TupleType, Type, leaves

FORM = "an objective is a function `(params M, [key,] batch…) -> ℝ[]`, or gives (loss, metrics)"


@dataclass(frozen=True)
class Objective(fits.ObjectiveParts):
    entry: Entry

    @staticmethod
    def of(entry: Entry) -> Objective:
        try:
            return Objective(**vars(fits.objective_parts(entry)), entry=entry)
        except fits.Misfit as misfit:
            message = f"`{entry.name}` cannot be trained: {misfit}"
            raise PreskError(Code.E7001, message, help=FORM) from None

    @cached_property
    def batch_type(self) -> Type:
        """Several parameters count as one tuple."""
        types = tuple(parameter.type for parameter in self.batch)
        return types[0] if len(types) == 1 else TupleType(types)

    @cached_property
    def tensors(self) -> list[TensorType]:
        return [leaf.type for leaf in leaves(self.batch_type) if isinstance(leaf.type, TensorType)]

    @cached_property
    def batch_axes(self) -> list[Axis]:
        return batch_axes(self.batch_type)

    @cached_property
    def has_samples(self) -> bool:
        """Whether each tensor has a `batch` axis, so that batches can be made and cut."""
        return all(batch_axis(ty) is not None for ty in self.tensors)

    def require_samples(self, purpose: str, advice: str) -> None:
        for name, ty in (x for p in self.batch for x in tensors_of(p.type, p.name)):
            if batch_axis(ty) is None:
                message = f"`{name}` : `{ty}` has no axis named `{BATCH}`, which {purpose}"
                raise PreskError(Code.E7001, message, help=advice)

    @property
    def metric_count(self) -> int:
        return len(leaves(self.entry.result)) - 1

    @cached_property
    def own_dimensions(self) -> set[str]:
        """Those of the batch's length that size nothing else."""
        others = dimensions_of(TupleType((self.tree, *map(sample_type, self.tensors))))
        return {var.name for axis in self.batch_axes for var in axis.length.variables} - {*others}

    @cached_property
    def defaults(self) -> list[Any]:
        first = 1 + self.takes_key + len(self.batch)
        return [default_of(self.entry, i) for i in range(first, len(self.entry.parameters))]

    def arguments(self, theta: Any, key: bytes, batch: Any) -> list[Any]:
        parts = [batch] if len(self.batch) == 1 else batch
        return [theta, *[key] * self.takes_key, *parts, *self.defaults]


def batch_axes(batch: Type) -> list[Axis]:
    tensors = [leaf.type for leaf in leaves(batch) if isinstance(leaf.type, TensorType)]
    return [axis for ty in tensors for axis in ty.axes if axis.name == BATCH]


def with_batch_size(batch: Type, dims: Mapping[str, int], size: int) -> dict[str, int]:
    """`dims`, and the dimension that is the length of the type's `batch` axes."""
    types = [TensorType(Element.REAL, Shape((axis,))) for axis in batch_axes(batch)]
    return solve([Observed("the batch", ty, (size,)) for ty in types], dims)


def with_shard_size(
    objective: Objective, dims: Mapping[str, int], size: int, replicas: int
) -> dict[str, int]:
    """The same for one of the shards of a batch. A given length counts the whole batch."""
    if size % replicas:
        message = f"a batch of {size} cannot be cut into {replicas} equal shards"
        raise PreskError(None, message, help="make the batch a multiple of the replicas")
    if replicas == 1:
        return with_batch_size(objective.batch_type, dims, size)
    shard, own = size // replicas, objective.own_dimensions
    kept = {name: n for name, n in dims.items() if name not in own}
    length = Binding.numbers(kept).dim(objective.batch_axes[0].length)
    if length.is_constant and length.constant != shard:
        raise PreskError(
            None,
            f"`{objective.entry.name}` takes {length} samples at a time, and a shard has {shard}",
            help=f"make the `batch` axis a `dim`, or use a batch of {int(length) * replicas}",
        )
    of_shard = with_batch_size(objective.batch_type, kept, shard)
    if own <= dims.keys() and of_shard != dims:
        with_batch_size(objective.batch_type, dims, size)
    return of_shard


def sample_type(ty: TensorType) -> TensorType:
    """The type of one sample of a tensor of the batch."""
    position = batch_axis(ty)
    return ty.with_axes(tuple(axis for i, axis in enumerate(ty.axes) if i != position))
