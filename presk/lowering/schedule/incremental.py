"""The key-value cache, derived from the graph of a causal function.

The derived graph takes only the newest tokens. It computes their rows, appends those that a pair
value (see `causal.py`) reads as keys to a cache, and reads all earlier ones from there. Every
operation and rounding stays, and the terms left out are the mask's zeros, so no bit changes.

What depends on a *source* and not on the context, as an encoder's result and the keys of cross
attention do, is *encoded*: a graph of its own computes it once, and the derived one takes it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from presk.diag.verifying import verified
from presk.lowering.graph import indexing
from presk.lowering.graph.graph import Graph, Loop, Node, needed
from presk.lowering.graph.indexing import Affine, IndexMap, Sizes, axes_read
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
from presk.lowering.schedule.causal import ContextAxis, NotCausal, depending
from presk.lowering.schedule.materialize import counts
from presk.types.formats import Format
from presk.types.polynomial import Polynomial, Size, variable

__all__ = ["CAPACITY", "NEW", "NotCausal", "encoding", "incremental"]

# The dimensions that the derived graph adds. No name in a program has a prime.
NEW, CAPACITY = "new'", "capacity'"


@verified(Trace.faults)
def incremental(traced: Trace, context: int, length: str, source: int | None = None) -> Trace:
    """The trace whose input number `context` has `NEW` tokens, the last of `length` in all.

    The caches, with room for `CAPACITY` tokens, are further inputs, which a call updates. Between
    them are the results of `encoding`, in their order.
    """
    return Derivation(traced, context, length, source).trace()


@verified(Trace.faults)
def encoding(traced: Trace, context: int, length: str, source: int | None) -> Trace:
    """The trace of all that `incremental`'s takes from the input number `source`."""
    derivation = Derivation(traced, context, length, source)
    derivation.trace()
    graph, outputs = Graph(after=derivation.nodes[-1].id), []
    for node, shape, index in derivation.saved:
        graph.origin, graph.loops = node.origin, derivation.old_loops
        outputs.append(graph.view(node, shape, index))
        while loop := (x := outputs[-1]).loop:
            outputs[-1] = graph.node(Stacked(loop), [x], (loop.count, *x.shape), x.dtype)
    return replace(traced, outputs=tuple(outputs))


@dataclass(frozen=True)
class Rows:
    start: Size
    count: Size


class _Kept(NamedTuple):
    """A view of a node of the original graph, as it is held between calls."""

    node: Node
    shape: Sizes
    reading: IndexMap


def _kept(view: Node) -> tuple[_Kept, IndexMap]:
    """Only what the view reads, and how it reads that."""
    base, read = view.base, sorted(axes_read(view.index))
    # A product's summed axis comes last, and it reads fastest along its columns, just before.
    read[-2:] = reversed(read[-2:])
    spread = tuple(
        indexing.axis(read.index(k)) if k in read else Affine() for k in range(len(view.shape))
    )
    narrow = base.args[0] if base.is_widening else base
    kept = _Kept(narrow, tuple(view.shape[k] for k in read), indexing.compose(view.index, spread))
    return kept, tuple(map(indexing.axis, read))


def _around(node: Node) -> list[Loop]:
    """The loops that change the node, from the outermost."""
    loops: list[Loop] = []
    while loop := (loops[0].parent if loops else node.loop):
        loops.insert(0, loop)
    return loops


def with_length(shape: Sizes, axis: int, length: Size) -> Sizes:
    return (*shape[:axis], length, *shape[axis + 1 :])


