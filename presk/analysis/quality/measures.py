"""Means over the rows of many samples, with standard errors that allow for their correlation."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from presk.analysis.quality.rows import Rows, Vector, compare
from presk.data.listeners import Progress, ignore
from presk.diag import PreskError

# Fewer samples than this say too little about their spread, so runs of `RUN` rows are asked too.
ENOUGH_SAMPLES, RUN = 16, 32

MEASURES = ("perplexity", "reference_perplexity", "rise", "kl", "changed", "distance")


class Sample(NamedTuple):
    """What both models are called on, and the true class of each row of their results."""

    input: Any
    labels: ArrayLike | None = None


Model = Callable[[Any], ArrayLike]


@dataclass(frozen=True)
class Estimate:
    value: float
    # The standard error. One run of rows has none, and neither has an infinite value.
    error: float | None

    def through(self, f: Callable[[float], float], slope: Callable[[float], float]) -> Estimate:
        """That of a function of the value, to first order."""
        with np.errstate(all="ignore"):
            value = float(f(self.value))
            error = self.error and float(self.error * slope(self.value))
        return Estimate(value, error if math.isfinite(value) else None)


@dataclass(frozen=True, eq=False)
class Quality:
    """A model against a reference. The three measures of perplexity need labels."""

    samples: tuple[Rows, ...]

    def __post_init__(self) -> None:
        if not self.samples:
            raise PreskError(None, "there are no samples to measure on")

    def __repr__(self) -> str:
        values = (f"{name} {x.value:.4g}" for name, x in self.estimates.items())
        return f"<Quality of {self.rows:,} rows: {', '.join(values)}>"

    @property
    def rows(self) -> int:
        return sum(map(len, self.samples))

    @cached_property
    def kl(self) -> Estimate:
        """The mean of KL(reference ‖ model), in nats."""
        return mean([rows.kl for rows in self.samples])

    @cached_property
    def changed(self) -> Estimate:
        """The share of the rows whose first class is another."""
        return mean([rows.changed for rows in self.samples])

    @cached_property
    def distance(self) -> Estimate:
        """‖scores − reference‖ / ‖reference‖, which also suits results that are no logits."""
        gaps = [rows.squared_gap for rows in self.samples]
        squared = ratio(gaps, [rows.squared_size for rows in self.samples])
        return squared.through(np.sqrt, lambda x: 0.5 / np.sqrt(x))

    @cached_property
    def perplexity(self) -> Estimate | None:
        return self._of_surprises(lambda ours, theirs: ours, np.exp)

    @cached_property
    def reference_perplexity(self) -> Estimate | None:
        return self._of_surprises(lambda ours, theirs: theirs, np.exp)

    @cached_property
    def rise(self) -> Estimate | None:
        """perplexity / reference_perplexity − 1. Rows are paired, so its error is far smaller."""
        return self._of_surprises(np.subtract, np.expm1)

    @property
    def estimates(self) -> dict[str, Estimate]:
        """Those of `MEASURES` that there are."""
        return {name: x for name in MEASURES if (x := getattr(self, name)) is not None}

    def by_position(self, bins: int = 10) -> dict[range, Quality]:
        """The same measures on each of some equal stretches of the samples' rows."""
        longest = max(map(len, self.samples))
        width = math.ceil(longest / bins)
        stretches = (range(k, min(k + width, longest)) for k in range(0, longest, width))
        return {
            stretch: Quality(tuple(_part(x, stretch) for x in self.samples if len(x) > stretch[0]))
            for stretch in stretches
        }

    def by_sample(self) -> list[Quality]:
        return [Quality((rows,)) for rows in self.samples]

    def _of_surprises(
        self, of: Callable[[Vector, Vector], Vector], f: Callable[[float], float]
    ) -> Estimate | None:
        values = []
        for rows in self.samples:
            if rows.surprise is None or rows.reference_surprise is None:
                return None
            with np.errstate(invalid="ignore"):
                values.append(of(rows.surprise, rows.reference_surprise))
        return mean(values).through(f, np.exp)


def measure(
    model: Model, reference: Model, samples: Sequence[Sample], progress: Progress = ignore
) -> Quality:
    """Only one sample's scores are in memory at a time."""
    compared = []
    for sample in samples:
        compared.append(compare(model(sample.input), reference(sample.input), sample.labels))
        progress(len(compared) / len(samples))
    return Quality(tuple(compared))


def mean(samples: Sequence[Vector]) -> Estimate:
    return ratio(samples, [np.ones(len(rows)) for rows in samples])


def ratio(above: Sequence[Vector], below: Sequence[Vector]) -> Estimate:
    """Σ above / Σ below, over the rows of all samples.

    The rows of a sample share their context, so it is the samples that count as independent.
    """
    over, under = (math.fsum(float(rows.sum()) for rows in side) for side in (above, below))
    value = over / under if under else math.inf if over else 0.0
    if not math.isfinite(value) or not under:
        return Estimate(value, None)
    residuals = [ours - value * theirs for ours, theirs in zip(above, below, strict=True)]
    groupings = [np.array([rows.sum() for rows in residuals])]
    if len(residuals) < ENOUGH_SAMPLES:
        runs = (np.add.reduceat(rows, range(0, len(rows), RUN)) for rows in residuals)
        groupings.append(np.concatenate(list(runs)))
    spreads = [math.sqrt(x @ x * len(x) / (len(x) - 1)) for x in groupings if len(x) > 1]
    return Estimate(value, max(spreads) / under if spreads else None)


def _part(rows: Rows, stretch: range) -> Rows:
    columns = (getattr(rows, field.name) for field in fields(rows))
    return Rows(*(x[stretch.start : stretch.stop] for x in columns if x is not None))
