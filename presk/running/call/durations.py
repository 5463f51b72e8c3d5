"""Times as every report and picture states them."""

from __future__ import annotations

_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))


def time_unit(seconds: float) -> tuple[float, str]:
    """The length and the name of the largest unit that the time fills. No time is in `µs`."""
    size = abs(_rounded(seconds)) or 1e-6
    return next((unit for unit in _UNITS if size >= unit[0]), _UNITS[-1])


def duration(seconds: float) -> str:
    """Three digits, as in `40 ns`, `1.25 ms` and `1,230 s`."""
    length, name = time_unit(seconds)
    return f"{_rounded(seconds / length):,.9g} {name}"


def _rounded(number: float) -> float:
    return float(f"{number:.3g}")
