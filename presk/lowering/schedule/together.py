"""The step of several texts at once, each at its own position and with its own cache.

The newest token of each text is one row, where `incremental.py` has the new tokens of one text. So
a product reads its weights once for all the texts, and no operation mixes two of them. A sum over
positions runs to the longest text's end, and its further terms are the mask's zeros.

No kernel stores at a position that it loads. So a step rewrites the last `SPREAD` columns of each
cache, which hold every text's position: a row keeps its earlier keys, and has its new key in all
the other columns. No column that is read is then left over from another text.
"""

from __future__ import annotations

from presk.core.algebra import Scalar
from presk.diag.verifying import verified
from presk.lowering.graph import indexing
from presk.lowering.graph import operations as ops
from presk.lowering.graph.graph import Node
from presk.lowering.graph.indexing import Affine, IndexMap, Sizes, axes_read, compose, identity
from presk.lowering.graph.scalars import Computed, Given
from presk.lowering.graph.trace import Trace
from presk.lowering.schedule.causal import NotCausal, depending
from presk.lowering.schedule.incremental import Derivation, Rows, with_length
from presk.types.formats import Format
from presk.types.polynomial import variable

# The number of texts, and of the positions from the shortest text's last to the longest's.
TEXTS, SPREAD = "texts'", "spread'"


@verified(Trace.faults)
def together(traced: Trace, context: int, length: str, source: int | None = None) -> Trace:
    """The trace whose input number `context` has the newest token of `TEXTS` texts.

    Its further inputs are the position of each token, each text's own values of the trace's
    `scalars`, and then those of `incremental`. The caches and the results have the texts as a new
    first axis. All the texts have the same source.
    """
    return _Together(traced, context, length, source).trace()


def _after_texts(index: IndexMap) -> IndexMap:
    """The same reading, by a view that has one more axis in front."""
    return tuple(Affine(tuple((k + 1, step) for k, step in x.steps), x.start) for x in index)


def _for_each(node: Node) -> ops.Operation:
    match node.op:
        case Scalar() | ops.Gather() | ops.Contract() | ops.Argmax() | ops.Ranked():
            return node.op
        case ops.Merge(axis) | ops.Concat(axis):
            return type(node.op)(axis + 1)
        case ops.Reduction(axes):
            return type(node.op)(tuple(axis + 1 for axis in axes))
        case ops.Cumsum(axis, reverse):
            return ops.Cumsum(axis + 1, reverse)
        case ops.Scatter(first, end, largest):
            return ops.Scatter(first + 1, end + 1, largest)
    raise NotCausal(node.origin, "it has no form for several texts")


class _Together(Derivation):
    def __init__(self, traced: Trace, context: int, length: str, source: int | None) -> None:
        super().__init__(traced, context, length, source)
        self.texts = variable(TEXTS)
        self.new, self.last_only = Rows(0, self.texts), set()
        self.places = self.further_input((self.texts,), Format.I64)
        self.numbers = self.further_input((self.texts, len(traced.scalars)), Format.F64)
        hosts = [(x, x.op.number) for x in self.nodes if isinstance(x.op, ops.Host)]
        given = [x for x, k in hosts if isinstance(traced.scalars[k], Given | Computed)]
        # What differs from text to text.
        self.own = self.varying | depending(self.nodes, given)
        for node in self.nodes:
            if isinstance(node.op, ops.Uniform | ops.Normal):
                raise NotCausal(node.origin, "it draws with each text's own key")

    def derive(self, node: Node, axis: int | None) -> Node:
        if axis is None and node in self.own and node not in self.encoded:
            return self._of_each(node)
        return super().derive(node, axis)

    def positions(self, rows: Rows) -> Node:
        return self.places

    def _of_each(self, node: Node) -> Node:
        """A value without positions, such as the last row's logits, for each text."""
        shape, text = (self.texts, *node.shape), indexing.axis(0)
        if isinstance(node.op, ops.Host):
            return self.graph.view(self.numbers, shape, (text, Affine((), node.op.number)))
        if not isinstance(node.op, ops.View):
            return self.like(node, _for_each(node), list(map(self._spread, node.args)), shape)
        if node.loop:
            self.loop(node.loop)
        index = list(_after_texts(node.index))
        if not (grown := self.along.axes(node.base)):
            return self.graph.view(self._spread(node.base), shape, (text, *index))
        index[grown[0]] = text
        return self.graph.view(self.at(node.base, grown[0]), shape, tuple(index))

    def _spread(self, node: Node) -> Node:
        made = self.at(node, None)
        if len(made.shape) > len(node.shape):
            return made
        index = _after_texts(identity(len(node.shape)))
        return self.graph.view(made, (self.texts, *node.shape), index)

    def from_whole(self, whole: Node, node: Node, axis: int, shape: Sizes) -> Node:
        graph, index = self.graph, node.index
        if len(whole.shape) > len(index):
            index = (indexing.axis(axis), *index)
            if axis in axes_read(node.index):
                raise NotCausal(node.origin, "it has no form for several texts")
        if axis not in axes_read(node.index):
            return graph.view(whole, shape, index)
        moved = list(identity(len(shape)))
        moved[axis] = indexing.axis(len(shape))
        narrow = whole.args[0] if whole.is_widening else whole
        table = graph.view(narrow, (*shape, self.length), compose(index, tuple(moved)))
        places = graph.view(self.places, shape, (indexing.axis(axis),))
        graph.origin = node.origin
        gathered = graph.node(ops.Gather(), [table, places], shape, table.dtype)
        return graph.convert(gathered, node.dtype)

    def reading_keys(self, index: IndexMap, axis: int) -> IndexMap:
        return (indexing.axis(axis), *index)

    def appended_to(self, rows: Node, along: int, kept: Sizes, index: IndexMap) -> Node:
        graph, spread, column = self.graph, variable(SPREAD), index[along].plain
        assert column is not None
        window = (self.texts, *with_length(kept, column, spread))
        picked = list(_after_texts(index))
        picked[along] = indexing.axis(0)
        new = graph.view(rows, window, tuple(picked))
        cache = self.cache(new, (self.texts,), kept, column)
        last = list(identity(len(window)))
        last[column + 1] = indexing.axis(column + 1, self.length - spread)
        old = graph.view(cache, window, tuple(last))

        pairs = self.texts, spread
        positions = graph.node(ops.Positions(), (), (self.length,), Format.I64)
        columns = graph.view(positions, pairs, (indexing.axis(1, self.length - spread),))
        places = graph.view(self.places, pairs, (indexing.axis(0),))
        is_earlier = graph.map(Scalar.LT, [columns, places], Format.I64)
        keeps = graph.view(is_earlier, window, (indexing.axis(0), indexing.axis(column + 1)))
        wide = Format.F32 if new.dtype.is_narrow else new.dtype
        both = [graph.convert(x, wide) for x in (old, new)]
        written = graph.convert(graph.map(Scalar.SELECT, [keeps, *both], wide), new.dtype)
        return graph.node(ops.Append(column + 1), [cache, written], cache.shape, cache.dtype)
