"""The reports of `presk calibrate --step` and `presk solve --step`."""

from __future__ import annotations

from collections import Counter, defaultdict

from presk.analysis.precision.step.solve import NARROW, StepSolution, estimate
from presk.api.reports import figures
from presk.api.reports.figures import columns, sci
from presk.api.step_precision import StepReport
from presk.diag import counted
from presk.types.formats import REALS, Format


def step_report_text(report: StepReport, out: str | None = None, *, timed: bool = False) -> str:
    """The costs are `timed` if the step was calibrated with a profile."""
    envelope = report.envelope
    assert envelope.step is not None
    noise = "not measured: the data has no next batch"
    if report.noise is not None:
        noise = f"{sci(report.noise, 3)} between this batch's gradient and the next's"
    summary = figures.titled(
        f"presk calibrate: step {envelope.step.warmup + 1} of {envelope.step.total} "
        f"{figures.envelope_summary(envelope)}",
        [
            ("update", f"{sci(report.size, 3)} in the 2-norm"),
            ("noise", noise),
            ("written", out or "nowhere (--out names a file)"),
        ],
    )
    rows = [
        (
            x.name,
            *(sci(y, 3) for y in (x.gaps.update, x.gaps.floor, x.gaps.gradient)),
            _cost(x.cost, timed),
        )
        for x in report.trials
    ]
    heading = ("realization", "update gap", "storage floor", "gradient gap", _unit(timed))
    return summary + columns([heading, *rows], "<>>>>")


def step_solution_text(solution: StepSolution, out: str | None = None) -> str:
    cost, full = (_cost(amount, solution.timed) for amount in (solution.cost, solution.full_cost))
    whole, whole_full = (_cost(amount, solution.timed) for amount in solution.whole_costs)
    all_f32 = estimate(solution.isolated, dict.fromkeys(solution.types, Format.F32))
    summary = figures.titled(
        f"presk solve: one training step under budget {sci(solution.budget, 2)} of its update",
        [
            (
                f"{solution.grain}s",
                f"{len(solution.units)} offered: {_tally(Counter(solution.types.values()))}",
            ),
            ("cost", f"{cost} {_unit(solution.timed)} against {full} in f64"),
            ("whole step", f"{whole} against {whole_full}, with what is not offered"),
            (
                "estimate",
                f"{sci(solution.estimate, 3)}, and {sci(all_f32, 3)} with all of them in f32",
            ),
            ("measured", _measured(solution)),
            ("written", out or "nowhere (--out names a file)"),
        ],
    )
    return summary + _units(solution)


def _cost(cost: float, timed: bool) -> str:
    return sci(cost) if timed else f"{cost:,}"


def _unit(timed: bool) -> str:
    return "seconds" if timed else "bytes"


def _tally(counts: Counter[Format]) -> str:
    return ", ".join(f"{counts[format]} {format}" for format in REALS if counts[format]) or "none"


def _measured(solution: StepSolution) -> str:
    if solution.gaps is None:
        return "not checked (--no-verify)"
    return (
        f"update gap {sci(solution.gaps.update, 3)} (storage floor {sci(solution.gaps.floor, 3)}, "
        f"gradient gap {sci(solution.gaps.gradient, 3)}) against {solution.truth}, after "
        f"{counted(solution.widenings, 'widening')} — "
        f"{'inside' if solution.inside else 'OUTSIDE'} the budget"
    )


def _units(solution: StepSolution) -> str:
    by_value = solution.grain == "value"
    heading = (
        solution.grain,
        "elements" if by_value else "sites",
        f"{_unit(solution.timed)} in f64",
    )
    rows = [
        (
            unit.name,
            f"{unit.elements if by_value else unit.sites:,}",
            _cost(unit.cost(Format.F64), solution.timed),
            *(sci(solution.isolated[unit.name][format], 2) for format in NARROW),
            solution.types[unit.name].value,
        )
        for unit in solution.units
    ]
    text = columns([(*heading, "gap in f32", "gap in bf16", "type"), *rows], "<>>>><")
    if by_value:
        chosen: dict[str, Counter[Format]] = defaultdict(Counter)
        for unit in solution.units:
            chosen[unit.function][solution.types[unit.name]] += 1
        summary = [(name, str(types.total()), _tally(types)) for name, types in chosen.items()]
        text += columns([("function", "values", "types"), *summary], "<><")
    return text
