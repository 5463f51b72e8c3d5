"""The held-out loss: the objective on all of some samples as one batch, in inference mode."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from presk.data.keys import seed_key, split
from presk.diag import Code, PreskError
from presk.running.call.arrays import Array, number
from presk.running.call.compiler import Compiler
from presk.running.call.dims import complete, dimensions_of
from presk.running.train.objective import sample_type
from presk.running.train.plan import TrainingPlan
from presk.running.train.processes import Processes
from presk.running.train.samples import open_samples
from presk.running.train.step import compile_loss, compile_rounds, pooling_of
from presk.running.train.totals import Part, find_totals
from presk.types import DimVar


class Validation:
    """It takes the samples a shard at a time, and each shard weighs by its size."""

    def __init__(self, compiler: Compiler, plan: TrainingPlan, data: Any, name: str) -> None:
        self._plan = plan
        objective = plan.objective
        self._size_name = _free_batch_size(plan)
        fixed = {name: n for name, n in plan.dims.items() if name not in _free_lengths(plan)}
        self._samples = open_samples(data, name, objective, fixed)
        if not self._samples.count:
            raise PreskError(Code.E9003, f"{self._samples.name} has no sample to evaluate")
        self._dims = complete(compiler.checked.core, objective.entry, self._samples.dims)
        self._pooled = pooling_of(compiler, objective).pooled
        self._loss = compile_loss(compiler, plan, self._pooled)
        self._rounds = compile_rounds(compiler, plan, self._pooled, training=False)
        # The key that `presk run` gives to the same argument.
        self._key = split(seed_key(plan.seed), 1)

    def __call__(self, theta: Any) -> float:
        parts, totals, loss = partial(self._parts, theta), [], 0.0
        if self._pooled:
            rounds, options = [x.executable for x in self._rounds], self._plan.options
            totals = find_totals(self._pooled, rounds, parts, self._dims, options, Processes())
        for part in parts():
            loss += number(self._loss.executable(part.arguments + totals, part.dims)) * part.weight
        return loss / self._samples.count

    def _parts(self, theta: Any) -> Iterator[Part]:
        for numbers, weight in self._batches():
            dims = self._dims | ({self._size_name: len(numbers)} if self._size_name else {})
            args = self._plan.objective.arguments(theta, self._key, self._samples.batch(numbers))
            args += [self._samples.count / len(numbers)] if self._pooled else []
            yield Part(args, dims, weight)

    def _batches(self) -> Iterator[tuple[Array, int]]:
        size, count = self._plan.shard_size, self._samples.count
        for start in range(0, count, size):
            numbers = np.arange(start, min(start + size, count))
            if len(numbers) == size or self._size_name:
                yield numbers, len(numbers)
            else:
                # A batch of fixed size cannot be short, but it can repeat one sample.
                yield from ((np.full(size, sample), 1) for sample in numbers)


def _free_lengths(plan: TrainingPlan) -> set[str]:
    """The dimensions that other data may give other values, such as a sequence's length."""
    tensors = plan.objective.tensors
    lengths = {var.name for ty in tensors for n in sample_type(ty).lengths for var in n.variables}
    bounds = {var.name for ty in tensors if ty.bound is not None for var in ty.bound.variables}
    sizes = {var.name for axis in plan.objective.batch_axes for var in axis.length.variables}
    return lengths - bounds - sizes - set(dimensions_of(plan.objective.tree)) - set(plan.given)


def _free_batch_size(plan: TrainingPlan) -> str | None:
    """The dimension that is the size of a batch, if nothing else depends on it."""
    objective = plan.objective
    match list({axis.length for axis in objective.batch_axes}):
        case [length] if length.constant == 0:
            match length.terms:
                case [(DimVar(name), 1)] if name in objective.own_dimensions:
                    return str(name)
    return None
