"""Counts of bytes as sympy expressions in the dimensions."""

from __future__ import annotations

from collections import Counter
from itertools import combinations

import sympy

from presk.analysis.explain.memory.demand import Demand
from presk.analysis.explain.memory.recording import Operation, Recording
from presk.diag import Code, PreskError
from presk.types.polynomial import Monomial, Size, terms_of


def expression(size: Size) -> sympy.Expr:
    """Symbols are made and never parsed, since sympy has its own meanings for N, S, E and I."""
    terms = (
        sympy.Rational(k) * sympy.Mul(*map(sympy.Symbol, names)) for names, k in terms_of(size)
    )
    return sympy.Add(*terms)


def candidates(recording: Recording) -> list[tuple[Operation, Size]]:
    """The live bytes that may be the peak for some dimensions, each at its first operation."""
    first: dict[Size, Operation] = {}
    for operation, size in zip(recording.operations, recording.live, strict=True):
        first.setdefault(size, operation)
    shifted = {size: _shifted(size) for size in first}
    return [
        (operation, size)
        for size, operation in first.items()
        if not any(other != size and shifted[other] >= shifted[size] for other in first)
    ]


def peak_expression(recording: Recording) -> sympy.Expr:
    options = [expression(size) for _, size in candidates(recording)] or [sympy.Integer(0)]
    # To evaluate it, sympy would spend seconds on failing to compare what cannot be compared.
    return options[0] if len(options) == 1 else sympy.Max(*options, evaluate=False)


def needs_expression(demand: Demand) -> sympy.Expr:
    require_symbolic(demand)
    return sympy.Add(*map(expression, demand.held.values()), *map(peak_expression, demand.calls))


def require_symbolic(demand: Demand) -> None:
    if demand.pipeline.depends_on_dims:
        message = "with interleaved sums the buffers change with the dimensions"
        advice = "use a realization with the default `order`"
        raise PreskError(Code.E7001, f"{message}, so no polynomial counts them", help=advice)


def _shifted(size: Size) -> Counter[Monomial]:
    """The coefficients once each dimension d is 1 + d.

    With none below another's, a polynomial is at least that one for dimensions of 1 or more.
    """
    coefficients: Counter[Monomial] = Counter()
    for names, k in terms_of(size):
        for degree in range(len(names) + 1):
            for part in combinations(names, degree):
                coefficients.update({part: k})
    return coefficients
