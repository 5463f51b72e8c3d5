"""The report of `presk solve`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from presk.analysis.precision.solver.problem import rung_name
from presk.analysis.precision.solver.report import Choice, Solution
from presk.api.reports.figures import BACKEND_NAMES, columns, sci, titled
from presk.diag import counted
from presk.types.formats import USUAL

Rows = Iterator[tuple[str, str]]

NAMES_SHOWN = 6

_LOSSES = {
    "kl": "the mean KL divergence",
    "perplexity": "the relative rise of the perplexity",
    "changed": "the share of changed top predictions",
}


def solution_text(
    solution: Solution, flags: Collection[str] = (), sites: int = 0, out: str | None = None
) -> str:
    """`flags` names the options that were given, some of which add a line."""
    relative = (
        f"{sci(solution.budget / solution.magnitude, 2)} relative " if solution.magnitude else ""
    )
    sizes = f"{sci(solution.budget, 3)} absolute, |output| {sci(solution.magnitude, 3)}"
    rows = [*_choices(solution), *_method(solution, flags), *_outcome(solution)]
    rows += [("written", out)] if out else []
    budget = f"budget {relative}({sizes})"
    if loss := solution.settings.yardstick.loss:
        budget = f"a budget of {sci(solution.budget, 3)} on {_LOSSES[loss]}"
    title = f"presk solve: `{solution.entry}` under {budget}"
    return titled(title, rows) + (_sites(solution, sites) if sites else "")


def _tally(choices: Iterable[Choice]) -> str:
    counts = Counter(rung_name(choice.rung) for choice in choices)
    order = sorted(counts, key=lambda name: (name != "f32", name))
    return f" ({', '.join(f'{counts[name]} {name}' for name in order)})" if counts else ""


def _choices(solution: Solution) -> Rows:
    base = solution.realization.default
    values = [x for x in solution.choices if not x.is_parameter]
    moved = [x for x in values if x.rung != base]
    offered = sum(x.offered for x in values)
    yield "sites", f"{offered} narrowable, {len(moved)} assigned away from {base}{_tally(moved)}"
    if weights := [x for x in solution.choices if x.is_parameter]:
        moved = [x for x in weights if x.rung != base]
        now, before = sum(x.bytes for x in weights), sum(x.full_bytes for x in weights)
        counts = f"{sum(x.offered for x in weights)} offered, {len(moved)} stored away from {base}"
        sizes = f"{sci(now)} bytes at rest against {sci(before)} in f64"
        yield "parameters", f"{counts}{_tally(moved)}: {sizes}"
    if solution.without_integers:
        yield "integers", f"none on offer: {solution.without_integers}"
    if solution.aside:
        yield "rules", _rules(solution)


def _rules(solution: Solution) -> str:
    def listed(names: list[str]) -> str:
        return ", ".join(names[:NAMES_SHOWN] + ["…"] * (len(names) > NAMES_SHOWN))

    single = [x.name for x in solution.aside if x.rule == 1]
    small = [f"{x.name} {x.gain}" for x in solution.aside if x.rule == 2]
    readers = [x.name for x in solution.aside if x.rule == 3]
    least = sci(solution.least_gain, 2)
    parts = [f"{len(single)} of one element ({listed(single)})"] * bool(single)
    parts += [f"{len(small)} saving under {least} bytes ({listed(small)})"] * bool(small)
    parts += [f"{len(readers)} reading matrices ({listed(readers)})"] * bool(readers)
    # The next type saves half of a value's bytes, and no type saves all of them.
    forgone = sci(2 * sum(x.gain for x in solution.aside), 2)
    base = solution.realization.default
    return f"left in {base}: {'; '.join(parts)}; that forgoes less than {forgone} bytes"


def _method(solution: Solution, flags: Collection[str]) -> Rows:
    settings, aim = solution.settings, sci(solution.budget / solution.settings.divisor, 3)
    if "menu" in flags and str(settings.rungs) != ", ".join(USUAL):
        yield "menu", str(settings.rungs)
    if solution.timed:
        yield "profile", "every cost is a time in seconds, as the roofline of its type predicts it"
    if solution.per_sample:
        yield "per sample", "values cost what one sample stores, and parameters count once"
    if "rounding" in flags:
        how = "u·max|x|" if settings.rounding == "unit" else "as the envelope measured it"
        yield "rounding", f"{settings.rounding}: each value's error is {how}"
    if settings.estimator == "rss":
        yield "rss", f"the terms add in squares, up to {aim} (margin {settings.divisor:g})"
    if knapsack := solution.knapsack:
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
        steps = f"{counted(solution.count('narrow'), 'step')} kept within {aim}"
        yield "narrowing", f"{steps}; {counted(solution.measurements, 'measurement')} in all"
    if other := solution.held_out:
        within = other.gap <= solution.budget / settings.divisor
        steps = (
            f"{counted(other.samples, 'sample')}, after undoing {solution.count('undo')} step(s)"
        )
        yield (
            "held out",
            f"{sci(other.gap, 3)} on {steps}: {'within' if within else 'still above'} {aim}",
        )
    if "sweep" in flags or "measure" in flags:
        yield (
            "executors",
            f"the sweep in f64, the measurements on {BACKEND_NAMES[solution.backend]}",
        )


def _outcome(solution: Solution) -> Rows:
    def against_full(cost: float) -> str:
        return f"{solution.full_cost / cost if cost else 1:.2f}x"

    full = f"{sci(solution.full_cost)} all-f64 ({against_full(solution.cost)})"
    unit = " s" if solution.timed else ""
    yield (
        "cost",
        f"{sci(solution.cost)}{unit} against {full}, relaxation floor {sci(solution.floor)}",
    )
    yield "proposal", f"{sci(solution.proposal)} before measurement widened anything"
    typical = solution.knapsack.typical if solution.knapsack and solution.knapsack.won else None
    if solution.settings.yardstick.loss:
        root = solution.estimate if typical is None else typical
        estimate = f"{sci(root * root, 3)} (of the KL divergence"
    elif typical is not None:
        estimate = f"{sci(typical, 3)} (per element, of a typical output"
    else:
        estimate = f"{sci(solution.estimate, 3)} (sensitivity-weighted"
    yield "estimate", f"{estimate}, first order: it ranks, it does not guarantee)"
    if solution.gap is None:
        yield "measured", "not checked (--no-verify)"
    else:
        rounds = f"after {solution.count('verify')} widening round(s)"
        verdict = "inside the budget" if solution.inside else "OUTSIDE the budget"
        yield "measured", f"{sci(solution.gap, 3)} against {solution.truth}, {rounds} — {verdict}"
    if solution.optimum is None:
        yield "optimal", "not searched (the space is too large)"
    else:
        times = solution.proposal / solution.optimum if solution.optimum else 1
        yield (
            "optimal",
            f"{sci(solution.optimum)} under the summed estimate; the proposal is {times:.3f}x",
        )
    if uniform := solution.uniform:
        sizes = f"{sci(uniform.cost)} ({against_full(uniform.cost)}), gap {sci(uniform.gap, 3)}"
        yield "uniform", f"plain `--realize {uniform.format}` meets the budget for less: {sizes}"
    if proof := solution.certificate:
        outside = f"{proof.violations} of {counted(proof.samples, 'unused sample')} outside"
        # A lower limit is rounded down.
        share = f"at least {int(proof.fraction * 1000) / 10} % of such inputs are inside"
        yield (
            "certificate",
            f"{outside} (worst {sci(proof.worst, 3)}): {share}, with 95 % confidence",
        )


def _sites(solution: Solution, count: int) -> str:
    largest = sorted(solution.choices, key=lambda choice: -choice.full_cost)[:count]
    unit, shown = ("seconds", sci) if solution.timed else ("bytes", str)
    rows = [
        (x.name, x.op, str(x.elements), rung_name(x.rung), shown(x.cost), sci(x.share, 2))
        for x in largest
    ]
    text = columns([("value", "primitive", "elements", "type", unit, "share"), *rows], "<<><>>")
    if solution.readings:
        sums = [
            (x.path, rung_name(x.quant), sci(x.absolute, 2), sci(x.signed, 2), sci(x.rss, 2))
            for x in solution.readings
        ]
        text += columns([("parameter", "as", "absolute", "signed", "rss"), *sums], "<<>>>")
    return text
