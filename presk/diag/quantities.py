"""Times, sizes and counts as every message, report and picture states them: to three digits."""

from __future__ import annotations

from collections.abc import Sequence

# A unit's size and its name. A table of them has the largest first.
Unit = tuple[float, str]

SECONDS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))
WAITS = ((365 * 86_400, "years"), (86_400, "days"), (3_600, "h"), (60, "min"), *SECONDS)
PREFIXES = tuple((1000**k, name) for k, name in enumerate(["", *"kMGTPE"]))[::-1]


def unit_of(number: float, units: Sequence[Unit] = PREFIXES) -> Unit:
    """The largest unit that the rounded number fills. Zero is in `µs`, or has no prefix."""
    size = abs(_rounded(number)) or 1e-6
    return next((unit for unit in units if size >= unit[0]), units[-1])


def duration(seconds: float, units: Sequence[Unit] = SECONDS) -> str:
    """As in `40 ns`, `1.25 ms` and `1,230 s`."""
    length, name = unit_of(seconds, units)
    return f"{_rounded(seconds / length):,.9g} {name}"


def scaled(number: float, unit: str = "") -> str:
    """With a decimal prefix, as in `82.2 k`."""
    size, prefix = unit_of(number)
    return f"{_rounded(number) / size:.3g} {prefix}{unit}".rstrip()


def amount(count: float) -> str:
    """Of bytes."""
    return scaled(count, "B")


def _rounded(number: float) -> float:
    return float(f"{number:.3g}")
