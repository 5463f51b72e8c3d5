"""Deciding `=`, `≤` and divisibility of dimensions, for all natural values within the bounds.

A claim holds when its negation has no integer solution. Fourier–Motzkin elimination, rounded at
each step, either shows that or leaves ranges in which a counterexample is searched for.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import gcd, lcm

from presk.types.dims import Dim, DimVar

Point = dict[DimVar, int]

# Elimination can square the number of constraints, and the search is exponential.
_MOST_CONSTRAINTS = 2_000
_MOST_VARIABLES = 128
_MOST_STEPS = 20_000
_WIDTHS = (2, 8, 64, 4096)


@dataclass(frozen=True)
class Verdict:
    """A claim that neither holds nor has a counterexample is undecided."""

    holds: bool
    counterexample: tuple[tuple[DimVar, int], ...] | None = None

    def __bool__(self) -> bool:
        return self.holds

    @property
    def reason(self) -> str:
        """Why the claim is refused, to follow "it" in a sentence."""
        if self.counterexample is None:
            return "cannot be decided from the bounds of the dimensions"
        values = ", ".join(f"{var.name} = {value}" for var, value in self.counterexample)
        return f"fails for {values}" if values else "is false"


_HOLDS = Verdict(True)
_UNDECIDED = Verdict(False)


class Facts:
    """The bounds of a program's dimensions. Those given at first are `var ≤ limit`."""

    def __init__(self, bounds: Iterable[tuple[DimVar, Dim]] = ()) -> None:
        self._mentioning: dict[DimVar, list[Dim]] = {}
        self._known: dict[Dim, Verdict] = {}
        for var, limit in bounds:
            self.add(var, limit)

    def add(self, var: DimVar, limit: Dim) -> None:
        self.assume(Dim.of(var), limit)

    def assume(self, low: Dim, high: Dim) -> None:
        slack = _tightened(high - low)
        for each in slack.variables:
            self._mentioning.setdefault(each, []).append(slack)
        self._known.clear()

    def at_most(self, low: Dim, high: Dim) -> Verdict:
        gap = high - low
        if gap.constant >= 0 and all(k > 0 for _, k in gap.terms):
            return _HOLDS
        if gap not in self._known:
            negation = -gap * _denominator(gap) - 1
            self._known[gap] = self._refute(gap, [negation], lambda point: True)
        return self._known[gap]

    def below(self, low: Dim, high: Dim) -> Verdict:
        gap = high - low
        return self.at_most(Dim(1), gap * _denominator(gap))

    def equal(self, left: Dim, right: Dim) -> Verdict:
        if left == right:
            return _HOLDS
        below = self.at_most(left, right)
        if below.counterexample is not None:
            return below
        above = self.at_most(right, left)
        return below if above else above

    def divides(self, divisor: int, dim: Dim) -> Verdict:
        quotient = dim / divisor
        scale = _denominator(quotient)
        if scale == 1:
            return _HOLDS
        whole = quotient * scale
        return self._refute(dim, [], lambda point: _value(whole, point) % scale != 0)

    def remainder(self, dim: Dim, divisor: int) -> Dim | None:
        """What a division leaves, if the bounds show that to be a linear form."""
        terms = {var: k for var, k in dim.terms if k % divisor and divisor > 1}
        rest = Dim(dim.constant % divisor, terms)
        return rest if self.at_most(Dim(), rest) and self.below(rest, Dim(divisor)) else None

    def _refute(self, claim: Dim, extra: list[Dim], refutes: Callable[[Point], bool]) -> Verdict:
        """Look for a refuting point at which the facts and each extra form are at least zero."""
        variables = list(claim.variables)
        constraints = dict.fromkeys(map(_tightened, extra))
        for var in variables:  # The list grows to all variables that a fact links to the claim.
            constraints[Dim.of(var)] = None
            for fact in self._mentioning.get(var, ()):
                constraints[fact] = None
                variables.extend(each for each in fact.variables if each not in variables)
            if len(variables) > _MOST_VARIABLES:
                return _UNDECIDED

        levels: list[tuple[DimVar, list[Dim]]] = []
        for var in reversed(variables):
            lower = [each for each in constraints if _coefficient(each, var) > 0]
            upper = [each for each in constraints if _coefficient(each, var) < 0]
            if len(lower) * len(upper) + len(constraints) > _MOST_CONSTRAINTS:
                return _UNDECIDED
            levels.insert(0, (var, lower + upper))
            constraints = {each: None for each in constraints if not _coefficient(each, var)}
            for low in lower:
                for high in upper:
                    both = low * -_coefficient(high, var) + high * _coefficient(low, var)
                    constraints[_tightened(both)] = None
        if any(each.constant < 0 for each in constraints):
            return _HOLDS

        for width in _WIDTHS:
            search = _Search(levels, refutes, width)
            if (point := search.extend({})) is not None:
                return Verdict(False, tuple(point.items()))
            if search.exhaustive:
                return _HOLDS
        return _UNDECIDED


@dataclass
class _Search:
    """Tries the first `width` values that each variable can take, given the earlier ones."""

    levels: list[tuple[DimVar, list[Dim]]]
    refutes: Callable[[Point], bool]
    width: int
    steps: int = 0
    exhaustive: bool = True

    def extend(self, point: Point) -> Point | None:
        if len(point) == len(self.levels):
            return point if self.refutes(point) else None
        var, constraints = self.levels[len(point)]
        rests = [(_coefficient(each, var), _value(each, point)) for each in constraints]
        least = max(-(rest // k) for k, rest in rests if k > 0)
        most = min((rest // -k for k, rest in rests if k < 0), default=least + self.width)
        for value in range(least, most + 1):
            self.steps += 1
            if value - least == self.width or self.steps > _MOST_STEPS:
                self.exhaustive = False
                break
            if (found := self.extend({**point, var: value})) is not None:
                return found
        return None


def _coefficient(form: Dim, var: DimVar) -> int:
    return next((int(k) for each, k in form.terms if each == var), 0)


def _value(form: Dim, point: Point) -> int:
    """An integer form at a point, with 0 for the variables that the point lacks."""
    return int(form.constant + sum(k * point.get(var, 0) for var, k in form.terms))


def _denominator(form: Dim) -> int:
    return lcm(form.constant.denominator, *(k.denominator for _, k in form.terms))


def _tightened(form: Dim) -> Dim:
    """The form with coprime integer coefficients that is at least zero at the same integers."""
    form = form * _denominator(form)
    common = gcd(*(int(k) for _, k in form.terms)) or 1
    return Dim(form.constant // common, {var: k // common for var, k in form.terms})
