"""Which parameters are matrices, and where a graph holds their inputs and cotangents.

A matrix is a leaf, or one layer of a stacked leaf, that only products and lookups read. Its inputs
are the axes that the products sum over, or for a table the axis of its rows' elements. Experts,
which a product gathers along a layer's first axis, are a matrix each.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from numpy.typing import NDArray

from presk.lowering.graph import indexing
from presk.lowering.graph.graph import Graph, Loop, Node, needed
from presk.lowering.graph.indexing import Affine, axes_read
from presk.lowering.graph.operations import Contract, Gather, Input, Stacked, View
from presk.lowering.graph.trace import Trace
from presk.types.leaves import Leaf
from presk.types.polynomial import evaluate, variables

Positions = NDArray[np.intp]


@dataclass(frozen=True)
class Part:
    """What one iteration of a reading's loops reads: these outputs and inputs of one layer."""

    iteration: tuple[int, ...]
    layer: tuple[int, ...]
    outputs: Positions
    inputs: Positions


@dataclass(frozen=True)
class Reading:
    """One product or lookup that reads a leaf of the parameters.

    `operand` is [iterations…, rows…, inputs…] and `cotangent` [iterations…, rows…, outputs…].
    Of a lookup they are the indices [iterations…, rows…] and [iterations…, rows…, inputs].
    """

    leaf: int
    # How many of the leaf's first axes tell its matrices apart.
    stacks: int
    # The axes of the leaf that are its inputs.
    contracted: tuple[int, ...]
    # The view of the leaf, over the axes of the product.
    weights: Node
    # The loops that choose what is read, outermost first. The others' iterations are rows.
    loops: tuple[Loop, ...]
    operand: Node
    cotangent: Node
    # [iterations…, rows…]: each row's expert, which is its position in the last of the stacks.
    experts: Node | None

    @property
    def is_lookup(self) -> bool:
        return not self.operand.dtype.is_real

    def parts(self, dims: Mapping[str, int]) -> Iterator[Part]:
        kept = [k for k in range(self.stacks, len(self.weights.index)) if k not in self.contracted]
        for iteration in product(*(range(evaluate(loop.count, dims)) for loop in self.loops)):
            at = {**dims, **{x.index: k for x, k in zip(self.loops, iteration, strict=True)}}
            layer = tuple(evaluate(x.start, at) for x in self.weights.index[: self.stacks])
            outputs, inputs = (self._positions(axes, at) for axes in (kept, self.contracted))
            yield Part(iteration, layer, outputs, inputs)

    def _positions(self, axes: Sequence[int], at: Mapping[str, int]) -> Positions:
        """The row-major numbers, among these axes of the leaf, of the elements that are read."""
        index, lengths = self.weights.index, [evaluate(n, at) for n in self.weights.base.shape]
        strides = (math.prod(lengths[later] for later in axes if later > k) for k in axes)
        flat = indexing.combine([(n, index[k]) for n, k in zip(strides, axes, strict=True)])
        steps, positions = dict(flat.steps), np.array([evaluate(flat.start, at)])
        for axis in _in_order([index[k] for k in axes]):
            along = np.arange(evaluate(self.weights.shape[axis], at)) * evaluate(steps[axis], at)
            positions = np.add.outer(positions, along).ravel()
        return positions


def read_otherwise(forward: Trace) -> set[int]:
    """The leaves that anything but a product or a lookup reads."""
    outputs = [x for x in forward.outputs if isinstance(x, Node)]
    readers = (x for x in needed(outputs) if not isinstance(x.op, View | Contract | Gather))
    read = [*outputs, *(arg for reader in readers for arg in reader.args)]
    return {x.base.op.leaf for x in read if isinstance(x.base.op, Input)}


