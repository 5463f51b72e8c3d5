"""Where each materialized node lies: in a buffer of its own, or in its place in a larger one.

A part of a concatenation, a layer of a stack, a result, and a tensor whose axes are merged are
computed where they are needed, so no copy moves them there. A buffer's axes lie in the order that
lets the products around it treat several axes as one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from presk.core.algebra import Scalar
from presk.lowering.graph import indexing
from presk.lowering.graph.graph import Loop, Node, Origin
from presk.lowering.graph.indexing import Affine, axes_read, identity, inverse, repeats
from presk.lowering.graph.operations import (
    Append,
    Carry,
    Concat,
    Constant,
    Contract,
    Cumsum,
    Final,
    Host,
    Input,
    Merge,
    Normal,
    Positions,
    Reduction,
    Scatter,
    Stacked,
    View,
)
from presk.lowering.schedule.buffers import Access, AxisOrder, Buffer, Home, reading_order
from presk.lowering.schedule.materialize import factor
from presk.types.formats import Format
from presk.types.polynomial import Size, variable

# These lie where they lie, or have to be dense.
FIXED = (Input, Host, Carry, Final, Append, Normal)
# An axis of at most so many positions would leave most of a vector empty.
FEW = 8


@dataclass(frozen=True)
class Copy:
    """Compute `source` into `target`, inside `loop`, at this point among the nodes' numbers."""

    source: Node
    target: Access
    loop: Loop | None
    after: float


@dataclass
class Assignment:
    """`handovers` pairs a buffer with the one that takes its contents at the end of a loop's body,
    or under `None`, at the end of the call."""

    homes: dict[Node, Access] = field(default_factory=dict)
    copies: list[Copy] = field(default_factory=list)
    handovers: dict[Loop | None, list[tuple[Buffer, Buffer]]] = field(default_factory=dict)


def whole(buffer: Buffer) -> Access:
    return Access(buffer, identity(len(buffer.shape)))


def dense(node: Node, home: Home = Home.ARENA, number: int = 0) -> Buffer:
    op = node.op if home is Home.INPUT and isinstance(node.op, Input) else Input(number)
    order = tuple(range(len(node.shape)))
    stored = op.quant, op.emulated, op.compression
    return Buffer(home, node.dtype, node.shape, order, number, _maker(node), *stored)


def _maker(node: Node) -> Origin:
    """What a fold stacks is made by the operation inside it."""
    while isinstance(node.base.op, Stacked):
        node = node.base.args[0]
    return node.origin


def assign_buffers(
    nodes: Sequence[Node],
    stored: set[Node],
    inputs: dict[Node, Buffer],
    results: Sequence[tuple[Node, Buffer]],
) -> Assignment:
    """Each result goes to its buffer, which is an output or an input that it replaces."""
    assigner = _Assigner(nodes, stored)
    homes = assigner.assignment.homes
    scalars = Buffer(Home.SCALARS, Format.F64, (0,), (0,))
    homes |= {node: whole(buffer) for node, buffer in inputs.items()}
    for node in nodes:
        if isinstance(node.op, Host):
            homes[node] = Access(scalars, (Affine((), node.op.number),))
        elif isinstance(node.op, Carry):
            homes[node] = whole(dense(node))
        elif isinstance(node.op, Final):
            homes[node] = homes[node.args[0]]
        elif isinstance(node.op, Append):
            homes[node] = homes[node.args[0].base].through(node.args[0].index)
        elif isinstance(node.op, Merge) and (alias := _merged(node, node.op.axis, homes)):
            homes[node] = alias
    aliases = {node for node in homes if isinstance(node.op, Merge)}

    for node, buffer in results:
        if buffer.home is Home.INPUT:
            assigner.hand_over(node, buffer, None)
        else:
            assigner.put(node, whole(buffer), None, node.id)
    for node in nodes:
        if isinstance(node.op, Carry):
            loop, carried = node.op.loop, homes[node].buffer
            assert carried is not None
            assigner.assignment.copies.append(Copy(node.args[0], homes[node], loop.parent, node.id))
            assigner.hand_over(loop.following[node], carried, loop)
    for node in reversed(nodes):
        if node not in aliases:
            assigner.visit(node)
    return assigner.assignment


def _merged(node: Node, first: int, homes: dict[Node, Access]) -> Access | None:
    """The merged tensor as a view, if its operand has a fixed home where the two axes adjoin."""
    x = node.args[0]
    if x.base not in homes:
        return None
    access = homes[x.base].through(x.index)
    if access.stride(first) != access.stride(first + 1) * x.shape[first + 1]:
        return None
    index = list(identity(len(node.shape)))
    index.insert(first, Affine())
    return Access(access.buffer, access.through(tuple(index)).index, wraps=True)


