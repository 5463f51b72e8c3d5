"""One nest on two days: the pairs of points that measurement tells apart, and the model's pick."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from operator import add

from presk.analysis.lab.tune.statistics import spearman
from presk.analysis.lab.tune.sweeps import Line, Recorded, decisions
from presk.diag import Code, PreskError

CONTRACTIONS = ("ein", "dot", "dot_vjp_l", "dot_vjp_r", "matmul")
CLASSES = ("tile", "kblock", "order", "lanes", "split", "pack", "passes", "form", "blocks")
# What a form that lacks a decision does in its place.
_IMPLIED = {"tile": "1x1", "kblock": "none", "order": "IJ", "lanes": "1", "pack": "no"}
# No decision of a space has this many values, so only merged or edited days are sampled.
MOST_ALIKE = 64

# The entry, the configuration, the nest, its shape and its type.
Subject = tuple[str, ...]


@dataclass(frozen=True)
class Point:
    """A point that both days timed. The prediction is the first day's."""

    key: str
    predicted: float | None
    medians: tuple[float, float]
    mads: tuple[float, float]

    @property
    def seconds(self) -> float:
        return sum(self.medians) / 2


@dataclass(frozen=True)
class Pair:
    """Two points that differ in one decision, the one that measured faster first."""

    decision: str
    faster: Point
    slower: Point

    @property
    def is_distinguished(self) -> bool:
        faster, slower = self.faster, self.slower
        days = zip(faster.medians, slower.medians, faster.mads, slower.mads, strict=True)
        return all(slow - fast > 2 * max(mads) for fast, slow, *mads in days)

    @property
    def predicted_ratio(self) -> float:
        assert self.faster.predicted and self.slower.predicted
        return self.slower.predicted / self.faster.predicted

    def is_decided(self, u: float) -> bool:
        return min(abs(self.predicted_ratio - 1), abs(1 / self.predicted_ratio - 1)) > u


@dataclass(frozen=True)
class Tally:
    """All the counts after `close` are among the distinguished pairs. A tie is not right."""

    close: int = 0
    distinguished: int = 0
    right: int = 0
    tied: int = 0
    decided: int = 0
    decided_right: int = 0

    @staticmethod
    def of(pairs: Sequence[Pair], u: float) -> Tally:
        apart = [pair for pair in pairs if pair.is_distinguished]
        decided = [pair for pair in apart if pair.is_decided(u)]
        return Tally(
            len(pairs),
            len(apart),
            sum(pair.predicted_ratio > 1 for pair in apart),
            sum(pair.predicted_ratio == 1 for pair in apart),
            len(decided),
            sum(pair.predicted_ratio > 1 for pair in decided),
        )

    def __add__(self, other: Tally) -> Tally:
        return Tally(*map(add, vars(self).values(), vars(other).values()))

    def share(self, count: int) -> float | None:
        return count / self.distinguished if self.distinguished else None

    @property
    def accuracy(self) -> float | None:
        return self.share(self.right)

    @property
    def decided_accuracy(self) -> float | None:
        return self.decided_right / self.decided if self.decided else None


