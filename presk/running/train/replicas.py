"""The mean of the shards' losses and gradients, with the same bits on any number of processes.

The sum is ((g₀ + g₁) + g₂) + …, whatever the processes. They take the shards in turns, so in each
round they hold consecutive ones. Each owns one slice of the flat gradient: it receives that slice
of the round's shards and adds them in order. At the end it divides. The next values of buffers
are averaged as if they were slopes.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from presk.backends.memory import aligned
from presk.data.reals import convert
from presk.diag import PreskError, counted
from presk.diag.spelling import option
from presk.running.call.arrays import Array, number
from presk.running.train.plan import TrainingPlan
from presk.running.train.processes import Processes
from presk.running.train.totals import arithmetic, in_turns

Gradient = dict[str, Array]
# Takes a shard's number and a result to write over, and gives the gradient's results.
Differentiate = Callable[[int, Any], Any]


def check_shares(replicas: int, processes: int) -> None:
    if replicas % processes:
        message = f"{processes} processes cannot share {counted(replicas, 'replica')} equally"
        raise PreskError(
            None, message, help=f"make {option('replicas')} a multiple of the processes"
        )


class Accumulator:
    """Holds two gradients, and on several processes a third, however many shards there are."""

    def __init__(self, plan: TrainingPlan, team: Processes) -> None:
        self._plan, self._team = plan, team
        self._is_exact = plan.options.device.is_exact
        self._shapes = plan.moved_shapes
        elements = sum(map(math.prod, self._shapes.values()))
        # A row for each process. What pads the last ones stays zero.
        self._shape = (team.size, -(-elements // team.size))
        self._shard, self._total = self._rows(), self._rows()
        self._received = self._rows() if team.size > 1 else self._shard
        self._leaves, self.mean = self._by_path(self._shard), self._by_path(self._total)
        self._result: Any = (None, self._leaves, None, *[None] * plan.objective.metric_count)

    def __call__(self, differentiate: Differentiate) -> list[float]:
        """The mean loss and metrics. Afterwards this process has its own slice of the `mean`."""
        team, count = self._team, self._plan.replicas
        own = self._total[team.rank]
        parts = [(self._shard if k == team.rank else self._received)[k] for k in range(team.size)]
        scalars = []
        for shard in range(team.rank, count, team.size):
            scalars.append(self._take(differentiate, shard))
            team.swap(list(self._shard), parts)
            with arithmetic(self._plan.options):
                terms = parts if shard < team.size else [own, *parts]
                if len(terms) == 1:
                    np.copyto(own, terms[0])
                for k, term in enumerate(terms[1:]):
                    np.add(own if k else terms[0], term, out=own)
        in_order = in_turns(team, scalars)
        with arithmetic(self._plan.options):
            np.divide(own, count, out=own)
            means = [reduce(operator.add, x) / count for x in zip(*in_order, strict=True)]
        return list(map(float, means))

    def share(self) -> None:
        """Give every process all of the `mean`."""
        team = self._team
        team.swap([self._total[team.rank]] * team.size, list(self._total))

    def _take(self, differentiate: Differentiate, shard: int) -> list[Any]:
        """The shard's loss and metrics. Native code writes its gradient in place, if it can."""
        loss, gradient, _, *metrics = self._result = differentiate(shard, self._result)
        for path, leaf in self._leaves.items():
            if (slope := gradient[path]) is not leaf:
                leaf[...] = slope if self._is_exact else convert(slope, self._plan.sum_format)
        return [np.asarray(x).item() if self._is_exact else number(x) for x in (loss, *metrics)]

    def _rows(self) -> Array:
        if self._is_exact:
            return np.zeros(self._shape, object)
        rows = aligned(self._shape, self._plan.sum_format.numpy)
        rows[...] = 0
        return rows

    def _by_path(self, rows: Array) -> Gradient:
        flat, start, views = rows.reshape(-1), 0, {}
        for path, shape in self._shapes.items():
            views[path] = flat[start : (start := start + math.prod(shape))].reshape(shape)
        return views
