"""What blame names, and its cures. A cure's oracle is the same function in `f64`."""

from pathlib import Path

import numpy as np
import pytest

import presk
import workbench as wb
from presk.api.errors import errors

EXAMPLES = Path(presk.__file__).parent / "examples"
RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(4, 16)).astype(np.float32)


def function(body, realize):
    text = f"fn f(x : ℝ[row: 4, col: 16]) = {body}"
    return presk.loads(text).compile("f", realize=realize, backend="kernel")


def gap(fn, reference, *args):
    wanted = reference(*args)
    return np.nan_to_num(np.abs(fn(*args) - wanted).max(), nan=np.inf) / np.abs(wanted).max()


def worst(report):
    return max(report.rows, key=lambda row: row.share)


@pytest.mark.parametrize("reference", ["f64", "exact"])
@pytest.mark.parametrize("realize", ["f32", "bf16"])
def test_the_member_of_a_rounding_group_that_loses_the_digits_is_named(realize, reference):
    report = errors(function("log(1 + x) * 3", realize), ROWS * 1e-7, reference=reference, cures=0)
    row = worst(report)
    assert (row.op, row.stored, row.dtype, row.span.text) == ("add", False, "f32", "1 + x")
    assert row.share == pytest.approx(1, abs=0.02)
    assert [row.why for row in report.rows if row.op == "log"] == ["amplification"]


@pytest.mark.parametrize(
    ("body", "x", "text"),
    [
        ("log(1 + x * x) * 3", ROWS * 2e-4, "log1p(x * x)"),
        ("log(1 - x * 2)", ROWS * 1e-7, "log1p(-(x * 2))"),
        ("exp(x) - 1", ROWS * 1e-7, "expm1(x)"),
        ("2 / (1 - exp(x))", ROWS * 1e-6 + 1e-5, "(-expm1(x))"),
        ("log(exp(x) + 1)", ROWS + 100, "softplus(x)"),
        ("log(sigmoid(x))", ROWS - 200, "(-softplus(-x))"),
        ("exp(x) / sum(axis col, exp(x))", ROWS + 100, "softmax(axis col, x)"),
        ("log(sum(axis row, exp(x)))", ROWS - 200, "logsumexp(axis row, x)"),
        ("log(softmax(axis col, x))", ROWS * 100, "log_softmax(axis col, x)"),
        (
            "mean(axis col, x^2) - mean(axis col, x)^2",
            ROWS + 1000,
            "mean(axis col, (x - mean(axis col, x))^2)",
        ),
    ],
)
def test_a_rewrite_pasted_into_the_source_has_the_gap_that_was_promised(body, x, text):
    fn, exact = function(body, "f32"), function(body, "f64")
    report = errors(fn, x, cures=1)
    rewrite = report.culprits[0].rewrite
    (edit,) = rewrite.edits
    assert edit.text == text
    source = fn.program.source
    pasted = presk.loads(source[: edit.span.start] + edit.text + source[edit.span.end :])
    after = gap(pasted.compile("f", realize="f32", backend="kernel"), exact, x)
    assert rewrite.gap == pytest.approx(after, rel=0.1) and after < min(report.gap / 100, 1e-5)


def test_an_overflow_that_does_no_harm_is_not_blamed():
    x = np.abs(ROWS) / 100
    x[0, 0] = 0.15
    harmless = function("softmax(axis col, -(x * 9e2)^3) * sum(axis col, (x * 300)^3)", "f16")
    report = errors(harmless, x, cures=0)
    assert next(row.span.text for row in report.rows if row.why == "nonfinite") == "(x * 9e2)^3"
    assert report.gap == np.inf and worst(report).span.text == "(x * 300)^3"


def test_a_quotient_of_zeros_is_blamed_on_their_underflow():
    report = errors(function("exp(x) / sum(axis col, exp(x))", "f16"), ROWS - 40, cures=0)
    assert (report.gap, worst(report).op, worst(report).why) == (np.inf, "exp", "underflow")


def test_a_wrong_choice_is_blamed_on_the_rounding_that_decided_it():
    body = "let moved = x + 500\n  where(moved > mean(axis col, moved), 1 + x * 0, 0)"
    row = worst(errors(function(body, "bf16"), ROWS, cures=0))
    assert row.name in ("moved", "mean") and row.share > 0.5


