"""Which nodes of the graph get memory. The others are computed inside the loops that read them."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

from presk.core.algebra import Scalar
from presk.lowering.graph.elements import ELEMENTARY, cost
from presk.lowering.graph.graph import Node
from presk.lowering.graph.indexing import inverse, repeats
from presk.lowering.graph.operations import (
    Append,
    Argmax,
    Carry,
    Concat,
    Constant,
    Contract,
    Cumsum,
    Final,
    Gather,
    Host,
    Input,
    Merge,
    Normal,
    Pick,
    Positions,
    Ranked,
    SplitKey,
    Stacked,
    Uniform,
    View,
)
from presk.lowering.schedule.gathered import chosen_matrices
from presk.lowering.schedule.limits import Limits
from presk.types.formats import Format
from presk.types.polynomial import Size

INLINED = (Scalar, Gather)
# These are read through the index map or the literal itself.
UNSTORED = (View, Constant, Positions)
# These put their operands in place.
ASSEMBLED = (Concat, Append, Merge, Stacked)

# These have their memory before anything asks where it should be.
SETTLED = (Input, Carry, Final)


class _Expression(NamedTuple):
    """A node without memory: its cost, its operations, and the full-size values that it loads."""

    work: int
    operations: frozenset[Node]
    loads: frozenset[Node]


def materialized(
    nodes: Sequence[Node], outputs: Collection[Node], stored: Collection[Node], limits: Limits
) -> set[Node]:
    """The nodes with memory. `stored` ones get it even where that is slower."""
    required = {x.base for node in nodes for x in _read_from_memory(node, limits)}
    required |= {node.base for node in outputs if reorders(node)}
    free = _free(nodes)
    required |= {node for node in nodes if node in stored and node not in free}
    required -= {node for node in nodes if isinstance(node.op, View)}
    required |= set() if limits.chains_elementary else _links(nodes)
    frames = _frames(nodes, required)
    shared = _shared(nodes, required, free, outputs)

    in_memory: set[Node] = set()
    inlined: dict[Node, _Expression] = {}
    for node in nodes:
        if isinstance(node.op, INLINED):
            parts = [_expression(arg, inlined) for arg in node.args]
            work = sum(part.work for part in parts) + (
                cost(node.op) if isinstance(node.op, Scalar) else limits.cheap_work
            )
            operations = frozenset({node}).union(*(part.operations for part in parts))
            loads = frozenset().union(*(part.loads for part in parts))
            # A narrowed value is kept narrow: its readers then move fewer bytes.
            narrows = any(node.dtype.widens_to(load.dtype) for load in loads)
            cheap = work <= limits.cheap_work and len(loads) <= 1 and not narrows
            if (
                node in required
                or len(operations) > limits.most_operations
                or (node in shared and (shared[node] or not cheap))
            ):
                in_memory.add(node)
            else:
                inlined[node] = _Expression(work, operations, loads)
        elif node in required or not (isinstance(node.op, UNSTORED) or node in frames):
            in_memory.add(node)
    return in_memory


def padded(node: Node) -> tuple[Node, Node, int, Size] | None:
    """If the node is a tensor with one value around it: those two, the axis, and the start."""
    if not isinstance(node.op, Concat):
        return None
    axis = node.op.axis
    inner = [part for part in node.args if not isinstance(part.op, Constant) and part.base.shape]
    fills = [part for part in node.args if part not in inner]
    values = {part.op if isinstance(part.op, Constant) else part.base for part in fills}
    if len(inner) != 1 or len(values) != 1:
        return None
    before = node.args[: node.args.index(inner[0])]
    return inner[0], fills[0], axis, sum(part.shape[axis] for part in before)


def _links(nodes: Sequence[Node]) -> set[Node]:
    """What leads from one elementary function to the next."""
    follows: set[Node] = set()
    links = set()
    for node in nodes:
        if node.op in ELEMENTARY:
            links |= follows.intersection(node.args)
            follows.add(node)
        elif isinstance(node.op, Scalar) and not follows.isdisjoint(node.args):
            follows.add(node)
    return links


def _frames(nodes: Sequence[Node], required: set[Node]) -> set[Node]:
    """The padded arguments that loops read where they lie.

    What is computed needs no such care, since it is computed inside its padding.
    """
    inners: dict[Node, Node] = {}
    for node in nodes:
        padding = padded(node)
        if padding and (isinstance(padding[0].base.op, SETTLED) or padding[0].base in inners):
            inners[node] = padding[0].base
    copied = set(required)
    for node in reversed(inners):
        if node in copied:
            copied.add(inners[node])
    return set(inners) - copied


def reorders(node: Node) -> bool:
    """Whether the node is all of its base, so that the base can be computed in its place."""
    return inverse(node.index, node.shape, node.base.shape) is not None


def factor(arg: Node) -> tuple[Node, Node]:
    """A product's operand as a view, and what it is a view of. Packing widens a narrow type."""
    base = arg.base
    return arg, base.args[0] if base.is_widening and base.args[0].dtype.is_narrow else base


