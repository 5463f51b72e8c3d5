"""The statements L to Q. Only L is about correctness: the others are findings."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from presk.analysis.lab.rank.nests import Point, RankedNest, subject_of
from presk.analysis.lab.tune.sweeps import Recorded, Sweep

LEAST_PAIRS, LEAST_ACCURACY = 1000, 0.9
LEAST_SAVING = 1000
MOST_REGRET = 1.25
LEAST_SPEEDUP = 3
MOST_CANDIDATE_REGRET, MOST_SHARE = 1.05, 0.10

CLAIMS = {
    "L": "Every point has the same bits, natively and on the kernel interpreter",
    "M": "Each `ein` has 1000 distinguished pairs, over 90 % of them in the right order",
    "N": "Choosing from the model is 1000 times quicker than sweeping",
    "O": "On each contraction, the chosen point takes at most 1.25× the best time",
    "P": "The best point of the matrix product is 3× as fast as the baseline",
    "Q": "Timing only the candidates comes within 1.05× of the best, for 10 % of the sweep's time",
}


class Verdict(StrEnum):
    HOLDS = "holds"
    FAILS = "fails"
    INCONCLUSIVE = "inconclusive"
    NOT_DECIDED = "not decided"
    NOT_MEASURED = "not measured"


@dataclass(frozen=True)
class Statement:
    letter: str
    verdict: Verdict
    evidence: str

    @property
    def claim(self) -> str:
        return CLAIMS[self.letter]


def static_seconds(sweep: Sweep) -> float:
    return sweep.static_capture_seconds + sweep.cost_seconds


def exhaustive_seconds(sweep: Sweep) -> float:
    return sweep.wall_seconds - sweep.interp_seconds


def running_seconds(sweep: Sweep) -> float:
    """What choosing would take if the nests were found by running the entry, as the sweep does."""
    return sweep.capture_seconds + sweep.cost_seconds


def saving(sweep: Sweep, choosing: Callable[[Sweep], float] = static_seconds) -> float:
    seconds = choosing(sweep)
    return exhaustive_seconds(sweep) / seconds if seconds else math.inf


def candidates_share(nest: RankedNest, day: int) -> float:
    """Pricing the sweep and timing the nest's candidates, over timing all the nest's points."""
    recorded = nest.days[day]
    sweep, launches = recorded.sweep, recorded.sweep.repeat + 1
    outside = (sweep.sweep_seconds - recorded.launch_seconds) / len(recorded.lines)

    def spent(points: Iterable[Point]) -> float:
        return sum(launches * point.medians[day] + outside for point in points)

    whole = spent(nest.points)
    return (static_seconds(sweep) + spent(nest.candidates)) / whole if whole > 0 else math.inf


def same_bits(
    first: Sequence[Recorded], others: Sequence[Recorded], check: Sequence[Recorded]
) -> Statement:
    sweeps = {x.folder.resolve(): x for x in (*first, *others, *check)}.values()
    differing = sum(
        max(sweep.sweep.not_identical, sum(not line.identical for line in sweep.lines))
        for sweep in sweeps
    )
    if differing:
        return Statement("L", Verdict.FAILS, f"points whose bits differ: {differing}")
    wanted = {(subject_of(line), line.key) for record in first for line in record.lines}
    lines = (line for record in (*first, *check) for line in record.lines)
    checked = wanted & {(subject_of(line), line.key) for line in lines if line.interp_checked}
    if not wanted:
        return Statement("L", Verdict.NOT_MEASURED, "the first day has no point")
    counts = f"the interpreter checked {len(checked):,} of {len(wanted):,} lines"
    verdict = Verdict.HOLDS if checked == wanted else Verdict.NOT_DECIDED
    return Statement("L", verdict, f"no output differs; {counts}")


def ordering(chosen: Sequence[RankedNest]) -> Statement:
    eins = [nest for nest in chosen if nest.first.op == "ein" and nest.priced]
    if not eins:
        return Statement("M", Verdict.NOT_MEASURED, "both days must time and price such an `ein`")
    enough = [nest.tally for nest in eins if nest.tally.distinguished >= LEAST_PAIRS]
    verdict = Verdict.INCONCLUSIVE
    if all(nest.is_whole for nest in eins):
        if any(tally.right / tally.distinguished <= LEAST_ACCURACY for tally in enough):
            verdict = Verdict.FAILS
        elif len(enough) == len(eins):
            verdict = Verdict.HOLDS
    cells = (
        f"{x.name}: {100 * (x.tally.accuracy or 0):.1f} % of {x.tally.distinguished:,}{_mark(x)}"
        for x in eins
    )
    return Statement("M", verdict, "; ".join(cells))


def decision_cost(days: Sequence[Sequence[Recorded]], entry: str) -> Statement:
    whole = [
        (number, record.sweep)
        for number, day in enumerate(days, 1)
        for record in day
        if record.sweep.entry == entry and record.sweep.is_whole and record.sweep.u is not None
    ]
    cells = [
        (
            saving(x) >= LEAST_SAVING,
            f"{x.config or entry}, day {number}: {saving(x):,.0f}× "
            f"({saving(x, running_seconds):,.0f}× with a run)",
        )
        for number, x in whole
    ]
    return _all("N", cells, "the entry has no whole sweep with a profile")


def picks(chosen: Sequence[RankedNest]) -> Statement:
    cells = [
        (regret <= MOST_REGRET, f"{nest.name}: {regret:.2f}×{_mark(nest)}")
        for nest in chosen
        if nest.is_contraction and (regret := nest.regret)
    ]
    return _all("O", cells, "both days must time and price such a contraction")


def gain(products: Sequence[RankedNest]) -> Statement:
    cells = [
        (speedup >= LEAST_SPEEDUP, f"{nest.name}: {speedup:.2f}×{_mark(nest)}")
        for nest in products
        if nest.first.op == "dot" and (speedup := nest.speedup)
    ]
    return _all("P", cells, "both days must time that product in f32")


def hybrid_subjects(nests: Iterable[RankedNest]) -> list[RankedNest]:
    return [nest for nest in nests if nest.is_contraction and nest.is_whole and nest.priced]


def hybrid(nests: Sequence[RankedNest]) -> Statement:
    cells = []
    for nest in hybrid_subjects(nests):
        regret, share = nest.candidate_regret or 1, max(candidates_share(nest, k) for k in (0, 1))
        cell = f"{nest.name} ({nest.first.config}): {regret:.2f}× for {100 * share:.1f} %"
        cells.append((regret <= MOST_CANDIDATE_REGRET and share <= MOST_SHARE, cell))
    return _all("Q", cells, "no contraction was priced and swept whole on both days")


def _all(letter: str, cells: Sequence[tuple[bool, str]], otherwise: str) -> Statement:
    if not cells:
        return Statement(letter, Verdict.NOT_MEASURED, otherwise)
    verdict = Verdict.HOLDS if all(holds for holds, _ in cells) else Verdict.FAILS
    return Statement(letter, verdict, "; ".join(text for _, text in cells))


def _mark(nest: RankedNest) -> str:
    return "" if nest.is_whole else " (sample)"
