"""One run of an entry in float64, forwards and backwards, seen binding by binding.

The tape records the algebra's operations, so the entry may itself be a gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from presk.analysis.precision.tape import Array, Cell
from presk.analysis.precision.unrolled import Kind, unroll
from presk.analysis.precision.walk import Walk, argument_leaves
from presk.core.algebra import Tensor
from presk.core.evaluate import Frame
from presk.core.ir import Let, Var, site_name
from presk.data.listeners import Progress, ignore
from presk.lowering.realize.sites import computes
from presk.running.pipeline import Pipeline
from presk.types import Type, flatten, unflatten


@dataclass(frozen=True)
class Executed:
    """A binding as it ran once, or one real leaf of an argument, which has no `let`.

    `results` and `reads` have a cell for each real leaf of the value and of the operands, and
    `inside` has those that the primitive made on the way. Only a binding that `computes` has the
    last two. A cell's cotangent is `None` where the result does not depend on it.
    """

    number: int
    frame: Frame
    call: int
    var: Var
    let: Let | None
    results: Sequence[Cell]
    reads: Sequence[Cell] = ()
    inside: Sequence[Cell] = ()
    leaf: str = ""

    @property
    def site(self) -> str:
        return site_name(self.frame.function.name, self.var.id)

    @property
    def computes(self) -> bool:
        return self.let is not None and computes(self.let)

    @property
    def is_parameter(self) -> bool:
        """Whether it is a leaf of the first argument, which `leaf` names as a realization does."""
        return self.let is None and bool(self.leaf) and self.var == self.frame.function.params[0]


def map_reals(ty: Type, value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    return unflatten(ty, [change(x) if _holds_reals(x) else x for x in flatten(ty, value)])


def reals_of(ty: Type, value: Any) -> list[Tensor]:
    return [x for x in flatten(ty, value) if _holds_reals(x)]


def _holds_reals(x: Any) -> bool:
    return isinstance(x, Tensor) and x.data.holds_reals


class Sweep:
    """The forward run. `result` has the real leaves of the entry's result.

    The arguments are as an executable takes them, and are not rounded. `progress` gets to a half
    here, and to the end in `backward`. Only about a layer's values are in memory at a time.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        args: Sequence[Any],
        dims: Mapping[str, int],
        *,
        progress: Progress = ignore,
    ) -> None:
        unrolled = unroll(pipeline.final, pipeline.entry, args, dims)
        leaves, order = argument_leaves(pipeline.entry, args), pipeline.realization.order
        self._walk = Walk(unrolled, leaves, order=order, progress=progress)
        self.result: list[Array] = [
            np.asarray(x.data.array, np.float64) for x in self._walk.outputs
        ]

    def backward(self, seeds: Sequence[Array]) -> Iterator[Executed]:
        """Everything that ran, last first, with its cotangents. It can be walked once.

        There is a seed for each leaf of `result`. What the caller does not keep is let go.
        """
        for visit in self._walk.backward(seeds):
            step = visit.step
            place = step.number, step.frame, step.call, step.var, step.let
            if step.kind is Kind.COMPUTES:
                yield Executed(*place, visit.results, visit.reads, visit.inside)
            elif visit.results:
                (cell,) = visit.results
                cell.array = np.asarray(cell.array, np.float64)
                yield Executed(*place, visit.results, leaf=step.leaf)