@pytest.mark.parametrize(
    ("inputs", "name"), [(["f8e4m3", "f16"], "left"), (["f16", "f8e4m3"], "right")]
)
def test_the_coarser_operand_of_a_product_is_named(inputs, name):
    program = presk.loads("fn f(a : ℝ[4, 16], b : ℝ[16, 4]) = a · b")
    realize = {"default": "f32", "products": {"inputs": inputs}}
    report = errors(program.compile("f", realize=realize, backend="kernel"), ROWS, ROWS.T + 1)
    row = worst(report)
    assert (row.side, row.format, row.share) == (name, "f8e4m3", pytest.approx(1, abs=0.02))


@pytest.fixture(scope="module")
def offset():
    program = presk.load(EXAMPLES / "gpt.psk", consts={"V": 11, "D": 16, "H": 2, "L": 2, "CTX": 8})

    def model(realize, entry="logits"):
        return program.compile(entry, dims={"B": 2, "T": 8}, realize=realize, backend="kernel")

    θ, text = model("f64").inputs().values()
    θ["tokens"] *= 50
    θ["layers.attn.out.bias"][1] += 100
    θ["layers.contract.bias"][1] -= 100
    return model, θ, text


@pytest.mark.parametrize("budget", [2e-2, 3e-3])
def test_mend_meets_its_budget(offset, budget):
    model, θ, text = offset
    report = errors(model("bf16"), θ, text, cures=0)
    mended = report.mend(budget)
    assert gap(model(mended), model("f64"), θ, text) <= budget < report.gap
    assert mended["default"] == "bf16"
    if budget == 2e-2:
        assert all(path.startswith("layers[1]") for path in mended.get("paths", ()))


def test_mend_goes_as_far_as_f64():
    mended = errors(function("exp(x) / 3", "bf16"), ROWS, cures=0).mend(1e-12)
    assert gap(function("exp(x) / 3", mended), lambda x: np.exp(np.float64(x)) / 3, ROWS) <= 1e-12


def test_mend_leaves_a_realization_that_is_inside_its_budget():
    assert errors(function("x * x", "bf16"), ROWS, cures=0).mend(0.1) == {"default": "bf16"}


def test_the_errors_of_a_gradient_are_those_of_value_and_grad(offset):
    model, θ, text = offset
    batch = (text, text[::-1])
    view = wb.errors(model("bf16", "loss"), θ, batch, grads=True, cures=0)
    ours, wanted = (model(x, "loss").value_and_grad(θ, batch)[1]["tokens"] for x in ("bf16", "f64"))
    assert view.gaps["tokens"] == pytest.approx(np.abs(ours - wanted).max() / np.abs(wanted).max())
    backward = view.df.query("backward")
    assert "layers[0].attn" in set(backward["path"]) and "backward shares" in set(backward["name"])
    assert view.df.groupby("path")["share"].sum().idxmax().startswith("layers[1]")


def test_the_view_shows_the_cures_and_colours_the_network(offset):
    model, θ, text = offset
    view = wb.errors(model("bf16"), θ, text, cures=1)
    assert not view.df["path"].str.contains("apply").any()
    assert "realize={" in repr(view) and "realize={" in view.html()
    assert len(view.figure().subfigs) == 3
    network = wb.network(model("bf16"), color=view.df.groupby("path")["share"].sum())
    assert network.figure()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"grads": True}, "only a scalar has a gradient"),
        ({"wrt": 0}, "needs `grads=True`"),
        ({"cures": -1}, "`cures` must be a whole number"),
    ],
)
def test_bad_flags_are_refused(flags, message):
    with pytest.raises(presk.PreskError, match=message):
        wb.errors(function("x * x", "bf16"), ROWS, **flags)


@pytest.mark.parametrize(
    ("budget", "message"), [(0, "positive"), ("a", "finite"), (1e-30, "even f64")]
)
def test_a_budget_that_cannot_be_met_is_refused(budget, message):
    report = errors(function("exp(x) / 3", "bf16"), ROWS, reference="exact", cures=0)
    with pytest.raises(presk.PreskError, match=message):
        report.mend(budget)


def test_the_cure_of_a_head_leaves_the_products_of_the_layers_alone(offset):
    model, _, text = offset
    fn = model({"default": "f32", "products": {"inputs": "f16"}})
    θ = fn.inputs()["θ"]
    θ["last.weight"] *= 1e6
    cure = errors(fn, θ, text, cures=1).culprits[0].cure
    assert cure.realization["products"]["paths"]["layers"] == {"inputs": "f16"}
    assert cure.reach < 0.1 and gap(model(cure.realization), model("f64"), θ, text) < 0.01
