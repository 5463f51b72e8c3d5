"""Stages: one loop nest for each value with memory, with the values between them inlined."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from presk.core.algebra import Scalar
from presk.kernel import indexing
from presk.kernel.buffers import Access, AxisOrder, Buffer
from presk.kernel.elements import DType
from presk.kernel.graph import Kind, Loop, Node, Place
from presk.kernel.indexing import Affine, IndexMap, Sizes, compose, identity
from presk.kernel.ir import Compute, Effect, Literal, Load, Recurrence, Value
from presk.kernel.materialize import ASSEMBLED, factor, padded
from presk.kernel.placement import REDUCTIONS, Placement, dense, whole
from presk.types.polynomial import Size, product, terms_of

NOT_COMPUTED = ASSEMBLED | {Kind.INPUT, Kind.HOST, Kind.CARRY, Kind.FINAL}
# A maximum of so few terms, as in pooling, would leave most of the 16 lanes empty.
FEW_TERMS = 8


@dataclass(frozen=True)
class Roles:
    """The axes of a matrix product. The first factor has the rows and the second the columns.

    In a `windowed` one, such as a convolution, a summed axis and a kept one move along one axis of
    a factor. Only its packing can treat several axes as one.
    """

    batch: AxisOrder
    rows: AxisOrder
    columns: AxisOrder
    depth: AxisOrder
    windowed: bool = False


@dataclass(frozen=True, eq=False)
class Stage:
    """A kernel over the axes of `extents`, nested as `order`, before it is cut into blocks.

    Access 0 is written. The axis after the last is the one that a gather or a scatter picks.
    Axes of length 1 are not in `order`.
    """

    effect: Effect
    extents: Sizes
    order: AxisOrder
    summed: AxisOrder
    accesses: tuple[Access, ...]
    values: tuple[Value, ...]
    results: tuple[int, ...]
    places: tuple[Place, ...]
    roles: Roles | None = None
    recurrence: Recurrence | None = None

    @property
    def written(self) -> Buffer:
        assert self.accesses[0].buffer is not None
        return self.accesses[0].buffer

    @property
    def read(self) -> list[Buffer]:
        return [access.buffer for access in self.accesses[1:] if access.buffer]


@dataclass(eq=False)
class Region:
    """The stages of a loop's body, or of the whole call, and the loops among them, in order."""

    loop: Loop | None
    items: list[Stage | Region] = field(default_factory=list)
    handovers: Sequence[tuple[Buffer, Buffer]] = ()


def build_stages(nodes: Sequence[Node], placement: Placement) -> Region:
    homes = placement.homes
    made: list[tuple[float, Loop | None, Stage]] = [
        (node.id, node.loop, _stage(node, homes))
        for node in nodes
        if node in homes and node.kind not in NOT_COMPUTED
    ]
    for copy in placement.copies:
        body = _Body(homes, copy.target)
        made.append((copy.after, copy.loop, body.storing(copy.source, body.value)))

    regions: dict[Loop | None, Region] = {}
    entries: dict[Loop | None, list[tuple[float, Stage | Region]]] = {None: []}
    for number, loop, stage in made:
        entries.setdefault(loop, []).append((number, stage))
    # A loop runs just before its first result exists, so after all the values that it reads.
    for node in nodes:
        if node.kind in (Kind.FINAL, Kind.STACKED) and node.attr not in regions:
            regions[node.attr] = Region(node.attr)
            entries.setdefault(node.loop, []).append((node.id - 0.5, regions[node.attr]))
    regions[None] = Region(None)
    for loop, region in regions.items():
        region.items = [item for _, item in sorted(entries.get(loop, []), key=lambda e: e[0])]
        region.handovers = placement.handovers.get(loop, [])
    return regions[None]


def filling(target: Access, extents: Sizes, value: float, places: tuple[Place, ...]) -> Stage:
    assert target.buffer is not None
    order = _moving(target.order(len(extents)), extents)
    literal = Literal(target.buffer.dtype, value.hex())
    return Stage(Effect.STORE, extents, order, (), (target,), (literal,), (0,), places)


def copying(source: Buffer, target: Buffer) -> Stage:
    stage = filling(whole(target), target.shape, 0.0, (source.place,))
    return replace(stage, accesses=(whole(target), whole(source)), values=(Load(source.dtype, 1),))


def _is_natural(size: Size) -> bool:
    """Whether it is at least 0 for all dimensions."""
    return all(k >= 0 for _, k in terms_of(size))


def _moving(order: Sequence[int], extents: Sizes) -> AxisOrder:
    return tuple(axis for axis in order if extents[axis] != 1)


