"""A call's memory as plain data, from which a page counts again at other dimensions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import sympy

from presk.analysis.explain.memory.demand import call_demand
from presk.analysis.explain.memory.fitting import MOST_SKIPPED, Sizer
from presk.analysis.explain.memory.polynomials import candidates, expression
from presk.analysis.explain.memory.recording import dotted
from presk.lowering.graph.algebra import sizes
from presk.running.call.numbers import MAX_LENGTH
from presk.running.pipeline import Pipeline
from presk.types.polynomial import Size, terms_of

# A slider reaches this many times the value that it starts at.
REACH = 1024


def symbolic(pipeline: Pipeline, dims: Mapping[str, int]) -> dict[str, Any] | None:
    """`None` if the buffers change with the dimensions. `stops` are the values of each slider."""
    if pipeline.depends_on_dims:
        return None
    sizer, names = Sizer(partial(call_demand, pipeline), dims), list(dims)
    held, (recording,) = sizer.demand.held, sizer.demand.calls
    poly = partial(_polynomial, names)
    limits, floors = (
        [(bound.name, sizes((bound.limit,))[0]) for bound in bounds if bound.name in dims]
        for bounds in (pipeline.entry.bounds, pipeline.entry.floors)
    )
    return {
        "names": names,
        "stops": [_stops(sizer, dims, name, limits) for name in names],
        "limits": [[name, poly(limit)] for name, limit in limits if _within(limit, names)],
        "floors": [[name, poly(floor)] for name, floor in floors if _within(floor, names)],
        "lengths": [
            {"text": str(length), "poly": poly(length)}
            for length in sorted(sizer.lengths, key=str)
            if any(k < 0 or k != int(k) for _, k in terms_of(length))
        ],
        "longest": MAX_LENGTH,
        "skipped": MOST_SKIPPED,
        "inputs": poly(held["parameters"] + held["arguments"]),
        "outputs": poly(held["outputs"]),
        "peaks": [
            {"at": at.number, "poly": poly(size), "tex": sympy.latex(expression(size))}
            for at, size in candidates(recording)
        ],
        "bufs": [
            {"poly": poly(x.bytes), "first": first, "last": last, "call": dotted(x.origin.path)}
            for x, (first, last) in recording.lives.items()
        ],
    }


def _within(size: Size, names: Sequence[str]) -> bool:
    return all(name in names for monomial, _ in terms_of(size) for name in monomial)


def _polynomial(names: Sequence[str], size: Size) -> list[Any]:
    return [
        [[monomial.count(name) for name in names], int(k) if k == int(k) else str(k)]
        for monomial, k in terms_of(size)
    ]


def _stops(
    sizer: Sizer, dims: Mapping[str, int], name: str, limits: Sequence[tuple[str, Size]]
) -> list[int]:
    most = REACH * max(dims[name], 1)
    values = {dims[name], *(k << n for k in (1, 3) for n in range(most.bit_length()))}
    values |= {limit for of, limit in limits if of == name and isinstance(limit, int)}
    return [x for x in sorted(values) if x <= most and sizer.allows({**dims, name: x})]
