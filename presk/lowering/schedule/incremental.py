"""The key-value cache, derived from the graph of a causal function.

The derived graph takes only the newest tokens. It computes their rows, appends those that a pair
value (see `causal.py`) reads as keys to a cache, and reads all earlier ones from there. Every
operation and rounding stays, and the terms left out are the mask's zeros, so no bit changes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from presk.diag.verifying import verified
from presk.lowering.graph import indexing
from presk.lowering.graph.graph import Graph, Loop, Node, Origin, needed
from presk.lowering.graph.indexing import Affine, Sizes, axes_read
from presk.lowering.graph.operations import (
    Append,
    Carry,
    Contract,
    Final,
    Host,
    Input,
    Operation,
    Positions,
    Reduction,
    Stacked,
    View,
)
from presk.lowering.graph.trace import Trace
from presk.lowering.schedule.causal import ContextAxis, NotCausal
from presk.types.polynomial import Polynomial, Size, variable

__all__ = ["CAPACITY", "NEW", "NotCausal", "incremental"]

# The dimensions that the derived graph adds. No name in a program has a prime.
NEW, CAPACITY = "new'", "capacity'"


@verified(Trace.faults)
def incremental(traced: Trace, context: int, length: str) -> Trace:
    """The trace whose input number `context` has `NEW` tokens, the last of `length` in all.

    The caches, with room for `CAPACITY` tokens, are further inputs, which a call updates.
    """
    return _Derivation(traced, context, length).trace()


@dataclass(frozen=True)
class _Rows:
    start: Size
    count: Size


class _Derivation:
    def __init__(self, traced: Trace, context: int, length: str) -> None:
        self.old, self.context, self.along = traced, traced.inputs[context], ContextAxis(length)
        self.length = variable(length)
        self.new = _Rows(self.length - variable(NEW), variable(NEW))
        self.outputs = [x for x in traced.outputs if isinstance(x, Node)]
        self.nodes = needed([*self.outputs, *(x for x in traced.inputs if isinstance(x, Node))])
        self.last_only = self.along.read_only_at_the_end(self.nodes)
        self.graph = Graph()
        self.loops: dict[Loop, Loop] = {}
        self.varying: set[Node] = set()
        self.made: dict[tuple[Node, int | None], Node] = {}
        self.appended: dict[tuple[Node, Sizes, indexing.IndexMap], Node] = {}
        self.caches: list[Node] = []

    def trace(self) -> Trace:
        for node in self.nodes:
            grows = any(self.along.mentions(n) for n in node.shape)
            # A carry that is fixed at first is taken to vary, as it nearly always comes to.
            if grows or isinstance(node.op, Carry) or not self.varying.isdisjoint(node.args):
                self.varying.add(node)
            axes = self.along.axes(node)
            if len(axes) < 2:
                self.at(node, axes[0] if axes else None)
        for node in self.outputs:
            if self.along.axes(node):
                raise NotCausal(node.origin, "the result has a value for every position")

        def derived(x: Node) -> Node:
            return self.made[x, next(iter(self.along.axes(x)), None)]

        inputs = (derived(x) if isinstance(x, Node) else x for x in self.old.inputs)
        outputs = tuple(derived(x) if isinstance(x, Node) else x for x in self.old.outputs)
        stored = frozenset(
            new.base for (old, _), new in self.made.items() if old in self.old.stored
        )
        return replace(self.old, inputs=(*inputs, *self.caches), outputs=outputs, stored=stored)

    def rows(self, node: Node) -> _Rows:
        return _Rows(self.length - 1, 1) if node in self.last_only else self.new

    def at(self, node: Node, axis: int | None, rows: _Rows | None = None) -> Node:
        """The node with only these rows of one axis, by default those that are computed of it."""
        if (node, axis) not in self.made:
            self.made[node, axis] = self._derive(node, axis)
        made, own = self.made[node, axis], self.rows(node)
        if axis is None or rows in (None, own):
            return made
        assert rows is not None
        index = list(indexing.identity(len(node.shape)))
        index[axis] = indexing.axis(axis, rows.start - own.start)
        return self.graph.view(made, _with(node.shape, axis, rows.count), tuple(index))

    def _derive(self, node: Node, axis: int | None) -> Node:
        rows = self.rows(node)
        shape = node.shape if axis is None else _with(node.shape, axis, rows.count)
        op, args = node.op, node.args
        match node.op:
            case View():
                return self._view(node, axis, shape)
            case Positions() if axis is not None:
                return self.graph.view(self._whole(node), shape, (indexing.axis(0, rows.start),))
            case Input() if axis is not None and node is not self.context:
                raise NotCausal(node.origin, "an argument besides the context has its length")
            case Host(number) if self._is_the_length(self.old.scalars[number]):
                raise NotCausal(node.origin, "it uses the context's length as a number")
            case Carry(loop, number):
                op = Carry(self._loop(loop), number)
            case Final(loop):
                op = Final(self._closed(loop))
            case Stacked(loop):
                op = Stacked(self._closed(loop))
            case Contract() | Reduction():
                self.along.check_reduction(node, axis)
        inner = self.along.operand_axis(node, axis)
        operands = [self.at(arg, inner if self.along.axes(arg) else None, rows) for arg in args]
        return self._like(node, op, operands, shape)

    def _is_the_length(self, scalar: object) -> bool:
        return isinstance(scalar, Polynomial) and self.along.mentions(scalar)

    def _like(self, node: Node, op: Operation, args: Sequence[Node], shape: Sizes) -> Node:
        self.graph.origin = node.origin
        return self.graph.node(op, args, shape, node.dtype)

    def _whole(self, positions: Node) -> Node:
        return self._like(positions, Positions(), (), positions.shape)

    def _loop(self, old: Loop) -> Loop:
        if old not in self.loops:
            parent = old.parent and self._loop(old.parent)
            self.loops[old] = Loop(old.index, old.count, old.reverse, parent, old.has_layers)
            self.graph.loops.append(self.loops[old])
        return self.loops[old]

    def _closed(self, old: Loop) -> Loop:
        loop = self._loop(old)
        for carry, following in old.following.items():
            axis = next(iter(self.along.axes(carry)), None)
            if (carry, axis) in self.made:
                loop.following[self.made[carry, axis]] = self.at(following, axis, self.new)
        return loop

    def _view(self, node: Node, axis: int | None, shape: Sizes) -> Node:
        base, index, rows = node.base, list(node.index), self.rows(node)
        graph, grown = self.graph, self.along.axes(base)
        if node.loop:
            self._loop(node.loop)
        if axis is None and grown and grown == [self.along.last_axis(node)]:
            index[grown[0]] = Affine()
            return graph.view(
                self.at(base, grown[0], _Rows(self.length - 1, 1)), shape, tuple(index)
            )
        plain = [index[k].plain for k in grown]
        if (
            None in plain
            or len(set(plain)) < len(plain)
            or any(self.along.mentions(x.start) for x in index)
        ):
            raise NotCausal(node.origin, "it reads positions other than its own")
        if axis is not None and axis in plain:
            return graph.view(self.at(base, grown[plain.index(axis)], rows), shape, node.index)
        if axis is not None and not grown and base in self.varying:
            raise NotCausal(node.origin, "it gives every position a value of the whole context")
        if grown and not isinstance(base.op, Positions):
            return self._keys(node, shape)
        if axis is not None:
            moved = list(indexing.identity(len(shape)))
            moved[axis] = indexing.axis(axis, rows.start)
            index = list(indexing.compose(node.index, tuple(moved)))
        return graph.view(self._whole(base) if grown else self.at(base, None), shape, tuple(index))

    def _keys(self, node: Node, shape: Sizes) -> Node:
        """A view of a row value at all the positions so far. Only what it reads is kept."""
        graph, base = self.graph, node.base
        if len(self.along.axes(base)) > 1:
            raise NotCausal(node.origin, "it reads a pair of positions that are both earlier")
        source = base.args[0] if base.is_widening else base
        read = sorted(axes_read(node.index))
        # A product's summed axis comes last, and it reads fastest along its columns, just before.
        read[-2:] = reversed(read[-2:])
        kept = tuple(node.shape[k] for k in read)
        spread = tuple(
            indexing.axis(read.index(k)) if k in read else Affine() for k in range(len(shape))
        )
        index = indexing.compose(node.index, spread)
        if (source, kept, index) not in self.appended:
            along = self.along.axes(source)[0]
            axis = index[along].plain
            assert axis is not None
            rows = graph.view(
                self.at(source, along, self.new), _with(kept, axis, self.new.count), index
            )
            self.appended[source, kept, index] = self._append(rows, axis, kept, node.origin)
        whole = graph.convert(self.appended[source, kept, index], node.dtype)
        return graph.view(whole, shape, tuple(map(indexing.axis, read)))

    def _append(self, rows: Node, axis: int, shape: Sizes, origin: Origin) -> Node:
        loops: list[Loop] = []
        while loop := (loops[0].parent if loops else rows.loop):
            loops.insert(0, loop)
        room = (*(loop.count for loop in loops), *_with(shape, axis, variable(CAPACITY)))
        self.graph.origin = origin
        number = len(self.old.inputs) + len(self.caches)
        self.caches.append(self.graph.node(Input(number), (), room, rows.dtype))
        layer = (
            *(Affine((), variable(loop.index)) for loop in loops),
            *indexing.identity(len(shape)),
        )
        cache = self.graph.view(self.caches[-1], shape, layer)
        return self.graph.node(Append(axis), [cache, rows], shape, rows.dtype)


def _with(shape: Sizes, axis: int, length: Size) -> Sizes:
    return (*shape[:axis], length, *shape[axis + 1 :])
