"""The solver: what measurement catches, what each search promises, and the certificate."""

import itertools
import math

import numpy as np
import pytest
from scipy.stats import binom

import presk
from presk.analysis.precision.case import Truth
from presk.analysis.precision.certificate import certificate, fresh_gaps, lower_limit
from presk.analysis.precision.record import record
from presk.analysis.precision.solve import Solver
from presk.analysis.precision.solver.knapsack import cheapest
from presk.analysis.precision.solver.problem import Decision, Problem
from presk.analysis.precision.solver.settings import Settings
from presk.api.precision import case_of, solve_call
from presk.lowering.realize.realization import Realization
from presk.types.formats import USUAL, Format
from tests.support.programs import EXAMPLES


def function(text):
    return presk.loads(text).compile("f", backend="kernel")


def gap_of(fn, realization, *args):
    """Through the public API, and so apart from the solver's own measuring."""
    name = fn.entry.name
    realized = fn.program.compile(name, realize=realization, backend="kernel")(*args)
    with np.errstate(invalid="ignore"):
        return float(
            np.nan_to_num(np.abs(realized - fn.program.exact(name)(*args)).max(), nan=np.inf)
        )


def assert_rescued(fn, args, **flags):
    """The estimate accepts a proposal that is outside the budget, and measuring mends it."""
    proposal = solve_call(fn, *args, reference="exact", verify=False, **flags)
    assert proposal.gap is None and proposal.estimate <= proposal.budget
    assert gap_of(fn, proposal.realization, *args) > proposal.budget
    found = solve_call(fn, *args, reference="exact", **flags)
    assert found.count("verify") > 0
    assert gap_of(fn, found.realization, *args) == found.gap <= found.budget


SOFTPLUS = "fn f(x : ℝ[4]) -> ℝ[4] = log(1 + exp(x))"


def test_an_intermediate_that_overflows_f32():
    assert_rescued(function(SOFTPLUS), [np.full(4, 100.0)], rounding="unit")


@pytest.mark.parametrize("estimate", ["sum", "rss", "adjoint"])
def test_a_measured_overflow_is_never_proposed(estimate):
    found = solve_call(function(SOFTPLUS), np.full(4, 100.0), estimate=estimate)
    assert (found.realization, found.inside, found.uniform) == (Realization(), True, None)


def test_a_mean_whose_first_derivative_vanishes():
    fn = function(
        "fn f(x : ℝ[row: 4, col: 2]) -> ℝ[] =\n"
        "  let centred = x - mean(axis col, x)\n"
        "  mean(centred^2)"
    )
    # The elements are bf16 numbers, and the means lie halfway between two of them.
    assert_rescued(fn, [np.tile([256.0, 258.0], (4, 1))])


def test_a_long_sum_whose_roundings_have_one_sign():
    fn = function("fn f(x : ℝ[4096], w : ℝ[4096, 2]) -> ℝ[2] = x · w")
    tenths = np.full((4096, 2), np.float32(0.1), np.float64)
    assert_rescued(fn, [np.ones(4096), tenths], budget=1e-5)


def test_a_rotary_position_stays_wide():
    fn = function("fn f(position : idx[5000][2]) -> ℝ[2] = cos(real(position))")
    positions = np.array([4097, 4097])
    narrow = {"default": "bf16", "functions": {"f": "bf16"}}
    assert gap_of(fn, narrow, positions) == pytest.approx(0.934772 - 0.803991, abs=2e-3)
    found = solve_call(fn, positions, budget=1e-2, narrow="measured")
    assert {x.op: x.rung for x in found.choices}["real"] is Format.F32
    assert gap_of(fn, found.realization, positions) <= 1e-2


@pytest.fixture(scope="module")
def mlp():
    fn = presk.load(EXAMPLES / "mlp.psk").compile("mse", {"B": 16, "D": 16}, backend="kernel")
    return fn, list(fn.inputs().values())


@pytest.fixture(scope="module")
def solver(mlp):
    return Solver(case_of(mlp[0], *mlp[1]), Truth("f64"))


def test_the_adjoint_solver_is_never_costlier_and_sometimes_much_cheaper(solver):
    ratios = []
    for budget in (1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1):
        default, better = (solver.solve(Settings(budget, estimate=x)) for x in ("sum", "adjoint"))
        assert default.inside and better.inside
        assert default.floor <= default.optimum <= default.proposal
        ratios.append(better.cost / default.cost)
    assert max(ratios) <= 1 and min(ratios) < 0.8


