"""`adjoint`, `residual` and `probable`: a running error analysis of one call and one realization.

The call runs with the realization's roundings, and then backwards, which gives each its cotangent.
A second run, in float64, shows how much of their effect is beyond the first order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import count, repeat
from typing import Any

import numpy as np

from presk.analysis.precision.adjoint import (
    NOT_FINITE,
    NOT_LINEAR,
    OVERFLOWS,
    Figure,
    without_derivative,
)
from presk.analysis.precision.doubles import Doubles
from presk.analysis.precision.emulated import Emulated, Uncounted
from presk.analysis.precision.ledger import Ledger
from presk.analysis.precision.tape import Array
from presk.analysis.precision.unrolled import Kind, Ref, Step, Unrolled, unroll
from presk.analysis.precision.walk import Walk, argument_leaves, loaded
from presk.backends.arguments import stored
from presk.core.algebra import Algebra, Tensor
from presk.core.ir import Var, site_name
from presk.data.listeners import Progress, ignore
from presk.data.reals import widen
from presk.diag import PreskError
from presk.lowering.realize.parameters import leaf_formats
from presk.lowering.realize.sites import Typing
from presk.running.pipeline import Pipeline
from presk.types import KeyType, TensorType, leaves
from presk.types.formats import Format

Rule = Callable[[Ledger], float]

# First order is trusted while what it leaves out is at most this share of the worst case.
FIRST_ORDER = 0.25
# The share of the time that the run in float64 takes.
_UNROUNDED = 0.1


@dataclass(frozen=True)
class Running:
    """`result` is the rounded run's, and `unrounded` that of the run in float64."""

    ledger: Ledger
    result: float
    unrounded: float
    # Why the run could not be made, if it could not.
    uncounted: str = ""

    def bound(self, rule: Rule = Ledger.worst) -> Figure:
        """The rule's figure with twice the remainder, or why first order gives none."""
        ledger, worst = self.ledger, self.ledger.worst()
        if self.uncounted:
            return Figure(None, self.uncounted)
        if not math.isfinite(self.unrounded):
            return Figure(None, NOT_FINITE)
        if not math.isfinite(self.result):
            return Figure(None, OVERFLOWS)
        if not math.isfinite(worst):
            return without_derivative((site, x.worst()) for site, x in ledger.by_site().items())
        # The gap is taken from the reference as binary64 holds it, and so is the remainder.
        held = Format.F64.unit * abs(self.unrounded)
        rest = max(abs(self.result - self.unrounded - ledger.moved) - 2 * (ledger.noise + held), 0)
        if not rest <= FIRST_ORDER * worst:
            return Figure(None, NOT_LINEAR)
        return Figure(rule(ledger) + 2 * rest + 3 * held)


def running(
    pipeline: Pipeline, args: Sequence[Any], dims: Mapping[str, int], progress: Progress = ignore
) -> Running:
    """Of an entry whose result has one real element. The arguments are not yet rounded."""
    entry = pipeline.entry
    unrolled, given = unroll(pipeline.final, entry, args, dims), argument_leaves(entry, args)
    if sum(ref.elements for ref in unrolled.outputs if ref.is_real) != 1:
        raise PreskError(
            None,
            f"this model bounds a scalar, and `{entry.name}` returns `{entry.result}`",
            help="`adjoint-rss` estimates the error of any result",
        )
    unrounded = _result(Walk(unrolled, given, progress=lambda x: progress(2 * x * _UNROUNDED)))
    machine = _Machine(pipeline, unrolled, given)
    try:
        walk = Walk(
            machine.unrolled,
            machine.leaves,
            to_arguments=bool(machine.inexact),
            progress=lambda x: progress(_UNROUNDED + (1 - _UNROUNDED) * x),
        )
    except Uncounted as error:
        return Running(Ledger(), math.nan, unrounded, str(error))
    result = _result(walk)
    for visit in walk.backward([np.ones(())] * len(walk.outputs)):
        step = visit.step
        if step in machine.inexact and (g := visit.results[0].cotangent) is not None:
            site = ".".join(filter(None, (_site(step, step.var.id), step.leaf)))
            machine.ledger.add_known(site, g, machine.inexact.pop(step), visit.results[0].array)
    return Running(machine.ledger, result, unrounded)


