"""The numbers that callers give as settings, with their limits."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Integral, Real
from typing import TypeVar

from presk.diag import PreskError, did_you_mean
from presk.diag.text import brief

MAX_SEED = 2**64 - 1
MAX_COUNT = 2**63 - 1
MAX_LENGTH = 2**48
MAX_THREADS = 1024
MIN_BITS = 2
MAX_BITS = 65_536
MAX_DIGITS = 20_000

_Word = TypeVar("_Word", bound=str)


def natural(value: object, what: str, least: int = 0, most: int = MAX_COUNT) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise PreskError(None, f"{what} must be a whole number from {least}, not {brief(value)}")
    if int(value) > most:
        raise PreskError(None, f"{what} is at most {most:,}, not {brief(value)}")
    return int(value)


def seed_of(value: object, what: str = "`seed`") -> int:
    return natural(value, what, most=MAX_SEED)


def as_float(value: object) -> float | None:
    """The nearest float, if this is a real number within their range."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return None
    try:
        return float(value)
    except OverflowError:
        return None


def finite(value: object, what: str) -> float:
    number = as_float(value)
    if number is None or not math.isfinite(number):
        raise PreskError(None, f"{what} must be a finite number, not {brief(value)}")
    return number


def share(value: object, what: str) -> float:
    """From 0.03 or "3%". A bare 3 would be meant as 3 %, so a number must be below 1."""
    number = as_float(value)
    if isinstance(value, str):
        digits = value.strip().removesuffix("%")
        with suppress(ValueError):
            if digits != value.strip():
                return finite(float(digits), what) / 100
            number = float(digits)
    if number is None or not -math.inf < number < 1:
        raise PreskError(None, f"{what} is a share, such as 3% or 0.03, not {brief(value)}")
    return number


def one_of(value: object, what: str, known: Sequence[_Word]) -> _Word:
    for word in known:
        if isinstance(value, str) and value == word:
            return word
    message = f"{what} is one of {', '.join(known)}, not {brief(value)}"
    hint = did_you_mean(value, known) if isinstance(value, str) else None
    raise PreskError(None, message, help=hint)


def naturals_by_name(values: object, kind: str, most: int) -> dict[str, int]:
    """Dimensions or constants, as `kind` says. `None` gives none."""
    if values is None:
        return {}
    if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
        raise PreskError(None, f"{kind}s are a dict from names to numbers, not {brief(values)}")
    return {name: natural(n, f"the {kind} `{name}`", most=most) for name, n in values.items()}


def constants_by_name(values: object) -> dict[str, float]:
    """Natural numbers, and floats for real constants."""
    given = values if isinstance(values, Mapping) else {}
    reals = {name: x for name, x in given.items() if _is_decimal(x)}
    whole = naturals_by_name({**given, **dict.fromkeys(reals, 0)} or values, "constant", MAX_SEED)
    return whole | {name: finite(x, f"the constant `{name}`") for name, x in reals.items()}


def _is_decimal(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, Integral)