class _Body:
    """Collects the values and accesses of one stage."""

    def __init__(self, homes: dict[Node, Access], target: Access) -> None:
        self.homes = homes
        self.accesses = [target]
        self.values: dict[Value, int] = {}
        self.places: dict[Place, None] = {}
        self.known: dict[tuple[Node, IndexMap], int] = {}
        self.extents: Sizes = ()

    @property
    def rank(self) -> int:
        return len(self.extents)

    def access(self, access: Access) -> int:
        if access not in self.accesses[1:]:
            self.accesses.append(access)
        return self.accesses.index(access, 1)

    def add(self, value: Value) -> int:
        return self.values.setdefault(value, len(self.values))

    def memory(self, node: Node, index: IndexMap, reach: Size = 1) -> int:
        access = self.homes[node.base].through(compose(node.index, index))
        return self.access(replace(access, reach=reach))

    def value(self, node: Node, index: IndexMap) -> int:
        if (node, index) not in self.known:
            if node.base in self.homes:
                found = self.add(Load(node.dtype, self.memory(node, index)))
            else:
                found = self.computed(node.base, compose(node.index, index))
            self.known[node, index] = found
        return self.known[node, index]

    def computed(self, node: Node, index: IndexMap) -> int:
        if node.kind is Kind.CONSTANT:
            return self.add(Literal(node.dtype, node.attr[0]))
        if node.kind is Kind.POSITIONS:
            return self.add(Load(node.dtype, self.access(Access(None, index))))
        self.places[node.place] = None
        if node.kind is Kind.CONCAT:
            return self.framed(node, index, None)
        if node.kind is Kind.GATHER:
            table, rows = node.args
            operand = self.memory(table, (*index, indexing.axis(self.rank)), table.shape[-1])
            return self.add(Load(node.dtype, operand, self.value(rows, index)))
        args = tuple(self.value(arg, index) for arg in node.args)
        return self.add(Compute(node.dtype, node.attr, args))

    def framed(self, node: Node, index: IndexMap, guard: int | None) -> int:
        """A padded tensor that has no memory: its inner part is read only where that exists."""
        if node.base in self.homes:
            return self.add(Load(node.dtype, self.memory(node, index), guard=guard))
        node, index = node.base, compose(node.index, index)
        padding, axis = padded(node), node.attr
        assert padding is not None
        inner, fill, start = padding
        position = index[axis]._replace(start=index[axis].start - start)
        inside = self.within(position, inner.shape[axis])
        index = (*index[:axis], position, *index[axis + 1 :])
        value = self.framed(inner, index, self.both(guard, inside))
        if inside is None:
            return value
        outside = self.value(fill, (Affine(),) * len(index))
        return self.add(Compute(node.dtype, Scalar.SELECT, (inside, value, outside)))

    def within(self, position: Affine, length: Size) -> int | None:
        """The mask 0 ≤ position < length, without a bound that holds all over the nest."""
        least = most = position.start
        for axis, step in position.steps:
            span = step * (self.extents[axis] - 1)
            least, most = (least, most + span) if _is_natural(step) else (least + span, most)
        zero = self.add(Literal(DType.I64, (0.0).hex()))

        def counter(shift: Size) -> int:
            shifted = position._replace(start=position.start - shift)
            return self.add(Load(DType.I64, self.access(Access(None, (shifted,)))))

        lower = upper = None
        if not _is_natural(least):
            lower = self.add(Compute(DType.I64, Scalar.LE, (zero, counter(0))))
        if not _is_natural(length - 1 - most):
            upper = self.add(Compute(DType.I64, Scalar.LT, (counter(length), zero)))
        return self.both(lower, upper)

    def both(self, first: int | None, second: int | None) -> int | None:
        if first is None or second is None:
            return second if first is None else first
        return self.add(Compute(DType.I64, Scalar.AND, (first, second)))

    def storing(self, node: Node, compute: Callable[[Node, IndexMap], int]) -> Stage:
        self.extents = node.shape
        result = compute(node, identity(self.rank))
        return self.finish(
            node, Effect.STORE, node.shape, self.accesses[0].order(self.rank), (), [result]
        )

    def terms(self, node: Node) -> list[int]:
        self.extents = node.args[0].shape
        return [self.value(arg, identity(self.rank)) for arg in node.args]

    def finish(
        self,
        node: Node,
        effect: Effect,
        extents: Sizes,
        order: Sequence[int],
        summed: AxisOrder = (),
        results: Sequence[int] = (),
    ) -> Stage:
        places = (node.place, *(place for place in self.places if place != node.place))
        accesses, values = tuple(self.accesses), tuple(self.values)
        # A routine and a sum keep their loop even when it has one step.
        order = tuple(axis for axis in order if extents[axis] != 1 or axis in summed)
        return Stage(effect, extents, order, summed, accesses, values, tuple(results), places)


def _stage(node: Node, homes: dict[Node, Access]) -> Stage:
    home, rank = homes[node], len(node.shape)
    body = _Body(homes, home)
    match node.kind:
        case Kind.CONTRACT:
            return _contraction(node, body)
        case kind if kind in REDUCTIONS:
            return _reduction(node, body)
        case Kind.SCATTER:
            return _scatter(node, body)
        case Kind.CUMSUM:
            return _prefix_sums(node, body)
        case Kind.ITERATE:
            return _iteration(node, body)
        case Kind.ARGMAX | Kind.PICK:
            for arg in node.args:
                body.accesses.append(homes[arg.base].through(arg.index))
            order = (*home.order(rank), rank)
            return body.finish(node, Effect[node.kind.name], node.args[0].shape, order, (rank,))
        case Kind.UNIFORM | Kind.NORMAL | Kind.SPLIT_KEY:
            return _drawing(node, body)
    return body.storing(node, body.computed)


