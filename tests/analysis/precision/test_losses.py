"""Budgets on what the predictions lose."""

import numpy as np
import pytest
from scipy.special import log_softmax

import presk
import workbench as wb
from presk import PreskError
from presk.api.precision import solve_call
from presk.api.reports.solutions import solution_text

# `level` moves all of a row's logits alike, so its rounding changes no prediction.
SOURCE = """
module M {
  param table : ℝ[48, 64]  init = normal(std = 1)
  param mix   : ℝ[64, 64]  init = normal(std = 0.2)
  param head  : ℝ[64, 48]  init = normal(std = 0.3)
  param level : ℝ[64, 64]  init = normal(std = 3)

  fn apply(text : idx[48][1, 200]) =
    let x = embed(table, text)
    tanh(x · mix) · head + (x · level) · ones(like = head)
}
fn logits(θ : params M, text : idx[48][1, 200]) = M.apply(θ, text)
"""
MENU = "f32,int8,int4"


@pytest.fixture(scope="module")
def call():
    program = presk.loads(SOURCE)
    text = np.random.default_rng(0).integers(48, size=(1, 200))
    return program.compile("logits", backend="kernel"), program.init("M"), text


def losses(call, realization):
    fn, θ, text = call
    realized = fn.program.compile("logits", backend="kernel", realize=realization)
    ours, theirs = (log_softmax(f(θ, text)[0].astype(float), -1) for f in (realized, fn))
    kl = (np.exp(theirs) * (theirs - ours)).sum(-1).mean()
    rise = (theirs - ours)[np.arange(199), text[0, 1:]].mean()
    changed = (ours.argmax(-1) != theirs.argmax(-1)).mean()
    return {"kl": kl, "perplexity": np.expm1(max(rise, kl)), "changed": changed}


@pytest.mark.parametrize(
    ("loss", "given", "budget"),
    [("kl", 1e-3, 1e-3), ("perplexity", "1%", 0.01), ("changed", 0.05, 0.05)],
)
def test_a_solve_keeps_the_loss_within_its_budget(call, loss, given, budget):
    solution = solve_call(*call, menu=MENU, **{loss: given})
    assert solution.gap == pytest.approx(losses(call, solution.realization)[loss], rel=1e-6)
    assert solution.gap <= solution.budget == budget
    assert solution.realization.quant["level"].bits == 4
    assert "inside the budget" in solution_text(solution)


def test_the_estimate_is_near_the_measured_divergence(call):
    solution = solve_call(*call, menu=MENU, kl=1.0)
    assert solution.knapsack.typical**2 == pytest.approx(solution.gap, rel=0.5)


def test_a_tradeoff_draws_the_loss(call):
    view = wb.tradeoff(*call, budgets=[1e-3], loss="kl", menu=MENU)
    row = view.df.set_index("name").loc["solve 0.001"]
    assert row["gap"] == pytest.approx(losses(call, view.pick("solve 0.001"))["kl"], rel=1e-6)


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        ("sum(x)", {"kl": 0.1}, "`kl` needs logits"),
        ("exp(x)", {"perplexity": "1%"}, "needs a text"),
        ("exp(x)", {"perplexity": 3}, "is a share, such as 3%"),
        ("exp(x)", {"kl": 0.1, "budget": 0.1}, "not both"),
        ("exp(x)", {"kl": 1e-20}, "cannot be measured below"),
    ],
)
def test_a_budget_that_means_nothing_is_refused(source, flags, message):
    fn = presk.loads(f"fn f(x : ℝ[2, 3]) = {source}").compile("f", backend="kernel")
    with pytest.raises(PreskError, match=message):
        solve_call(fn, np.ones((2, 3)), **flags)
