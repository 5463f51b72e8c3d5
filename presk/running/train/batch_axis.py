"""What each primitive does along the batch axis, as its types show."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from presk.core import ops
from presk.data.matching import BATCH
from presk.types import Dim, StackType, TensorType, Type

# They put samples side by side, or part them again, and leave each as it is.
_REGROUPING = (ops.Merge, ops.Split, ops.Concat, ops.Leaves, ops.FromLeaves)


class Action(Enum):
    KEEPS = auto()  # Each sample's part of the result comes from that sample.
    MIXES = auto()  # The result still has a batch axis, whose samples have met.
    ADDS = auto()  # The result is a sum or a mean over the samples.
    ENDS = auto()  # The result has no batch axis, and is no such sum.


@dataclass(frozen=True)
class BatchAxis:
    """The types that it is asked about are in the entry's dimensions."""

    length: Dim
    # Whether the length is in dimensions that size nothing else, and so marks the axis everywhere.
    is_free: bool

    def marked(self, ty: Type) -> list[int]:
        """The axes, from the end, that the type alone shows to run over samples."""
        if isinstance(ty, StackType):
            return self.marked(ty.layer)
        axes = ty.axes if isinstance(ty, TensorType) else ()
        return [
            k - len(axes)
            for k, axis in enumerate(axes)
            if (
                not set(axis.length.variables).isdisjoint(self.length.variables)
                if self.is_free
                else axis.name in (BATCH, f"{BATCH}2")
            )
        ]

    def action(self, op: ops.Primitive, operands: Sequence[Type | None], result: Type) -> Action:
        """An operand that holds no samples is `None`."""
        places = [self._places(ty) for ty in operands]
        is_along, marked = _is_along(op, operands, places), self.marked(result)
        is_regrouped = isinstance(op, _REGROUPING)
        if len(marked) > 1 or (marked and is_along and not is_regrouped):
            return Action.MIXES
        is_scalar = isinstance(result, TensorType) and not result.axes
        if marked or is_regrouped or not (self.is_free or is_scalar or is_along):
            return Action.KEEPS
        adds = isinstance(op, ops.Sum | ops.Dot | ops.Ein | ops.ScatterAdd)
        return Action.ADDS if adds else Action.ENDS

    def _places(self, ty: Type | None) -> list[int]:
        """A function may have renamed the axis, which then has only its length to show for it."""
        if not isinstance(ty, TensorType):
            return []
        alike = [k - len(ty.axes) for k, length in enumerate(ty.lengths) if length == self.length]
        return self.marked(ty) or alike[:1]


def _is_along(op: ops.Primitive, operands: Sequence[Type | None], places: list[list[int]]) -> bool:
    """Whether the axis that the operation works along is the batch's."""
    if isinstance(op, ops.Ein):
        closed = op.closed(operands)
        pairs = zip(closed.inputs, places, strict=True)
        return any(names[k] not in closed.output for names, own in pairs for k in own)
    if isinstance(op, ops.LogSoftmax):
        return not set(op.axes).isdisjoint(places[0])
    if isinstance(op, ops.Dot):
        right = operands[1]
        return -1 in places[0] or (isinstance(right, TensorType) and -len(right.axes) in places[1])
    return getattr(op, "axis", None) in places[0]
