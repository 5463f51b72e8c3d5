"""The culprits of an error, and what removes each. Every cure is measured by a run."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from presk.analysis.precision.blame.differences import units
from presk.analysis.precision.blame.naming import origin
from presk.analysis.precision.blame.question import Question
from presk.analysis.precision.blame.report import Culprit, Cure, Errors, Rewrite
from presk.analysis.precision.blame.rewrites import Match, matches, rewritten
from presk.analysis.precision.blame.widening import Scope, Widening
from presk.analysis.precision.case import Case, Truth, magnitude
from presk.analysis.precision.tape import Array
from presk.data.listeners import Stages, silent
from presk.diag import Code, PreskError
from presk.lowering.realize.file import as_json
from presk.lowering.realize.realization import Order, Realization
from presk.types.formats import Format

# The least share of a culprit, and of a row in one.
CULPRIT, ACCOMPLICE = 0.1, 0.02
# Rows belong together if their errors meet within so many operations.
NEAR = 3
# A cure need leave no less than this part of the squared error.
FLOOR = 0.01
# After a change that fails, the next one of its size is left out, since each takes a run.
GROWTH = 1.05
LOSS_SCALES = (2**8, 2**16, 2**24)
# How often `mend` looks for culprits again.
ROUNDS = 4


@dataclass(frozen=True)
class _Outcome:
    """The relative gap, and the relative 2-norm of the error, which shares are parts of."""

    gap: float
    norm: float


class Healer:
    """`expected` has the real leaves of the reference's result."""

    def __init__(self, question: Question, report: Errors, expected: Sequence[Array]) -> None:
        self._question, self._report, self._expected = question, report, expected
        self._case = question.case
        self._widening = Widening(
            self._case, question.realization, report.rows, is_gradient=bool(question.wrt)
        )
        self._tried: list[tuple[Realization, _Outcome]] = []
        self._tick: Callable[[], None] = lambda: None

    def culprits(self, count: int, stages: Stages = silent) -> tuple[Culprit, ...]:
        culprits = []
        for rows, share in list(self.groups())[:count]:
            with self.trying(stages, f"Trying cures for {self._report.rows[rows[0]].address}"):
                culprits.append(Culprit(rows, share, *self._treated(rows, share)))
        return tuple(culprits)

    @contextmanager
    def trying(self, stages: Stages, title: str) -> Iterator[None]:
        """How many runs it will take is not known, so progress only nears the end."""
        with stages(title) as progress:
            runs = itertools.count()
            self._tick = lambda: progress(1 - 0.85 ** next(runs))
            yield
            self._tick = lambda: None
            progress(1.0)

    def groups(self) -> Iterator[tuple[tuple[int, ...], float]]:
        """The rows of each culprit and their share, by the share of its worst row."""
        rows, after = self._report.rows, self._widening.after
        left = [k for k in self._ranked if rows[k].share >= ACCOMPLICE]
        while left:
            near = set(after(left[:1], NEAR))
            group = tuple(k for k in left if not near.isdisjoint(after([k], NEAR)))
            left = [k for k in left if k not in group]
            if (share := min(sum(rows[k].share for k in group), 1.0)) >= CULPRIT:
                yield group, share

    def cure(self, rows: Sequence[int], share: float) -> Realization | None:
        """The change that retypes the fewest elements, among those tried that remove the share."""
        widening = self._widening
        # Shares of opposite signs hide errors that will remain.
        others = sum(abs(row.share) for k, row in enumerate(self._report.rows) if k not in rows)
        part = max(min(share, 1 - others), share / 2) ** 2
        for wide in (Format.F32, Format.F64):
            if not self._removes(self.outcome(widening.everything(wide)), part):
                continue
            for scope in self._growing(widening.scopes(rows), wide):
                if self._removes(self.outcome(scope(wide)), part):
                    # The range may be all that is lacking, or fewer digits may do.
                    lacks = not self._holds(rows[0], Format.BF16) and wide is Format.F32
                    is_enough = lacks and self._removes(self.outcome(scope(Format.BF16)), part)
                    return scope(Format.BF16 if is_enough else wide)
        return None

    def by_share(self, budget: float, reach: float) -> Realization | None:
        """Widens more and more of the rows with the largest shares, up to this reach."""
        widening, ranked = self._widening, self._ranked
        counts = [2**k for k in range(len(ranked).bit_length() + 1)]
        scopes = [partial(widening.by_paths, widening.after(ranked[:n], 1)) for n in counts]
        for wide in (Format.F32, Format.F64):
            if self.outcome(widening.everything(wide)).gap <= budget:
                tries = (x(wide) for x in self._growing([*scopes, widening.everything], wide))
                small = (x for x in tries if widening.reach(x) < reach)
                return next((x for x in small if self.outcome(x).gap <= budget), None)
        best = self.outcome(widening.everything(Format.F64)).gap
        raise PreskError(
            Code.E7001, f"the budget is {budget:g}, and even f64 has the gap {best:.2g}"
        )

    def reach(self, realization: Realization) -> float:
        return self._widening.reach(realization)

    def outcome(self, realization: Realization) -> _Outcome:
        for tried, outcome in self._tried:
            if tried == realization:
                return outcome
        self._tried.append((realization, self._measured(self._case, realization)))
        return self._tried[-1][1]

    @cached_property
    def _ranked(self) -> list[int]:
        rows = self._report.rows
        return sorted(range(len(rows)), key=lambda k: -rows[k].share)

    def _treated(self, rows: Sequence[int], share: float) -> tuple[Cure | None, Rewrite | None]:
        rewrites = (x for x in self._rewrites(rows) if self._removes(x[1], share / 2))
        best = min(rewrites, key=lambda x: x[1].norm, default=(None,))[0]
        if (realization := self.cure(rows, share)) is None:
            return None, best
        new, old = written(realization), written(self._question.realization)
        outcome = self.outcome(realization)
        return Cure(new, _changes(old, new), outcome.gap, self.reach(realization)), best

    def _holds(self, number: int, format: Format) -> bool:
        row = self._report.rows[number]
        return row.format == row.dtype and row.dtype.holds(format)

    def _growing(self, scopes: Iterable[Scope], wide: Format) -> Iterator[Scope]:
        """By their reach. The last has the most, and is never left out."""
        *others, last = scopes
        reaches, least = [(self.reach(scope(wide)), scope) for scope in others], 0.0
        for reach, scope in sorted(reaches, key=lambda pair: pair[0]):
            if reach > least:
                least = reach * GROWTH
                yield scope
        yield last

    def _removes(self, outcome: _Outcome, part: float) -> bool:
        """Whether this part of the squared error is gone. An error over 100 % counts as that."""
        before = min(self.outcome(self._question.realization).norm, 1.0)
        return outcome.norm <= before * math.sqrt(max(1 - part, FLOOR))

    def _measured(self, case: Case, realization: Realization, scale: float = 1.0) -> _Outcome:
        self._tick()
        try:
            results = case.realized(realization, self._case.quickest())
        except PreskError as refusal:
            # A change may contradict `accum`, and a rewrite may remove a site that is typed.
            if refusal.code != Code.E7002:
                raise
            return _Outcome(math.inf, math.inf)
        sizes = units(case.pipeline.entry.result, self._expected, by_leaf=bool(self._question.wrt))
        gap = error = whole = 0.0
        with np.errstate(all="ignore"):
            for result, wanted, size in zip(results, self._expected, sizes, strict=True):
                off = (result / scale - wanted) / size
                gap, error = max(gap, magnitude([off])), error + float(np.square(off).sum())
                whole += float(np.square(wanted / size).sum())
        return _Outcome(gap, math.sqrt(error / (whole or 1.0)) if gap < math.inf else math.inf)

    def _rewrites(self, numbers: Sequence[int]) -> Iterator[tuple[Rewrite, _Outcome]]:
        question, rows = self._question, self._report.rows
        found = [match for match in self._matches(numbers) if match.edit]
        for chosen in [[match] for match in found] + [found] * (len(found) > 1):
            forward = replace(question.forward, core=rewritten(question.forward.core, chosen))
            outcome = self._measured(replace(question, forward=forward).case, question.realization)
            name = " and ".join(dict.fromkeys(match.form.name for match in chosen))
            edits = tuple(filter(None, (match.edit for match in chosen)))
            yield Rewrite(name, edits, outcome.gap), outcome
        if question.wrt and any(rows[k].backward and rows[k].why == "underflow" for k in numbers):
            for scale in LOSS_SCALES:
                outcome = self._measured(question.scaled(scale).case, question.realization, scale)
                yield Rewrite(f"a loss scale of {scale}", (), outcome.gap), outcome

    def _matches(self, numbers: Sequence[int]) -> Iterator[Match]:
        """The forms with an operation of these rows in them, or one that reads them."""
        core, source = self._case.pipeline.final, self._question.forward.core
        sites: dict[str, set[int]] = {}
        for row in (self._report.rows[k] for k in self._widening.after(numbers, 1)):
            fn, number = origin(core, row.frame.function, row.var)
            sites.setdefault(fn.name, set()).add(number)
        for name in filter(source.functions.__contains__, sites):
            yield from (x for x in matches(source[name]) if not x.parts.isdisjoint(sites[name]))