def _scatter(node: Node, body: _Body) -> Stage:
    extents, (first, end) = node.args[0].shape, node.attr
    axes = (*range(first), len(extents), *range(end, len(extents)))
    rows = body.accesses[0].through(tuple(map(indexing.axis, axes)))
    body.accesses[0] = replace(rows, reach=node.shape[first])
    summed = tuple(range(first, end))
    return body.finish(node, Effect.SCATTER, extents, range(len(extents)), summed, body.terms(node))


def _prefix_sums(node: Node, body: _Body) -> Stage:
    (axis, reverse), rank = node.attr, len(node.shape)
    order = (*(k for k in body.accesses[0].order(rank) if k != axis), axis)
    index = list(identity(rank))
    if reverse:
        index[axis] = Affine(((axis, -1),), node.shape[axis] - 1)
    body.accesses[0] = body.accesses[0].through(tuple(index))
    body.memory(node.args[0], tuple(index))
    return body.finish(node, Effect.CUMSUM, node.shape, order, (axis,))


def _iteration(node: Node, body: _Body) -> Stage:
    extents, kept = node.args[0].shape, len(node.attr.kept)
    rank = len(extents)
    if kept > 1:
        stacked = body.accesses[0].through((indexing.axis(rank), *identity(rank)))
        body.accesses[0] = replace(stacked, reach=kept)
    order = body.accesses[0].order(rank)
    stage = body.finish(node, Effect.ITERATE, extents, order, (), body.terms(node))
    return replace(stage, recurrence=node.attr)


def _reduction(node: Node, body: _Body) -> Stage:
    extents, summed = node.args[0].shape, node.attr
    kept = [axis for axis in range(len(extents)) if axis not in summed]
    home = body.accesses[0]
    body.accesses[0] = home.through(tuple(map(indexing.axis, kept)))
    terms = body.terms(node)
    order = [kept[axis] for axis in home.order(len(kept))]
    count = product(extents[axis] for axis in summed)
    few = node.kind is Kind.MAXIMUM and isinstance(count, int) and count <= FEW_TERMS
    if order and (
        (few and extents[order[-1]] != 1)
        or (node.kind is Kind.SUM and _is_contiguous(body.accesses[1:], order[-1]))
    ):
        # Many sums advance side by side, along the axis on which the terms lie next to each other.
        order = [*order[:-1], *summed, order[-1]]
    else:
        order += summed
    effect = Effect[node.kind.name] if summed else Effect.SUM
    return body.finish(node, effect, extents, order, summed, terms)


def _is_contiguous(accesses: Sequence[Access], axis: int) -> bool:
    return any(access.stride(axis) == 1 for access in accesses)


def _drawing(node: Node, body: _Body) -> Stage:
    """The operands are the key and a counter: the key's number, or the first draw's."""
    key, splits = node.args[0], node.kind is Kind.SPLIT_KEY
    rank = 0 if splits else len(node.shape)
    body.memory(key, (indexing.axis(rank),), key.shape[0])
    if splits:
        body.accesses[0] = replace(body.accesses[0], reach=key.shape[0])
        body.access(Access(None, (Affine((), node.attr),)))
        return body.finish(node, Effect.SPLIT_KEY, (), ())
    body.access(Access(None, (whole(dense(node)).address,)))
    return body.finish(node, Effect[node.kind.name], node.shape, range(rank))


def _contraction(node: Node, body: _Body) -> Stage:
    extents, rank = node.args[0].shape, len(node.shape)
    kept = _moving(body.accesses[0].order(rank), extents)
    summed = tuple(range(rank, len(extents)))
    factors = []
    for arg in node.args:
        view, source = factor(arg)
        factors.append(body.homes[source.base].through(compose(source.index, view.index)))
    if kept and factors[0].stride(kept[-1]) and not factors[1].stride(kept[-1]):
        factors.reverse()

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
    if not columns:
        # With no axis to share the first factor's elements over, packing gains nothing.
        side_by_side = bool(kept) and _is_contiguous(factors, kept[-1])
        order = (*kept[:-1], *summed, kept[-1]) if side_by_side else kept + summed
        return body.finish(node, Effect.DOT, extents, order, summed, results)
    batch = tuple(having(True, True))
    rows = tuple(axis for axis in kept if axis not in batch + columns)
    stage = body.finish(node, Effect.DOT, extents, batch + rows + columns + summed, summed, results)
    moves = [{axis for axis, _ in each.steps} for access in factors for each in access.index]
    windowed = any(axes & set(kept) and axes & set(summed) for axes in moves)
    return replace(stage, roles=Roles(batch, rows, columns, summed, windowed))
