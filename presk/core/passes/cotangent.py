"""The sum of the contributions to one variable's cotangent, kept in parts for as long as it can be.

Reading a field or a slice contributes to that part alone. Placing each in zeros and adding would
cost a pass over the whole value for each part, so the parts are put together once, at the end.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import reduce
from operator import add

from presk.core import ops
from presk.core.builder import Builder
from presk.core.ir import MakeRecord
from presk.core.value import Value
from presk.core.varying import cotangent_type
from presk.types import Dim, StackType, TensorType, TreeType, TupleType, Type


@dataclass
class Cotangent:
    """Contributions to all of a value, to its components, fields or layers, and to its slices."""

    builder: Builder
    type: Type
    wholes: list[Value] = field(default_factory=list)
    parts: dict[int | str, list[Value]] = field(default_factory=dict)
    slices: list[tuple[ops.Slice, Value]] = field(default_factory=list)

    def component(self, index: int) -> Value | None:
        """That of one component of a tuple, if anything contributes to it."""
        terms = [self.builder.project(whole, index) for whole in self.wholes]
        terms += self.parts.get(index, [])
        return reduce(add, terms) if terms else None

    def total(self) -> Value:
        terms = [*self.wholes, *self._joined_slices()]
        if self.parts:
            terms.append(self._joined_parts())
        return reduce(add, terms) if terms else self._zeros(self.type)

    def _zeros(self, ty: Type) -> Value:
        return self.builder.zeros(cotangent_type(ty))

    def _joined_parts(self) -> Value:
        def part(key: int | str, ty: Type) -> Value:
            return reduce(add, self.parts[key]) if key in self.parts else self._zeros(ty)

        match ty := self.type:
            case TupleType(items):
                return self.builder.tuple(*(part(k, item) for k, item in enumerate(items)))
            case TreeType(fields=fields):
                return self.builder.bind(MakeRecord(), ty, *(part(*field) for field in fields))
            case StackType(count, layer):
                layers = (part(k, layer) for k in range(int(count)))
                return self.builder.apply(ops.MakeStack(), *layers)
        raise AssertionError(f"`{ty}` has no parts")

    def _joined_slices(self) -> list[Value]:
        if not self.slices:
            return []
        assert isinstance(self.type, TensorType)
        if tiles := self._tiling(self.type):
            return [self.builder.apply(ops.Concat(self.slices[0][0].axis), *tiles)]
        shape = self.type.shape
        return [dy.then(ops.SliceVjp(shape, op.axis, op.start)) for op, dy in self.slices]

    def _tiling(self, ty: TensorType) -> list[Value] | None:
        """The slices' cotangents in order, if they cover one axis once."""
        axis = self.slices[0][0].axis
        starting = {op.start: (op.stop, dy) for op, dy in self.slices if op.axis == axis}
        tiles, reached = [], Dim(0)
        while reached in starting:
            reached, dy = starting.pop(reached)
            tiles.append(dy)
        covers = reached == ty.lengths[axis] and len(tiles) == len(self.slices)
        return tiles if covers else None