class Derivation:
    def __init__(self, traced: Trace, context: int, length: str, source: int | None) -> None:
        self.old, self.context, self.along = traced, traced.inputs[context], ContextAxis(length)
        self.length = variable(length)
        self.new = Rows(self.length - variable(NEW), variable(NEW))
        self.outputs = [x for x in traced.outputs if isinstance(x, Node)]
        self.nodes = needed([*self.outputs, *(x for x in traced.inputs if isinstance(x, Node))])
        self.old_loops = list(dict.fromkeys(x.loop for x in self.nodes if x.loop))
        self.last_only = self.along.read_only_at_the_end(self.nodes)
        self.varying = depending(self.nodes, filter(self._grows, self.nodes))
        self.encoded = set() if source is None else self._encoded(traced.inputs[source])
        self.graph = Graph()
        self.loops: dict[Loop, Loop] = {}
        self.made: dict[tuple[Node, int | None], Node] = {}
        self.appended: dict[_Kept, Node] = {}
        self.saved: dict[_Kept, Node] = {}
        self.further: list[Node] = []

    def _grows(self, node: Node) -> bool:
        count = node.op.loop.count if isinstance(node.op, Carry) else 0
        return any(map(self.along.mentions, (*node.shape, count)))

    def _encoded(self, source: object) -> set[Node]:
        assert isinstance(source, Node)
        # The only other integers among the inputs are the context and the key, which change.
        integers = (x for x in self.nodes if isinstance(x.op, Input) and x.dtype is Format.I64)
        changing = self.varying | depending(self.nodes, (x for x in integers if x is not source))
        return depending(self.nodes, [source]) - changing - {source}

    def trace(self) -> Trace:
        for node in self.nodes:
            axes = self.along.axes(node)
            if len(axes) < 2 and node not in self.encoded:
                self.at(node, axes[0] if axes else None)
        for node in self.outputs:
            if self.along.axes(node):
                raise NotCausal(node.origin, "the result has a value for every position")

        def derived(x: Node) -> Node:
            return self.at(x, next(iter(self.along.axes(x)), None))

        inputs = tuple(derived(x) if isinstance(x, Node) else x for x in self.old.inputs)
        outputs = tuple(derived(x) if isinstance(x, Node) else x for x in self.old.outputs)
        stored = frozenset(
            new.base for (old, _), new in self.made.items() if old in self.old.stored
        )
        return replace(self.old, inputs=(*inputs, *self.further), outputs=outputs, stored=stored)

    def rows(self, node: Node) -> Rows:
        return Rows(self.length - 1, 1) if node in self.last_only else self.new

    def at(self, node: Node, axis: int | None, rows: Rows | None = None) -> Node:
        """The node with only these rows of one axis, by default those that are computed of it."""
        if (node, axis) not in self.made:
            self.made[node, axis] = self.derive(node, axis)
        made, own = self.made[node, axis], self.rows(node)
        if axis is None or rows in (None, own):
            return made
        assert rows is not None
        index = list(indexing.identity(len(node.shape)))
        index[axis] = indexing.axis(axis, rows.start - own.start)
        return self.graph.view(made, with_length(node.shape, axis, rows.count), tuple(index))

    def derive(self, node: Node, axis: int | None) -> Node:
        if node in self.encoded:
            return self._saved(node, node.shape)
        rows = self.rows(node)
        shape = node.shape if axis is None else with_length(node.shape, axis, rows.count)
        op, args = node.op, node.args
        match node.op:
            case View():
                return self._view(node, axis, shape)
            case Positions() if axis is not None:
                self.graph.origin = node.origin
                return self.positions(rows)
            case Input() if axis is not None and node is not self.context:
                raise NotCausal(node.origin, "an argument besides the context has its length")
            case Host(number) if self._is_the_length(self.old.scalars[number]):
                raise NotCausal(node.origin, "it uses the context's length as a number")
            case Carry(loop, number):
                op = Carry(self.loop(loop), number)
            case Final(loop):
                op = Final(self._closed(loop))
            case Stacked(loop):
                op = Stacked(self._closed(loop))
            case Contract() | Reduction():
                self.along.check_reduction(node, axis)
        inner = self.along.operand_axis(node, axis)
        operands = [self.at(arg, inner if self.along.axes(arg) else None, rows) for arg in args]
        return self.like(node, op, operands, shape)

    def _is_the_length(self, scalar: object) -> bool:
        return isinstance(scalar, Polynomial) and self.along.mentions(scalar)

    def like(self, node: Node, op: Operation, args: Sequence[Node], shape: Sizes) -> Node:
        self.graph.origin = node.origin
        return self.graph.node(op, args, shape, node.dtype)

    def positions(self, rows: Rows) -> Node:
        whole = self.graph.node(Positions(), (), (self.length,), Format.I64)
        return self.graph.view(whole, (rows.count,), (indexing.axis(0, rows.start),))

    def _whole(self, counting: Node) -> Node:
        """0, 1, 2, … at all the positions."""
        args = [self._whole(x) for x in counting.args]
        return self.like(counting, counting.op, args, counting.shape)

    def loop(self, old: Loop) -> Loop:
        if old not in self.loops:
            parent = old.parent and self.loop(old.parent)
            self.loops[old] = Loop(old.index, old.count, old.reverse, parent, old.has_layers)
            self.graph.loops.append(self.loops[old])
        return self.loops[old]

    def _closed(self, old: Loop) -> Loop:
        loop = self.loop(old)
        for carry, following in old.following.items():
            axis = next(iter(self.along.axes(carry)), None)
            if (carry, axis) in self.made and carry not in self.encoded:
                loop.following[self.made[carry, axis]] = self.at(following, axis, self.new)
        return loop

    def _view(self, node: Node, axis: int | None, shape: Sizes) -> Node:
        base, index, rows = node.base, list(node.index), self.rows(node)
        graph, grown = self.graph, self.along.axes(base)
        if node.loop:
            self.loop(node.loop)
        if axis is None and grown and grown == [self.along.last_axis(node)]:
            index[grown[0]] = Affine()
            return graph.view(
                self.at(base, grown[0], Rows(self.length - 1, 1)), shape, tuple(index)
            )
        plain = [index[k].plain for k in grown]
        if (
            None in plain
            or len(set(plain)) < len(plain)
            or any(self.along.mentions(x.start) for x in index)
        ):
            raise NotCausal(node.origin, "it reads positions other than its own")
        if axis is None:
            return graph.view(self.at(base, None), shape, node.index)
        if axis in plain:
            return graph.view(self.at(base, grown[plain.index(axis)], rows), shape, node.index)
        if not grown and base in self.varying:
            raise NotCausal(node.origin, "it gives every position a value of the whole context")
        if grown and not counts(base):
            return self._keys(node, axis, shape)
        if base in self.encoded and axes_read(node.index).isdisjoint(self.along.axes(node)):
            return self._saved(node, shape)
        return self.from_whole(
            self._whole(base) if grown else self.at(base, None), node, axis, shape
        )

    def from_whole(self, whole: Node, node: Node, axis: int, shape: Sizes) -> Node:
        """The new rows of a view, whose base is computed whole."""
        moved = list(indexing.identity(len(shape)))
        moved[axis] = indexing.axis(axis, self.rows(node).start)
        return self.graph.view(whole, shape, indexing.compose(node.index, tuple(moved)))

    def _keys(self, node: Node, axis: int, shape: Sizes) -> Node:
        """A view of a row value at all the positions so far. Only what it reads is kept."""
        if len(self.along.axes(node.base)) > 1:
            raise NotCausal(node.origin, "it reads a pair of positions that are both earlier")
        if axis in axes_read(node.index):
            raise NotCausal(node.origin, "it reads positions other than its own")
        kept, reading = _kept(node)
        if kept not in self.appended:
            along = self.along.axes(kept.node)[0]
            rows = self.at(kept.node, along, self.new)
            self.graph.origin = node.origin
            self.appended[kept] = self.appended_to(rows, along, kept.shape, kept.reading)
        whole = self.graph.convert(self.appended[kept], node.dtype)
        return self.graph.view(whole, shape, self.reading_keys(reading, axis))

    def reading_keys(self, index: IndexMap, axis: int) -> IndexMap:
        """How the rows along this axis read a cache."""
        return index

    def appended_to(self, rows: Node, along: int, kept: Sizes, index: IndexMap) -> Node:
        """A new cache of this shape, which holds the rows as `index` reads them."""
        column = index[along].plain
        assert column is not None
        new = self.graph.view(rows, with_length(kept, column, self.new.count), index)
        cache = self.cache(new, (), kept, column)
        return self.graph.node(Append(column), [cache, new], kept, new.dtype)

    def cache(self, rows: Node, outer: Sizes, shape: Sizes, column: int) -> Node:
        room = with_length(shape, column, variable(CAPACITY))
        whole = self._layer(_around(rows), outer, room, rows.dtype)
        return self.graph.view(whole, (*outer, *shape), indexing.identity(len(whole.shape)))

    def _saved(self, node: Node, shape: Sizes) -> Node:
        """An encoded value, or a view of one, as a view of an input."""
        graph, whole = self.graph, _Kept(node, node.shape, node.index)
        kept, reading = _kept(node) if isinstance(node.op, View) else (whole, node.index)
        graph.origin = node.origin
        if kept not in self.saved:
            loops = list(map(self.loop, _around(node)))
            self.saved[kept] = self._layer(loops, (), kept.shape, kept.node.dtype)
        return graph.view(graph.convert(self.saved[kept], node.dtype), shape, reading)

    def _layer(self, loops: Sequence[Loop], outer: Sizes, shape: Sizes, dtype: Format) -> Node:
        """This iteration's part of a new input, in which the loops' axes follow the outer ones."""
        whole = self.further_input((*outer, *(loop.count for loop in loops), *shape), dtype)
        index = list(indexing.identity(len(outer) + len(shape)))
        index[len(outer) : len(outer)] = (Affine((), variable(loop.index)) for loop in loops)
        return self.graph.view(whole, (*outer, *shape), tuple(index))

    def further_input(self, shape: Sizes, dtype: Format) -> Node:
        number = len(self.old.inputs) + len(self.further)
        self.further.append(self.graph.node(Input(number), (), shape, dtype))
        return self.further[-1]
