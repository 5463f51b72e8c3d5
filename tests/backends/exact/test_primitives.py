"""The reference against mpmath: each primitive's value, and its adjoint by central differences."""

import inspect
from functools import cache

import numpy as np
import pytest
from mpmath import mp

from presk.backends.exact import Reference
from presk.core import ops
from presk.core.passes.differentiate import differentiate
from presk.types import flatten
from tests.support import primitives
from tests.support.primitives import ARGUMENTS, ROWS, SLOPES, TANGENTS, formula_arguments, to_mpmath

BITS = 512
# Policies and whether stacks are unrolled.
VARIANTS = [("store", False), ("recompute", False), ("store", True)]


@pytest.fixture(autouse=True)
def precision():
    with mp.workprec(BITS):
        yield


def differentiated(name, remat="store", unroll_stack=False):
    core, entry = primitives.program(name, unroll_stack)
    return differentiate(core, remat), entry


@cache
def results(name, *variant):
    return primitives.parts(name, Reference(*differentiated(name, *variant), BITS)(ARGUMENTS, {}))


def gap(actual, expected):
    assert actual.shape == np.shape(expected)
    return np.max(abs(to_mpmath(actual) - expected))


def test_every_primitive_has_a_row():
    defined = {
        kind
        for kind in vars(ops).values()
        if inspect.isclass(kind) and issubclass(kind, ops.Primitive) and hasattr(kind, "name")
    }
    cores = {"values": differentiated("values")[0], "slopes": differentiated("slopes")[0]}
    functions = [fn for name, core in cores.items() for fn in core.reachable([name])]
    functions += differentiated("slopes", unroll_stack=True)[0].reachable(["slopes"])
    # These three are removed before a program runs.
    modal = {ops.ByMode, ops.Latest, ops.Update}
    assert defined - {type(let.op) for fn in functions for let in fn.body} == modal


@pytest.mark.parametrize("index", range(len(ROWS)), ids=[row.name for row in ROWS])
def test_a_value_matches_its_formula(index):
    row, ty = ROWS[index], primitives.program("values")[1].result.items[index]
    formula = flatten(ty, row.formula(**formula_arguments(row)))
    for actual, expected in zip(results("values")[index], formula, strict=True):
        if isinstance(expected, bytes):
            assert actual == expected
        else:
            # Each side rounds a few dozen numbers of about the size of 1.
            assert gap(actual, expected) < mp.ldexp(1, 10 - BITS)


def central_differences(row, arguments, leaf):
    step = mp.ldexp(1, -120)
    slopes = np.empty(leaf.shape, object)
    for place, x in np.ndenumerate(leaf.copy()):
        sides = []
        for moved in (x + step, x - step):
            leaf[place] = moved
            sides.append(np.sum(primitives.sin(row.formula(**arguments))))
        leaf[place] = x
        slopes[place] = (sides[0] - sides[1]) / (2 * step)
    return slopes


@pytest.mark.parametrize("index", range(len(SLOPES)), ids=[f"{r.name}-{x}" for r, x in SLOPES])
def test_an_adjoint_matches_central_differences(index):
    (row, operand), ty = SLOPES[index], primitives.program("slopes")[1].result.items[index]
    arguments = formula_arguments(row)
    expected = [central_differences(row, arguments, x) for x in flatten(ty, arguments[operand])]
    for variant in VARIANTS:
        for actual, slopes in zip(results("slopes", *variant)[index], expected, strict=True):
            assert gap(actual, slopes) < mp.ldexp(1, -100), variant


@pytest.mark.parametrize("index", range(len(TANGENTS)), ids=[f"{r.name}-{x}" for r, x in TANGENTS])
def test_a_tangent_and_its_derivatives_match_central_differences(index):
    row, operand = TANGENTS[index]
    arguments = formula_arguments(row)
    point, step = arguments[operand], mp.ldexp(1, -100)

    def slope(function, x, direction):
        return (function(x + step * direction) - function(x - step * direction)) / (2 * step)

    def total(x):
        return np.sum(primitives.sin(row.formula(**{**arguments, operand: np.asarray(x, object)})))

    def along(x):
        return slope(total, x, primitives.cos(x))

    tangent, gradient, nested = map(to_mpmath, results("curvatures")[index])
    probe = to_mpmath(np.random.default_rng(index).normal(size=point.shape))
    assert abs(tangent - along(point)) < mp.ldexp(1, -150)
    assert abs(np.sum(gradient * probe) - slope(along, point, probe)) < mp.ldexp(1, -150)
    assert abs(nested - slope(along, point, point)) < mp.ldexp(1, -150)
