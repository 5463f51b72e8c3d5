"""The report of `presk check --precision`: bounds and estimates beside the measured gap."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Literal

from presk.analysis.precision import bounds
from presk.analysis.precision.adjoint import Figure, Roundings
from presk.analysis.precision.case import Case, Truth, gap
from presk.analysis.precision.envelope import Figures, stale
from presk.analysis.precision.ledger import Ledger
from presk.analysis.precision.running import Rule, Running
from presk.analysis.precision.structure import Site
from presk.analysis.precision.tape import Array
from presk.backends.device import Backend
from presk.data.listeners import Stages, silent
from presk.diag import Diagnostic
from presk.lowering.realize.realization import Realization
from presk.running.call.numbers import one_of

DEFAULT_MODEL = "normwise"
CONFIDENCE = 0.999
FURTHER_OFF = "a run is further off than its derivatives allow"
# The bounds of a running error analysis. Each also runs the realization and the reference.
RULES: dict[str, Rule] = {
    "adjoint": Ledger.worst,
    "residual": Ledger.residual,
    "probable": partial(Ledger.probable, confidence=CONFIDENCE),
}
ADJOINT_MODELS = (*RULES, "adjoint-rss")
MODEL_NAMES = (*bounds.MODELS, "all", *ADJOINT_MODELS)

Kind = Literal["bound", "estimate"]


@dataclass(frozen=True)
class Verdict:
    """One model's figure for the result, or `None` with the reason why it gives none.

    `sites` has each site's worst error, or for an adjoint model what it adds to the result's.
    """

    model: str
    kind: Kind
    value: float | None
    reason: str
    unbounded: tuple[str, ...]
    sites: Mapping[str, float]
    # Of a bound that holds only with a probability.
    confidence: float | None = None


@dataclass(frozen=True)
class Measured:
    gap: float
    backend: Backend
    truth: Truth


_Run = tuple[list[Array], Measured]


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
    running = cache(lambda: case.running(realization, stages))

    @cache
    def run() -> _Run:
        expected, backend = case.expected(truth, stages), case.quickest()
        # A machine has one accumulator for each type, and only the forward models read another.
        realized = case.realized(replace(realization, accum={}), backend)
        return realized, Measured(gap(realized, expected), backend, truth)

    def verdict(model: str) -> Verdict:
        if model in RULES and not realization.activations:
            return _bounded(model, running(), run)
        if realization.all_products or realization.activations:
            return _without_products(
                model, "activations" if realization.activations else "products"
            )
        if model in bounds.MODELS:
            return _forward(model, case, figures, realization)
        return _estimated(case.roundings(realization, seed, stages), realization)

    verdicts = [verdict(x) for name in names for x in (bounds.MODELS if name == "all" else [name])]
    measured = run()[1] if measure else None
    size = bounds.propagate(case, figures, realization, "k").magnitude
    name = case.pipeline.entry.name
    return Analysis(name, realization, size, tuple(verdicts), measured, figures, warnings)


def _forward(
    model: bounds.Model, case: Case, figures: Figures, realization: Realization
) -> Verdict:
    carried = bounds.propagate(case, figures, realization, model)
    reason = carried.doubt and f"the errors that may reach `{carried.doubt}` are not small there"
    kind: Kind = "estimate" if model in bounds.ESTIMATES else "bound"
    return Verdict(model, kind, carried.error, reason or "", carried.unbounded, carried.sites)


def _estimated(roundings: Roundings, realization: Realization) -> Verdict:
    figure, totals = roundings.estimate(realization), defaultdict[str, float](float)
    for site, variance in roundings.terms(realization):
        totals[site] += variance
    sites = {site: math.sqrt(total) for site, total in totals.items()}
    return Verdict("adjoint-rss", "estimate", figure.value, figure.reason, (), sites)


def _bounded(model: str, running: Running, run: Callable[[], _Run]) -> Verdict:
    """These bounds are of first order, and of one input: a run there shows whether that holds."""
    rule, worst = RULES[model], running.bound()
    figure = running.bound(rule)
    if worst.value is not None:
        realized, measured = run()
        if not measured.gap <= worst.value:
            figure = Figure(None, FURTHER_OFF)
        elif model == "residual" and running.result != sum(x.sum() for x in realized):
            # The errors that it adds up are then not the machine's.
            rule, figure = Ledger.worst, worst
    sites = {site: rule(own) for site, own in running.ledger.by_site().items()}
    confidence = CONFIDENCE if model == "probable" else None
    return Verdict(model, "bound", figure.value, figure.reason, (), sites, confidence)


def _without_products(model: str, field: str) -> Verdict:
    kind: Kind = "estimate" if model in (*bounds.ESTIMATES, "adjoint-rss") else "bound"
    return Verdict(model, kind, None, f"it does not count what `{field}` rounds", (), {})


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
