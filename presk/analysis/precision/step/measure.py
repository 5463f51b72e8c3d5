"""One optimizer step from a fixed state, under any realization and on the reference."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from presk.analysis.precision.case import Case, Truth
from presk.analysis.precision.tape import Array
from presk.backends.device import Backend
from presk.backends.devices import device_of
from presk.core.error import ratio
from presk.data.keys import child, seed_key
from presk.data.listeners import Progress, Stages, ignore, silent
from presk.data.reals import convert
from presk.data.state import State
from presk.diag import Code, PreskError
from presk.diag.spelling import option
from presk.language.front import Checked
from presk.lowering.realize.parameters import require_master_weights
from presk.lowering.realize.realization import Realization
from presk.running.call.compiler import Compiled, Compiler
from presk.running.train.optimizer import storage_format
from presk.running.train.plan import TrainingPlan
from presk.running.train.step import KEPT, WEIGHTS, compile_gradient, compile_update
from presk.types import unflatten
from presk.types.formats import Format, join

Leaves = Mapping[str, Array]


@dataclass(frozen=True)
class Gaps:
    """2-norms over all the trained leaves, relative to the true update or to the true gradient.

    `floor` is the update gap of the true step once its weights are stored.
    """

    update: float
    floor: float
    gradient: float


@dataclass(frozen=True)
class Outcome:
    gradient: Leaves
    before: Leaves
    after: Leaves

    @cached_property
    def size(self) -> float:
        return distance(self.after, self.before)


@dataclass(eq=False)
class TrainingStep:
    """The step after `state`, on the samples from `first` on. The plan's batch is that step's."""

    checked: Checked
    plan: TrainingPlan
    state: State
    first: int
    truth: Truth
    stages: Stages = silent
    _true: dict[Format, Outcome] = field(default_factory=dict)

    @cached_property
    def gradient_case(self) -> Case:
        gradient, _ = self.compiled(Realization(), "kernel")
        return Case(gradient.pipeline, self._arguments(Format.F64, self.first), self.plan.dims)

    @cached_property
    def update_case(self) -> Case:
        _, update = self.compiled(Realization(), "kernel")
        gradient = {path: convert(x, Format.F64) for path, x in self.true().gradient.items()}
        return Case(update.pipeline, self._update_arguments(gradient, Format.F64), self.plan.dims)

    @cached_property
    def backend(self) -> Backend:
        return self.gradient_case.quickest()

    def compiled(
        self, realization: Realization, backend: Backend, progress: Progress = ignore
    ) -> tuple[Compiled, Compiled]:
        """The gradient and the update, as training compiles them."""
        options = replace(
            self.plan.options, realization=realization, backend=backend, bits=self.truth.bits
        )
        plan, compiler = replace(self.plan, options=options), Compiler(self.checked, progress)
        return compile_gradient(compiler, plan), compile_update(compiler, plan)

    def true(self, start: Format = Format.F64) -> Outcome:
        """The reference's step, from the state as this type holds it."""
        if start not in self._true:
            backend = "interp" if self.truth.kind == "exact" else self.backend
            with self.stages(f"Taking the step on {self.truth}") as progress:
                outcome = self._take(Realization(), backend, start, self.first, progress)
            if not 0 < outcome.size < math.inf:
                fault = "moves no weight" if outcome.size == 0 else "is not finite"
                message = f"step {self.state.updates + 1} {fault}, so no gap is relative to it"
                advice = f"use another {option('warmup')} or {option('steps')}"
                raise PreskError(Code.E7001, message, help=advice)
            self._true[start] = outcome
        return self._true[start]

    def gaps(self, realization: Realization) -> Gaps:
        require_master_weights(realization)
        stored = storage_format(realization, self.plan.optimizer.name)
        start = join([stored, realization.default])
        taken, true = self._take(realization, self.backend, start, self.first), self.true(start)
        rounded = {path: convert(x, stored) for path, x in true.after.items()}
        return Gaps(
            update=distance(taken.after, true.after) / true.size,
            floor=distance(rounded, true.after) / true.size,
            gradient=_relative(taken.gradient, true.gradient),
        )

    def noise(self) -> float | None:
        """How far the next batch's gradient is from this one's, if the data has a next batch."""
        following = self.first + self.plan.batching.size
        if following + self.plan.batching.size > self.plan.samples.count:
            return None
        other = self._take(Realization(), self.backend, Format.F64, following)
        return _relative(other.gradient, self.true().gradient)

    def _take(
        self,
        realization: Realization,
        backend: Backend,
        start: Format,
        first: int,
        progress: Progress = ignore,
    ) -> Outcome:
        differentiate, update = (
            x.executable for x in self.compiled(realization, backend, progress)
        )
        # Training holds the weights in the update's type, and the gradient reads them there.
        held = (
            start
            if device_of(backend).is_exact
            else storage_format(realization, self.plan.optimizer.name)
        )
        gradient = differentiate(self._arguments(held, first), self.plan.dims)[1]
        args = self._update_arguments(gradient, start)
        before = args[WEIGHTS]
        for position in (WEIGHTS, KEPT):
            args[position] = update.prepare(position, args[position])
        return Outcome(gradient, before, update(args, self.plan.dims)[0])

    def _arguments(self, format: Format, first: int) -> list[Any]:
        plan = self.plan
        theta = unflatten(plan.tree, [convert(x, format) for x in self.state.weights])
        key = child(seed_key(plan.seed), self.state.updates + 1)
        batch = plan.samples.batch(np.arange(first, first + plan.batching.size))
        return plan.objective.arguments(theta, key, batch)

    def _update_arguments(self, gradient: Leaves, format: Format) -> list[Any]:
        plan, state = self.plan, self.state
        every = dict(zip(plan.paths, state.weights, strict=True))
        weights = {path: convert(every[path], format) for path in plan.moved}
        kept = {name: convert(x, format) for name, x in state.kept.items()}
        return [gradient, weights, kept, *plan.scalars()(state.updates + 1)]


def distance(first: Leaves, second: Leaves) -> float:
    """The 2-norm of the difference, which is infinite unless it is finite."""

    def wide(x: Array) -> Array:
        return x if x.dtype == object else convert(x, Format.F64)

    with np.errstate(all="ignore"):
        parts = (np.asarray(wide(first[path]) - wide(second[path])) for path in first)
        total = math.sqrt(sum(float(np.square(convert(x, Format.F64)).sum()) for x in parts))
    return total if math.isfinite(total) else math.inf


def _relative(realized: Leaves, true: Leaves) -> float:
    return ratio(distance(realized, true), distance(true, dict.fromkeys(true, np.zeros(()))))