def scores(node: Node, limits: Limits) -> Node:
    """What an `argmax` reads through its operand's index. Widening changes no comparison."""
    base = node.args[0].base
    is_widened = base.is_widening and base.args[0].dtype is Format.F32
    return base.args[0] if is_widened and not limits.widens_scores else base


def _read_from_memory(node: Node, limits: Limits) -> Iterator[Node]:
    match node.op:
        case Argmax():
            yield scores(node, limits)
        case Contract():
            chosen = chosen_matrices(node)
            yield from (factor(arg)[1] for arg in node.args if arg.base not in chosen)
        case Gather() | Uniform() | Normal() | SplitKey():
            yield node.args[0]
        case Ranked() | Pick() | Cumsum():
            yield from node.args
        case Carry():
            yield from _computed_in_place(node.following)
        case op if isinstance(op, ASSEMBLED):
            yield from _computed_in_place(node.args)


def _computed_in_place(parts: Sequence[Node]) -> Iterator[Node]:
    return (part for part in parts if isinstance(part.base.op, INLINED) and reorders(part))


def counts(node: Node) -> bool:
    """Whether the node is 0, 1, 2, …, as indices or as reals."""
    return isinstance((node.args[0] if node.op is Scalar.CAST else node).op, Positions)


def _free(nodes: Sequence[Node]) -> set[Node]:
    """What is never worth a buffer: constants, masks and offsets of positions, widened values,
    and the matrices that an index chooses."""
    free = {x for node in nodes for x in chosen_matrices(node)}
    indices: set[Node] = set()
    for node in nodes:
        bases = [arg.base for arg in node.args]
        if isinstance(node.op, Constant | Positions):
            indices.add(node)
        elif not isinstance(node.op, Scalar):
            continue
        elif (node.dtype is Format.I64 and indices.issuperset(bases)) or (
            node.op is Scalar.SUB and all(map(counts, bases))
        ):
            indices.add(node)
        elif node.is_widening or ([type(x.op) for x in bases] == [Host] and cost(node.op) == 1):
            free.add(node)
    return free | indices


def _shared(
    nodes: Sequence[Node], required: set[Node], free: set[Node], outputs: Collection[Node]
) -> dict[Node, bool]:
    """The nodes that inlining would compute more than once, and whether many times over."""
    readers: dict[Node, set[Hashable]] = {node: {None} for node in outputs}
    repeated = {node for node in outputs if isinstance(node.op, View)}
    for node in nodes:
        for following in node.following:
            readers.setdefault(following, set()).add(node)
    shared: dict[Node, bool] = {}
    for node in reversed(nodes):
        own = readers.get(node, set())
        if isinstance(node.op, INLINED) and node not in free and (len(own) > 1 or node in repeated):
            shared[node] = node in repeated
        passes_on = node not in required and node not in shared
        if isinstance(node.op, View):
            own = {(reader, node) for reader in own}
            many = node in repeated or repeats(node.index, node.shape)
        elif isinstance(node.op, INLINED) and passes_on:
            many = node in repeated
        else:
            own, many = {node}, False
        for arg in node.args:
            readers.setdefault(arg, set()).update(own)
            leaves_loop = isinstance(node.op, (Stacked, Final, Carry))
            if many or (arg.loop is not node.loop and not leaves_loop):
                repeated.add(arg)
    return shared


def _expression(arg: Node, inlined: dict[Node, _Expression]) -> _Expression:
    expression = inlined.get(arg.base) or _Expression(0, frozenset(), frozenset({arg.base}))
    small = isinstance(arg.base.op, UNSTORED) or repeats(arg.index, arg.shape)
    return expression._replace(loads=frozenset()) if small else expression
