"""How a graph's values depend on the context's length, and whether no position sees a later one.

A value is *fixed* if it depends on neither the context nor that length, a *row* value if it has one
axis of that length, and a *pair* value if it has more.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence

from presk.core.algebra import Scalar
from presk.lowering.graph.graph import Node, Origin, needed
from presk.lowering.graph.indexing import Affine
from presk.lowering.graph.operations import (
    Argmax,
    Carry,
    Concat,
    Constant,
    Contract,
    Cumsum,
    Final,
    Gather,
    Input,
    Iterate,
    Maximum,
    Merge,
    Ranked,
    Reduction,
    Scatter,
    TreeSum,
    View,
)
from presk.lowering.schedule.masks import Beyond, computed_beyond
from presk.lowering.schedule.materialize import counts
from presk.types.polynomial import Size, variable, variables

# These keep the numbers of their result's axes in their operands.
_ALONGSIDE = (Scalar, Gather, Concat, Contract, Argmax, Ranked, Input, Constant)


# A score that is lowered by so much has the exponential 0, so such a number is a mask too.
SUNK = -1e9
_FOLDED = {Scalar.ADD: operator.add, Scalar.SUB: operator.sub, Scalar.MUL: operator.mul}


class NotCausal(Exception):
    """The first operation that keeps the cache from applying, and why."""

    def __init__(self, origin: Origin, reason: str) -> None:
        super().__init__(reason)
        self.origin, self.reason = origin, reason


def depending(nodes: Sequence[Node], seeds: Iterable[Node]) -> set[Node]:
    """The seeds, and those of the nodes that read one, directly or not."""
    readers: dict[Node, list[Node]] = {}
    for node in nodes:
        for arg in (*node.args, *node.following):
            readers.setdefault(arg, []).append(node)
    reached = set(seeds)
    pending = list(reached)
    while pending:
        new = [x for x in readers.pop(pending.pop(), ()) if x not in reached]
        reached.update(new)
        pending += new
    return reached


class ContextAxis:
    """The axes whose length is the dimension of this name."""

    def __init__(self, name: str) -> None:
        self.name, self.length = name, variable(name)

    def mentions(self, size: Size) -> bool:
        return self.name in variables(size)

    def axes(self, node: Node) -> list[int]:
        growing = [axis for axis, length in enumerate(node.shape) if self.mentions(length)]
        if any(node.shape[axis] != self.length for axis in growing):
            raise NotCausal(node.origin, "it changes the length of the context's axis")
        return growing

    def last_axis(self, node: Node) -> int | None:
        """The axis of which a view reads only the last position."""
        last = Affine((), self.length - 1)
        selects = isinstance(node.op, View) and last in node.index
        return node.index.index(last) if selects else None

    def read_only_at_the_end(self, nodes: Sequence[Node]) -> set[Node]:
        """The row values of which nothing reads more than the last row, such as a model's head."""
        wider: set[Node] = set()
        last_only = set()
        for node in reversed(nodes):
            one = sum(map(self.mentions, node.shape)) == 1
            if (
                one
                and node not in wider
                and not node.loop
                and not isinstance(node.op, (Final, Input))
            ):
                last_only.add(node)
            elif self.last_axis(node) is None:
                wider.update(node.args)
            if any(sum(map(self.mentions, arg.shape)) > 1 for arg in node.args):
                last_only.discard(node)
                wider.update(node.args)
        # A loop's next values are read by its carries, which are not among their readers here.
        loops = {node.op.loop for node in nodes if isinstance(node.op, Carry)}
        return last_only - set(needed(x for loop in loops for x in loop.following.values()))

    def operand_axis(self, node: Node, axis: int | None) -> int | None:
        """The operands' axis that becomes this axis of the node."""
        if axis is None:
            if any(map(self.axes, node.args)):
                raise NotCausal(node.origin, "it reads all the positions at once")
            return None
        match node.op:
            case Concat(joined) if axis == joined or (
                len(self.axes(node)) > 1 and self.mentions(node.shape[joined])
            ):
                raise NotCausal(node.origin, "it joins tensors along the context's axis")
            case Merge(first) if not self.mentions(node.shape[first]):
                return axis + 1 if axis > first else axis
            case Reduction(summed):
                return [k for k in range(len(node.args[0].shape)) if k not in summed][axis]
            case Cumsum(along) if not self.mentions(node.shape[along]):
                return axis
            case Scatter(first, end) if not any(
                map(self.mentions, (node.shape[first], *node.args[0].shape[first:end]))
            ):
                return axis if axis < first else axis + end - first - 1
            case Iterate():
                return axis - (len(node.shape) - len(node.args[0].shape))
            case Argmax() | Ranked() | Gather() if self.mentions(node.args[0].shape[-1]):
                raise NotCausal(node.origin, "it chooses among the positions")
            case Carry() | Final() if len(self.axes(node)) == 1:
                return axis
            case op if isinstance(op, _ALONGSIDE):
                return axis
        raise NotCausal(node.origin, "it does not treat each position alone")

    def check_reduction(self, node: Node, axis: int | None) -> None:
        """A sum over positions must be one whose later terms a causal mask removes."""
        domain = node.args[0].shape
        summed = (
            node.op.axes if isinstance(node.op, Reduction) else range(len(node.shape), len(domain))
        )
        over = [k for k in summed if self.mentions(domain[k])]
        if not over:
            return
        is_nothing = _is_sunk if isinstance(node.op, Maximum) else _is_zero
        row = None if axis is None else self.operand_axis(node, axis)
        # A term's lane and piece would depend on the length if another axis came before it.
        is_first = all(domain[k] == 1 for k in summed if k < over[0])
        if (
            row is not None
            and len(over) == 1
            and is_first
            and (not isinstance(node.op, TreeSum) or len(summed) == 1)
        ):
            constants = (_beyond(arg, row, over[0], {}) for arg in node.args)
            if any(map(is_nothing, constants)):
                return
        raise NotCausal(node.origin, "it reduces over the positions with no causal mask")


