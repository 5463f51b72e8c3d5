"""The running error analysis: its run has the machine's bits, and its three bounds hold."""

import json
import math
from fractions import Fraction
from functools import cache, partial

import gmpy2
import numpy as np
import pytest

import presk
from cython_kernels import elementary
from presk.analysis.precision.check import CONFIDENCE, RULES
from presk.analysis.precision.emulated import F32_ULPS
from presk.analysis.precision.ledger import Kind, Ledger
from presk.analysis.precision.partials import MARGIN, contracted, summed
from presk.api.precision import case_of, check_call
from presk.lowering.realize.realization import Order, Realization
from presk.types.formats import Format
from tests.support.bounds import outcomes
from tests.support.programs import EXAMPLES

SOURCE = """
dim N
type Row = ℝ[n: N]
fn total(x : Row) -> ℝ[] = sum(x)
fn dot(x : Row, y : Row) -> ℝ[] = ein[](x * y)
fn shifted(x : Row) -> ℝ[] = sum((x + 0.1) - x)
fn squashed(x : Row) -> ℝ[] = sum(tanh(x) - 0.5)
fn entropy(x : Row) -> ℝ[] = sum(softmax(axis n, x) * x)
fn layers(x : ℝ[3, n: N], a : ℝ[n: N, 24], b : ℝ[24, 5]) -> ℝ[] = mean((gelu(x · a) · b)^2)
fn columns(x : ℝ[n: N, 3]) -> ℝ[] = sum(sum(axis n, x)^2)
fn steep(x : ℝ[3, n: N], a : ℝ[n: N, 4]) -> ℝ[] = sum(grad(λ w. sum(log1p((x · w)^2)))(a))
fn product(x : ℝ[], y : ℝ[]) -> ℝ[] = x * y
fn scaled(x : ℝ[]) -> ℝ[] = x * 4 + 0
"""
SHAPES = {
    "total": lambda n: [(n,)],
    "dot": lambda n: [(n,), (n,)],
    "entropy": lambda n: [(n,)],
    "layers": lambda n: [(3, n), (n, 24), (24, 5)],
    "columns": lambda n: [(n, 3)],
    "steep": lambda n: [(3, n), (n, 4)],
}
SEQUENTIAL = {"default": "f32", "order": {"kind": "sequential"}}


@cache
def _compiled(entry, realize):
    return presk.loads(SOURCE).compile(entry, realize=json.loads(realize), backend="kernel")


def judged(entry, realize, *args):
    """The analysis, which sees no run of a backend, and a backend's result and gap."""
    fn = _compiled(entry, json.dumps(realize))
    case, result = case_of(fn, *args), float(fn(*args))
    gap = abs(result - float(_compiled(entry, '"f64"')(*args)))
    return case.running(case.pipeline.realization), result, gap


def drawn(entry, length, seed):
    """In f32 already, so that all of the error is the arithmetic's."""
    rng = np.random.default_rng(seed)
    return [(rng.standard_normal(shape) / 3).astype(np.float32) for shape in SHAPES[entry](length)]


@pytest.mark.parametrize(
    "realize",
    [
        "f32",
        "bf16",
        "f16",
        "e5m6",
        SEQUENTIAL,
        {"default": "f32", "order": {"kind": "interleaved", "partials": 3}},
        {"default": "f32", "products": {"inputs": "bf16"}},
        {"default": "bf16", "products": {"inputs": ["tf32", "e6m5"]}},
    ],
    ids=str,
)
@pytest.mark.parametrize("entry", SHAPES)
def test_the_run_has_the_machines_bits_and_the_bounds_are_in_order(entry, realize):
    # Under `tree` the longer length is cut into pieces.
    for length in (21, 4200) if realize == "f32" else (21,):
        run, result, gap = judged(entry, realize, *drawn(entry, length, 0))
        bounds = {model: run.bound(rule).value for model, rule in RULES.items()}
        assert run.result == result
        assert gap <= bounds["residual"] <= bounds["adjoint"]
        assert gap <= bounds["probable"] <= bounds["adjoint"]


@pytest.mark.parametrize("realize", ["f32", "bf16", "int8"])
def test_a_run_in_segments_has_the_same_bounds(monkeypatch, realize):
    gpt = presk.load(EXAMPLES / "gpt.psk", {"V": 11, "D": 8, "H": 2, "L": 2, "CTX": 4})
    fn = gpt.compile("loss", dims={"B": 2, "T": 4}, realize=realize, backend="kernel")
    case = case_of(fn, *fn.inputs().values())
    whole = case.running(case.pipeline.realization)
    monkeypatch.setattr("presk.analysis.precision.unrolled.SEGMENT_ELEMENTS", 300)
    parts = case.running(case.pipeline.realization)
    assert parts.result == whole.result == fn(**fn.inputs())
    for rule in RULES.values():
        assert parts.bound(rule).value == pytest.approx(whole.bound(rule).value, rel=1e-6)


