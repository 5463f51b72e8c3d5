"""The plan of a sweep's best points.

A point is timed alone, but runs among its neighbours, and may have to give up a merge with them.
What that costs is measured: the whole entry is called with the layout and without it, in turns.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from presk.analysis.lab.bench.calls import Workload
from presk.analysis.lab.bench.clock import Times, seconds_of
from presk.analysis.lab.tune import choice
from presk.analysis.lab.tune.choice import Choice, Offer
from presk.analysis.lab.tune.sweeper import UNPLANNED
from presk.analysis.lab.tune.sweeps import Line, Trial, by_subject
from presk.backends.cpu.layout.decisions import IllFormedError, Layout
from presk.backends.cpu.layout.plan import Plan
from presk.backends.cpu.layout.plan_file import read_layout
from presk.backends.cpu.layout.rules import check_lengths
from presk.diag.quantities import duration
from presk.running.call.nests import Fusion, Nest, fusions_of
from presk.running.invocation import Invocation
from presk.running.pipeline import Pipeline

# A smaller share of a call cannot be told from noise, so no merge is risked for it.
LEAST_GAIN = 0.01
LEAST_TURNS, MOST_TURNS, TRIAL_SECONDS = 7, 101, 0.5
_NO_OFFER = "no point was timed at all of its shapes"


@dataclass(frozen=True)
class _Race:
    before: Times
    after: Times

    @property
    def gains(self) -> Times:
        pairs = zip(self.before.seconds, self.after.seconds, strict=True)
        return Times(tuple(before - after for before, after in pairs))

    @property
    def is_faster(self) -> bool:
        return self.gains.median > max(self.gains.mad, LEAST_GAIN * self.before.median)

    @property
    def is_slower(self) -> bool:
        return -self.gains.median > max(self.gains.mad, LEAST_GAIN * self.before.median)


class Trials:
    def __init__(
        self, call: Invocation, nests: Sequence[Nest], lines: Iterable[Line], width: int
    ) -> None:
        self.call, self.width = call, width
        self.fusions = fusions_of(call.pipeline, call.dims)
        self.nests: dict[str, list[Nest]] = {}
        for nest in nests:
            self.nests.setdefault(nest.site, []).append(nest)
        self.lines = by_subject(lines)
        self.plain = self._under(None)

    def best_points(self) -> list[Choice]:
        return [
            self._planned(site, offers[0], "it is the best point")
            if (offers := self._offers(site))
            else Choice(site, None, _NO_OFFER)
            for site in self.nests
        ]

    def choices(self) -> list[Choice]:
        """The best points that do not slow the entry down."""
        call = min(seconds_of(self.plain) for _ in range(3))
        choices = [self._choice(site, call) for site in self.nests]
        if not any(x.layout for x in choices) or not self._race(choices).is_slower:
            return choices
        # Each was quick alone, so their trouble is the state of the caches in a whole call.
        reason = "its best point is faster alone, but the whole entry was no faster with it"
        for place, chosen in enumerate(choices):
            is_large = chosen.layout and self._gain(chosen.site) > LEAST_GAIN * call
            if chosen.layout and not (is_large and self._race([chosen]).is_faster):
                choices[place] = Choice(chosen.site, None, reason)
        return choices

    def trial(self, plan: Plan) -> Trial | None:
        if not plan.stated:
            return None
        race = self._between(self.plain, self._under(plan))
        return Trial(race.after.median, race.before.median)

    def gains(self, plan: Plan, better: Plan) -> bool:
        return self._between(self._under(plan), self._under(better)).is_faster

    def _choice(self, site: str, call: float) -> Choice:
        if not (offers := self._offers(site)):
            return Choice(site, None, _NO_OFFER)
        gain, fusion = self._gain(site), self.fusions.get(site)
        default = choice.unplanned(self.nests[site][0], self.width)
        # A split ties the plan to one number of threads, which noise alone should not do.
        if fusion is None and gain > (0 if default.form else self._noise(site)):
            return self._planned(site, offers[0], f"it gains {duration(gain)} a call")
        if fusion is None:
            return Choice(site, default if default.form else None, "no point beats the default")
        lost = choice.given_up(site, fusion)
        if gain <= max(LEAST_GAIN * call, self._noise(site)):
            gained = f"gains {duration(gain)}, within the noise" if gain > 0 else "gains nothing"
            return Choice(site, None, f"its best point {gained}, and would give up {lost}")
        return self._tried(site, offers, fusion)

    def _tried(self, site: str, offers: Sequence[Offer], fusion: Fusion) -> Choice:
        race = self._race([best := self._planned(site, offers[0], "")])
        change, lost = race.gains.median, choice.given_up(site, fusion)
        if race.is_faster:
            return replace(best, reason=f"a call gains {duration(change)}, even without {lost}")
        default = choice.unplanned(self.nests[site][0], self.width)
        for offer in choice.fusing_offers(offers)[:1]:
            merged = Choice(site, offer.layout, "")
            if offer.layout != default and (other := self._race([merged])).is_faster:
                reason = f"a call gains {duration(other.gains.median)}, and keeps its merges"
                return replace(merged, reason=reason)
        outcome = f"{duration(-change)} slower" if race.is_slower else "no faster"
        alone = f"its best point gains {duration(self._gain(site))} alone"
        return Choice(site, None, f"{alone}, but gives up {lost}, and a call is {outcome}")

    def _planned(self, site: str, offer: Offer, reason: str) -> Choice:
        layout = choice.with_epilogue(offer.layout, self.nests[site], self.width)
        return Choice(site, layout, reason)

    def _own(self, site: str) -> list[tuple[Nest, list[Line]]]:
        return [(x, self.lines[site, x.shape, str(x.dtype)]) for x in self.nests[site]]

    def _offers(self, site: str) -> list[Offer]:
        """A sample may have no point in common between two shapes, not even point 0."""
        times = [
            (nest, {read_layout(x.layout): x.median or 0 for x in lines if _is_offer(x)})
            for nest, lines in self._own(site)
        ]
        return [x for x in choice.common_offers(times) if _suits(x.layout, self.nests[site])]

    def _unplanned(self, site: str) -> list[tuple[int, Line]]:
        own = self._own(site)
        return [(nest.launches, x) for nest, lines in own for x in lines if x.key == UNPLANNED]

    def _gain(self, site: str) -> float:
        usual = sum(launches * (line.median or 0) for launches, line in self._unplanned(site))
        return usual - self._offers(site)[0].seconds

    def _noise(self, site: str) -> float:
        return 2 * sum(launches * (line.mad or 0) for launches, line in self._unplanned(site))

    def _under(self, plan: Plan | None) -> Workload:
        old = self.call.pipeline
        pipeline = Pipeline(old.core, old.entry, replace(old.options, plan=plan))
        return Workload.of(pipeline, self.call.args, self.call.dims)

    def _race(self, choices: Sequence[Choice]) -> _Race:
        pipeline = self.call.pipeline
        plan = choice.plan_of(pipeline.final, choices, pipeline.options.realization, None)
        return self._between(self.plain, self._under(plan))

    def _between(self, before: Workload, after: Workload) -> _Race:
        once = seconds_of(before) + seconds_of(after)
        turns = min(max(LEAST_TURNS, int(TRIAL_SECONDS / once)), MOST_TURNS)
        times = [(seconds_of(before), seconds_of(after)) for _ in range(turns)]
        return _Race(*(Times(seconds) for seconds in zip(*times, strict=True)))


def _suits(layout: Layout, nests: Iterable[Nest]) -> bool:
    """Nests with equal operands share their lines, though their results may differ in shape."""
    try:
        for nest in nests:
            check_lengths(layout, nest.geometry, None)
    except IllFormedError:
        return False
    return True


def _is_offer(line: Line) -> bool:
    return not line.baseline and line.key != UNPLANNED
