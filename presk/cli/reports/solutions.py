"""The report of `presk solve`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING

from presk.cli.shared.columns import print_columns
from presk.cli.shared.figures import BACKEND_NAMES, print_report, sci
from presk.diag import counted

if TYPE_CHECKING:
    from presk.analysis.precision.solver.report import Choice, Solution

Rows = Iterator[tuple[str, str]]

NAMES_SHOWN = 6


def print_solution(found: Solution, flags: Collection[str], sites: int, out: str | None) -> None:
    """`flags` names the options that were given, some of which add a line."""
    relative = f"{sci(found.budget / found.magnitude, 2)} relative " if found.magnitude else ""
    sizes = f"{sci(found.budget, 3)} absolute, |output| {sci(found.magnitude, 3)}"
    rows = [*_choices(found), *_method(found, flags), *_outcome(found)]
    rows += [("written", out)] if out else []
    print_report(f"presk solve: `{found.entry}` under budget {relative}({sizes})", rows)
    if sites:
        _print_sites(found, sites)


def _tally(choices: Iterable[Choice]) -> str:
    from presk.analysis.precision.solver.problem import rung_name

    counts = Counter(rung_name(choice.rung) for choice in choices)
    order = sorted(counts, key=lambda name: (name != "f32", name))
    return f" ({', '.join(f'{counts[name]} {name}' for name in order)})" if counts else ""


def _choices(found: Solution) -> Rows:
    base = found.realization.default
    values = [x for x in found.choices if not x.is_parameter]
    moved = [x for x in values if x.rung != base]
    offered = sum(x.offered for x in values)
    yield "sites", f"{offered} narrowable, {len(moved)} assigned away from {base}{_tally(moved)}"
    if weights := [x for x in found.choices if x.is_parameter]:
        moved = [x for x in weights if x.rung != base]
        now, before = sum(x.bytes for x in weights), sum(x.full_bytes for x in weights)
        counts = f"{sum(x.offered for x in weights)} offered, {len(moved)} stored away from {base}"
        sizes = f"{sci(now)} bytes at rest against {sci(before)} in f64"
        yield "parameters", f"{counts}{_tally(moved)}: {sizes}"
    if found.without_integers:
        yield "integers", f"none on offer: {found.without_integers}"
    if found.aside:
        yield "rules", _rules(found)


def _rules(found: Solution) -> str:
    def listed(names: list[str]) -> str:
        return ", ".join(names[:NAMES_SHOWN] + ["…"] * (len(names) > NAMES_SHOWN))

    single = [x.name for x in found.aside if x.rule == 1]
    small = [f"{x.name} {x.gain}" for x in found.aside if x.rule == 2]
    readers = [x.name for x in found.aside if x.rule == 3]
    least = sci(found.least_gain, 2)
    parts = [f"{len(single)} of one element ({listed(single)})"] * bool(single)
    parts += [f"{len(small)} saving under {least} bytes ({listed(small)})"] * bool(small)
    parts += [f"{len(readers)} reading matrices ({listed(readers)})"] * bool(readers)
    # The next type saves half of a value's bytes, and no type saves all of them.
    forgone = sci(2 * sum(x.gain for x in found.aside), 2)
    base = found.realization.default
    return f"left in {base}: {'; '.join(parts)}; that forgoes less than {forgone} bytes"


def _method(found: Solution, flags: Collection[str]) -> Rows:
    settings, aim = found.settings, sci(found.budget / found.settings.margin, 3)
    if "menu" in flags and str(settings.rungs) != "f64, f32, bf16":
        yield "menu", str(settings.rungs)
    if found.timed:
        yield "profile", "every cost is a time in seconds, as the roofline of its type predicts it"
    if found.per_sample:
        yield "per sample", "values cost what one sample stores, and parameters count once"
    if "rounding" in flags:
        how = "u·max|x|" if settings.rounding == "unit" else "as the envelope measured it"
        yield "rounding", f"{settings.rounding}: each value's error is {how}"
    if settings.estimate == "rss":
        yield "rss", f"the terms add in squares, up to {aim} (margin {settings.margin:g})"
    if knapsack := found.knapsack:
        result = (
            "none fits, so nothing"
            if knapsack.cost is None
            else f"the best, at {sci(knapsack.cost)},"
        )
        kept = "replaces" if knapsack.won or knapsack.cost is None else "does not replace"
        default = f"{kept} the default solver's {sci(knapsack.default_cost)}"
        yield (
            "adjoint",
            f"{counted(knapsack.tried, 'knapsack')} aimed at {aim}: {result} {default}",
        )
    if settings.narrow != "off":
        steps = f"{counted(found.count('narrow'), 'step')} kept within {aim}"
        yield "narrowing", f"{steps}; {counted(found.measurements, 'measurement')} in all"
    if other := found.held_out:
        within = other.gap <= found.budget / settings.margin
        steps = f"{counted(other.samples, 'sample')}, after undoing {found.count('undo')} step(s)"
        yield (
            "held out",
            f"{sci(other.gap, 3)} on {steps}: {'within' if within else 'still above'} {aim}",
        )
    if "sweep" in flags or "measure" in flags:
        yield "executors", f"the sweep in f64, the measurements on {BACKEND_NAMES[found.backend]}"


def _outcome(found: Solution) -> Rows:
    def against_full(cost: float) -> str:
        return f"{found.full_cost / cost if cost else 1:.2f}x"

    full = f"{sci(found.full_cost)} all-f64 ({against_full(found.cost)})"
    unit = " s" if found.timed else ""
    yield "cost", f"{sci(found.cost)}{unit} against {full}, relaxation floor {sci(found.floor)}"
    yield "proposal", f"{sci(found.proposal)} before measurement widened anything"
    if found.knapsack and found.knapsack.won and found.knapsack.typical is not None:
        estimate = f"{sci(found.knapsack.typical, 3)} (per element, of a typical output"
    else:
        estimate = f"{sci(found.estimate, 3)} (sensitivity-weighted"
    yield "estimate", f"{estimate}, first order: it ranks, it does not guarantee)"
    if found.gap is None:
        yield "measured", "not checked (--no-verify)"
    else:
        rounds = f"after {found.count('verify')} widening round(s)"
        verdict = "inside the budget" if found.inside else "OUTSIDE the budget"
        yield "measured", f"{sci(found.gap, 3)} against {found.truth}, {rounds} — {verdict}"
    if found.optimum is None:
        yield "optimal", "not searched (the space is too large)"
    else:
        times = found.proposal / found.optimum if found.optimum else 1
        yield (
            "optimal",
            f"{sci(found.optimum)} under the summed estimate; the proposal is {times:.3f}x",
        )
    if uniform := found.uniform:
        sizes = f"{sci(uniform.cost)} ({against_full(uniform.cost)}), gap {sci(uniform.gap, 3)}"
        yield "uniform", f"plain `--realize {uniform.format}` meets the budget for less: {sizes}"
    if proof := found.certificate:
        outside = f"{proof.violations} of {counted(proof.samples, 'unused sample')} outside"
        # A lower limit is rounded down.
        share = f"at least {int(proof.fraction * 1000) / 10} % of such inputs are inside"
        yield (
            "certificate",
            f"{outside} (worst {sci(proof.worst, 3)}): {share}, with 95 % confidence",
        )


def _print_sites(found: Solution, count: int) -> None:
    from presk.analysis.precision.solver.problem import rung_name

    largest = sorted(found.choices, key=lambda choice: -choice.full_cost)[:count]
    unit, shown = ("seconds", sci) if found.timed else ("bytes", str)
    rows = [
        (x.name, x.op, str(x.elements), rung_name(x.rung), shown(x.cost), sci(x.share, 2))
        for x in largest
    ]
    print_columns([("value", "primitive", "elements", "type", unit, "share"), *rows], "<<><>>")
    if found.readings:
        sums = [
            (x.path, rung_name(x.quant), sci(x.absolute, 2), sci(x.signed, 2), sci(x.rss, 2))
            for x in found.readings
        ]
        print_columns([("parameter", "as", "absolute", "signed", "rss"), *sums], "<<>>>")
