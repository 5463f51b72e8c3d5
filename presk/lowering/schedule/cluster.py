"""The stages of one launch, and the conditions under which two such clusters can become one."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from presk.lowering.schedule.buffers import Access
from presk.lowering.schedule.ir import Effect
from presk.lowering.schedule.limits import Limits
from presk.lowering.schedule.stages import Region, Roles, Stage
from presk.types.polynomial import Size, product

# A shared axis of a launch: which of its own axes each stage runs along it.
SharedAxis = dict[Stage, int]
# Two accesses to one buffer, each with its stage.
Link = tuple[tuple[Stage, Access], tuple[Stage, Access]]
# With fewer positions of their shared axes, stages are shared among the workers better apart.
FEWEST_SLICES = 8
# What a length counts as, if it depends on a dimension.
LIKELY_LENGTH = 64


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


def alone(stage: Stage, *, shares_columns: bool = False) -> Cluster:
    if stage.roles and shares_columns and not stage.roles.batch:
        axes = stage.roles.rows + stage.roles.columns
    elif stage.roles:
        roles = stage.roles
        axes = () if roles.windowed and not roles.batch else roles.batch + roles.rows
    elif stage.effect is Effect.NORMAL:
        axes = ()  # A normal draw's place in the stream depends on the draws before it.
    else:
        axes = tuple(axis for axis in stage.order if axis not in stage.summed)
    return Cluster([stage], [{stage: axis} for axis in axes])


def likely(lengths: Iterable[Size]) -> int:
    """A guess at their product, for decisions on which only time depends."""
    return math.prod(n if isinstance(n, int) else LIKELY_LENGTH for n in lengths)


def unknown(lengths: Iterable[Size]) -> int:
    """How many of them depend on a dimension."""
    return sum(not isinstance(n, int) for n in lengths)


def has_enough(lengths: Iterable[Size]) -> bool:
    """Whether such axes have enough positions for the workers, at any dimensions."""
    return math.prod(n for n in lengths if isinstance(n, int)) >= FEWEST_SLICES


def adjoin(stage: Stage, accesses: Sequence[Access], outer: int, inner: int) -> bool:
    """Whether two axes can run as one."""
    length = stage.extents[inner]
    return all(access.stride(outer) == access.stride(inner) * length for access in accesses)


def forms(cluster: Cluster) -> Iterator[Cluster]:
    """The cluster, and for a batched product alone, its form that sums block after block.

    A tensor core has none, since a block of rows may end inside one of its own blocks of terms.
    """
    yield cluster
    stage = cluster.stages[0]
    if len(cluster.stages) == 1 and stage.roles and stage.roles.batch and not stage.unit:
        yield summing(stage, stage.roles.batch + stage.roles.depth)


def summing(stage: Stage, axes: Sequence[int]) -> Cluster:
    return Cluster([stage], [{stage: axis} for axis in axes], frozenset({stage}))


def sums_rows(stage: Stage) -> bool:
    """Whether it adds rows into one, its summed loops being outside its last kept one."""
    return stage.effect is Effect.SUM and bool(stage.summed) and stage.order[-1] not in stage.summed


def _aligned(link: Link, left: int, right: int) -> bool:
    """Two readers need only move alike. A writer's blocks must also be apart from each other."""
    (x, mine), (y, theirs) = link
    if mine is not x.accesses[0] and theirs is not y.accesses[0]:
        return mine.stride(left) == theirs.stride(right) != 0
    return mine.along(left) is not None and mine.along(left) == theirs.along(right)


def joined(
    a: Cluster,
    b: Cluster,
    links: Sequence[Link],
    position: dict[Stage | Region, int],
    limits: Limits,
    *,
    in_slices: bool = False,
) -> Cluster | None:
    """`in_slices`, they may share fewer axes than they could, or others than the outermost."""

    def agree(left: SharedAxis, right: SharedAxis) -> bool:
        aligned = (_aligned(link, left[link[0][0]], right[link[1][0]]) for link in links)
        return a.extent(left) == b.extent(right) and all(aligned)

    pairs = [(left, right) for left in a.axes for right in b.axes if agree(left, right)]
    if b.has_product and not a.has_product and not b.accumulating - {b.stages[0]}:
        pairs.sort(key=lambda pair: b.axes.index(pair[1]))
    stages = sorted(a.stages + b.stages, key=position.__getitem__)
    fused = Cluster(
        stages, [left | right for left, right in pairs], a.accumulating | b.accumulating
    )
    if in_slices:
        return _sliced(fused, links, limits)
    if not pairs or not all(_fits(fused, stage, limits) for stage in stages):
        return None
    if len({stage.roles is None for stage in fused.accumulating}) > 1:
        return None
    if limits.shares_columns:
        return fused
    # A product over all the rows of a batch must not be cut down to those of one sample.
    wide = (part for part in (a, b) if any(s.roles and not s.roles.batch for s in part.stages))
    return fused if all(_rows(part) == _rows(fused) for part in wide) else None


