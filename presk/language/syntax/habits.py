"""Advice for what people type out of habit from other languages."""

from __future__ import annotations

import re

# What stands on the line before the unexpected token, what starts at it, and the advice.
_HABITS = (
    (r"\*", r"\*", "a power is written `x^2`"),
    (r"/", r"[/*]", "a comment starts with `--`"),
    (r"", r"\.[0-9]", "a number starts with a digit, as in `0.5`"),
    (r"\b[0-9]+\.\s*", r"", "a number has digits after its point, as in `1.0`"),
    (r"\b[0-9]+", r"_", "a number has no separators"),
    (r"\bif\s+", r"", "choose by a value with `where(a > b, x, y)`"),
    (r"\b(for|while)\s+", r"", "repeat with `scan`, `iterate` or a `stack` of modules"),
    (r"\breturn\s+", r"", "a function's last line is its result, without `return`"),
    (r"^\s*", r"def\b", "a function is written `fn f(x : ℝ[4]) -> ℝ[4] = …`"),
    (r"\blambda\s+|[λ\\]\s*\w+\s*", r"", "a lambda is written `λ x. e`, or `\\x. e`"),
    (r"\blet\s+\w+\s*", r",", "a pattern has brackets: `let (a, b) = …`"),
    (r"\blet\s+\w+\s*", r":", "a `let` takes no type"),
    (r"\blet\s.*", r"in\b", "the body of a `let` goes on the next line, without `in`"),
    (r"^\s+\w+\s*", r"=(?!=)", "a name is bound with `let`"),
    (r"\b(axis|dim)\s*", r"=|-?[0-9]", "an axis goes by its name, as in `sum(axis batch, x)`"),
    (r",\s*", r"dim\s*=", "an axis goes by its name, as in `sum(axis batch, x)`"),
    (r"\w\[[^\]]*", r":", "a slice names its axis and both bounds, as in `x[seq: 0..4]`"),
    (r"\.\.\s*", r"[\],]", "a slice names its axis and both bounds, as in `x[seq: 0..4]`"),
    (r"\.\.[^\],]*", r"\.\.", "a slice takes its step after `by`, as in `x[a: 0..4 by 2]`"),
    (r"", r"(and|or)\b", "masks are combined by functions: `and(m, n)` and `or(m, n)`"),
)
_REACH = 200


def token_advice(text: str, start: int) -> str | None:
    """For a token that the parser does not expect at this offset."""
    before = text[max(0, start - _REACH) : start].rpartition("\n")[2]
    after = text[start : start + _REACH]
    for ending, beginning, advice in _HABITS:
        if re.match(beginning, after) and re.search(rf"(?:{ending})\Z", before):
            return advice
    return None
