"""From the nodes with memory to their stages, in the regions of their loops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from presk.core.algebra import Scalar
from presk.diag.verifying import verified
from presk.lowering.graph import indexing
from presk.lowering.graph.expressions import Compute, Load, Recurrence
from presk.lowering.graph.graph import Loop, Node
from presk.lowering.graph.indexing import Affine, compose, identity
from presk.lowering.graph.operations import (
    Argmax,
    Contract,
    Cumsum,
    Final,
    Iterate,
    Maximum,
    Normal,
    Operation,
    Pick,
    Ranked,
    Reduction,
    Scatter,
    SplitKey,
    Stacked,
    Sum,
    TreeSum,
    Uniform,
)
from presk.lowering.graph.summation import piece_of
from presk.lowering.realize.realization import Order
from presk.lowering.schedule.assign import Assignment, dense, whole
from presk.lowering.schedule.body import Body
from presk.lowering.schedule.buffers import Access, AxisOrder
from presk.lowering.schedule.ir import Effect
from presk.lowering.schedule.limits import Limits
from presk.lowering.schedule.materialize import factor, scores
from presk.lowering.schedule.stages import NOT_COMPUTED, Region, Roles, Stage, moving
from presk.lowering.schedule.verify import region_faults
from presk.types.polynomial import product
from presk.types.units import IntegerDots, Unit

_EFFECTS: dict[type[Operation], Effect] = {
    Sum: Effect.SUM,
    TreeSum: Effect.TREE_SUM,
    Maximum: Effect.MAXIMUM,
    Argmax: Effect.ARGMAX,
    Pick: Effect.PICK,
    Uniform: Effect.UNIFORM,
    Normal: Effect.NORMAL,
}


@verified(region_faults)
def build_stages(
    nodes: Sequence[Node], assignment: Assignment, order: Order, limits: Limits
) -> Region:
    homes = assignment.homes
    made: list[tuple[float, Loop | None, Stage]] = [
        (node.id, node.loop, replace(_stage(node, homes, limits), piece=piece_of(node, order)))
        for node in nodes
        if node in homes and not isinstance(node.op, NOT_COMPUTED)
    ]
    for copy in assignment.copies:
        body = Body(homes, copy.target)
        made.append((copy.after, copy.loop, body.storing(copy.source, body.value)))

    regions: dict[Loop | None, Region] = {}
    entries: dict[Loop | None, list[tuple[float, Stage | Region]]] = {None: []}
    for number, loop, stage in made:
        entries.setdefault(loop, []).append((number, stage))
    # A loop runs just before its first result exists, so after all the values that it reads.
    for node in nodes:
        if isinstance(node.op, Final | Stacked) and (left := node.op.loop) not in regions:
            regions[left] = Region(left)
            entries.setdefault(node.loop, []).append((node.id - 0.5, regions[left]))
    regions[None] = Region(None)
    for loop, region in regions.items():
        region.items = [item for _, item in sorted(entries.get(loop, []), key=lambda e: e[0])]
        region.handovers = assignment.handovers.get(loop, [])
    return regions[None]


def _stage(node: Node, homes: dict[Node, Access], limits: Limits) -> Stage:
    home, rank = homes[node], len(node.shape)
    body = Body(homes, home)
    match node.op:
        case Contract(_, unit):
            return _contraction(node, unit, body)
        case Reduction(summed):
            return _reduction(node, summed, body, limits)
        case Scatter(first, end, largest):
            return _scatter(
                node, first, end, Effect.SCATTER_MAX if largest else Effect.SCATTER, body
            )
        case Ranked():
            return _ranking(node, body)
        case Cumsum(axis, reverse):
            return _prefix_sums(node, axis, reverse, body)
        case Iterate(recurrence):
            return _iteration(node, recurrence, body)
        case Argmax() | Pick():
            for arg in node.args:
                source = scores(node, limits) if isinstance(node.op, Argmax) else arg.base
                body.memory(source, arg.index)
            order = (*home.order(rank), rank)
            return body.finish(node, _EFFECTS[type(node.op)], node.args[0].shape, order, (rank,))
        case Uniform() | Normal() | SplitKey():
            return _drawing(node, body)
    return body.storing(node, body.computed)


def _scatter(node: Node, first: int, end: int, effect: Effect, body: Body) -> Stage:
    extents = node.args[0].shape
    axes = (*range(first), len(extents), *range(end, len(extents)))
    rows = body.accesses[0].through(tuple(map(indexing.axis, axes)))
    body.accesses[0] = replace(rows, reach=node.shape[first])
    summed = tuple(range(first, end))
    return body.finish(node, effect, extents, range(len(extents)), summed, body.terms(node))


def _ranking(node: Node, body: Body) -> Stage:
    keys, last = node.args[0], len(node.shape) - 1
    order = (*(axis for axis in body.accesses[0].order(last + 1) if axis != last), last)
    places = body.accesses[0].through((*identity(last), indexing.axis(last + 1)))
    body.accesses[0] = replace(places, reach=node.shape[last])
    body.memory(keys, identity(last + 1))
    return body.finish(node, Effect.RANK, keys.shape, order, (last,))


def _prefix_sums(node: Node, axis: int, reverse: bool, body: Body) -> Stage:
    rank = len(node.shape)
    order = (*(k for k in body.accesses[0].order(rank) if k != axis), axis)
    index = list(identity(rank))
    if reverse:
        index[axis] = Affine(((axis, -1),), node.shape[axis] - 1)
    body.accesses[0] = body.accesses[0].through(tuple(index))
    body.memory(node.args[0], tuple(index))
    return body.finish(node, Effect.CUMSUM, node.shape, order, (axis,))


def _iteration(node: Node, recurrence: Recurrence, body: Body) -> Stage:
    extents, kept = node.args[0].shape, len(recurrence.kept)
    rank = len(extents)
    if kept > 1:
        stacked = body.accesses[0].through((indexing.axis(rank), *identity(rank)))
        body.accesses[0] = replace(stacked, reach=kept)
    order = body.accesses[0].order(rank)
    stage = body.finish(node, Effect.ITERATE, extents, order, (), body.terms(node))
    return replace(stage, recurrence=recurrence)


def _reduction(node: Node, summed: tuple[int, ...], body: Body, limits: Limits) -> Stage:
    extents = node.args[0].shape
    kept = [axis for axis in range(len(extents)) if axis not in summed]
    home = body.accesses[0]
    body.accesses[0] = home.through(tuple(map(indexing.axis, kept)))
    terms = body.terms(node)
    order = [kept[axis] for axis in home.order(len(kept))]
    count = product(extents[axis] for axis in summed)
    few = isinstance(node.op, Maximum) and isinstance(count, int) and count <= limits.few_terms
    if order and (
        (few and extents[order[-1]] != 1)
        or (isinstance(node.op, Sum) and _is_contiguous(body.accesses[1:], order[-1]))
    ):
        # Many sums advance side by side, along the axis on which the terms lie next to each other.
        inner = len(order) - 1
        while inner and all(
            x.stride(order[inner - 1]) == x.stride(order[inner]) * extents[order[inner]]
            for x in body.accesses
        ):
            inner -= 1
        order = [*order[:inner], *summed, *order[inner:]]
    else:
        order += summed
    effect = _EFFECTS[type(node.op)] if summed else Effect.SUM
    return body.finish(node, effect, extents, order, summed, terms)


def _is_contiguous(accesses: Sequence[Access], axis: int) -> bool:
    return any(access.stride(axis) == 1 for access in accesses)


def _drawing(node: Node, body: Body) -> Stage:
    """The operands are the key and a counter: the key's number, or the first draw's."""
    key = node.args[0]
    rank = 0 if isinstance(node.op, SplitKey) else len(node.shape)
    body.memory(key, (indexing.axis(rank),), key.shape[0])
    if isinstance(node.op, SplitKey):
        body.accesses[0] = replace(body.accesses[0], reach=key.shape[0])
        body.access(Access(None, (Affine((), node.op.child),)))
        return body.finish(node, Effect.SPLIT_KEY, (), ())
    body.access(Access(None, (whole(dense(node)).address,)))
    return body.finish(node, _EFFECTS[type(node.op)], node.shape, range(rank))


def _nested(body: Body, kept: AxisOrder, summed: AxisOrder) -> AxisOrder:
    side_by_side = bool(kept) and _is_contiguous(body.accesses[1:], kept[-1])
    return (*kept[:-1], *summed, kept[-1]) if side_by_side else kept + summed


def _contraction(node: Node, unit: Unit | None, body: Body) -> Stage:
    extents, rank = node.args[0].shape, len(node.shape)
    kept = moving(body.accesses[0].order(rank), extents)
    summed = tuple(range(rank, len(extents)))
    if any(factor(arg)[1].base not in body.homes for arg in node.args):
        terms = body.terms(node)
        return body.finish(node, Effect.DOT, extents, _nested(body, kept, summed), summed, terms)
    factors = []
    for arg in node.args:
        view, source = factor(arg)
        factors.append(body.homes[source.base].through(compose(source.index, view.index)))
    is_turned = kept and factors[0].stride(kept[-1]) and not factors[1].stride(kept[-1])
    if is_turned and not isinstance(unit, IntegerDots):
        factors.reverse()
        unit = unit and unit.turned

    def having(left: bool, right: bool) -> Iterator[int]:
        return (
            k
            for k in kept
            if (bool(factors[0].stride(k)), bool(factors[1].stride(k))) == (left, right)
        )

    columns = tuple(having(False, True))
    body.accesses += factors
    results = []
    for operand, access in enumerate(factors, 1):
        assert access.buffer is not None
        loaded = body.add(Load(access.buffer.dtype, operand))
        same = access.buffer.dtype is node.dtype
        results.append(loaded if same else body.add(Compute(node.dtype, Scalar.CAST, (loaded,))))
    if not (columns or unit):
        # With no axis to share the first factor's elements over, it is no matrix product.
        return body.finish(node, Effect.DOT, extents, _nested(body, kept, summed), summed, results)
    batch = tuple(having(True, True))
    rows = tuple(axis for axis in kept if axis not in batch + columns)
    stage = body.finish(node, Effect.DOT, extents, batch + rows + columns + summed, summed, results)
    moves = [
        {axis for axis, _ in position.steps} for access in factors for position in access.index
    ]
    windowed = any(axes & set(kept) and axes & set(summed) for axes in moves)
    return replace(stage, roles=Roles(batch, rows, columns, summed, windowed), unit=unit)
