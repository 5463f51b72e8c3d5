"""What tracing assumed of the lengths that vary. A program may promise only where that holds."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import sympy

from presk.interop.importing.graph import Dimension
from presk.interop.importing.refusal import Refusal

# So many lengths in a row would show a remainder that matters.
_RUN = 70


def narrow(guards: Iterable[Any], dims: Mapping[Any, tuple[str, Dimension]]) -> Iterator[Refusal]:
    """Narrow the ranges to what the guards allow, and refuse those that no range expresses."""
    for guard in guards:
        symbols = sorted(guard.free_symbols, key=str)
        if not symbols or not set(symbols) <= dims.keys():
            continue
        limits = [dims[symbol][1] for symbol in symbols]
        if isinstance(guard, sympy.Ne) and guard.lhs.is_Symbol and guard.rhs.is_Integer:
            _exclude(limits[0], int(guard.rhs))
            continue
        marks = [int(n) + step for n in guard.atoms(sympy.Integer) for step in (-1, 0, 1)]
        tried = [_trials(own, marks, _RUN if len(limits) == 1 else 4) for own in limits]
        points = (
            dict(zip(symbols, map(sympy.Integer, own), strict=True))
            for own in itertools.product(*tried)
        )
        if not all(guard.xreplace(point) for point in points):
            spelled = guard.xreplace({symbol: sympy.Symbol(dims[symbol][0]) for symbol in symbols})
            cure = "fix those lengths, or derive them from one `Dim`, as in `2 * half`"
            yield Refusal(f"it takes the example's path only if {spelled}", cure)


def _exclude(dim: Dimension, length: int) -> None:
    if length > dim.example:
        dim.most = min(length - 1, dim.most or length)
    elif length > 1:
        dim.least = max(length + 1, dim.least)


def _trials(dim: Dimension, marks: Iterable[int], run: int) -> list[int]:
    """PyTorch itself reasons as if every length were at least 2."""
    first, last = max(dim.least, 2), dim.most or 1 << 20
    near = (*range(first, first + run), *range(dim.example, dim.example + run), *marks, last)
    return sorted({n for n in near if first <= n <= last})
