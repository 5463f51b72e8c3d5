"""What `presk calibrate --step` and `presk solve --step` do and print."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import click

from presk.analysis.precision.envelope import write_envelope
from presk.analysis.precision.step.solve import NARROW, StepSolution, estimate
from presk.api.step_precision import calibrate_step, solve_step
from presk.cli.main import REFUSED
from presk.cli.shared import figures, options
from presk.cli.shared.columns import print_columns
from presk.cli.shared.figures import sci
from presk.cli.shared.progress import progress_bar
from presk.diag import PreskError, counted
from presk.lowering.realize.file import write_realization
from presk.types.formats import REALS, Format


def calibrate(file: str, out: str | None, flags: Mapping[str, Any]) -> None:
    given = {name: value for name, value in flags.items() if value not in (None, ())}
    if "weights" not in given:
        raise PreskError(None, "--step needs --weights, the checkpoint that the run goes on from")
    report = calibrate_step(file, stages=progress_bar, note=options.note, **given)
    envelope = report.envelope
    assert envelope.step is not None
    if out is not None:
        write_envelope(envelope, out)
    noise = "not measured: the data has no next batch"
    if report.noise is not None:
        noise = f"{sci(report.noise, 3)} between this batch's gradient and the next's"
    figures.print_report(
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
            _cost(x.cost, "profile" in given),
        )
        for x in report.trials
    ]
    heading = (
        "realization",
        "update gap",
        "storage floor",
        "gradient gap",
        _unit("profile" in given),
    )
    print_columns([heading, *rows], "<>>>>")


def solve(
    file: str, envelope: str, out: str | None, verify: bool, given: Mapping[str, Any]
) -> None:
    read = {name: x for name, x in given.items() if x is not None and x is not False}
    for flag in click.get_current_context().command.params:
        if flag.name in read.keys() - {"budget", "grain", "remat", "reference", "bits", "profile"}:
            raise PreskError(None, f"{flag.opts[0]} has no effect with --step")
    found = solve_step(
        file, envelope, verify=verify, stages=progress_bar, note=options.note, **read
    )
    if out is not None:
        write_realization(found.realization, out)
    cost, full = (_cost(each, found.timed) for each in (found.cost, found.full_cost))
    whole, whole_full = (_cost(each, found.timed) for each in found.whole_costs)
    all_f32 = estimate(found.isolated, dict.fromkeys(found.types, Format.F32))
    figures.print_report(
        f"presk solve: one training step under budget {sci(found.budget, 2)} of its update",
        [
            (
                f"{found.grain}s",
                f"{len(found.units)} offered: {_tally(Counter(found.types.values()))}",
            ),
            ("cost", f"{cost} {_unit(found.timed)} against {full} in f64"),
            ("whole step", f"{whole} against {whole_full}, with what is not offered"),
            (
                "estimate",
                f"{sci(found.estimate, 3)}, and {sci(all_f32, 3)} with all of them in f32",
            ),
            ("measured", _measured(found)),
            ("written", out or "nowhere (--out names a file)"),
        ],
    )
    _print_units(found)
    if found.inside is False:
        raise click.exceptions.Exit(REFUSED)


def _cost(cost: float, timed: bool) -> str:
    return sci(cost) if timed else f"{cost:,}"


def _unit(timed: bool) -> str:
    return "seconds" if timed else "bytes"


def _tally(counts: Counter[Format]) -> str:
    return ", ".join(f"{counts[format]} {format}" for format in REALS if counts[format]) or "none"


def _measured(found: StepSolution) -> str:
    if found.gaps is None:
        return "not checked (--no-verify)"
    return (
        f"update gap {sci(found.gaps.update, 3)} (storage floor {sci(found.gaps.floor, 3)}, "
        f"gradient gap {sci(found.gaps.gradient, 3)}) against {found.truth}, after "
        f"{counted(found.widenings, 'widening')} — "
        f"{'inside' if found.inside else 'OUTSIDE'} the budget"
    )


def _print_units(found: StepSolution) -> None:
    by_value = found.grain == "value"
    heading = (found.grain, "elements" if by_value else "sites", f"{_unit(found.timed)} in f64")
    rows = [
        (
            unit.name,
            f"{unit.elements if by_value else unit.sites:,}",
            _cost(unit.cost(Format.F64), found.timed),
            *(sci(found.isolated[unit.name][format], 2) for format in NARROW),
            found.types[unit.name].value,
        )
        for unit in found.units
    ]
    print_columns([(*heading, "gap in f32", "gap in bf16", "type"), *rows], "<>>>><")
    if by_value:
        chosen: dict[str, Counter[Format]] = defaultdict(Counter)
        for unit in found.units:
            chosen[unit.function][found.types[unit.name]] += 1
        summary = [(name, str(types.total()), _tally(types)) for name, types in chosen.items()]
        print_columns([("function", "values", "types"), *summary], "<><")
