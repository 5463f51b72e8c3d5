"""The decision procedure, against enumeration of every point within the bounds."""

import itertools
import random

import pytest

from presk.types import Dim, DimVar
from presk.types.facts import Facts

VARIABLES = [DimVar(name) for name in "ABC"]
A, B, C = map(Dim.of, VARIABLES)


@pytest.mark.parametrize("seed", range(40))
def test_verdicts_match_enumeration(seed):
    rng = random.Random(seed)

    def form(count, most):
        terms = {var: rng.randint(-3, 3) for var in VARIABLES[:count]}
        return Dim(rng.randint(0, most), terms)

    bounds = [(var, form(position, 4)) for position, var in enumerate(VARIABLES)]
    box = itertools.product(range(5), range(17), range(65))
    points = [dict(zip("ABC", values, strict=True)) for values in box]
    for var, limit in bounds:
        points = [point for point in points if point[var.name] <= limit.at(point)]
    facts = Facts(bounds)

    for _ in range(8):
        left, right, k = form(3, 3), form(3, 12), rng.randint(2, 3)
        gap = right - left
        claims = [
            (facts.at_most(left, right), lambda value: value >= 0),
            (facts.below(left, right), lambda value: value > 0),
            (facts.equal(left, right), lambda value: value == 0),
            (facts.divides(k, gap), lambda value, k=k: value % k == 0),
        ]
        values = {gap.at(point) for point in points}
        for verdict, holds in claims:
            assert verdict.holds == all(map(holds, values))
            if not verdict:
                given = {var.name: value for var, value in verdict.counterexample}
                witnesses = [point for point in points if given.items() <= point.items()]
                assert witnesses
                assert not holds(gap.at(witnesses[0]))


def test_an_unbounded_dimension_gives_the_least_counterexample():
    assert Facts().at_most(A, Dim(10**12)).reason == "fails for A = 1000000000001"
    assert Facts().at_most(Dim(1), A).reason == "fails for A = 0"
    assert Facts().divides(3, A * 6 + B * 4).reason == "fails for A = 0, B = 1"


def test_integers_prove_what_rationals_do_not():
    facts = Facts([(VARIABLES[0], Dim(1)), (VARIABLES[1], A / 2)])
    assert facts.equal(B, Dim(0))


def test_a_question_that_is_too_large_does_not_pass():
    chain = [DimVar(f"N{k}") for k in range(300)]
    facts = Facts((var, Dim.of(limit)) for limit, var in itertools.pairwise(chain))
    verdict = facts.at_most(Dim.of(chain[0]), Dim.of(chain[-1]))
    assert not verdict
    assert "cannot be decided" in verdict.reason