def mend(
    question: Question, report: Errors, truth: Truth, budget: float, stages: Stages
) -> Realization:
    """Cures the worst culprit while there is one, and then widens the largest small shares."""
    healer = Healer(question, report, expected := question.case.expected(truth, stages))
    if healer.outcome(question.realization).gap <= budget:
        return question.realization
    for remaining in reversed(range(ROUNDS)):
        with healer.trying(stages, "Trying wider types"):
            cure = next(filter(None, (healer.cure(*group) for group in healer.groups())), None)
            if cure is None or not remaining:
                break
            if healer.outcome(cure).gap <= budget:
                return healer.by_share(budget, healer.reach(cure)) or cure
        if cure == Realization(order=cure.order):
            break
        question = replace(question, realization=cure)
        with stages(f"Comparing with {truth} again") as progress:
            healer = Healer(question, question.measured(truth, progress)[0], expected)
    with healer.trying(stages, "Widening the largest shares"):
        widened = healer.by_share(budget, math.inf)
    assert widened is not None
    return widened


def written(realization: Realization) -> dict[str, Any]:
    """As one would write it in Python: without a file's version, or the usual order."""
    unsaid = ("version", "order") if realization.order == Order() else ("version",)
    return {key: value for key, value in as_json(realization).items() if key not in unsaid}


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """With `None` for what is left out."""
    changes: dict[str, Any] = {}
    for key in (key for key in {**old, **new} if old.get(key) != new.get(key)):
        is_map = isinstance(old.get(key), dict) and isinstance(new.get(key), dict)
        changes[key] = _changes(old[key], new[key]) if is_map else new.get(key)
    return changes