def test_a_chain_costs_half_a_last_place_of_each_partial_sum_or_its_term():
    a, b = np.array([3.0, 5, -7.5, 0, 2**-30]), np.array([1.0, 2, 1, 9, 1])
    found = contracted([(a, [0]), (b, [0])], [], [5], Order(), Format.F32, dot=True)
    # The partial sums are 3, 13 and 5.5. Then a zero is added, and a term that is absorbed.
    ceilings = np.array([2.0**-23, 2.0**-21, 2.0**-22, 0, MARGIN * 2.0**-30])
    assert found.totals == 5.5
    assert found.ceilings == pytest.approx(ceilings.sum(), rel=1e-12, abs=0)
    assert found.squares == pytest.approx((ceilings**2).sum(), rel=1e-12, abs=0)


@pytest.mark.parametrize("order", [Order(), Order("sequential"), Order("interleaved", 4)], ids=str)
@pytest.mark.parametrize("format", [Format.F32, Format.F64], ids=str)
def test_a_sum_can_come_near_its_ceiling_and_never_passes_it(order, format):
    """Beside 1, each small term is just under half a last place, and so is lost whole."""
    terms = np.full(256, format.unit * (1 - 2**-10))
    terms[:16] = 1
    ones, exact = np.ones_like(terms), sum(map(Fraction, terms))
    for found in (
        summed(terms, [0], order, format, row=False),
        contracted([(terms, [0]), (ones, [0])], [], [256], order, format, dot=True),
    ):
        assert (
            0.5 < abs(Fraction(float(found.totals)) - exact) / Fraction(float(found.ceilings)) <= 1
        )


def test_a_product_counts_its_operands_errors_and_half_a_last_place():
    run, _, _ = judged("product", "f32", 0.3, 0.7)
    loading = 0.7 * abs(float(np.float32(0.3)) - 0.3) + 0.3 * abs(float(np.float32(0.7)) - 0.7)
    assert run.bound().value == pytest.approx(MARGIN * loading + 2.0**-27, rel=1e-5)


def test_exact_operations_cost_nothing():
    run, _, gap = judged("scaled", "f32", np.float32(0.3))
    assert gap == 0 and run.bound().value < 1e-15


@pytest.mark.parametrize(
    ("name", "worst"),
    [
        ("exp", 5.24324989),
        ("log", 0.785933614),
        ("tanh", 0.760934055),
        ("sin", 1.46538197e33),
        ("cos", 1.16925681e18),
        ("erf", 0.998318791),
    ],
)
def test_an_elementary_ceiling_is_just_above_the_worst_known_error(name, worst):
    x = np.float32(worst)
    with gmpy2.context(precision=128):
        exact = getattr(gmpy2, name)(gmpy2.mpfr(float(x)))
        error = float(abs(float(getattr(elementary, name)(x)) - exact))
    ulps = error / 2.0 ** (math.frexp(float(exact))[1] - 24)
    assert ulps <= F32_ULPS[name] < ulps + 0.02


def test_the_probable_bound_covers_as_often_as_it_says_and_is_near_the_gap():
    """Each confidence promises its share. At a low one some gaps must get past the figure."""
    entries = ["total", "dot", "entropy", "layers", "columns"]
    cases = [(entry, realize) for entry in entries for realize in ("f32", SEQUENTIAL, "bf16")]
    ratios = {confidence: [] for confidence in (1e-9, 0.5, 0.9, CONFIDENCE)}
    for seed in range(450):
        entry, realize = cases[seed % len(cases)]
        run, _, gap = judged(entry, realize, *drawn(entry, 96, seed))
        for confidence, found in ratios.items():
            found.append(gap / run.bound(partial(Ledger.probable, confidence=confidence)).value)
    for confidence, found in ratios.items():
        assert np.mean(np.array(found) <= 1) >= confidence
    assert max(ratios[1e-9]) > 1 and np.median(ratios[CONFIDENCE]) > 1 / 20


def _absorbed(rng):
    return np.concatenate([[1], rng.uniform(0, 2**-24, 3000)])


