"""Launch merging: stages that share their outer axes run together, one block of rows at a time.

    for b, t: mean[b, t] = …                     for each block of (b, t):
    for b, t, d: y[b, t, d] = …      becomes         mean = …;  y = …;  z = y · w
    z = y · w

Each stage still computes what it did, in the same order, so no bit changes. What one stage hands
to the next stays in a worker's cache. This one rule gives a product its epilogue, a normalisation
its row kernel, and attention its blocks.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from presk.kernel.buffers import Access, Buffer
from presk.kernel.ir import Effect
from presk.kernel.stages import Region, Roles, Stage
from presk.types.polynomial import Size, product

# A merged axis of a launch: which of its own axes each stage runs along it.
SharedAxis = dict[Stage, int]

MOST_STAGES = 64
# Elements that a stage may touch for one row, where several of its axes lie inside the row.
LONGEST_ROW = 1 << 16
# Elements of an operand that is packed for all the blocks. A larger product runs as well alone.
LARGEST_PACK = 1 << 22


@dataclass(eq=False)
class Cluster:
    """The stages of one launch, in order. The last of `axes` is cut into blocks of rows.

    An `accumulating` stage sums over the last axes, block after block. If it is a product, one
    worker takes those blocks in order. If it is a plain sum over all the axes, such as a bias's
    gradient, any worker takes a block, and they add theirs in turns.
    """

    stages: list[Stage]
    axes: list[SharedAxis]
    accumulating: frozenset[Stage] = frozenset()

    def own(self, stage: Stage) -> list[int]:
        return [axis[stage] for axis in self.axes]

    def extent(self, axis: SharedAxis) -> Size:
        return self.stages[0].extents[axis[self.stages[0]]]

    @property
    def has_product(self) -> bool:
        return any(stage.roles for stage in self.stages)


def alone(stage: Stage) -> Cluster:
    if stage.roles:
        roles = stage.roles
        axes = () if roles.windowed and not roles.batch else roles.batch + roles.rows
    elif stage.effect is Effect.NORMAL:
        axes = ()  # A normal draw's place in the stream depends on the draws before it.
    else:
        axes = tuple(axis for axis in stage.order if axis not in stage.summed)
    return Cluster([stage], [{stage: axis} for axis in axes])


def adjoin(stage: Stage, accesses: Sequence[Access], outer: int, inner: int) -> bool:
    """Whether two axes can run as one."""
    length = stage.extents[inner]
    return all(access.stride(outer) == access.stride(inner) * length for access in accesses)


def schedule(region: Region, allowed: Callable[[Stage, Stage], bool]) -> list[Cluster | Region]:
    """The region's launches and loops, in order. Only pairs that are `allowed` start a merge."""
    plan = _Plan(region)
    stages = _stages(region.items)

    def join_sibling(stage: Stage) -> None:
        """What is still alone can run in the blocks of a product that reads what it reads."""
        for buffer in stage.read:
            for other in _stages(plan.readers[buffer]):
                if (
                    plan.is_alone(stage)
                    and plan.cluster(other).has_product
                    and allowed(other, stage)
                ):
                    plan.try_merging(other, stage, buffer, _forms(plan.cluster(stage)))

    for stage in stages:
        for writer in plan.producers.get(stage, []):
            if allowed(writer, stage):
                plan.try_merging(writer, stage, None, _forms(plan.cluster(stage)))
        if stage.roles and stage.roles.batch:
            join_sibling(stage)  # Before its readers join it, after which it could not accumulate.
    for stage in stages:
        if not stage.summed:
            join_sibling(stage)
    # Last, so that it cuts down no launch's axes: a sum over rows joins a launch that has them.
    for stage in filter(_sums_rows, stages):
        for buffer in stage.read:
            for other in _stages(plan.writers.get(buffer, []) + plan.readers[buffer]):
                if plan.is_alone(stage) and allowed(other, stage):
                    plan.try_merging(other, stage, buffer, [_summing(stage, stage.summed)])
    return plan.ordered()


def _stages(items: Iterable[Stage | Region]) -> list[Stage]:
    return [item for item in items if isinstance(item, Stage)]


def touched(item: Stage | Region) -> tuple[list[Buffer], list[Buffer]]:
    """The buffers that an item writes, and those that it reads."""
    if isinstance(item, Stage):
        return [item.written], item.read
    inner = [touched(each) for each in item.items]
    written = [buffer for each in inner for buffer in each[0]]
    read = [buffer for each in inner for buffer in each[1]]
    return written + [target for _, target in item.handovers], read + [t for _, t in item.handovers]


