"""Second and third derivatives of every row of the table, against central differences."""

from functools import cache

import numpy as np
import pytest
from mpmath import mp

from presk.backends.exact import Reference
from presk.core import ops
from presk.core.passes.differentiate import differentiate
from presk.language.front import loads
from presk.types import flatten, unflatten
from tests.support import primitives
from tests.support.primitives import INPUTS, SLOPES, formula_arguments, to_mpmath

BITS = 512
# Three nested differences lose 3 · 80 bits to rounding, and are off by the step's square.
STEP, TOLERANCE = mp.ldexp(1, -80), mp.ldexp(1, -120)


def source(row, x):
    """Each order by `grad` and by `jvp` of the one before, and `grad` of a `jvp` of a `grad`."""
    parameters = ", ".join(f"{name} : {INPUTS[name][0]}" for name in row.operands)
    return f"""{primitives.PRELUDE}
fn f({parameters}) {"uses Rand" * ("k" in row.operands)} =
  let way = cos({x})
  let slope = grad(λ {x}. sum(sin({row.body})))
  let bend = grad(λ {x}. sum(slope({x}) * way))
  let pushed = λ {x}.
    let (_, tangent) = jvp(λ {x}. slope({x}), {x}, way)
    tangent
  let (_, twist) = jvp(λ {x}. bend({x}), {x}, way)
  let thirds = (
    grad(λ {x}. sum(bend({x}) * way))({x}), twist, grad(λ {x}. sum(pushed({x}) * way))({x})
  )
  ((bend({x}), pushed({x})), thirds)
"""


@cache
def differentiated(index, unroll_stack=False):
    checked = loads(source(*SLOPES[index]), unroll_stack=unroll_stack)
    return differentiate(checked.core), checked.entry("f")


def check(index, unroll_stack=False):
    (row, name), (core, entry) = SLOPES[index], differentiated(index, unroll_stack)
    orders = Reference(core, entry, BITS)([INPUTS[x][1] for x in row.operands], {})
    ty, arguments = entry.parameters[list(row.operands).index(name)].type, formula_arguments(row)
    point, random = flatten(ty, arguments[name]), np.random.default_rng(index)
    way = [primitives.cos(x) for x in point]
    probe = [to_mpmath(random.normal(size=x.shape)) for x in point]

    def derivative(at, *directions):
        if not directions:
            moved = unflatten(ty, [np.asarray(x, object) for x in at])
            return np.sum(primitives.sin(row.formula(**{**arguments, name: moved})))
        ahead, behind = (
            derivative([x + h * v for x, v in zip(at, directions[0], strict=True)], *directions[1:])
            for h in (STEP, -STEP)
        )
        return (ahead - behind) / (2 * STEP)

    for count, results in enumerate(orders, 1):
        expected = derivative(point, probe, *[way] * count)
        for result in results:
            pairs = zip(flatten(ty, to_mpmath(result)), probe, strict=True)
            assert abs(sum(np.sum(x * v) for x, v in pairs) - expected) < TOLERANCE


@pytest.fixture(autouse=True)
def precision():
    with mp.workprec(BITS):
        yield


@pytest.mark.parametrize("index", range(len(SLOPES)), ids=[f"{r.name}-{x}" for r, x in SLOPES])
def test_higher_derivatives_match_central_differences(index):
    check(index)


def test_higher_derivatives_pass_through_an_unrolled_stack():
    index = next(k for k, (row, x) in enumerate(SLOPES) if (row.name, x) == ("stack", "net"))
    check(index, unroll_stack=True)
    core, _ = differentiated(index, unroll_stack=True)
    assert any(isinstance(let.op, ops.MakeStack) for fn in core.reachable(["f"]) for let in fn.body)
