"""How far realized values are from a reference's, in doubles or in the exact algebra.

A difference that is not finite is replaced by a *stand-in*, the size of the reference's value: an
error of 100 %, which shares can follow like any other.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from presk.analysis.precision.blame.realized import Realized, carried
from presk.analysis.precision.case import Case
from presk.analysis.precision.doubles import Doubles, floats_of
from presk.analysis.precision.tape import Array
from presk.analysis.precision.unrolled import Kind, Ref, Step, Unrolled
from presk.backends.exact import Reference
from presk.backends.exact.algebra import Exact
from presk.core.algebra import Tensor
from presk.core.evaluate import Frame
from presk.core.ir import Var
from presk.diag.limits import deep_stack
from presk.lowering.realize.sites import computes
from presk.types import Leaf, Type, flatten, is_real, leaves, unflatten

# A leaf of a gradient so far below the largest is zero over the reals, like that of a key's bias.
VANISHING = 2.0**-40


@dataclass(frozen=True)
class Difference:
    """A value less another, with stand-ins, and the largest finite magnitude of that other."""

    array: Array
    size: float
    # Whether it needed no stand-in.
    is_finite: bool

    @property
    def relative(self) -> float:
        """max |a − b| / max |b|."""
        largest = peak(self.array) if self.is_finite else math.inf
        return largest / self.size if self.size else math.inf if largest else 0.0


def peak(x: Array) -> float:
    """max |x|, among the finite elements."""
    largest = max(float(x.max(initial=0)), -float(x.min(initial=0)))
    return largest if math.isfinite(largest) else peak(x[np.isfinite(x)])


def units(result: Type, expected: Sequence[Array], *, by_leaf: bool) -> list[Array]:
    """What each leaf's error is relative to: the result's largest element, or each layer's own.

    An optimizer such as Adam scales each parameter's gradient, so a small one matters as much.
    """
    whole = max(map(peak, expected)) or 1.0

    def own(leaf: Leaf, x: Array) -> Array:
        axes = tuple(range(len(leaf.stacks), x.ndim))
        sizes = np.abs(x).max(axes, keepdims=True, initial=0)
        return np.where(sizes > VANISHING * whole, sizes, whole)

    pairs = zip((leaf for leaf in leaves(result) if is_real(leaf.type)), expected, strict=True)
    return [own(leaf, x) if by_leaf else np.array(whole) for leaf, x in pairs]


def difference(new: Array, old: Array, exactly: Array | None = None) -> Difference:
    """Where `old` is not finite itself, the fault is an earlier one, and the difference is 0."""
    array = np.asarray(np.subtract(new, old, dtype=np.float64) if exactly is None else exactly)
    size = peak(old)
    if np.isfinite(array.sum()):
        return Difference(array, size, True)
    lost = np.isfinite(old) & ~np.isfinite(array)
    array = np.where(lost, size or 1.0, np.where(np.isfinite(array), array, 0.0))
    return Difference(array, size, not lost.any())


class InDoubles:
    """The reference is the run in `f64` whose cotangents weigh the errors."""

    def drift(self, ref: Ref, realized: Array, reference: Array) -> Difference:
        return difference(realized, reference)

    def own(self, step: Step, k: int, realized: Array, followed: Array) -> Difference:
        """`followed` is the step's result number `k`, from the realized operands in `f64`."""
        return difference(realized, followed)


class Exactly(InDoubles):
    """The reference interpreter runs twice, the second time going on from each realized value."""

    def __init__(self, case: Case, unrolled: Unrolled, realized: Realized, bits: int) -> None:
        self._case, self._bits = case, bits
        self._refs = [x for step in unrolled.arguments for x in step.results if x.is_real]
        self._realized = {ref: realized.kept(ref) for ref in self._refs}
        for number, segment in enumerate(unrolled.segments):
            tensors = realized.segment(number).tensors
            made = [x for step in segment if step.kind is Kind.COMPUTES for x in step.results]
            self._realized |= {ref: tensors[ref].data.array for ref in made}
            self._refs += [ref for ref in made if ref.is_real]
        drifts, self._own = self._compare(follows=False), self._compare(follows=True)
        # Moving elements commutes with subtracting them.
        arguments = (step.results[0] for step in unrolled.arguments)
        known = {x: Doubles().tensor(drifts.get(x, realized.kept(x))) for x in arguments}

        def results(step: Step) -> Sequence[Array]:
            return [drifts.get(ref, self._realized[ref]) for ref in step.results]

        self._drifts = known | carried(list(unrolled.steps), known, results)

    def drift(self, ref: Ref, realized: Array, reference: Array) -> Difference:
        return difference(realized, reference, self._drifts[ref].data.array)

    def own(self, step: Step, k: int, realized: Array, followed: Array) -> Difference:
        return difference(realized, followed, self._own[step.results[k]])

    def _compare(self, *, follows: bool) -> dict[Ref, Array]:
        core, entry = self._case.pipeline.final, self._case.pipeline.entry
        computing = {
            (fn.name, let.var) for fn in core.functions.values() for let in fn.body if computes(let)
        }
        pending: Iterator[Ref] = iter(self._refs)
        differences: dict[Ref, Array] = {}

        def compared(x: Tensor) -> Tensor:
            ref, m = next(pending), x.algebra
            assert isinstance(m, Exact)
            realized = m.reals(floats_of(self._realized[ref]))
            differences[ref] = floats_of(realized - x)
            return realized if follows else x

        def tap(frame: Frame, var: Var, value: Any) -> Any:
            is_argument = frame.caller is None and var in frame.function.params
            if not is_argument and (frame.function.name, var) not in computing:
                return value
            ty = frame.binding.type(var.type)
            pairs = zip(leaves(ty), flatten(ty, value), strict=True)
            return unflatten(ty, [compared(x) if is_real(leaf.type) else x for leaf, x in pairs])

        with deep_stack():
            Reference(core, entry, self._bits, tap=tap)(self._case.args, self._case.dims)
        return differences
