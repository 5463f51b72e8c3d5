"""Reading one loop's values in a later loop: each is either kept for all layers or computed again.

A backward fold reads the residuals of the forward one. Those that are cheap elementwise functions
of others cost less to recompute than to store, and give the same bits.
"""

from __future__ import annotations

from collections.abc import Iterable

from presk.core.algebra import Scalar
from presk.lowering.graph.elements import cost
from presk.lowering.graph.graph import Graph, Loop, Node, depth
from presk.lowering.graph.indexing import Affine, identity, repeats
from presk.lowering.graph.operations import Merge, Stacked, View
from presk.types.polynomial import rename, variable

# Two elementary functions and some arithmetic take about as long as a store and a load.
RECOMPUTED_COST = 48


def layer(graph: Graph, stack: Node, loop: Loop) -> Node:
    """The slice of a stack that belongs to the loop's current iteration."""
    rest = stack.shape[1:]
    return graph.view(stack, rest, (Affine((), variable(loop.index)), *identity(len(rest))))


class Recall:
    """The values of `earlier`, at the iteration that `later` is at."""

    def __init__(self, graph: Graph, earlier: Loop, later: Loop, wanted: Iterable[Node]) -> None:
        self.graph, self.earlier, self.later = graph, earlier, later
        self.kept: set[Node] = set()
        self.known: dict[Node, Node] = {}
        # In order, so that a value can be recomputed from the ones before it.
        for node in sorted(wanted, key=lambda node: node.base.id):
            self.value(node)

    def value(self, node: Node) -> Node:
        if depth(node.loop) < self.earlier.depth:
            return node
        if node not in self.known:
            self.known[node] = self._again(node)
        return self.known[node]

    def _again(self, node: Node) -> Node:
        graph = self.graph
        if isinstance(node.op, View):
            names = self.earlier.index, self.later.index
            index = tuple(
                position._replace(start=rename(position.start, *names)) for position in node.index
            )
            return graph.view(self.value(node.base), node.shape, index)
        if self._affordable(node):
            args = [self.value(arg) for arg in node.args]
            with graph.at(node.origin):
                return graph.node(node.op, args, node.shape, node.dtype)
        if node.is_widening:
            return graph.convert(self.value(node.args[0]), node.dtype)
        self.kept.add(node)
        shape = (self.earlier.count, *node.shape)
        stack = graph.node(Stacked(self.earlier), [node], shape, node.dtype)
        return layer(graph, stack, self.later)

    def _affordable(self, root: Node) -> bool:
        """Whether it follows cheaply from what is kept already and from smaller values."""
        spent, seen, pending = 0, set(), [root]
        while pending and spent <= RECOMPUTED_COST:
            node = pending.pop()
            if node in seen or node in self.kept or depth(node.loop) < self.earlier.depth:
                continue
            seen.add(node)
            if isinstance(node.op, Scalar):
                spent += cost(node.op)
            elif isinstance(node.op, Merge):
                if depth(node.args[0].base.loop) >= self.earlier.depth:
                    return False
            elif not isinstance(node.op, View):
                return False
            elif repeats(node.index, node.shape):
                continue
            pending += node.args
        return spent <= RECOMPUTED_COST
