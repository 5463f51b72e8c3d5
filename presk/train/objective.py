"""The function that training minimises: `(params M, [key,] batch…) -> ℝ[]`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from presk.call.dims import Observed, solve
from presk.call.inputs import default_of
from presk.core.entry import Entry, Parameter
from presk.data.matching import BATCH, batch_axis
from presk.diag import Code, PreskError
from presk.types import (
    KEY,
    REAL,
    Axis,
    Element,
    Shape,
    TensorType,
    TreeType,
    TupleType,
    Type,
    leaves,
)

FORM = "an objective is a function `(params M, [key,] batch…) -> ℝ[]`"


@dataclass(frozen=True)
class Objective:
    """The parameters after `batch` have defaults, which training leaves as they are."""

    entry: Entry
    tree: TreeType
    takes_key: bool
    batch: tuple[Parameter, ...]

    @staticmethod
    def of(entry: Entry) -> Objective:
        def refusal(fault: str) -> PreskError:
            return PreskError(Code.E7001, f"`{entry.name}` cannot be trained: {fault}", help=FORM)

        if not entry.parameters or not isinstance(tree := entry.parameters[0].type, TreeType):
            raise refusal("its first parameter is not a module's `params`")
        if entry.result != REAL:
            raise refusal(f"it returns `{entry.result}`")
        rest = list(entry.parameters[1:])
        takes_key = bool(rest) and rest[0].type == KEY
        while rest and rest[-1].default is not None:
            rest.pop()
        batch = tuple(rest[takes_key:])
        if not leaves(TupleType(tuple(each.type for each in batch))):
            raise refusal("it takes no batch")
        for parameter in batch:
            for leaf in leaves(parameter.type):
                ty = leaf.type
                if not isinstance(ty, TensorType) or batch_axis(ty) is None:
                    raise refusal(f"`{parameter.name}` : `{ty}` has no axis named `{BATCH}`")
                if ty.shape.open:
                    raise refusal(f"the leading axes of `{parameter.name}` : `{ty}` are not known")
        return Objective(entry, tree, takes_key, batch)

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
    def _defaults(self) -> list[Any]:
        first = 1 + self.takes_key + len(self.batch)
        return [default_of(self.entry, i) for i in range(first, len(self.entry.parameters))]

    def arguments(self, theta: Any, key: bytes, batch: Any) -> list[Any]:
        parts = [batch] if len(self.batch) == 1 else batch
        return [theta, *[key] * self.takes_key, *parts, *self._defaults]


def batch_axes(batch: Type) -> list[Axis]:
    tensors = [leaf.type for leaf in leaves(batch) if isinstance(leaf.type, TensorType)]
    return [axis for ty in tensors for axis in ty.axes if axis.name == BATCH]


def with_batch_size(batch: Type, dims: Mapping[str, int], size: int) -> dict[str, int]:
    """`dims`, and the dimension that is the length of the type's `batch` axes."""
    types = [TensorType(Element.REAL, Shape((axis,))) for axis in batch_axes(batch)]
    return solve([Observed("the batch", ty, (size,)) for ty in types], dims)


def sample_type(ty: TensorType) -> TensorType:
    """The type of one sample of a tensor of the batch."""
    position = batch_axis(ty)
    return ty.with_axes(tuple(axis for i, axis in enumerate(ty.axes) if i != position))
