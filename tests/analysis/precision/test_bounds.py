"""Bounds against formulas worked by hand, and against the measured gap."""

import itertools
import math

import numpy as np
import pytest

import presk
from presk.analysis.precision.bounds import rounding_count
from presk.analysis.precision.case import Truth
from presk.analysis.precision.check import analyse
from presk.analysis.precision.record import record
from presk.api import precision
from presk.api.precision import case_of, check_call
from presk.core.error import Summation
from presk.lowering.graph.summation import Pieces
from presk.lowering.realize.realization import Order, Realization
from presk.types.formats import REALS, Format
from tests.support.bounds import outcomes
from tests.support.programs import EXAMPLES

U = 2.0**-24
TINY = {"V": 11, "D": 8, "H": 2, "L": 2, "CTX": 4}
ENTRIES = [
    ("gemm.psk", None, None, {}),
    ("mlp.psk", "mse", {"B": 3, "D": 4}, {}),
    ("mlp.psk", "mse_grad", {"B": 3, "D": 4}, {}),
    ("layernorm.psk", "LayerNorm{8}.apply", {"batch": 3}, {}),
    ("attention.psk", "attend", {"B": 1, "T": 3}, {}),
    ("gpt.psk", "loss", {"B": 1, "T": 3}, TINY),
    ("llama.psk", "loss", {"B": 1, "T": 3}, TINY | {"KV": 1, "FFN": 6}),
]


def compiled(text, realize="f32"):
    return presk.loads(text).compile("f", realize=realize, backend="kernel")


def values(analysis):
    return {each.model: each.value for each in analysis.verdicts}


@pytest.mark.parametrize("reference", ["exact", "f64"])
def test_the_four_models_of_a_dot_product(reference):
    fn = compiled("fn f(x : ℝ[3], w : ℝ[3]) -> ℝ[] = x · w")
    found = check_call(fn, [1.0, -2.0, 4.0], [3.0, 0.5, -0.25], models="all", reference=reference)

    # The terms are 3, −1 and −1, and each meets three roundings. The result is 1.
    total, rss, store = 5, math.sqrt(11), U
    first_order = {
        "k": 3 * (4 * U * 3 + 3 * U * 4) + 3 * U * 3 * 12 + store,
        "normwise": 4 * U * 3.75 + 3 * U * 7 + 3 * U * total + store,
        "cond": 2 * U * total + 3 * U * total + store,
        "rss": 2 * U * rss + math.sqrt(3) * U * total + store,
    }
    for each in found.verdicts:
        expected = first_order.pop(each.model)
        if each.kind == "bound":  # It also has the terms in U².
            assert expected < each.value < expected * (1 + 32 * U)
        else:
            assert each.value == pytest.approx(expected, rel=1e-12)
    assert not first_order
    assert found.figures.condition("f/%2") == 5


def test_the_terms_of_a_mean_are_its_shares():
    found = check_call(compiled("fn f(x : ℝ[2]) -> ℝ[] = mean(x)"), [6.0, -8.0])
    terms = found.figures.terms["f/%1"]
    assert (terms.abs, terms.rss, *terms.norms) == pytest.approx((7, 5, 1))


def test_an_integer_weight_starts_with_half_a_step():
    text = (
        "module M { param w : ℝ[1, 2]\n fn get() -> ℝ[1, 2] = w }\n"
        "fn f(θ : params M) -> ℝ[1, 2] = M.get(θ)"
    )
    for scheme, half_step in (("absmax", 3.5 / 14), ("pow2", 3.5 / 7)):
        quant = {"w": {"bits": 4, "over": -1, "scheme": scheme}}
        fn = compiled(text, {"default": "f64", "quant": quant})
        assert (
            values(check_call(fn, {"w": [[3.5, 1.2]]}, models="cond"))["cond"]
            == half_step + U * 3.5
        )


@pytest.mark.parametrize(
    ("summation", "order", "count"),
    [
        (Summation(100, form="row"), Order(), 10),
        (Summation(100, form="row", divisor=100), Order("sequential"), 100),
        (Summation(100), Order(), 99),
        (Summation(64, 2, "dot"), Order(), 64),
        (Summation(64, 2, "dot"), Order("interleaved", 4), 19),
        (Summation(63, 2, "dot"), Order("interleaved", 4), 63),
        (Summation(5, 3), Order(), 6),
        (Summation(2**20, form="row"), Order(), 259 + 9),
        (Summation(2**20, form="column"), Order(), 63 + 15),
        (Summation(2**20, form="column"), Order("sequential"), 2**20 - 1),
        (Summation(2**20, 2, "dot"), Order(), 4096 + 9),
        (Summation(2**20, 2, "contraction"), Order("interleaved", 4), 2**20),
    ],
)
def test_the_roundings_of_a_term(summation, order, count):
    assert rounding_count(summation, order) == count


