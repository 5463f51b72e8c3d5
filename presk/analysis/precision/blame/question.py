"""What is blamed: the result of a call, or its gradient."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from presk.analysis.precision.case import Case, Truth
from presk.analysis.precision.errors import Errors, measured
from presk.analysis.precision.tape import Array
from presk.core.prune import prune
from presk.data.listeners import Progress
from presk.lowering.realize.realization import Realization
from presk.running.pipeline import Pipeline
from presk.types import TupleType


@dataclass(frozen=True, eq=False)
class Question:
    forward: Pipeline
    args: Sequence[Any]
    dims: Mapping[str, int]
    # As the user wrote it, and as cures are spelled.
    realization: Realization
    # The positions of the arguments whose gradient stands for the result, a scalar.
    wrt: tuple[int, ...] = ()
    # The cotangent of that scalar.
    seed: float = 1.0

    @cached_property
    def case(self) -> Case:
        options = replace(self.forward.options, realization=self.realization)
        pipeline = replace(self.forward, options=options)
        if not self.wrt:
            return Case(pipeline, self.args, self.dims)
        return Case(_gradient(pipeline, self.wrt), [*self.args, np.array(self.seed)], self.dims)

    def measured(self, truth: Truth, progress: Progress) -> tuple[Errors, list[Array]]:
        return measured(self.case, truth, progress, by_leaf=bool(self.wrt))

    def scaled(self, scale: float) -> Question:
        return replace(self, seed=float(scale))


def _gradient(pipeline: Pipeline, wrt: tuple[int, ...]) -> Pipeline:
    """That of `value_and_grad`, without the value."""
    both = pipeline.value_vjp(wrt)
    fn, result = both.core[both.entry.function], both.entry.result
    made = {let.var: let for let in fn.body}
    assert isinstance(result, TupleType) and isinstance(result.items[1], TupleType)
    var, ty = made[fn.result].args[1], result.items[1]
    chosen = (var, ty) if wrt[1:] else (made[var].args[0], ty.items[0])
    core = both.core.including([prune(replace(fn, result=chosen[0]))])
    return Pipeline(core, replace(both.entry, result=chosen[1]), both.options)
