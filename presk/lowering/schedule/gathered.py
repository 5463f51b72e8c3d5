"""Matrices that an index chooses get no memory: a copy would be as large as the work on it.

A product reads them in their table, and a scatter adds the outer products of their gradient to it.
Only a tensor core, whose tiles need one matrix for all their rows, reads a copy.
"""

from __future__ import annotations

from presk.core.algebra import Scalar
from presk.lowering.graph.graph import Node
from presk.lowering.graph.indexing import Affine, IndexMap, axes_read, compose
from presk.lowering.graph.operations import Contract, Gather, Positions, Scatter


def chosen_matrices(node: Node) -> list[Node]:
    """The nodes that stand for those of a product or a scatter, their conversions included."""
    match node.op:
        case Contract(unit=None):
            return _gathered(node, *node.args) + _gathered(node, *reversed(node.args))
        case Scatter(first, end, largest=False):
            return _scattered(node.args[0], {*range(first, end)})
    return []


def _beneath_casts(x: Node) -> tuple[list[Node], IndexMap]:
    """The conversions that give it, then what they convert, and how it reads that."""
    chain, index = [x.base], x.index
    while chain[-1].op is Scalar.CAST:
        source = chain[-1].args[0]
        chain, index = [*chain, source.base], compose(source.index, index)
    return chain, index


def is_flip(gather: Node) -> bool:
    """Whether its index counts downwards, so that a stride can stand for it."""
    picks = gather.args[1]
    return isinstance(picks.base.op, Positions) and any(k == -1 for _, k in picks.index[0].steps)


def _gathered(product: Node, factor: Node, beside: Node) -> list[Node]:
    chain, index = _beneath_casts(factor)
    if not isinstance(chain[-1].op, Gather) or is_flip(chain[-1]):
        return []
    table, picks = chain[-1].args
    chosen = axes_read(compose(picks.index, index))
    matrix = axes_read(compose(table.index, (*index, Affine()))) - chosen
    other, kept = axes_read(beside.index), set(range(len(product.shape)))
    # Where every choice meets all the rows of the other factor, a copy is packed once for those.
    is_shared = not other & chosen and other & kept - matrix
    return chain if matrix - kept and matrix & kept - other and not is_shared else []


def _scattered(terms: Node, summed: set[int]) -> list[Node]:
    chain, index = _beneath_casts(terms)
    if chain[-1].op is not Scalar.MUL:
        return []
    left, right = (axes_read(compose(x.index, index)) - summed for x in chain[-1].args)
    return chain if left - right and right - left else []
