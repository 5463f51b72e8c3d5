"""Reading one loop's values in a later loop: each is either kept for all layers or computed again.

A backward fold reads the residuals of the forward one. Those that are cheap elementwise functions
of others cost less to recompute than to store, and give the same bits.
"""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum

from presk.core.algebra import Scalar
from presk.lowering.graph.elements import cost
from presk.lowering.graph.graph import Graph, Loop, Node, depth
from presk.lowering.graph.indexing import Affine, identity, repeats
from presk.lowering.graph.operations import Contract, Merge, Stacked, View
from presk.types.polynomial import product, rename, variable

# Two elementary functions and some arithmetic take about as long as a store and a load.
RECOMPUTED_COST = 48
# The longest sum in a score.
SCORE_TERMS = 256


class Recompute(IntEnum):
    """What a backward fold computes again. Each includes those before it."""

    NOTHING = 0
    ELEMENTWISE = 1
    # Short products of activations whose size is the square of a length, as in attention.
    SCORES = 2


def layer(graph: Graph, stack: Node, loop: Loop) -> Node:
    """The slice of a stack that belongs to the loop's current iteration."""
    rest = stack.shape[1:]
    return graph.view(stack, rest, (Affine((), variable(loop.index)), *identity(len(rest))))


class Recall:
    """The values of `earlier`, at the iteration that `later` is at."""

    def __init__(
        self, graph: Graph, earlier: Loop, later: Loop, wanted: Iterable[Node], what: Recompute
    ) -> None:
        self.graph, self.earlier, self.later, self.what = graph, earlier, later, what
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
            elif self.what is Recompute.SCORES and self._is_score(node):
                continue
            elif isinstance(node.op, Merge):
                if depth(node.args[0].base.loop) >= self.earlier.depth:
                    return False
            elif not isinstance(node.op, View):
                return False
            elif repeats(node.index, node.shape):
                continue
            pending += node.args
        return spent <= RECOMPUTED_COST

    def _is_score(self, node: Node) -> bool:
        if not isinstance(node.op, Contract) or len(node.shape) < 2:
            return False
        terms, (rows, columns) = product(node.op.summed), node.shape[-2:]
        is_short = isinstance(terms, int) and terms <= SCORE_TERMS
        is_large = not isinstance(rows, int) or (isinstance(terms, int) and rows > 2 * terms)
        factors = (arg.base.args[0] if arg.base.is_widening else arg for arg in node.args)
        in_loop = all(depth(x.base.loop) >= self.earlier.depth for x in factors)
        return is_short and is_large and rows == columns and in_loop
