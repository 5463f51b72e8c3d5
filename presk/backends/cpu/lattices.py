"""What a transposed convolution need not compute.

It spreads its pixels out with zeros between them, and convolves those. So most terms of its product
and of its filters' gradient are zero, and most of the spread image's gradient is never read. Both
facts are found in the graph, as a lattice of positions along an axis.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from presk.core.algebra import Scalar
from presk.lowering.graph.graph import Node
from presk.lowering.graph.indexing import Affine
from presk.lowering.graph.operations import (
    Concat,
    Constant,
    Contract,
    Merge,
    Reduction,
    Scatter,
    View,
)
from presk.lowering.schedule.assign import whole
from presk.lowering.schedule.buffers import Access, Buffer
from presk.types.polynomial import Size


class Lattice(NamedTuple):
    """The positions that leave this remainder."""

    period: int
    remainder: int

    def moved(self, by: Size) -> Lattice | None:
        return (
            Lattice(self.period, (self.remainder + by) % self.period)
            if isinstance(by, int)
            else None
        )


EVERYWHERE = Lattice(1, 0)


class Sparse(NamedTuple):
    """A term is zero unless the period divides the distance, along a kept and a summed axis."""

    distance: Affine
    period: int


# By axis. One that has none may be missing.
ByAxis = Mapping[int, Lattice | None]


@dataclass(frozen=True)
class Lattices:
    # By the home of a product.
    terms: Mapping[Access, tuple[Sparse, ...]] = field(default_factory=dict)
    # The only positions at which the result of a scatter is read.
    read: Mapping[Buffer, ByAxis] = field(default_factory=dict)


def lattices_of(
    nodes: Sequence[Node], outputs: Collection[Node], homes: Mapping[Node, Access]
) -> Lattices:
    filled: dict[Node, ByAxis] = {}
    for node in nodes:
        if some := {axis: x for axis, x in _filled(node, filled).items() if x}:
            filled[node] = some
    if not filled:
        return Lattices()
    products = (node for node in nodes if isinstance(node.op, Contract) and node in homes)
    terms = {homes[node]: found for node in products if (found := tuple(_terms(node, filled)))}

    read: dict[Node, ByAxis] = {node: {} for node in outputs}
    read |= {following: {} for node in nodes for following in node.following}
    for node in reversed(nodes):
        for arg, own in _read(node, read.get(node, {})):
            read[arg] = {axis: x for axis, x in read.get(arg, own).items() if own.get(axis) == x}
    scatters = (x for x in nodes if isinstance(x.op, Scatter) and x in homes and read.get(x))
    by_buffer = {
        buffer: read[x]
        for x in scatters
        if (buffer := homes[x].buffer) and homes[x] == whole(buffer)
    }
    return Lattices(terms, by_buffer)


def _starts(node: Node, axis: int) -> Iterator[tuple[Node, Size]]:
    start: Size = 0
    for part in node.args:
        yield part, start
        start = start + part.shape[axis]


def _moving(position: Affine, view: Node) -> list[tuple[int, Size]]:
    return [(axis, step) for axis, step in position.steps if view.shape[axis] != 1]


def _filled(node: Node, known: Mapping[Node, ByAxis]) -> ByAxis:
    """Where the node may be other than zero."""
    match node.op:
        case Scalar.CAST:
            return known.get(node.args[0], {})
        case View(index):
            return {
                steps[0][0]: x.moved(0 - index[axis].start)
                for axis, x in known.get(node.base, {}).items()
                if x and len(steps := _moving(index[axis], node)) == 1 and steps[0][1] == 1
            }
        case Merge(first):
            inner = node.args[0].shape[first + 1]
            return {
                axis - (axis > first): x
                for axis, x in known.get(node.args[0], {}).items()
                if x and axis != first
                if axis != first + 1 or (isinstance(inner, int) and inner % x.period == 0)
            }
        case Concat(axis):
            parts = [(x, start) for x, start in _starts(node, axis) if not _is_zero(x)]
            if len(parts) != 1:
                return {}
            (part, start), length = parts[0], node.shape[axis]
            own = known.get(part, {})
            along = own.get(axis)
            if part.shape[axis] == 1 and isinstance(length, int):
                along = Lattice(length, 0)
            return {**own, axis: along and along.moved(start)}
    return {}


def _is_zero(node: Node) -> bool:
    return isinstance(node.op, Constant) and node.op.value == 0


def _terms(node: Node, filled: Mapping[Node, ByAxis]) -> Iterator[Sparse]:
    """Of the first factor that has any. Every position of a summed axis must meet each phase."""
    taken: set[int] = set()
    for arg, other in (node.args, node.args[::-1]):
        for along, lattice in filled.get(arg.base, {}).items():
            position = arg.index[along]
            if lattice is None or len(steps := _moving(position, arg)) != 2:
                continue
            (kept, _), (summed, _) = steps
            shared = any(kept in dict(x.steps) for x in other.index)
            meet = all(isinstance(k, int) and math.gcd(k, lattice.period) == 1 for _, k in steps)
            is_free = taken.isdisjoint((kept, summed)) and not shared
            if kept < len(node.shape) <= summed and meet and is_free:
                taken |= {kept, summed}
                distance = Affine(tuple(steps), position.start - lattice.remainder)
                yield Sparse(distance, lattice.period)
        if taken:
            return


def _read(node: Node, wanted: ByAxis) -> Iterator[tuple[Node, ByAxis]]:
    """Where each operand is read, if the node is wanted only there."""

    def beneath(position: Affine, length: Size) -> Lattice | None:
        period = remainder = 0
        for axis, step in _moving(position, node):
            if not isinstance(step, int):
                return None
            own = wanted.get(axis) or EVERYWHERE
            period, remainder = (
                math.gcd(period, own.period * step),
                remainder + own.remainder * step,
            )
        if not period and isinstance(length, int):
            period = length  # One position is all that the axis has of such a lattice.
        return Lattice(period, remainder).moved(position.start) if period > 1 else None

    match node.op:
        case View(index):
            yield node.base, dict(enumerate(map(beneath, index, node.base.shape)))
        case Concat(axis):
            for part, start in _starts(node, axis):
                yield part, {**wanted, axis: (x := wanted.get(axis)) and x.moved(0 - start)}
        case Merge(first):
            yield node.args[0], {k + (k > first): x for k, x in wanted.items() if k != first}
        case Reduction(summed):
            kept = [axis for axis in range(len(node.args[0].shape)) if axis not in summed]
            yield node.args[0], {kept[axis]: x for axis, x in wanted.items()}
        case Scalar():
            yield from ((arg, wanted) for arg in node.args)
        case _:
            yield from ((arg, {}) for arg in node.args)