def _beyond(
    node: Node, row: int, column: int, known: dict[tuple[Node, int, int], Beyond | None]
) -> Beyond | None:
    """The node's constant wherever its position on `column` exceeds that on `row`."""

    def are_positions(*axes: int) -> bool:
        pairs = zip(node.args, axes, strict=True)
        return all(counts(x.base) and x.index[0].plain == axis for x, axis in pairs)

    if (node, row, column) not in known:
        constant = None
        plain = [position.plain for position in node.index]
        if isinstance(node.op, Constant):
            constant = Beyond(node.op.value)
        elif isinstance(node.op, View) and row in plain and column in plain:
            constant = _beyond(node.base, plain.index(row), plain.index(column), known)
        elif node.op is Scalar.LE and are_positions(column, row):
            constant = Beyond(0.0)
        elif node.op is Scalar.SUB and are_positions(row, column):
            constant = Beyond(-1.0, exact=False)
        elif isinstance(node.op, Scalar):
            args = [_beyond(x, row, column, known) for x in node.args]
            constant = _added_mask(node.op, args) or computed_beyond(node.op, args)
        known[node, row, column] = constant
    return known[node, row, column]


def _is_zero(beyond: Beyond | None) -> bool:
    return beyond is not None and beyond.value == 0


def _is_sunk(beyond: Beyond | None) -> bool:
    return beyond is not None and beyond.most <= SUNK


def _added_mask(op: Scalar, args: Sequence[Beyond | None]) -> Beyond | None:
    """What comes of a mask that is a large negative number, beside which every score is small."""
    sunk = list(map(_is_sunk, args))
    exact = [x.value for x in args if x and x.exact]
    if op in _FOLDED and len(exact) == 2 and {0, 1} & set(exact):
        # Such as `(1 - mask) * -1e9`. Of other constants, the rounding might matter.
        value = _FOLDED[op](*exact)
        return Beyond(value) if value in (1, *exact) and value else None
    match op:
        case Scalar.EXP if sunk[0]:
            return Beyond(0.0)
        case Scalar.ADD if any(sunk) and all(x is None or x.value <= 0 for x in args):
            pass
        case Scalar.SUB if sunk[0] and args[1] is None:
            pass
        case Scalar.CAST if sunk[0]:
            pass
        case Scalar.SELECT if sunk[1] and sunk[2]:
            pass
        case _:
            return None
    return Beyond(SUNK, exact=False)
