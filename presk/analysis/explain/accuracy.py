"""The precision of one compilation: magnitudes, sensitivities, the solve, bounds and the gap."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from presk.analysis.explain.request import ExplainRequest
from presk.analysis.precision.case import Case, Truth
from presk.analysis.precision.check import RULES, Analysis, Verdict, analyse
from presk.analysis.precision.envelope import Figures
from presk.analysis.precision.record import record
from presk.analysis.precision.sensitivity import Sensitivities, sensitivities
from presk.analysis.precision.solve import Solver
from presk.analysis.precision.solver.greedy import Move
from presk.analysis.precision.solver.report import Choice, Solution
from presk.analysis.precision.solver.settings import Settings
from presk.analysis.precision.tape import Array
from presk.backends.exact import estimate_seconds
from presk.data.listeners import Stages, silent
from presk.diag import PreskError
from presk.diag.spelling import option
from presk.types import REAL

PATIENCE_SECONDS = 60


@dataclass(frozen=True, eq=False)
class OnceCase(Case):
    """Runs the reference once, however many gaps are measured from it."""

    known: dict[Truth, list[Array]] = field(default_factory=dict)

    def expected(self, truth: Truth, stages: Stages = silent) -> list[Array]:
        if truth not in self.known:
            self.known[truth] = super().expected(truth, stages)
        return self.known[truth]


@dataclass(frozen=True)
class Accuracy:
    """Of the program before any rewriting. `terms` are the solver's, by site or parameter."""

    case: Case
    figures: Figures
    sensitivities: Sensitivities
    solution: Solution | None
    terms: Mapping[str, float]
    forward: Analysis
    adjoint: Analysis

    @property
    def gap(self) -> float:
        assert self.forward.measured
        return self.forward.measured.gap

    @property
    def verdicts(self) -> tuple[Verdict, ...]:
        return self.forward.verdicts + self.adjoint.verdicts

    @property
    def tightest(self) -> Verdict | None:
        standing = (x for x in self.verdicts if x not in self.forward.refuted and not x.confidence)
        bounds = [x for x in standing if x.kind == "bound" and x.value is not None]
        return min(bounds, key=lambda verdict: verdict.value or 0.0, default=None)

    @property
    def has_failed(self) -> bool:
        """Whether the run refutes a bound, or the solve ended outside its budget."""
        return bool(self.forward.refuted or (self.solution and not self.solution.inside))

    @property
    def shares(self) -> Mapping[str, float]:
        """What each site's roundings add to the result's error, by the adjoint model."""
        return self.adjoint.verdicts[0].sites

    @cached_property
    def choices(self) -> Mapping[str, Choice]:
        return {choice.name: choice for choice in self.solution.choices} if self.solution else {}

    @cached_property
    def moves(self) -> Mapping[str, list[tuple[Move, int]]]:
        """Each decision's moves, with the round of verification that each was made in."""
        moves: dict[str, list[tuple[Move, int]]] = {}
        rounds = 0
        for move in self.solution.moves if self.solution else ():
            rounds += move.stage == "verify" and move.taken
            moves.setdefault(move.name, []).append((move, rounds))
        return moves


def case_of(request: ExplainRequest) -> Case:
    """On the CPU, whose bits a GPU has too."""
    pipeline = request.call.pipeline
    plain = replace(pipeline, options=replace(pipeline.options, opt=False, gpu=None))
    return OnceCase(plain, request.call.args, request.call.dims)


def study(request: ExplainRequest) -> Accuracy | str:
    """Or why there is none. A failure is a refusal only if the user asked for what failed."""
    is_asked = request.budget is not None or (request.envelope is not None and not request.exact)
    if not request.exact and not is_asked:
        return "The exact reference was turned off, and no budget or envelope asks for a run."
    try:
        return _study(request)
    except PreskError as error:
        if is_asked:
            raise
        request.note(f"precision is left out: {error.found[0].message}")
        return f"The entry could not be measured: {error.found[0].message}."


def _study(request: ExplainRequest) -> Accuracy:
    call, truth, stages = request.call, request.truth, request.stages
    pipeline, seed = call.pipeline, call.seed
    seconds = estimate_seconds(pipeline.differentiated, pipeline.entry, call.dims, truth.bits)
    if request.exact and 2 * seconds > PATIENCE_SECONDS:
        minutes = f"{2 * seconds / 60:,.0f}"
        request.note(
            f"the exact reference needs about {minutes} minutes; {option('exact', False)} skips it"
        )
    case = case_of(request)
    if request.envelope:
        figures: Figures = request.envelope()
    else:
        with stages("Recording magnitudes") as progress:
            figures = record(case, truth, progress)

    solution, terms, realization = None, {}, pipeline.options.realization
    if request.budget is None:
        with stages("Ranking the sites") as progress:
            ranking = sensitivities(case.pipeline, case.args, case.dims, progress)
    else:
        settings = Settings(budget=request.budget, profile=request.profile)
        settings = settings if request.menu is None else replace(settings, menu=request.menu)
        solver = Solver(case, truth, figures, seed=seed, stages=stages, checked=call.checked)
        solution, ranking = solver.solve(settings), solver.sensitivities
        realization, terms = solution.realization, dict(solution.terms)

    forward = analyse(case, figures, realization, ["all"], truth=truth, measure=True, stages=stages)
    models = list(RULES) if pipeline.entry.result == REAL else ["adjoint-rss"]
    adjoint = analyse(case, figures, realization, models, truth=truth, seed=seed, stages=stages)
    return Accuracy(case, figures, ranking, solution, terms, forward, adjoint)
