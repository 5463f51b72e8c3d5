"""`wb.memory`: a map of what fits under a limit, and the live bytes through one call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd
from matplotlib.figure import Figure

from presk.api import Function, Trainer
from presk.api.display import amount, describe
from presk.api.memory import Survey, limit_of, survey
from presk.api.options import Dims
from workbench import memory_plots
from workbench.requests import at_dims
from workbench.status import COMPILING, meter
from workbench.view import Choice, View

if TYPE_CHECKING:
    import sympy

COLUMNS = ("remat", "params", "peak", "needs", "fits")


@meter(COMPILING)
def memory(
    subject: Function | Trainer,
    /,
    limit: float | None = None,
    *,
    step: bool = False,
    dims: Dims = None,
    **ranges: Any,
) -> Memory:
    """Count the bytes of a call, or of a trainer's step, at the values given for each dimension.

    `limit` is in bytes, and defaults to this machine's free memory. With `step`, a function is
    counted as the objective of a training step, which needs no trainer and so no weights.
    """
    surveyed = survey(subject, step=step, dims=dims, **ranges)
    if isinstance(subject, Trainer):
        source, name = subject.compiler.checked.source, subject.plan.objective.entry.name
    else:
        source, name = subject.program.checked.source, subject.entry.name
    room = limit_of(limit)
    words = ["trainer" if isinstance(subject, Trainer) else "fn", *["step=True"] * step]
    words += [f"limit={limit:g}"] if limit else []
    words += [f"{name}={list(surveyed.ranges[name])}" for name in ranges]
    call = f"wb.memory({', '.join(words)})"
    view = Memory(surveyed, room, name, {source.name: source.text}, call, is_free=limit is None)
    return at_dims(view, dims)


class Memory(View):
    """A row for each assignment of the dimensions and each policy. All sizes are in bytes."""

    size = (10.0, 4.2)

    def __init__(
        self,
        survey: Survey,
        limit: float,
        name: str,
        sources: Mapping[str, str],
        call: str,
        *,
        is_free: bool,
    ) -> None:
        self.survey, self.limit = survey, limit
        rows = [
            [*x.dims.values(), x.remat, x.params, x.peak, x.needs, x.needs <= self.limit]
            for x in survey.points
        ]
        demand = survey.sizer().demand
        is_step = len(demand.calls) > 1
        fixed = {name: values[0] for name, values in survey.ranges.items() if len(values) == 1}
        origin = ", this machine's free memory" * is_free
        super().__init__(
            pd.DataFrame(rows, columns=[*survey.ranges, *COLUMNS]),
            title=f"Memory of {'a training step' if is_step else 'a call'} of {name}",
            caption=f"`{name}`; {describe(demand.pipeline.options, fixed)}. Counted from the "
            f"program, with no weights or inputs. The limit is {amount(self.limit)}{origin}. "
            "The layers of a stack appear once.",
            call=call,
            sources=sources,
        )

    @cached_property
    def poly(self) -> sympy.Expr:
        """`needs` in the symbols `sympy.Symbol(name)`, under the subject's own policy."""
        return self.survey.polynomial()

    def largest(self, name: str, /, remat: str | None = None, **dims: int) -> int:
        """The largest value of a dimension that fits, or 0 if none does.

        The other dimensions, and the policy, are those of the first picture unless given.
        """
        return self.survey.largest(name, self.limit, remat, **dims)

    def choices(self) -> Sequence[Choice]:
        survey = self.survey
        sliders = [
            Choice(name, values, slider=True, start=values.index(survey.dims[name]))
            for name, values in survey.ranges.items()
            if len(values) > 1
        ]
        return [*sliders, *[Choice("remat", list(survey.sizers))] * (len(survey.sizers) > 1)]

    def draw(self, figure: Figure, state: Mapping[str, Any]) -> None:
        sizer = self.survey.sizer(state.get("remat"))
        dims = {name: state.get(name, value) for name, value in self.survey.dims.items()}
        remat = sizer.demand.pipeline.options.remat
        swept = [name for name, values in self.survey.ranges.items() if len(values) > 1]
        axes = {name: self.survey.ranges[name] for name in swept[:2]}
        needs = {
            tuple(x.dims[name] for name in axes): x.needs
            for x in self.survey.points
            if x.remat == remat and all(x.dims[name] == dims[name] for name in swept[2:])
        }
        left, right = memory_plots.panels(figure, has_map=bool(axes))
        policy = f", {remat}" * (len(self.survey.sizers) > 1)
        if left:
            memory_plots.draw_map(left, axes, needs, dims, self.limit, policy)
        sizer.check(dims)
        at = ", ".join(f"{name}={dims[name]}" for name in swept or dims)
        memory_plots.draw_live(right, sizer.at(dims), dims, self.limit, at + policy)
