"""Exact division of lengths, which are polynomials in the dimensions."""

from __future__ import annotations

from presk.interop.importing.refusal import Indivisible, Refusal
from presk.types.polynomial import Polynomial, Size, product, terms_of, variable

# The most entries in a table that is computed for an operator.
TABLE = 2**24


def quotient(whole: Size, part: Size) -> Size | None:
    """If `part` divides `whole` at all values of the dimensions."""
    result: Size = 0
    if part == 0:
        return None
    names, factor = max(terms_of(part), key=lambda term: (len(term[0]), term[0]))
    while whole != 0:
        own, count = max(terms_of(whole), key=lambda term: (len(term[0]), term[0]))
        rest = list(own)
        for name in names:
            if name not in rest:
                return None
            rest.remove(name)
        if count % factor:
            return None
        term = product(map(variable, rest)) * int(count // factor)
        result, whole = result + term, whole - term * part
    return result


def floor_divided(size: Size, by: int) -> Size:
    constant = int(dict(terms_of(size)).get((), 0))
    if (exact := quotient(size - constant, by)) is None:
        raise Indivisible(size, by)
    return exact + constant // by


def is_linear(size: Size) -> bool:
    return all(len(names) < 2 for names, _ in terms_of(size))


def constant(size: object, what: str) -> int:
    if not isinstance(size, int):
        depends = "a dimension" if isinstance(size, Polynomial) else "a tensor's values"
        raise Refusal(f"{what} depends on {depends}")
    return size


def check_table(entries: float) -> None:
    if entries > TABLE:
        raise Refusal(f"it needs a table of {entries:,.0f} weights; the limit is {TABLE:,}")
