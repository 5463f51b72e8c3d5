"""How many fresh inputs a realization keeps inside its budget, at a stated confidence."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from presk.analysis.precision.case import Case, Truth
from presk.analysis.precision.yardsticks import LARGEST_GAP, Yardstick
from presk.backends.device import Backend
from presk.data.listeners import Progress, ignore
from presk.lowering.realize.realization import Realization

CONFIDENCE = 0.95

# The case on `count` samples that the solved case does not hold, after `skip` others such.
Fresh = Callable[[int, int], Case]


@dataclass(frozen=True)
class Certificate:
    """With `CONFIDENCE`, at least `fraction` of inputs drawn like these are inside the budget."""

    samples: int
    violations: int
    fraction: float
    worst: float


def lower_limit(inside: int, samples: int) -> float:
    """The one-sided Clopper–Pearson limit for a proportion."""
    from scipy.special import betaincinv

    return float(betaincinv(inside, samples - inside + 1, 1 - CONFIDENCE)) if inside else 0.0


def certificate(gaps: list[float], budget: float) -> Certificate:
    inside = sum(size <= budget for size in gaps)
    return Certificate(len(gaps), len(gaps) - inside, lower_limit(inside, len(gaps)), max(gaps))


def fresh_gaps(
    fresh: Fresh,
    numbers: range,
    realization: Realization,
    truth: Truth,
    backend: Backend | None = None,
    progress: Progress = ignore,
    yardstick: Yardstick = LARGEST_GAP,
) -> list[float]:
    """The gap on each of these fresh samples alone."""
    first, gaps = fresh(numbers[0], 1), list[float]()
    realized = first.under(realization, backend or first.quickest(len(numbers))).executable()
    expected = first.truth(truth, len(numbers), lambda x: progress((len(gaps) + x) / len(numbers)))
    for number in numbers:
        case = fresh(number, 1)
        gaps.append(yardstick(case, case.run(realized), case.run(expected)))
        progress(len(gaps) / len(numbers))
    return gaps