@dataclass(eq=False)
class _Vertex:
    item: Cluster | Region
    rank: int
    before: dict[_Vertex, None] = field(default_factory=dict)
    after: dict[_Vertex, None] = field(default_factory=dict)

    @property
    def stages(self) -> list[Stage]:
        return self.item.stages if isinstance(self.item, Cluster) else []


class _Plan:
    """The graph of what must run before what, whose vertices grow as they merge."""

    def __init__(self, region: Region) -> None:
        self.position = {item: rank for rank, item in enumerate(region.items)}
        self.node: dict[Stage | Region, _Vertex] = {}
        self.readers: dict[Buffer, list[Stage | Region]] = {}
        self.producers: dict[Stage, list[Stage]] = {}
        self.writers: dict[Buffer, list[Stage | Region]] = {}
        for rank, item in enumerate(region.items):
            self.node[item] = vertex = _Vertex(
                alone(item) if isinstance(item, Stage) else item, rank
            )
            written, read = touched(item)
            for buffer in dict.fromkeys(read):
                self.readers.setdefault(buffer, []).append(item)
                for writer in self.writers.get(buffer, []):
                    vertex.before[self.node[writer]] = self.node[writer].after[vertex] = None
                    if isinstance(writer, Stage) and isinstance(item, Stage):
                        self.producers.setdefault(item, []).append(writer)
            for buffer in dict.fromkeys(written):
                self.writers.setdefault(buffer, []).append(item)

    def is_alone(self, stage: Stage) -> bool:
        return self.node[stage].stages == [stage]

    def cluster(self, stage: Stage) -> Cluster:
        found = self.node[stage].item
        assert isinstance(found, Cluster)
        return found

    def try_merging(
        self, first: Stage, second: Stage, shared: Buffer | None, forms: Iterable[Cluster]
    ) -> None:
        """Joins the first stage's cluster with the first of the second one's forms that fits."""
        a, b, cluster = self.node[first], self.node[second], self.cluster(first)
        if a is b or len(a.stages) + len(b.stages) > MOST_STAGES:
            return
        for other in forms:
            links = list(self._links(cluster, other))
            if shared:
                links += [
                    ((first, x), (second, y))
                    for x in _to(first, shared)
                    for y in _to(second, shared)
                ]
            merged = _joined(cluster, other, links, self.position)
            if merged and not _detour(a, b) and not _detour(b, a):
                self._replace(a, b, merged)
                return

    def _links(self, a: Cluster, b: Cluster) -> Iterator[_Link]:
        """Each access to a buffer by one cluster, with each that the other makes after it."""
        for x in a.stages:
            for y in b.stages:
                if self.position[x] < self.position[y]:
                    yield from (((x, x.accesses[0]), (y, read)) for read in _to(y, x.written))
                else:
                    yield from (((x, read), (y, y.accesses[0])) for read in _to(x, y.written))

    def _replace(self, a: _Vertex, b: _Vertex, merged: Cluster) -> None:
        a.item, a.rank = merged, max(a.rank, b.rank)
        for earlier in b.before:
            del earlier.after[b]
            if earlier is not a:
                earlier.after[a] = a.before[earlier] = None
        for later in b.after:
            del later.before[b]
            if later is not a:
                later.before[a] = a.after[later] = None
        for stage in merged.stages:
            self.node[stage] = a

    def ordered(self) -> list[Cluster | Region]:
        """In the program's order. What needs nothing of the region waits for its reader."""
        vertices = list(dict.fromkeys(self.node.values()))
        ranks = {
            v: min(w.rank for w in v.after) - 0.5 if v.after and not v.before else v.rank
            for v in vertices
        }
        waiting = {vertex: len(vertex.before) for vertex in vertices}
        ready = sorted((ranks[v], v.rank, v) for v in vertices if not v.before)
        found = []
        while ready:
            vertex = heapq.heappop(ready)[2]
            found.append(vertex.item)
            for later in vertex.after:
                waiting[later] -= 1
                if not waiting[later]:
                    heapq.heappush(ready, (ranks[later], later.rank, later))
        return found


_Link = tuple[tuple[Stage, Access], tuple[Stage, Access]]


