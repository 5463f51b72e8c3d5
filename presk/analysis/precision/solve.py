"""The cheapest realization within a budget. Estimates propose, and only a measurement accepts."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from presk.analysis.precision.adjoint import Roundings
from presk.analysis.precision.case import Case, Truth, magnitude
from presk.analysis.precision.certificate import Certificate, Fresh, certificate, fresh_gaps
from presk.analysis.precision.envelope import Figures
from presk.analysis.precision.packed import packed_matrices
from presk.analysis.precision.record import record
from presk.analysis.precision.sensitivity import Sensitivities, sensitivities
from presk.analysis.precision.solver.greedy import Move, optimum, propose
from presk.analysis.precision.solver.integers import Ladders, Reading, readings
from presk.analysis.precision.solver.knapsack import Knapsack, spend
from presk.analysis.precision.solver.problem import Assignment, Problem, parameters_of, pose
from presk.analysis.precision.solver.report import Choice, HeldOut, Solution, Uniform
from presk.analysis.precision.solver.search import Search
from presk.analysis.precision.solver.settings import DEFAULT_BUDGET, Settings
from presk.analysis.precision.tape import Array
from presk.analysis.precision.yardsticks import LARGEST_GAP, Yardstick
from presk.backends.cpu.packed import Matrices
from presk.backends.device import Backend
from presk.data.listeners import Stages, silent
from presk.diag import PreskError
from presk.diag.spelling import option
from presk.language.front import Checked
from presk.lowering.realize.reach import solved_at
from presk.lowering.realize.realization import Realization
from presk.types import is_real
from presk.types.formats import USUAL, Format

# Below this relative budget, the f64 run's own error could pass for the truth.
LEAST_F64_BUDGET = 1e-10
# A KL divergence is a difference of logarithms, which are computed in f64.
LEAST_LOSS = 1e-12


@dataclass(eq=False)
class Gauge:
    """Measures realizations on one case, each of them once."""

    case: Case
    expected: list[Array]
    backend: Backend
    yardstick: Yardstick
    gaps: dict[str, float] = field(default_factory=dict)

    def __call__(self, realization: Realization) -> float:
        # A realization holds dicts, so it stands in the key as its text.
        if (key := repr(realization)) not in self.gaps:
            realized = self.case.realized(realization, self.backend)
            self.gaps[key] = self.yardstick(self.case, realized, self.expected)
        return self.gaps[key]


@dataclass(eq=False)
class Solver:
    """Keeps the reference run, the sweeps and every measurement, so a second budget is quick.

    Without `envelope`, the magnitudes are recorded from the case. `fresh` gives other inputs, for
    holding out and certifying, and the case counts as `samples` of them. `checked` is the program,
    whose generation function decides which matrices stay integers when it is served.
    """

    case: Case
    truth: Truth = field(default_factory=Truth)
    envelope: Figures | None = None
    fresh: Fresh | None = None
    samples: int = 1
    seed: int = 0
    backend: Backend | None = None
    stages: Stages = silent
    checked: Checked | None = None
    yardstick: Yardstick = LARGEST_GAP
    # Those for other yardsticks, which have their own sweeps and measurements.
    _siblings: dict[Yardstick, Solver] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        entry = self.case.pipeline.entry
        if not is_real(entry.result):
            message = f"a budget binds one real tensor, and `{entry.name}` returns `{entry.result}`"
            raise PreskError(None, message)

    @cached_property
    def figures(self) -> Figures:
        if self.envelope is not None:
            return self.envelope
        with self.stages("Recording magnitudes") as progress:
            return record(self.case, Truth("f64"), progress)

    @cached_property
    def gauge(self) -> Gauge:
        return self._gauge(self.case)

    @cached_property
    def sensitivities(self) -> Sensitivities:
        with self.stages("Ranking the sites") as progress:
            case, of_kl = self.case, bool(self.yardstick.loss)
            return sensitivities(case.pipeline, case.args, case.dims, progress, of_kl=of_kl)

    @cached_property
    def roundings(self) -> Roundings:
        of_kl = bool(self.yardstick.loss)
        return self.case.roundings(Realization(), self.seed, self.stages, of_kl=of_kl)

    @cached_property
    def packed(self) -> dict[str, Matrices]:
        if not parameters_of(self.case):
            return {}
        return packed_matrices(self.case, Realization(Format.F32), self.checked)

    def solve(self, settings: Settings) -> Solution:
        if (wanted := settings.yardstick) != self.yardstick:
            return self._siblings.setdefault(wanted, replace(self, yardstick=wanted)).solve(
                settings
            )
        held_out = (settings.heldout or self.samples) if settings.narrow == "heldout" else 0
        self._require_fresh(held_out, settings.certify or 0)
        budget = self._absolute(settings)
        known, is_rss = len(self.gauge.gaps), settings.estimator == "rss"
        (problem, without_integers), log = self._pose(settings, budget), list[Move]()
        aim = self.yardstick.linear(budget / settings.divisor if is_rss else budget)
        proposal = propose(problem, aim, log, rss=is_rss)
        search = Search(problem, self.gauge, dict(proposal), log)

        if settings.verify:
            with self.stages("Verifying") as progress:
                search.verify(budget, progress)
        knapsack = (
            self._spend(search, budget, settings) if settings.estimator == "adjoint" else None
        )
        other = self._narrow(search, budget, settings, held_out)
        estimate = problem.estimate(search.assignment, rss=is_rss)
        estimates = self._quantize(search, budget, settings) if settings.quant else ()

        best, priced = optimum(problem, self.yardstick.linear(budget)), _priced(search)
        uniform = self._uniform(problem, search.cost, budget) if settings.verify else None
        return Solution(
            entry=self.case.pipeline.entry.name,
            realization=solved_at(search.realization, self.case.dims),
            settings=settings,
            truth=self.truth,
            backend=self.gauge.backend,
            budget=budget,
            magnitude=magnitude(self.gauge.expected),
            gap=search.gap if settings.verify else None,
            estimate=estimate,
            choices=_choices(search),
            aside=problem.aside,
            least_gain=problem.least_gain,
            floor=problem.cost(problem.narrowest),
            proposal=problem.cost(proposal),
            optimum=None if best is None else problem.cost(best),
            per_sample=bool(self.figures.per_sample),
            measurements=len(self.gauge.gaps) - known,
            moves=tuple(search.log),
            terms={term.name: term.at(priced) for term in problem.terms},
            without_integers=without_integers,
            knapsack=knapsack,
            held_out=HeldOut(held_out, other(search.realization)) if other else None,
            readings=estimates,
            uniform=uniform,
            certificate=self._certify(search.realization, budget, held_out, settings.certify),
        )

    def _pose(self, settings: Settings, budget: float) -> tuple[Problem, str | None]:
        """The problem, and why it lacks the integers that were asked for."""
        posed, reason = partial(pose, self.case, self.figures, self.sensitivities, settings), None
        if settings.has_integers:
            problem = posed(self.packed)
            if not any(x.weights and x.weights.takes_integers for x in problem.decisions.values()):
                reason = "serving would hold no parameter of this program as integers"
            elif (
                self.gauge(Realization(Format.F32)) <= budget
                if settings.verify
                else problem.estimate({}) <= self.yardstick.linear(budget)
            ):
                return problem, None
            else:
                reason = "only f32 products read them, and plain f32 is outside the budget"
        return posed(), reason

    def _gauge(self, case: Case) -> Gauge:
        expected = case.expected(self.truth, self.stages)
        self.yardstick.check(case, expected)
        return Gauge(case, expected, self.backend or case.quickest(), self.yardstick)

    def _require_fresh(self, held_out: int, certified: int) -> None:
        """Asks for the last sample now, so that too few are refused before the long work."""
        if not held_out + certified:
            return
        if self.fresh is None:
            raise PreskError(None, "holding out and certifying need a source of fresh inputs")
        self.fresh(held_out + certified - 1, 1)

    def _absolute(self, settings: Settings) -> float:
        if loss := self.gauge.yardstick.loss:
            if settings.limit(loss) < LEAST_LOSS:
                raise PreskError(None, f"{option(loss)} cannot be measured below {LEAST_LOSS}")
            return settings.limit(loss)
        if settings.budget_abs is not None:
            size = magnitude(self.gauge.expected) if self.truth.kind == "f64" else 0.0
            self._require_finer_truth(settings.budget_abs, size)
            return settings.budget_abs
        relative = settings.budget or DEFAULT_BUDGET
        self._require_finer_truth(relative, 1.0)
        if budget := relative * magnitude(self.gauge.expected):
            return budget
        message = "the output is all zeros, so a budget relative to it is zero"
        advice = f"give trained {option('weights')}, or {option('budget_abs')}"
        raise PreskError(None, message, help=advice)

    def _require_finer_truth(self, budget: float, size: float) -> None:
        if self.truth.kind == "f64" and budget < LEAST_F64_BUDGET * size:
            message = f"the f64 reference cannot judge a budget below {LEAST_F64_BUDGET} relative"
            exact, skipping = option("reference", "exact"), option("exact", False)
            advice = f"use {exact}, or in `explain` leave out {skipping}"
            raise PreskError(None, message, help=advice)

    def _spend(self, search: Search, budget: float, settings: Settings) -> Knapsack:
        roundings, limit = self.roundings, budget / settings.divisor
        with self.stages("Spending the budget") as progress:
            return spend(search, roundings, self.yardstick, limit, progress, verify=settings.verify)

    def _narrow(
        self, search: Search, budget: float, settings: Settings, held_out: int
    ) -> Gauge | None:
        """Returns what measures on the held-out samples, if there are any."""
        limit, kept = budget / settings.divisor, []
        if settings.narrow != "off" and search.gap <= budget:
            with self.stages("Narrowing") as progress:
                kept = search.narrow(limit, progress)
        if not held_out:
            return None
        assert self.fresh is not None
        other = self._gauge(self.fresh(0, held_out))
        with self.stages("Checking held-out samples") as progress:
            search.undo(kept, other, limit, progress)
        return other

    def _quantize(self, search: Search, budget: float, settings: Settings) -> tuple[Reading, ...]:
        gradients = self.sensitivities.gradients
        estimates = tuple(readings(search.problem, gradients, settings.scheme or "absmax"))
        ladders = Ladders(search, estimates)
        ladders.descend(self.yardstick.linear(budget))
        if settings.verify:
            with self.stages("Verifying the integers") as progress:
                ladders.verify(budget, progress)
        return estimates

    def _uniform(self, problem: Problem, to_beat: float, budget: float) -> Uniform | None:
        for format in reversed(USUAL[1:]):
            cost = problem.cost(dict.fromkeys(problem.decisions, format))
            if cost < to_beat and (measured := self.gauge(Realization(format))) <= budget:
                return Uniform(format, cost, measured)
        return None

    def _certify(
        self, realization: Realization, budget: float, skip: int, count: int | None
    ) -> Certificate | None:
        if not count:
            return None
        assert self.fresh is not None
        with self.stages("Certifying") as progress:
            numbers = range(skip, skip + count)
            gaps = fresh_gaps(
                self.fresh, numbers, realization, self.truth, self.backend, progress, self.yardstick
            )
        return certificate(gaps, budget)


def _priced(search: Search) -> Assignment:
    """The estimate has no terms for the integers of `--quant`, which have readings instead."""
    offered = search.problem.rungs
    return {name: rung for name, rung in search.assignment.items() if rung in offered.get(name, ())}


def _choices(search: Search) -> tuple[Choice, ...]:
    problem, assignment, priced = search.problem, search.assignment, _priced(search)
    return tuple(
        Choice(
            name=name,
            op=decision.op,
            is_parameter=decision.weights is not None,
            offered=name in problem.rungs,
            elements=decision.elements,
            rung=(rung := assignment.get(name, problem.base)),
            cost=decision.cost(rung),
            full_cost=decision.cost(Format.F64),
            share=problem.share(name, priced),
            bytes=decision.bytes(rung),
            full_bytes=decision.bytes(Format.F64),
        )
        for name, decision in problem.decisions.items()
    )