def readings(
    graph: Graph, loops: Sequence[Loop], node: Node, cotangent: Node, leaves: Sequence[Leaf]
) -> dict[int, Reading | None]:
    """By leaf, how a product or lookup inside these loops reads it: `None` if not as a matrix."""
    found: dict[int, Reading | None] = {}

    def leaf_of(x: Node) -> int | None:
        op = x.base.op
        return op.leaf if isinstance(op, Input) and op.leaf < len(leaves) else None

    is_read = isinstance(node.op, Contract | Gather)
    for weights, other in (node.args, node.args[::-1]) if is_read else ():
        read = partial(_reading, graph, loops, other, cotangent)
        if (leaf := leaf_of(weights)) is not None:
            found[leaf] = read(leaf, len(leaves[leaf].stacks), weights, None)
        elif isinstance(weights.base.op, Gather) and isinstance(node.op, Contract):
            if (leaf := leaf_of(weights.base.args[0])) is None:
                continue
            parts = _ungathered(graph, weights, stacks := len(leaves[leaf].stacks))
            # Otherwise it is a row that was looked up, and the lookup has its own reading.
            if parts and (reading := read(leaf, stacks + 1, *parts)):
                found[leaf] = reading
    return found


def _ungathered(graph: Graph, gathered: Node, axis: int) -> tuple[Node, Node] | None:
    """As views of one shape: the first of what is gathered along a leaf's axis, and the indices."""
    table, indices = gathered.base.args
    if table.index[axis].plain != len(indices.shape):
        return None
    first = (*table.index[:axis], Affine(), *table.index[axis + 1 :])
    weights = graph.view(table.base, gathered.shape, indexing.compose(first, gathered.index))
    return weights, graph.view(indices, gathered.shape, gathered.index)


def _reading(
    graph: Graph,
    loops: Sequence[Loop],
    other: Node,
    cotangent: Node,
    leaf: int,
    stacks: int,
    weights: Node,
    experts: Node | None,
) -> Reading | None:
    index, rank = weights.index, len(cotangent.shape)
    summed, read = set(range(rank, len(weights.shape))), axes_read(index)
    is_lookup = not other.dtype.is_real
    across = {rank - 1} if is_lookup else summed
    contracted = tuple(k for k, x in enumerate(index) if axes_read((x,)) & across)
    inputs = _in_order([index[k] for k in contracted])
    outputs = _in_order([x for k, x in enumerate(index) if k not in contracted])
    rows = [axis for axis in range(rank) if axis not in read]
    is_matrix = (
        0 < len(contracted) < len(index) - stacks
        and not axes_read(index[:stacks])
        and set(inputs) == across
        and axes_read(other.index).isdisjoint(outputs)
        and (experts is None or axes_read(experts.index).isdisjoint(read))
    )
    if not is_matrix:
        return None
    mentioned = {name for position in index for name in variables(position.start)}
    choosing = [k for k, loop in enumerate(loops) if loop.index in mentioned]

    def stacked(x: Node, axes: Sequence[int]) -> Node:
        x = _along(graph, x, axes)
        for loop in reversed(loops):
            x = graph.node(Stacked(loop), [x], (loop.count, *x.shape), x.dtype)
        return _along(graph, x, [*choosing, *(k for k in range(len(x.shape)) if k not in choosing)])

    operand = stacked(other, rows if is_lookup else rows + inputs)
    result = stacked(cotangent, rows + (inputs if is_lookup else outputs))
    chosen = tuple(loops[k] for k in choosing)
    routes = stacked(experts, rows) if experts else None
    return Reading(leaf, stacks, contracted, weights, chosen, operand, result, routes)


def _in_order(index: Sequence[Affine]) -> list[int]:
    """The axes of a view that these positions follow."""
    return list(dict.fromkeys(axis for position in index for axis, _ in position.steps))


def _along(graph: Graph, x: Node, axes: Sequence[int]) -> Node:
    """The view with these axes of `x`, at the first position of the others."""
    places = (indexing.axis(axes.index(k)) if k in axes else Affine() for k in range(len(x.shape)))
    return graph.view(x, tuple(x.shape[k] for k in axes), tuple(places))