def _to(stage: Stage, buffer: Buffer) -> list[Access]:
    return [access for access in stage.accesses[1:] if access.buffer is buffer]


def _detour(start: _Vertex, end: _Vertex) -> bool:
    """Whether something else must run between the two."""
    pending = [vertex for vertex in start.after if vertex is not end]
    seen = set(pending)
    while pending:
        for later in pending.pop().after:
            if later is end:
                return True
            if later not in seen:
                seen.add(later)
                pending.append(later)
    return False


def _forms(cluster: Cluster) -> Iterator[Cluster]:
    """The cluster, and for a batched product alone, its form that sums block after block."""
    yield cluster
    stage = cluster.stages[0]
    if len(cluster.stages) == 1 and stage.roles and stage.roles.batch:
        yield _summing(stage, stage.roles.batch + stage.roles.depth)


def _summing(stage: Stage, axes: Sequence[int]) -> Cluster:
    return Cluster([stage], [{stage: axis} for axis in axes], frozenset({stage}))


def _sums_rows(stage: Stage) -> bool:
    """Whether it adds rows into one, its summed loops being outside its last kept one."""
    return stage.effect is Effect.SUM and bool(stage.summed) and stage.order[-1] not in stage.summed


def _aligned(link: _Link, left: int, right: int) -> bool:
    """Two readers need only move alike. A writer's blocks must also be apart from each other."""
    (x, mine), (y, theirs) = link
    if mine is not x.accesses[0] and theirs is not y.accesses[0]:
        return mine.stride(left) == theirs.stride(right) != 0
    return mine.along(left) is not None and mine.along(left) == theirs.along(right)


def _joined(
    a: Cluster, b: Cluster, links: Sequence[_Link], position: dict[Stage | Region, int]
) -> Cluster | None:
    def agree(left: SharedAxis, right: SharedAxis) -> bool:
        aligned = (_aligned(link, left[link[0][0]], right[link[1][0]]) for link in links)
        return a.extent(left) == b.extent(right) and all(aligned)

    pairs = [(left, right) for left in a.axes for right in b.axes if agree(left, right)]
    if b.has_product and not a.has_product and not b.accumulating - {b.stages[0]}:
        pairs.sort(key=lambda pair: b.axes.index(pair[1]))
    stages = sorted(a.stages + b.stages, key=position.__getitem__)
    merged = Cluster(
        stages, [left | right for left, right in pairs], a.accumulating | b.accumulating
    )
    if not pairs or not all(_fits(merged, stage) for stage in stages):
        return None
    if len({stage.roles is None for stage in merged.accumulating}) > 1:
        return None
    # A product over all the rows of a batch must not be cut down to those of one sample.
    wide = (part for part in (a, b) if any(s.roles and not s.roles.batch for s in part.stages))
    return merged if all(_rows(part) == _rows(merged) for part in wide) else None


def _fits(cluster: Cluster, stage: Stage) -> bool:
    own = cluster.own(stage)
    if (roles := stage.roles) is None:
        inner = [stage.extents[axis] for axis in stage.order if axis not in own]
        volume = product(inner)
        bounded = len(inner) <= 1 or (isinstance(volume, int) and volume <= LONGEST_ROW)
        if stage in cluster.accumulating:
            return bounded and tuple(own) == stage.summed
        return bounded and set(own) == set(stage.order[: len(own)])
    if stage in cluster.accumulating:
        split = len(roles.batch)
        return set(own[:split]) == set(roles.batch) and tuple(own[split:]) == roles.depth
    if not roles.batch and not _packs_whole(stage, roles):
        return False
    return set(own) == {*roles.batch, *roles.rows} and own[-1] in roles.rows


def _packs_whole(stage: Stage, roles: Roles) -> bool:
    """A depth that is a dimension can make the right operand as large as the data."""
    depth, size = (
        product(stage.extents[k] for k in axes)
        for axes in (roles.depth, roles.depth + roles.columns)
    )
    return isinstance(depth, int) and not (isinstance(size, int) and size > LARGEST_PACK)


def _rows(cluster: Cluster) -> Size:
    """The length of the last axis, with those that adjoin it."""
    rows: Size = 1
    for outer, inner in reversed(list(zip([None, *cluster.axes], cluster.axes, strict=False))):
        rows = rows * cluster.extent(inner)
        if not outer or not all(adjoin(s, s.accesses, outer[s], inner[s]) for s in cluster.stages):
            break
    return rows