class _Assigner:
    def __init__(self, nodes: Sequence[Node], stored: set[Node]) -> None:
        self.stored = stored
        self.assignment = Assignment()
        self.natural: dict[Node, AxisOrder] = {}
        self.wanted: dict[Node, AxisOrder] = {}
        for node in nodes:
            self.natural[node] = _natural_order(node, self.natural)

    def put(self, node: Node, target: Access, loop: Loop | None, after: float) -> None:
        """Have the node's value appear at `target`, directly if it can."""
        base = node.base
        back = inverse(node.index, node.shape, base.shape)
        movable = (
            base in self.stored
            and base not in self.assignment.homes
            and not isinstance(base.op, FIXED)
        )
        home = target.through(back) if movable and back is not None and base.loop is loop else None
        if home and self.suits(base, home.order(len(base.shape))):
            self.assignment.homes[base] = home
        else:
            self.assignment.copies.append(Copy(node, target, loop, after))

    def suits(self, node: Node, order: AxisOrder) -> bool:
        """A plain product needs its rows together and its columns together, each in their order."""
        if not isinstance(node.op, Contract):
            return True
        left, right = (axes_read(arg.index) for arg in node.args)
        axes = [axis for axis in self.natural[node] if node.shape[axis] != 1]
        rows, columns = [k for k in axes if k in left], [k for k in axes if k not in left]
        batched = not right.isdisjoint(rows)
        return batched or [k for k in order if k in axes] in (rows + columns, columns + rows)

    def hand_over(self, node: Node, target: Buffer, loop: Loop | None) -> None:
        staging = dense(node)
        self.assignment.handovers.setdefault(loop, []).append((staging, target))
        self.put(node, whole(staging), loop, node.id)

    def visit(self, node: Node) -> None:
        homes, rank = self.assignment.homes, len(node.shape)
        order = self.wanted.get(node, self.natural[node])
        if node in homes:
            order = homes[node].order(rank)
        elif node in self.stored:
            order = self.natural[node] if isinstance(node.op, FIXED) else order
            homes[node] = whole(Buffer(Home.ARENA, node.dtype, node.shape, order, 0, _maker(node)))

        before = node.id - 0.25
        match node.op:
            case Concat(axis) if node in homes:
                start: Size = 0
                for part in node.args:
                    index = list(identity(rank))
                    index[axis] = indexing.axis(axis, start)
                    self.put(part, homes[node].through(tuple(index)), node.loop, before)
                    start = start + part.shape[axis]
            case Append(axis):
                rows, index = node.args[1], list(identity(rank))
                earlier = node.shape[axis] - rows.shape[axis]
                index[axis] = indexing.axis(axis, earlier)
                self.put(rows, homes[node].through(tuple(index)), node.loop, before)
            case Merge(first):
                x = node.args[0]
                index = [indexing.axis(k + (k > first)) for k in range(rank)]
                index[first] = indexing.combine(
                    [(x.shape[first + 1], indexing.axis(first)), (1, indexing.axis(first + 1))]
                )
                self.put(x, homes[node].through(tuple(index)), node.loop, before)
            case Stacked(loop):
                layer = (Affine((), variable(loop.index)), *identity(rank - 1))
                self.put(node.args[0], homes[node].through(layer), loop, node.args[0].id)
            case Scalar():
                for arg in node.args:
                    self.prefer(arg, order)
            case Contract():
                self.prefer_for_product(node, order)

    def prefer(self, arg: Node, order: AxisOrder) -> None:
        """Ask for an operand's axes in this order, unless that changes its innermost one."""
        base = arg.base
        plain = {position.plain: k for k, position in enumerate(arg.index)}
        layers = [k for k, position in enumerate(arg.index) if not position.steps]
        wish = (*layers, *(plain[axis] for axis in order if axis in plain))
        if (
            len(wish) == len(base.shape)
            and wish[-1:] == self.natural[base][-1:]
            and self.suits(base, wish)
        ):
            self.wanted.setdefault(base, wish)

    def prefer_for_product(self, node: Node, order: AxisOrder) -> None:
        left, right = (axes_read(arg.index) for arg in node.args)
        if any(axis in left and axis in right for axis in order):
            return
        summed = tuple(range(len(order), len(node.args[0].shape)))
        for arg in node.args:
            self.prefer(arg, order + summed)
            self.prefer(arg, summed + order)
            view, source = factor(arg)
            if not isinstance(source.op, View) and view.base in self.wanted:
                self.wanted.setdefault(source, self.wanted[view.base])


def _is_few(length: Size) -> bool:
    return isinstance(length, int) and length <= FEW


def _natural_order(node: Node, known: dict[Node, AxisOrder]) -> AxisOrder:
    """The order in which the node is quickest to write."""
    rank = len(node.shape)
    logical = tuple(range(rank))
    match node.op:
        case View():
            return reading_order(node.index, known[node.base], rank)
        case Scalar() | Concat() | Cumsum():
            full = (x for x in node.args if not isinstance(x.op, Constant))
            return next((known[x] for x in full if not repeats(x.index, x.shape)), logical)
        case Stacked():
            return (0, *(axis + 1 for axis in known[node.args[0]]))
        case Contract():
            left, right = (axes_read(arg.index) for arg in node.args)
            columns = right if rank - 1 in right else left
            return tuple(
                sorted(logical, key=lambda k: (k in left) != (k in right) and 1 + (k in columns))
            )
        case Scatter(first) if isinstance(node.args[1].base.op, Positions) and rank - first > 2:
            # The offsets of further windows are few, and leave the lanes to the positions.
            few = [k for k in logical[first + 1 :] if k == rank - 1 and _is_few(node.shape[k])]
            return (*logical[:first], *few, *(k for k in logical[first:] if k not in few))
        case Reduction(summed):
            kept = [axis for axis in range(len(node.args[0].shape)) if axis not in summed]
            return tuple(kept.index(axis) for axis in known[node.args[0]] if axis in kept)
    return logical
