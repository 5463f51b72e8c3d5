"""The values and accesses of one stage, with all that has no memory inlined."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from presk.core.algebra import Scalar
from presk.lowering.graph import indexing
from presk.lowering.graph.expressions import Compute, Literal, Load, Value
from presk.lowering.graph.graph import Node, Origin
from presk.lowering.graph.indexing import Affine, IndexMap, Sizes, compose, identity
from presk.lowering.graph.operations import Concat, Constant, Gather, Positions
from presk.lowering.schedule.buffers import Access, AxisOrder
from presk.lowering.schedule.gathered import is_flip
from presk.lowering.schedule.ir import Effect
from presk.lowering.schedule.materialize import padded
from presk.lowering.schedule.stages import Stage
from presk.types.formats import Format
from presk.types.polynomial import Size, terms_of


class Body:
    def __init__(self, homes: dict[Node, Access], target: Access) -> None:
        self.homes = homes
        self.accesses = [target]
        self.values: dict[Value, int] = {}
        self.origins: dict[Origin, None] = {}
        self.known: dict[tuple[Node, IndexMap], int] = {}
        self.extents: Sizes = ()

    @property
    def rank(self) -> int:
        return len(self.extents)

    def access(self, access: Access) -> int:
        if access not in self.accesses[1:]:
            self.accesses.append(access)
        return self.accesses.index(access, 1)

    def add(self, value: Value) -> int:
        return self.values.setdefault(value, len(self.values))

    def memory(self, node: Node, index: IndexMap, reach: Size = 1) -> int:
        access = self.homes[node.base].through(compose(node.index, index))
        return self.access(replace(access, reach=reach))

    def value(self, node: Node, index: IndexMap) -> int:
        if (node, index) not in self.known:
            if node.base in self.homes:
                number = self.add(Load(node.dtype, self.memory(node, index)))
            else:
                number = self.computed(node.base, compose(node.index, index))
            self.known[node, index] = number
        return self.known[node, index]

    def computed(self, node: Node, index: IndexMap) -> int:
        if isinstance(node.op, Constant):
            return self.add(Literal(node.dtype, node.op.hex))
        if isinstance(node.op, Positions):
            return self.add(Load(node.dtype, self.access(Access(None, index))))
        self.origins[node.origin] = None
        if isinstance(node.op, Scalar):
            args = tuple(self.value(arg, index) for arg in node.args)
            return self.add(Compute(node.dtype, node.op, args))
        if isinstance(node.op, Concat):
            return self.framed(node, index, None)
        assert isinstance(node.op, Gather)
        table, rows = node.args
        if is_flip(node):
            mirrored = (*index, *compose(rows.index, index))
            return self.add(Load(node.dtype, self.memory(table, mirrored)))
        operand = self.memory(table, (*index, indexing.axis(self.rank)), table.shape[-1])
        return self.add(Load(node.dtype, operand, self.value(rows, index)))

    def framed(self, node: Node, index: IndexMap, guard: int | None) -> int:
        """A padded tensor that has no memory: its inner part is read only where that exists."""
        if node.base in self.homes:
            return self.add(Load(node.dtype, self.memory(node, index), guard=guard))
        node, index = node.base, compose(node.index, index)
        padding = padded(node)
        assert padding is not None
        inner, fill, axis, start = padding
        position = index[axis]._replace(start=index[axis].start - start)
        inside = self.within(position, inner.shape[axis])
        index = (*index[:axis], position, *index[axis + 1 :])
        value = self.framed(inner, index, self.both(guard, inside))
        if inside is None:
            return value
        outside = self.value(fill, (Affine(),) * len(index))
        return self.add(Compute(node.dtype, Scalar.SELECT, (inside, value, outside)))

    def within(self, position: Affine, length: Size) -> int | None:
        """The mask 0 ≤ position < length, without a bound that holds all over the nest."""
        least = most = position.start
        for axis, step in position.steps:
            span = step * (self.extents[axis] - 1)
            least, most = (least, most + span) if _is_natural(step) else (least + span, most)
        zero = self.add(Literal(Format.I64, (0.0).hex()))

        def counter(shift: Size) -> int:
            shifted = position._replace(start=position.start - shift)
            return self.add(Load(Format.I64, self.access(Access(None, (shifted,)))))

        lower = upper = None
        if not _is_natural(least):
            lower = self.add(Compute(Format.I64, Scalar.LE, (zero, counter(0))))
        if not _is_natural(length - 1 - most):
            upper = self.add(Compute(Format.I64, Scalar.LT, (counter(length), zero)))
        return self.both(lower, upper)

    def both(self, first: int | None, second: int | None) -> int | None:
        if first is None or second is None:
            return second if first is None else first
        return self.add(Compute(Format.I64, Scalar.AND, (first, second)))

    def storing(self, node: Node, compute: Callable[[Node, IndexMap], int]) -> Stage:
        self.extents = node.shape
        result = compute(node, identity(self.rank))
        return self.finish(
            node, Effect.STORE, node.shape, self.accesses[0].order(self.rank), (), [result]
        )

    def terms(self, node: Node) -> list[int]:
        self.extents = node.args[0].shape
        return [self.value(arg, identity(self.rank)) for arg in node.args]

    def finish(
        self,
        node: Node,
        effect: Effect,
        extents: Sizes,
        order: Sequence[int],
        summed: AxisOrder = (),
        results: Sequence[int] = (),
    ) -> Stage:
        origins = (node.origin, *(origin for origin in self.origins if origin != node.origin))
        accesses, values = tuple(self.accesses), tuple(self.values)
        # A routine and a sum keep their loop even when it has one step.
        order = tuple(axis for axis in order if extents[axis] != 1 or axis in summed)
        return Stage(effect, extents, order, summed, accesses, values, tuple(results), origins)


def _is_natural(size: Size) -> bool:
    """Whether it is at least 0 for all dimensions."""
    return all(k >= 0 for _, k in terms_of(size))