def _sliced(cluster: Cluster, links: Sequence[Link], limits: Limits) -> Cluster | None:
    """With as many of its axes as lead in every stage, or else with all of them."""
    if cluster.has_product or cluster.accumulating:
        return None
    cuts = [replace(cluster, axes=cluster.axes[:k]) for k in range(len(cluster.axes), 0, -1)]
    leading = [x for x in cuts if all(_leads(x.own(stage), stage) for stage in x.stages)]
    for cut in (*leading[:1], *cuts[:1]):
        slices = product(map(cut.extent, cut.axes))
        is_few = isinstance(slices, int) and slices < FEWEST_SLICES
        guesses = cut in leading and _may_guess(cut, links)
        if not is_few and all(
            _has_small_slices(cut.own(x), x, limits, guesses=guesses) for x in cut.stages
        ):
            return cut
    return None


def _may_guess(cluster: Cluster, links: Sequence[Link]) -> bool:
    """Whether slices of any size do no harm: the workers have enough of them, and what passes
    between the two parts already grows with as many dimensions as any stage."""
    passed = [unknown(x.buffer.shape) for (_, x), _ in links if x.buffer]
    most = max(unknown(stage.extents) for stage in cluster.stages)
    return has_enough(map(cluster.extent, cluster.axes)) and max(passed, default=0) >= most


def _leads(own: Sequence[int], stage: Stage) -> bool:
    return set(own) == set(stage.order[: len(own)])


def _has_small_slices(own: Sequence[int], stage: Stage, limits: Limits, *, guesses: bool) -> bool:
    last = max(map(stage.order.index, own))
    runs, run = (
        [stage.extents[axis] for axis in axes if axis not in own]
        for axes in (stage.order[:last], stage.order[last:])
    )
    if unknown(runs + run) and not guesses:
        return False
    return likely(runs) * max(likely(run), limits.shortest_run) <= limits.largest_slice


def _fits(cluster: Cluster, stage: Stage, limits: Limits) -> bool:
    own = cluster.own(stage)
    if (roles := stage.roles) is None:
        inner = [stage.extents[axis] for axis in stage.order if axis not in own]
        volume = product(inner)
        bounded = len(inner) <= 1 or (isinstance(volume, int) and volume <= limits.longest_row)
        if stage in cluster.accumulating:
            return bounded and tuple(own) == stage.summed
        return bounded and _leads(own, stage)
    if stage in cluster.accumulating:
        split = len(roles.batch)
        return set(own[:split]) == set(roles.batch) and tuple(own[split:]) == roles.depth
    if not roles.batch and limits.shares_columns:
        return tuple(own) == roles.rows + roles.columns
    if not roles.batch and not _has_small_factor(stage, roles, limits.largest_factor):
        return False
    return set(own) == {*roles.batch, *roles.rows} and own[-1] in roles.rows


def _has_small_factor(stage: Stage, roles: Roles, largest: int) -> bool:
    """A depth that is a dimension can make the right operand as large as the data."""
    depth, size = (
        product(stage.extents[k] for k in axes)
        for axes in (roles.depth, roles.depth + roles.columns)
    )
    return isinstance(depth, int) and not (isinstance(size, int) and size > largest)


def _rows(cluster: Cluster) -> Size:
    """The length of the last axis, with those that adjoin it."""
    rows: Size = 1
    for outer, inner in reversed(list(zip([None, *cluster.axes], cluster.axes, strict=False))):
        rows = rows * cluster.extent(inner)
        if not outer or not all(adjoin(s, s.accesses, outer[s], inner[s]) for s in cluster.stages):
            break
    return rows
