"""Skipping the masked part of a block: the columns beyond its last row.

A comparison of two positions makes some values constant above the diagonal. Where that constant
adds nothing to a sum, or is all that a later stage would read, the loop stops at the diagonal.
A skipped product 0 · x counts as 0, even if x is not finite.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

from presk.core.algebra import Scalar
from presk.lowering.graph import indexing
from presk.lowering.graph.expressions import Compute, Literal, Load
from presk.lowering.schedule.buffers import Buffer
from presk.lowering.schedule.cluster import Cluster
from presk.lowering.schedule.ir import Effect
from presk.lowering.schedule.masks import Beyond, computed_beyond
from presk.lowering.schedule.stages import Stage


@dataclass(frozen=True)
class Triangle:
    """Of a buffer: wherever the position on `column` exceeds that on `row`, it holds `beyond`."""

    row: int
    column: int
    beyond: Beyond


@dataclass(frozen=True)
class Clip:
    """The stage stops at the diagonal on this axis. With `fill`, the rest gets that value."""

    axis: int
    fill: float | None = None


def clips(
    cluster: Cluster,
    internal: Collection[Buffer],
    shared: Collection[Buffer],
    known: dict[Buffer, Triangle],
) -> dict[Stage, Clip]:
    """Where the cluster's stages can stop early. What it writes is added to `known`.

    Nothing outside the cluster reads `internal` buffers, and `shared` ones have several writers.
    """
    if len(cluster.stages) < 2 or not cluster.axes:
        return {}
    constant: dict[tuple[Stage, int], list[Beyond | None]] = {}
    for stage in cluster.stages:
        row, write = cluster.own(stage)[-1], stage.accesses[0]
        for column in _inner(cluster, stage):
            constant[stage, column] = results = _results(stage, row, column, known)
            axes = write.along(row), write.along(column)
            stores = stage.effect is Effect.STORE and stage.written not in shared
            if stores and results[0] and axes[0] is not None and axes[1] is not None:
                known[stage.written] = Triangle(axes[0], axes[1], results[0])

    clipped: dict[Stage, Clip] = {}
    for stage in reversed(cluster.stages):
        for column in _inner(cluster, stage):
            results = constant[stage, column]
            if column in stage.summed or stage in cluster.accumulating:
                if _adds_nothing(stage, column, results):
                    clipped[stage] = Clip(column)
            elif stage.written in internal and _unread(cluster, stage, column, clipped):
                clipped[stage] = Clip(column)
            elif stage.effect is Effect.STORE and results[0] and results[0].exact:
                clipped[stage] = Clip(column, results[0].value)
    return clipped


def _inner(cluster: Cluster, stage: Stage) -> list[int]:
    own = cluster.own(stage)
    return [axis for axis in stage.order if axis not in own]


def _adds_nothing(stage: Stage, column: int, results: list[Beyond | None]) -> bool:
    values = [result.value for result in results if result]
    match stage.effect:
        case Effect.DOT if stage.unit and stage.summed != (column,):
            return False  # Later terms would move into other blocks.
        case Effect.SUM | Effect.DOT:
            return 0 in values
        case Effect.TREE_SUM | Effect.MAXIMUM if stage.summed == (column,):
            return values == [0 if stage.effect is Effect.TREE_SUM else -math.inf]
    return False


def _unread(cluster: Cluster, stage: Stage, column: int, clipped: dict[Stage, Clip]) -> bool:
    along = stage.accesses[0].along(column)
    return along is not None and all(
        reader in clipped and access.along(clipped[reader].axis) == along
        for reader in cluster.stages
        for access in reader.accesses[1:]
        if access.buffer is stage.written
    )


def _results(
    stage: Stage, row: int, column: int, known: dict[Buffer, Triangle]
) -> list[Beyond | None]:
    def counts(value: int, axis: int) -> bool:
        load = stage.values[value]
        if not isinstance(load, Load):
            return False
        access = stage.accesses[load.operand]
        return access.buffer is None and access.address == indexing.axis(axis)

    constants: list[Beyond | None] = []
    for value in stage.values:
        beyond = None
        match value:
            case Literal(_, digits):
                beyond = Beyond(float.fromhex(digits))
            case Load(_, operand, None):
                access = stage.accesses[operand]
                triangle = known.get(access.buffer) if access.buffer else None
                axes = access.along(row), access.along(column)
                if triangle and axes == (triangle.row, triangle.column):
                    beyond = triangle.beyond
            case Compute(_, Scalar.LE, (left, right)) if counts(left, column) and counts(
                right, row
            ):
                beyond = Beyond(0.0)
            case Compute(_, op, args):
                beyond = computed_beyond(op, [constants[arg] for arg in args])
        constants.append(beyond)
    # A constant that does not come from a mask says nothing about the diagonal.
    masked = any(
        beyond and not isinstance(value, Literal)
        for value, beyond in zip(stage.values, constants, strict=True)
    )
    return [constants[result] if masked else None for result in stage.results]