@dataclass(frozen=True, eq=False)
class RankedNest:
    """`name` has the operands too where the nest is launched at several shapes."""

    name: str
    first: Line
    days: tuple[Recorded, Recorded]
    points: tuple[Point, ...]
    baseline: Point | None

    @property
    def u(self) -> float:
        return self.days[0].sweep.u or 0.0

    @property
    def is_whole(self) -> bool:
        return all(day.sweep.is_whole for day in self.days)

    @property
    def is_contraction(self) -> bool:
        return self.first.op in CONTRACTIONS

    @cached_property
    def priced(self) -> dict[Point, float]:
        return {point: point.predicted for point in self.points if point.predicted}

    @cached_property
    def _alike(self) -> list[tuple[str, list[Point]]]:
        return _alike(self.priced)

    @property
    def has_all_pairs(self) -> bool:
        return all(len(group) <= MOST_ALIKE for _, group in self._alike)

    @cached_property
    def pairs(self) -> tuple[Pair, ...]:
        return tuple(pair for name, group in self._alike for pair in _pairs(name, group))

    @cached_property
    def tally(self) -> Tally:
        return Tally.of(self.pairs, self.u)

    def tally_of(self, decision: str) -> Tally:
        return Tally.of([pair for pair in self.pairs if pair.decision == decision], self.u)

    @property
    def misordered(self) -> list[Pair]:
        """The costliest mistake first."""
        wrong = (x for x in self.pairs if x.is_distinguished and x.predicted_ratio <= 1)
        return sorted(wrong, key=lambda pair: pair.faster.seconds / pair.slower.seconds)

    @property
    def spearman(self) -> float:
        return spearman(list(self.priced.values()), [point.seconds for point in self.priced])

    @property
    def best(self) -> Point:
        return min(self.points, key=lambda point: point.seconds)

    @property
    def pick(self) -> Point | None:
        return min(self.priced, key=self.priced.__getitem__, default=None)

    @property
    def candidates(self) -> list[Point]:
        limit = (1 + self.u) * min(self.priced.values(), default=0)
        return [point for point, predicted in self.priced.items() if predicted <= limit]

    @property
    def regret(self) -> float | None:
        return self.pick.seconds / self.best.seconds if self.pick else None

    @property
    def candidate_regret(self) -> float | None:
        return min((x.seconds / self.best.seconds for x in self.candidates), default=None)

    @property
    def speedup(self) -> float | None:
        """Of the best point over the baseline."""
        return self.baseline.seconds / self.best.seconds if self.baseline else None


def subject_of(line: Line) -> Subject:
    return line.entry, line.config, *line.subject


def join(first: Sequence[Recorded], second: Sequence[Recorded]) -> Iterator[RankedNest]:
    """The nests of which both days timed a point."""
    ones, twos = _timed(first), _timed(second)
    shapes = Counter((*subject[:3], subject[4]) for subject in ones)
    for subject, (day, lines) in ones.items():
        other, again = twos.get(subject, (day, {}))
        joined = {key: _point(line, again[key]) for key, line in lines.items() if key in again}
        if points := tuple(x for key, x in joined.items() if not lines[key].baseline):
            line = next(iter(lines.values()))
            several = shapes[(*subject[:3], subject[4])] > 1
            name = f"{line.nest} at {line.shape}" if several else line.nest
            baseline = next((x for key, x in joined.items() if lines[key].baseline), None)
            yield RankedNest(name, line, (day, other), points, baseline)


def _timed(day: Iterable[Recorded]) -> dict[Subject, tuple[Recorded, dict[str, Line]]]:
    """The shards of a sweep come together."""
    subjects: dict[Subject, tuple[Recorded, dict[str, Line]]] = {}
    for recorded in day:
        for line in recorded.lines if recorded.sweep.timed else ():
            earlier, lines = subjects.setdefault(subject_of(line), (recorded, {}))
            if lines.setdefault(line.key, line) is not line:
                where = f"{earlier.folder} and {recorded.folder}"
                message = f"one day timed `{line.nest}` at {line.config} twice, in {where}"
                raise PreskError(Code.E9004, message, help="give each day a folder of its own")
    return subjects


def _point(one: Line, two: Line) -> Point:
    assert one.median and two.median and one.mad is not None and two.mad is not None
    return Point(one.key, one.predicted, (one.median, two.median), (one.mad, two.mad))


def _alike(points: Iterable[Point]) -> list[tuple[str, list[Point]]]:
    """The groups of points that differ in one decision alone, each with that decision."""
    alike: dict[tuple[str, frozenset[tuple[str, str]]], list[Point]] = {}
    for point in points:
        chosen = _IMPLIED | decisions(point.key)
        for name in chosen:
            rest = frozenset(item for item in chosen.items() if item[0] != name)
            alike.setdefault((name, rest), []).append(point)
    return [(name, group) for (name, _), group in alike.items() if group[1:]]


def _pairs(decision: str, group: Sequence[Point]) -> Iterator[Pair]:
    """A larger group than `MOST_ALIKE` is dealt into lots by its keys, and paired within them."""
    if len(group) > MOST_ALIKE:
        group = sorted(group, key=lambda point: hashlib.sha256(ascii(point.key).encode()).digest())
    for start in range(0, len(group), MOST_ALIKE):
        lot = sorted(group[start : start + MOST_ALIKE], key=lambda point: point.seconds)
        for faster, slower in combinations(lot, 2):
            yield Pair(decision, faster, slower)
