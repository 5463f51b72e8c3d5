"""`wb.memory`: a map of what fits under a limit, and the live bytes through one call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd
from matplotlib.figure import Figure

from presk.analysis.explain.memory.fitting import Sizer
from presk.analysis.explain.memory.survey import Survey, survey_call, survey_step
from presk.api import Function, Trainer
from presk.data.room import amount, free_bytes
from presk.diag import PreskError
from presk.language.front import Checked
from presk.running.call.dims import check_known, given_dims
from presk.running.call.numbers import finite, one_of
from presk.running.call.options import describe
from presk.running.train.plan import Settings, make_recipe
from workbench import memory_plots
from workbench.view import Choice, View

if TYPE_CHECKING:
    import sympy

COLUMNS = ("remat", "params", "peak", "needs", "fits")


def memory(
    subject: Function | Trainer, /, limit: float | None = None, *, step: bool = False, **ranges: Any
) -> Memory:
    """Count the bytes of a call, or of a trainer's step, at the values given for each dimension.

    `limit` is in bytes, and defaults to this machine's free memory. With `step`, a function is
    counted as the objective of a training step, which needs no trainer and so no weights.
    """
    if not isinstance(subject, Function | Trainer):
        raise PreskError(
            None, "`memory` takes the result of `prog.compile(…)` or `prog.trainer(…)`"
        )
    if limit is not None and finite(limit, "`limit`") <= 0:
        raise PreskError(None, f"`limit` is a number of bytes above 0, not {limit}")
    options = subject.plan.options if isinstance(subject, Trainer) else subject.options
    if options.device.is_exact:
        raise PreskError(None, "the reference's memory is not counted: use a machine backend")
    if isinstance(subject, Trainer):
        compiler, name = subject.compiler, subject.plan.objective.entry.name
        survey = survey_step(compiler, subject.plan, subject.plan.dims, ranges)
    else:
        compiler, name = subject.program.compiler, subject.entry.name
        if step:
            training = replace(options, mode="training")
            recipe = make_recipe(compiler.checked, Settings(objective=name), training)
            survey = survey_step(compiler, recipe, subject.dims, ranges)
        else:
            survey = survey_call(subject.pipeline, subject.dims, ranges)
    words = ["trainer" if isinstance(subject, Trainer) else "fn", *["step=True"] * step]
    words += [f"limit={limit:g}"] if limit else []
    words += [f"{name}={list(survey.ranges[name])}" for name in ranges]
    return Memory(survey, limit, name, compiler.checked, f"wb.memory({', '.join(words)})")


class Memory(View):
    """A row for each assignment of the dimensions and each policy. All sizes are in bytes."""

    size = (10.0, 4.2)

    def __init__(
        self, survey: Survey, limit: float | None, name: str, checked: Checked, call: str
    ) -> None:
        self.survey = survey
        self.limit = free_bytes() if limit is None else limit
        rows = [
            [*x.dims.values(), x.remat, x.params, x.peak, x.needs, x.needs <= self.limit]
            for x in survey.points
        ]
        demand = self._sizer(None).demand
        is_step = len(demand.calls) > 1
        fixed = {name: values[0] for name, values in survey.ranges.items() if len(values) == 1}
        origin = ", this machine's free memory" * (limit is None)
        super().__init__(
            pd.DataFrame(rows, columns=[*survey.ranges, *COLUMNS]),
            title=f"Memory of {'a training step' if is_step else 'a call'} of {name}",
            caption=f"`{name}`; {describe(demand.pipeline.options, fixed)}. Counted from the "
            f"program, with no weights or inputs. The limit is {amount(self.limit)}{origin}. "
            "The layers of a stack appear once.",
            call=call,
            sources={checked.source.name: checked.source.text},
        )

    @cached_property
    def poly(self) -> sympy.Expr:
        """`needs` in the symbols `sympy.Symbol(name)`, under the subject's own policy."""
        from presk.analysis.explain.memory.polynomials import needs_expression

        return needs_expression(self._sizer(None).demand)

    def largest(self, name: str, /, remat: str | None = None, **dims: int) -> int:
        """The largest value of a dimension that fits, or 0 if none does.

        The other dimensions, and the policy, are those of the first picture unless given.
        """
        sizer, others = self._sizer(remat), given_dims(dims)
        entry = sizer.demand.pipeline.entry
        check_known([name, *others], entry.dims, f"`{entry.name}`")
        if name in others:
            raise PreskError(None, f"`{name}` is the dimension to find, so it takes no value")
        fixed = {**self.survey.dims, **others}
        sizer.check(fixed)
        return sizer.largest(name, fixed, self.limit)

    def choices(self) -> Sequence[Choice]:
        survey = self.survey
        sliders = [
            Choice(name, values, slider=True, start=values.index(survey.dims[name]))
            for name, values in survey.ranges.items()
            if len(values) > 1
        ]
        return [*sliders, *[Choice("remat", list(survey.sizers))] * (len(survey.sizers) > 1)]

    def draw(self, figure: Figure, state: Mapping[str, Any]) -> None:
        sizer = self._sizer(state.get("remat"))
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

    def _sizer(self, remat: str | None) -> Sizer:
        policies = tuple(self.survey.sizers)
        return self.survey.sizers[one_of(remat or policies[0], "`remat`", policies)]
