"""The bytes of a call or of a training step over ranges of its dimensions."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import TYPE_CHECKING

from presk.analysis.explain.memory.demand import call_demand, step_demand
from presk.analysis.explain.memory.fitting import Dims, Point, Recorder, Sizer
from presk.analysis.explain.memory.step import under_each_policy
from presk.diag import PreskError
from presk.diag.text import brief
from presk.running.call.compiler import Compiler
from presk.running.call.dims import (
    check_known,
    complete,
    dimensions_of,
    dimensions_read,
    given_dims,
)
from presk.running.call.numbers import MAX_LENGTH, natural, one_of
from presk.running.invocation import open_prefix
from presk.running.pipeline import Pipeline
from presk.running.train.plan import Recipe
from presk.running.train.step import compile_gradient
from presk.types import TreeType

if TYPE_CHECKING:
    import sympy

# With no range given, this many dimensions are tried at these multiples of their values.
SWEPT = 2
MULTIPLES = (0.25, 0.5, 1, 2, 4, 8)
MOST_POINTS = 100_000


@dataclass(frozen=True)
class Survey:
    """`ranges` has the values of every dimension, and `dims` the ones to start from.

    `sizers` go by the policy, the subject's own being first.
    """

    sizers: Mapping[str, Sizer]
    ranges: Mapping[str, tuple[int, ...]]
    dims: Dims

    @cached_property
    def points(self) -> list[Point]:
        """Those that the program allows."""
        first = next(iter(self.sizers.values()))
        tried = (dict(zip(self.ranges, x, strict=True)) for x in product(*self.ranges.values()))
        allowed = list(filter(first.allows, tried))
        return [sizer.point(dims) for sizer in self.sizers.values() for dims in allowed]

    def sizer(self, remat: str | None = None) -> Sizer:
        policies = tuple(self.sizers)
        return self.sizers[one_of(remat or policies[0], "`remat`", policies)]

    def polynomial(self) -> sympy.Expr:
        """`needs` in the symbols `sympy.Symbol(name)`, under the subject's own policy."""
        from presk.analysis.explain.memory.polynomials import needs_expression

        return needs_expression(self.sizer().demand)

    def largest(self, name: str, limit: float, /, remat: str | None = None, **dims: int) -> int:
        """The largest value of a dimension that fits in `limit` bytes, or 0 if none does."""
        sizer, others = self.sizer(remat), given_dims(dims)
        entry = sizer.demand.pipeline.entry
        check_known([name, *others], entry.dims, f"`{entry.name}`")
        if name in others:
            raise PreskError(None, f"`{name}` is the dimension to find, so it takes no value")
        fixed = {**self.dims, **others}
        sizer.check(fixed)
        return sizer.largest(name, fixed, limit)


def survey_call(pipeline: Pipeline, dims: Dims, ranges: Mapping[str, object]) -> Survey:
    return _survey(pipeline, {pipeline.options.remat: partial(call_demand, pipeline)}, dims, ranges)


def survey_step(
    compiler: Compiler, recipe: Recipe, dims: Dims, ranges: Mapping[str, object]
) -> Survey:
    recipes = {recipe.options.remat: recipe} | under_each_policy(recipe)
    recorders = {remat: partial(step_demand, compiler, x) for remat, x in recipes.items()}
    return _survey(compile_gradient(compiler, recipe).pipeline, recorders, dims, ranges)


def _survey(
    pipeline: Pipeline, recorders: Mapping[str, Recorder], dims: Dims, ranges: Mapping[str, object]
) -> Survey:
    entry = pipeline.entry
    if entry.is_open:
        raise open_prefix(entry)
    check_known(ranges, entry.dims, f"`{entry.name}`")
    asked = {name: _values(name, values) for name, values in ranges.items()}
    moved = {name: values[0] for name, values in asked.items() if dims.get(name) not in values}
    dims = complete(pipeline.core, entry, {**dims, **moved})

    sizers = {remat: Sizer(record, dims) for remat, record in recorders.items()}
    first = next(iter(sizers.values()))
    first.demand.check(dims)
    for name, values in asked.items():
        # A value that is refused even at the starting point is a mistake in the range.
        for value in values:
            first.check({**dims, name: value})
    swept = asked or _around(first, dims)
    _check_count(math.prod(map(len, swept.values())))
    return Survey(sizers, swept | {x: (dims[x],) for x in dims if x not in swept}, dims)


def _values(name: str, values: object) -> tuple[int, ...]:
    numbers = set()
    for value in values if isinstance(values, Iterable) else [values]:
        numbers.add(natural(value, f"each value of `{name}`", 0, MAX_LENGTH))
        _check_count(len(numbers))
    if not numbers:
        raise PreskError(None, f"`{name}` needs at least one value, not {brief(values)}")
    return tuple(sorted(numbers))


def _check_count(points: int) -> None:
    if points > MOST_POINTS:
        advice = "give fewer values; `largest` and `poly` answer for all of them"
        raise PreskError(None, f"the ranges have more than {MOST_POINTS:,} points", help=advice)


def _around(sizer: Sizer, dims: Dims) -> dict[str, tuple[int, ...]]:
    """The dimensions that size no parameter come first, since they are the ones to choose."""
    pipeline = sizer.demand.pipeline
    trees = (x.type for x in pipeline.entry.parameters if isinstance(x.type, TreeType))
    fixed = {name for tree in trees for name in dimensions_of(tree)}
    read = dimensions_read(pipeline.core, pipeline.entry)
    ranges = {}
    for name in sorted((x for x in dims if x in read), key=fixed.__contains__)[:SWEPT]:
        near = {dims[name], *(max(1, int(k * dims[name])) for k in MULTIPLES)}
        ranges[name] = tuple(x for x in sorted(near) if sizer.allows({**dims, name: x}))
    return ranges