def test_a_cheaper_uniform_type_is_pointed_out(mlp, solver):
    fn, args = mlp
    found = solver.solve(Settings(1e-2, min_gain=0.9))
    assert found.realization == Realization() and {x.rule for x in found.aside} == {1, 2}
    assert found.uniform.cost < found.cost
    assert gap_of(fn, found.uniform.format.value, *args) <= found.budget


def test_narrowing_keeps_its_margin_and_saves(solver):
    plain, narrowed = (solver.solve(Settings(1e-2, narrow=x)) for x in ("off", "measured"))
    assert narrowed.cost < plain.cost and narrowed.gap <= narrowed.budget / 2.5


def test_a_menu_limits_the_types(solver):
    found = solver.solve(Settings(1e-9, menu="f32"))
    assert {x.rung for x in found.choices if x.offered} == {Format.F32}
    assert found.inside is False


@pytest.mark.parametrize("flags", [{"quant": True}, {"menu": "f64,f32,int8", "narrow": "measured"}])
def test_matrices_become_integers_along_their_contracted_axis(mlp, solver, flags):
    found = solver.solve(Settings(5e-2, **flags))
    quant = found.realization.quant
    assert quant and set(quant) <= {"widen.kernel", "narrow.kernel"}
    assert all((x.over, x.group) == (-2, 32) for x in quant.values())
    assert not set(quant) & set(found.realization.params)
    assert gap_of(mlp[0], found.realization, *mlp[1]) <= found.budget


def test_the_knapsack_is_exact():
    rng, names = np.random.default_rng(0), list("abcdef")
    decisions = {x: Decision(x, "add", int(rng.integers(2, 99))) for x in names}
    problem = Problem(decisions, {x: list(USUAL) for x in names}, (), ())
    variances = {x: dict(zip(USUAL, [0, *np.sort(rng.random(2))], strict=True)) for x in names}
    every = [dict(zip(names, x, strict=True)) for x in itertools.product(USUAL, repeat=6)]
    for capacity in (0.5, 1.0, 1.5):
        fitting = [x for x in every if sum(variances[k][x[k]] for k in x) <= capacity**2]
        chosen = cheapest(problem, variances, capacity)
        assert chosen in fitting and problem.cost(chosen) == min(map(problem.cost, fitting))


def test_the_limit_is_that_of_clopper_and_pearson():
    assert lower_limit(58, 58) < 0.95 < lower_limit(59, 59)
    assert lower_limit(298, 298) < 0.99 < lower_limit(299, 299)
    assert binom.sf(49, 59, lower_limit(50, 59)) == pytest.approx(0.05)
    assert lower_limit(0, 59) == 0


def test_the_certificate_is_honest_under_resampling():
    """The population is 400 inputs, so the share that is truly inside each budget is known."""
    fn, rng = function("fn f(x : ℝ[8]) -> ℝ[8] = tanh(x) * x"), np.random.default_rng(0)
    inputs = rng.standard_normal((400, 8))
    gaps = fresh_gaps(
        lambda skip, _: case_of(fn, inputs[skip]),
        range(400),
        Realization(Format.BF16),
        Truth("f64"),
    )
    trials = 2000
    for budget in np.quantile(gaps, [0.5, 0.8, 0.94]):
        share = np.mean(np.array(gaps) <= budget)
        claims = [certificate(list(rng.choice(gaps, 59)), budget).fraction for _ in range(trials)]
        too_high = sum(claim > share for claim in claims)
        # At most 5 % may claim too much, give or take chance, and a timid limit would never do so.
        assert 0 < too_high <= 0.05 * trials + 3 * math.sqrt(0.05 * 0.95 * trials)


def test_a_huge_budget_takes_every_narrowest_type(solver):
    found = solver.solve(Settings(budget_abs=1e300, estimate="adjoint"))
    assert found.cost == found.floor


def test_a_result_that_is_not_finite_in_f64_has_no_envelope():
    with pytest.raises(presk.PreskError, match="not finite"):
        record(case_of(function("fn f(x : ℝ[]) -> ℝ[] = log(x)"), -1.0), Truth("f64"))
