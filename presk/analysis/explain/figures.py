"""Numbers as the document and the page state them."""

from __future__ import annotations

import re


def brief(number: float) -> str:
    """Three digits, as in `0.125` and `4.2e-7`."""
    return re.sub(r"e\+?(-?)0*", r"e\1", f"{number:.3g}")


def with_relative(number: float, size: float) -> str:
    return brief(number) + (f" ({brief(number / size)} relative)" if size else "")
