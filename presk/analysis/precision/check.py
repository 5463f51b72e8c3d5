"""The report of `presk check --precision`: bounds and estimates beside the measured gap."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from presk.analysis.precision import bounds
from presk.analysis.precision.adjoint import Roundings
from presk.analysis.precision.case import Case, Truth, gap
from presk.analysis.precision.envelope import Figures, stale
from presk.analysis.precision.structure import Site
from presk.backends.device import Backend
from presk.data.listeners import Stages, silent
from presk.diag import Diagnostic
from presk.lowering.realize.realization import Realization
from presk.running.call.numbers import one_of

DEFAULT_MODEL = "normwise"
ADJOINT_MODELS = ("adjoint", "adjoint-rss")
MODEL_NAMES = (*bounds.MODELS, "all", *ADJOINT_MODELS)


@dataclass(frozen=True)
class Verdict:
    """One model's figure for the result, or `None` with the reason why first order gives none.

    `sites` has each site's worst error, or for an adjoint model what it adds to the result's.
    """

    model: str
    kind: Literal["bound", "estimate"]
    value: float | None
    reason: str
    unbounded: tuple[str, ...]
    sites: Mapping[str, float]


@dataclass(frozen=True)
class Measured:
    gap: float
    backend: Backend
    truth: Truth


@dataclass(frozen=True)
class Analysis:
    """`magnitude` is the result's. `figures` is the envelope that the verdicts rest on."""

    entry: str
    realization: Realization
    magnitude: float
    verdicts: tuple[Verdict, ...]
    measured: Measured | None
    figures: Figures
    warnings: tuple[Diagnostic, ...]

    @property
    def refuted(self) -> tuple[Verdict, ...]:
        """The bounds below the measured gap, as when the envelope is not that of the inputs."""
        measured = self.measured.gap if self.measured else 0.0
        claims = (x for x in self.verdicts if x.kind == "bound")
        return tuple(x for x in claims if x.value is not None and x.value < measured)


def analyse(
    case: Case,
    figures: Figures,
    realization: Realization,
    models: Sequence[str] = (DEFAULT_MODEL,),
    *,
    truth: Truth,
    measure: bool = False,
    seed: int = 0,
    stages: Stages = silent,
) -> Analysis:
    """With `measure`, the report also has the realization's gap from the truth."""
    realization = case.spelled(realization)
    warnings = case.under(realization, "kernel" if measure else "interp").warnings
    names = [one_of(model, "the model", MODEL_NAMES) for model in models]
    sweep = cache(lambda: case.roundings(realization, seed, stages))

    @cache
    def run() -> Measured:
        expected, backend = case.expected(truth, stages), case.quickest()
        # A machine has one accumulator for each type, and only the forward models read another.
        realized = case.realized(replace(realization, accum={}), backend)
        return Measured(gap(realized, expected), backend, truth)

    verdicts = []
    for name in names:
        if name in ADJOINT_MODELS:
            verdicts.append(_confirmed(_adjoint(name, sweep(), realization), run))
        chosen = (model for model in bounds.MODELS if name in (model, "all"))
        verdicts += [_forward(model, case, figures, realization) for model in chosen]
    measured = run() if measure else None
    size = bounds.propagate(case, figures, realization, "k").magnitude
    name = case.pipeline.entry.name
    return Analysis(name, realization, size, tuple(verdicts), measured, figures, warnings)


def _forward(
    model: bounds.Model, case: Case, figures: Figures, realization: Realization
) -> Verdict:
    carried = bounds.propagate(case, figures, realization, model)
    reason = carried.doubt and f"the errors that may reach `{carried.doubt}` are not small there"
    kind: Literal["bound", "estimate"] = "estimate" if model in bounds.ESTIMATES else "bound"
    return Verdict(model, kind, carried.error, reason or "", carried.unbounded, carried.sites)


def _adjoint(model: str, roundings: Roundings, realization: Realization) -> Verdict:
    is_bound = model == "adjoint"
    figure = roundings.bound(realization) if is_bound else roundings.estimate(realization)
    totals: dict[str, float] = defaultdict(float)
    for site, ceiling, variance in roundings.terms(realization):
        totals[site] += ceiling if is_bound else variance
    sites = {site: total if is_bound else math.sqrt(total) for site, total in totals.items()}
    return Verdict(
        model, "bound" if is_bound else "estimate", figure.value, figure.reason, (), sites
    )


def _confirmed(verdict: Verdict, run: Callable[[], Measured]) -> Verdict:
    """The adjoint bound is of first order, and of one input: a run there shows whether it holds."""
    if verdict.kind == "estimate" or verdict.value is None or run().gap <= verdict.value:
        return verdict
    return replace(verdict, value=None, reason="a run is further off than its derivatives allow")


def require_sites(figures: Figures, sites: Mapping[str, Site]) -> None:
    """Refuses an envelope of another program. No magnitude is ever guessed."""
    for name, site in sites.items():
        if name not in figures.sites or (site.sums and name not in figures.terms):
            raise stale(f"the envelope lacks the site `{name}`, so it belongs to another program")
        if (recorded := figures.ops.get(name, site.op)) != site.op:
            raise stale(
                f"the envelope has `{recorded}` at `{name}`, where this program has `{site.op}`"
            )
        if site.sums and len(figures.terms[name].norms) != site.sums:
            raise stale(f"the envelope's terms at `{name}` are not those of this `{site.op}`")
