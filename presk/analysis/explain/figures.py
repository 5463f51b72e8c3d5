"""Numbers as the document and the page state them."""

from __future__ import annotations

import re


def brief(number: float) -> str:
    """Three digits, as in `0.125` and `4.2e-7`."""
    return re.sub(r"e\+?(-?)0*", r"e\1", f"{number:.3g}")


def with_relative(number: float, size: float) -> str:
    return brief(number) + (f" ({brief(number / size)} relative)" if size else "")


def percent(part: float, whole: float) -> str:
    """To a tenth. Only all is `100%`, and only nothing `0%`."""
    if part in (0, whole):
        return "100%" if part else "0%"
    share = 100 * part / whole
    return "<0.1%" if share < 0.05 else ">99.9%" if share >= 99.95 else f"{share:.1f}%"