@pytest.mark.parametrize(("form", "limit"), [("column", 64), ("contraction", 4096)])
def test_no_shape_of_the_summed_axes_has_more_roundings_than_are_counted(form, limit):
    lengths = [1, 2, 3, 5, 9, 17, limit // 3 + 1, limit // 2, limit // 2 + 1, limit, limit + 1]
    for shape in itertools.product(lengths, repeat=3):
        pieces = Pieces.of(shape, limit)
        additions, left = pieces.piece - 1, pieces.count
        while left > 1:
            additions, left = additions + 1, (left + 1) // 2
        count = rounding_count(Summation(math.prod(shape), form=form), Order())
        assert additions <= count <= max(additions, limit + math.log2(pieces.count) + 1), shape


@pytest.mark.parametrize(
    ("shape", "body", "roundings"),
    [
        ("a: 33, b: 2049", "sum(x)", 259 + 6),
        ("a: 65, b: 33, c: 2", "sum(ein[c](x))", 63 + 7 + 4),
        ("a: 33, b: 2049", "ein[](x * x)", 4096 + 6),
    ],
)
def test_the_bound_of_a_long_sum_is_near_its_worst_case(shape, body, roundings):
    """The first term absorbs all the others of its chain."""
    x = np.full([int(axis.split(":")[1]) for axis in shape.split(",")], 2.0**-12)
    x = x if "x * x" in body else x * x
    x.flat[0] = 1
    analysis = check_call(compiled(f"fn f(x : ℝ[{shape}]) -> ℝ[] = {body}"), x, models="cond")
    assert 0.4 * roundings * U < analysis.measured.gap < values(analysis)["cond"]
    assert values(analysis)["cond"] < 2.2 * roundings * U


@pytest.mark.parametrize(("file", "entry", "dims", "consts"), ENTRIES)
def test_no_bound_is_below_the_gap_on_an_example(file, entry, dims, consts):
    program = presk.load(EXAMPLES / file, consts)
    entry = entry or program.entries[0]
    dims = dims or dict.fromkeys(program.checked.entry(entry).dims, 5)
    envelope = precision.calibrate(EXAMPLES / file, entry, dims=dims, consts=consts, bits=128)
    models = ["cond", "normwise", "k", *["adjoint"] * (entry in ("mse", "loss"))]
    for format in REALS:
        found = precision.check(EXAMPLES / file, envelope, format.value, models, measure=True)
        for model, bound in values(found).items():
            assert bound is None or bound >= found.measured.gap, (format, model)
        assert format is not Format.F64 or values(found)["cond"] < 1e-3 * found.magnitude


def test_no_bound_is_below_the_gap_on_random_programs():
    found = {seed: outcomes(seed) for seed in [*range(500, 700), *range(350, 380)]}
    every = [outcome for each in found.values() for outcome in each.values()]
    assert {seed: x for seed, x in found.items() if set(x.values()) - {"holds", "no number"}} == {}
    assert every.count("holds") > len(every) / 2


@pytest.mark.parametrize(
    ("body", "x"),
    [
        ("1 / (x - 1)", 1.005),  # The error is as large as the divisor.
        ("(x - 1.001)^2", 1.001),  # The slope is zero, so all the error is of second order.
        ("exp(60 * x)", 1.3),
    ],
)
def test_no_number_is_given_where_first_order_fails(body, x):
    text = f"fn f(x : ℝ[1]) -> ℝ[1] = {body}"
    for each in check_call(compiled(text, "bf16"), [x], models=["k", "normwise"]).verdicts:
        assert each.value is None and "`f/%" in each.reason


def test_an_overflow_is_unbounded_and_its_gap_infinite():
    found = check_call(compiled("fn f(x : ℝ[]) -> ℝ[] = log(1 + exp(x))"), 100.0)
    (verdict,) = found.verdicts
    assert (found.magnitude, found.measured.gap, verdict.value) == (100, math.inf, math.inf)
    assert [found.figures.ops[site] for site in verdict.unbounded] == ["exp"]


def test_the_bound_covers_a_sequential_sum_that_stalls():
    fn = presk.loads("dim N\nfn f(x : ℝ[N]) -> ℝ[] = sum(x)").compile("f")
    case, truth = case_of(fn, np.ones(2**25, np.float32)), Truth("f64")
    sequential = Realization(Format.F32, order=Order("sequential"))
    (total,) = case.realized(sequential, "native")
    assert total == 2**24
    bounds = values(analyse(case, record(case, truth), sequential, ["normwise", "k"], truth=truth))
    assert all(2**24 <= bound < 2**27 for bound in bounds.values())


def test_a_type_by_call_path_counts_in_the_bound():
    text = "fn g(x : ℝ[2]) -> ℝ[2] = x + x\nfn f(x : ℝ[2]) -> ℝ[2] = g(x)"
    fn = compiled(text, {"default": "f64", "paths": {"g": "bf16"}})
    found = check_call(fn, [0.1, 0.7])
    assert 1e-4 < found.measured.gap <= values(found)["normwise"] < 2e-2
