"""Fusion: stages that share their outer axes run together, one block of rows at a time.

    for b, t: mean[b, t] = …                     for each block of (b, t):
    for b, t, d: y[b, t, d] = …      becomes         mean = …;  y = …;  z = y · w
    z = y · w

Each stage still computes what it did, in the same order, so no bit changes. What one stage hands
to the next stays in a worker's cache. This one rule gives a product its epilogue, a normalisation
its row kernel, and attention its blocks.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass

from presk.lowering.schedule.buffers import Access, Buffer
from presk.lowering.schedule.cluster import Cluster, Link, alone, forms, joined, summing, sums_rows
from presk.lowering.schedule.ir import IN_LANES, Effect
from presk.lowering.schedule.limits import Limits
from presk.lowering.schedule.precedence import Ordered, mark_longest_path
from presk.lowering.schedule.stages import Region, Stage


def schedule(
    region: Region,
    allowed: Callable[[Stage, Stage], bool],
    accepts: Callable[[Cluster], bool],
    limits: Limits,
) -> list[Cluster | Region]:
    """The region's launches and loops, in order.

    Only pairs that are `allowed` start a fusion, and only if the device `accepts` its outcome.
    """
    graph = _Dependencies(region, accepts, limits)
    stages = _stages(region.items)
    # An optimizer's update has none, and all its leaves read the same few scalars.
    has_product = any(graph.cluster(stage).has_product for stage in stages)

    def join_sibling(stage: Stage) -> None:
        """What is still alone can run in the blocks of a product that reads what it reads."""
        for buffer in stage.read if has_product else ():
            for other in graph.readers[buffer]:
                if not graph.is_alone(stage):
                    return
                if (
                    isinstance(other, Stage)
                    and graph.cluster(other).has_product
                    and allowed(other, stage)
                ):
                    graph.try_fusing(other, stage, buffer, forms(graph.cluster(stage)))

    for stage in stages:
        for writer in graph.producers.get(stage, []):
            if allowed(writer, stage):
                graph.try_fusing(writer, stage, None, forms(graph.cluster(stage)))
        if stage.roles and stage.roles.batch:
            join_sibling(stage)  # Before its readers join it, after which it could not accumulate.
    for stage in stages:
        if not stage.summed:
            join_sibling(stage)
    # Sums of the same terms, such as several moments, can then share one pass over them.
    siblings: dict[Hashable, Stage] = {}
    for stage in stages:
        is_short = stage.summed and not (stage.piece or graph.cluster(stage).has_product)
        for read in stage.accesses[1:] if is_short else ():
            if read.buffer and read.stride(stage.summed[-1]):
                other = siblings.setdefault((read, stage.extents, stage.order, stage.summed), stage)
                if allowed(other, stage) and graph.same_axes(other, stage):
                    graph.try_fusing(other, stage, read.buffer, [graph.cluster(stage)])
    # So can the results of an update in place that read one old value, as Lion's two do.
    replaced = dict(region.handovers if region.loop is None else ())
    old_values = set(replaced.values())
    for stage in (x for x in stages if x.written in replaced and not x.summed):
        for read in (x for x in stage.accesses[1:] if x.buffer in old_values):
            other = siblings.setdefault((read, stage.extents, stage.order), stage)
            if allowed(other, stage) and graph.same_axes(other, stage):
                graph.try_fusing(other, stage, read.buffer, [graph.cluster(stage)])

    def join_rows(has_product: bool) -> None:
        """A sum over rows joins a launch that has them, and so cuts down no launch's axes."""
        for stage in filter(sums_rows, stages):
            for buffer in stage.read:
                for other in _stages(graph.writers.get(buffer, []) + graph.readers[buffer]):
                    is_kind = graph.cluster(other).has_product == has_product
                    if is_kind and graph.is_alone(stage) and allowed(other, stage):
                        graph.try_fusing(other, stage, buffer, [summing(stage, stage.summed)])

    join_rows(has_product=True)
    # What is left may still share an image's planes, a batch's channels or a matrix's columns.
    for stage in stages if limits.largest_slice else ():
        for writer in graph.producers.get(stage, []):
            if allowed(writer, stage):
                graph.try_fusing(writer, stage, None, [graph.cluster(stage)], in_slices=True)
    join_rows(has_product=False)
    # Whole sums, long ones and those down columns fit no blocks, but can still share their loops.
    firsts: dict[Hashable, Stage] = {}
    for stage in stages if limits.shares_long_sums else ():
        is_reduction = stage.summed and stage.effect in (Effect.SUM, *IN_LANES)
        for read in stage.accesses[1:] if is_reduction else ():
            if read.buffer and read.stride(stage.summed[-1]):
                other = firsts.setdefault((read, stage.extents, stage.order, stage.summed), stage)
                if allowed(other, stage):
                    graph.try_pairing(other, stage)
    return graph.ordered()


def _stages(items: Iterable[Stage | Region]) -> list[Stage]:
    return [item for item in items if isinstance(item, Stage)]