def _result(walk: Walk) -> float:
    return float(next(x.data.array for x in walk.outputs if x.data.array.size).item())


def _site(step: Step, number: int) -> str:
    return site_name(step.frame.function.name, number)


def _owners(variables: Sequence[Var]) -> list[Var]:
    """The variable of each tensor."""
    parts = ((var, leaf.type) for var in variables for leaf in leaves(var.type))
    return [var for var, ty in parts if isinstance(ty, TensorType | KeyType)]


class _Machine:
    """The call with steps that read, compute and store as `lowering/graph/trace.py` has them do."""

    def __init__(self, pipeline: Pipeline, unrolled: Unrolled, given: Sequence[Any]) -> None:
        realization = pipeline.realization
        self._typing, self._order = Typing(pipeline.final, realization), realization.order
        self.ledger, self.leaves = Ledger(), list(given)
        # The arguments that their types do not hold, as they were given.
        self.inexact: dict[Step, Array] = {}
        # The types from which each step's elements come, once it has run.
        self._held: dict[int, frozenset[Format]] = {}
        # For a member of a rounding group: its group, and its value as that group reads it.
        self._members: dict[Ref, tuple[tuple[int, int], Ref]] = {}
        self._formats = cache(self._formats_of)

        storage = [how for each in leaf_formats(realization, pipeline.entry) for how in each]
        for step in unrolled.arguments:
            if how := storage[step.position]:
                exact = loaded(step.results[0], given[step.position])
                value = widen(np.asarray(stored(exact, how, step.leaf))).reshape(exact.shape)
                self.leaves[step.position] = value
                self._held[step.number] = frozenset(
                    {how if isinstance(how, Format) else Format.F32}
                )
                if not np.array_equal(exact, value):
                    self.inexact[step] = exact
        segments = [
            [self._rounding(step, is_last=segment is unrolled.segments[-1]) for step in segment]
            for segment in unrolled.segments
        ]
        self.unrolled = replace(unrolled, segments=segments)

    def _formats_of(self, sources: frozenset[int]) -> frozenset[Format]:
        """What copies no step may be of any type."""
        formats = (format for step in sources for format in self._held.get(step, ()))
        return frozenset(formats if sources else [Format.F64])

    def _rounding(self, step: Step, *, is_last: bool) -> Step:
        if step.kind is not Kind.COMPUTES:
            return step
        assert step.let is not None
        var, nest = step.var, self._typing.nests(step.frame)[step.var.id]
        group, arithmetic = (step.call, nest.root), nest.format.arithmetic
        products = self._typing.products(step.frame.path)
        operands = list(step.operands)
        read_as: list[Format | None] = list(map(nest.format_of, _owners(step.let.args)))
        for k, ref in enumerate(step.operands):
            if ref in self._members and self._members[ref][0] == group:
                operands[k], read_as[k] = self._members[ref][1], None
        is_member = nest.root != var.id and nest.format_of(var) is not arithmetic
        unstored = [replace(ref) for ref in step.results] if is_member else []
        self._members |= {ref: (group, x) for ref, x in zip(step.results, unstored, strict=False)}

        def run(plain: Algebra, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
            assert isinstance(plain, Doubles)
            m = Emulated(
                plain.tape,
                self._order,
                format=arithmetic,
                products=products,
                ledger=self.ledger,
                site=_site(step, nest.root),
                places=zip(repeat(var.id), count()),
                # A walk comes back through its last segment at once, and runs the others again.
                weighs=is_last or step.number in self._held,
            )
            reads = [
                m.converted(m.holding(x, self._formats(x.data.cell.sources)), format)
                if format
                else m.holding(x, {arithmetic})
                for x, format in zip(tensors, read_as, strict=True)
            ]
            values = step.run(m, reads)
            results = [m.converted(x, nest.format_of(var)) for x in values]
            self._held[step.number] = m.formats(results)
            return [*results, *values] if is_member else results

        return replace(step, operands=operands, results=[*step.results, *unstored], run=run)