# Inputs whose roundings lean to one side: the entry, its realization and its arguments.
LEANING = {
    "equal terms": ("total", SEQUENTIAL, lambda rng: [np.full(3000, rng.uniform(0.1, 1))]),
    "nearly equal terms": (
        "dot",
        "f32",
        lambda rng: [rng.uniform(0.1, 1) + rng.uniform(0, 1e-6, 3000), np.ones(3000)],
    ),
    "a sum that stagnates": ("total", SEQUENTIAL, lambda rng: [_absorbed(rng)]),
    "a product that stagnates": ("dot", "f32", lambda rng: [_absorbed(rng), np.ones(3001)]),
    "one constant added to all": ("shifted", "f32", lambda rng: [rng.uniform(1024, 2000, 3000)]),
}


@pytest.mark.parametrize("name", LEANING)
def test_roundings_that_lean_to_one_side_are_counted_in_full(name):
    entry, realize, draw = LEANING[name]
    fooled = 0
    for seed in range(6):
        args = [x.astype(np.float32) for x in draw(np.random.default_rng(seed))]
        run, _, gap = judged(entry, realize, *args)
        assert gap <= run.bound(RULES["probable"]).value
        accounts = [x for x in run.ledger.accounts.values() if x.kind is Kind.RANDOM]
        fooled += gap > 3.9 * math.sqrt(sum(x.squares for x in accounts))
    assert fooled >= 3, "these inputs do not break the assumption"


def test_equal_elements_count_as_one_rounding():
    """Too few of them for a drift to show."""
    x = np.float32(0.6)
    squares = []
    for length in (1, 6):
        run, _, _ = judged("squashed", "f32", np.full(length, x))
        squares.append(list(run.ledger.accounts.values())[-1].squares)
    assert squares[1] == pytest.approx(36 * squares[0]) and squares[0] > 0


def test_residual_falls_back_where_the_run_has_other_bits_than_the_machine():
    source = "fn f(x : ℝ[n: 600]) -> ℝ[] = sum(cumsum(axis n, x))"
    fn = presk.loads(source).compile("f", realize="f32", backend="kernel")
    x = np.random.default_rng(0).uniform(0, 1, 600).astype(np.float32)
    case = case_of(fn, np.concatenate([x[:300], -2 * x[:300]]))
    assert case.running(case.pipeline.realization).result != fn(*case.args)
    report = check_call(fn, *case.args, models=["adjoint", "residual"], reference="f64")
    assert report.verdicts[0].value == report.verdicts[1].value > report.measured.gap


@pytest.mark.parametrize(
    "products",
    [
        {"inputs": "f16"},
        {"inputs": "f8e4m3"},
        {"inputs": "bf16", "unit": "h100"},
        {"inputs": "mxfp8"},
    ],
    ids=str,
)
def test_each_model_counts_what_products_round_or_gives_no_number(products):
    fn = _compiled("layers", json.dumps({"default": "f32", "products": products}))
    models = ["all", "adjoint-rss", *RULES]
    report = check_call(fn, *drawn("layers", 64, 0), models=models, reference="f64")
    counted = {x.model: x.value for x in report.verdicts if x.value is not None}
    assert set(counted) == (set(RULES) if products["inputs"] in ("f16", "f8e4m3") else set())
    assert all(value >= report.measured.gap > 0 for value in counted.values())


def test_the_command_states_the_confidence_and_the_assumption(cli, tmp_path):
    (tmp_path / "f.psk").write_text(SOURCE)
    cli("calibrate", "--precision", "f.psk", "--entry", "dot", "--dim", "N=64", "--out", "e.json")
    check = ["check", "f.psk", "--precision", "e.json", "--realize", "f32", "--model"]
    text = cli(*check, "probable", "--measure").stdout
    assert "with 99.9 % confidence" in text and "mean zero" in text
    for model, confidence in [("probable", 0.999), ("residual", None)]:
        record = json.loads(cli(*check, model, "--json", "--measure").stdout)
        assert record["models"][model]["confidence"] == confidence
        assert record["models"][model]["value"] >= record["measured"]["gap"]


@pytest.mark.parametrize("seed", [1054, *range(1000, 1008)])
def test_no_bound_is_below_the_gap_under_the_small_types(seed):
    """In the first, all errors have one sign, so `residual` has no slack but float64's."""
    format = Format("e6m5" if seed == 1054 else ("f8e4m3", "tf32", "f4e2m1", "f8e5m2")[seed % 4])
    assert set(outcomes(seed, Realization(format)).values()) <= {"holds", "no number"}