def touched(item: Stage | Region) -> tuple[list[Buffer], list[Buffer]]:
    """The buffers that an item writes, and those that it reads."""
    if isinstance(item, Stage):
        return [item.written], item.read
    inner = [touched(part) for part in item.items]
    written = [buffer for part in inner for buffer in part[0]]
    read = [buffer for part in inner for buffer in part[1]]
    return written + [target for _, target in item.handovers], read + [t for _, t in item.handovers]


@dataclass(eq=False)
class _Vertex(Ordered):
    item: Cluster | Region
    rank: int

    @property
    def stages(self) -> list[Stage]:
        return self.item.stages if isinstance(self.item, Cluster) else []


class _Dependencies:
    """The graph of what must run before what, whose vertices grow as they fuse."""

    def __init__(self, region: Region, accepts: Callable[[Cluster], bool], limits: Limits) -> None:
        self.accepts, self.limits, columns = accepts, limits, limits.shares_columns
        self.position = {item: rank for rank, item in enumerate(region.items)}
        self.node: dict[Stage | Region, _Vertex] = {}
        self.readers: dict[Buffer, list[Stage | Region]] = {}
        self.producers: dict[Stage, list[Stage]] = {}
        self.writers: dict[Buffer, list[Stage | Region]] = {}
        for rank, item in enumerate(region.items):
            own = alone(item, shares_columns=columns) if isinstance(item, Stage) else item
            self.node[item] = vertex = _Vertex(own, rank, turn=rank)
            written, read = touched(item)
            for buffer in dict.fromkeys(read):
                self.readers.setdefault(buffer, []).append(item)
                for writer in self.writers.get(buffer, []):
                    vertex.before[self.node[writer]] = self.node[writer].after[vertex] = None
                    if isinstance(writer, Stage) and isinstance(item, Stage):
                        self.producers.setdefault(item, []).append(writer)
            for buffer in dict.fromkeys(written):
                self.writers.setdefault(buffer, []).append(item)
        mark_longest_path(list(self.node.values()))

    def is_alone(self, stage: Stage) -> bool:
        return self.node[stage].stages == [stage]

    def cluster(self, stage: Stage) -> Cluster:
        item = self.node[stage].item
        assert isinstance(item, Cluster)
        return item

    def same_axes(self, first: Stage, second: Stage) -> bool:
        return self.cluster(first).own(first) == self.cluster(second).own(second)

    def try_fusing(
        self,
        first: Stage,
        second: Stage,
        shared: Buffer | None,
        candidates: Iterable[Cluster],
        *,
        in_slices: bool = False,
    ) -> None:
        """Joins the first stage's cluster with the first of the second one's forms that fits."""
        a, b, cluster = self.node[first], self.node[second], self.cluster(first)
        if a is b or len(a.stages) + len(b.stages) > self.limits.most_stages:
            return
        for other in candidates:
            links = list(self._links(cluster, other))
            if shared:
                links += [
                    ((first, x), (second, y))
                    for x in _to(first, shared)
                    for y in _to(second, shared)
                ]
            fused = joined(cluster, other, links, self.position, self.limits, in_slices=in_slices)
            if fused and self.accepts(fused) and not a.is_apart_from(b):
                self._replace(a, b, fused)
                return

    def try_pairing(self, first: Stage, second: Stage) -> None:
        """Joins two clusters with the same axes, if neither needs anything of the other."""
        a, b = self.node[first], self.node[second]
        x, y = self.cluster(first), self.cluster(second)
        is_plain = not any(each.accumulating or each.has_product for each in (x, y))
        if a is b or not is_plain or len(a.stages) + len(b.stages) > self.limits.most_stages:
            return
        if self.same_axes(first, second) and a not in b.before and b not in a.before:
            stages = sorted(x.stages + y.stages, key=self.position.__getitem__)
            fused = Cluster(stages, [p | q for p, q in zip(x.axes, y.axes, strict=True)])
            if self.accepts(fused) and not a.is_apart_from(b):
                self._replace(a, b, fused)

    def _links(self, a: Cluster, b: Cluster) -> Iterator[Link]:
        """Each access to a buffer by one cluster, with each that the other makes after it."""
        for x in a.stages:
            for y in b.stages:
                if self.position[x] < self.position[y]:
                    yield from (((x, x.accesses[0]), (y, read)) for read in _to(y, x.written))
                else:
                    yield from (((x, read), (y, y.accesses[0])) for read in _to(x, y.written))

    def _replace(self, a: _Vertex, b: _Vertex, fused: Cluster) -> None:
        a.item, a.rank = fused, max(a.rank, b.rank)
        a.absorb(b)
        for stage in fused.stages:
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
        items = []
        while ready:
            vertex = heapq.heappop(ready)[2]
            items.append(vertex.item)
            for later in vertex.after:
                waiting[later] -= 1
                if not waiting[later]:
                    heapq.heappush(ready, (ranks[later], later.rank, later))
        return items


def _to(stage: Stage, buffer: Buffer) -> list[Access]:
    return [access for access in stage.accesses[1:] if access.buffer is buffer]
