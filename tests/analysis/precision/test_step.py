"""`calibrate --step` and `solve --step`, against a step written in NumPy."""

import json

import numpy as np
import pytest

import presk
from presk.analysis.precision.step.solve import propose
from presk.analysis.precision.step.units import Unit
from presk.analysis.precision.structure import Site
from presk.api.step_precision import calibrate_step, solve_step
from presk.types.formats import Format

PROGRAM = """
dim B
module Line {
  param w : ℝ[3, 2]  init = normal(std = 1.0)
  fn apply(x : ℝ[batch: B, 3]) -> ℝ[batch: B, 2] = tanh(x · w)
}
fn loss(θ : params Line, batch : (ℝ[batch: B, 3], ℝ[batch: B, 2])) -> ℝ[] =
  let (x, y) = batch
  mean((Line.apply(θ, x) - y)^2)
optimizer adamw {
  lr : f64 = 1e-2
  betas : (f64, f64) = (0.9, 0.99)
  eps : f64 = 1e-8
  weight_decay : f64 = 0.0
}
training run {
  model = Line
  objective = loss
  optimizer = adamw
  epochs : nat = 5
  data = stream "data.psk.d" |> batch(B = 4)
  precision = budget(rel_error = 2e-3)
}
"""
RANDOM = np.random.default_rng(0)
X, Y, W = RANDOM.normal(size=(8, 3)), RANDOM.normal(size=(8, 2)), RANDOM.normal(size=(3, 2))
CALIBRATE = ("calibrate", "--step", "line.psk", "--weights", "w.psk.d", "--warmup", 2)
SOLVE = ("solve", "--step", "line.psk", "--precision", "step.json")


@pytest.fixture
def run(cli, tmp_path):
    (tmp_path / "line.psk").write_text(PROGRAM, encoding="utf-8")
    np.savez("samples.npz", X, Y)
    packed = cli("data", "pack", "samples.npz", "--type", "(Real[3], Real[2])", "-o", "data.psk.d")
    assert packed.exit_code == 0, packed.stderr
    presk.load("line.psk").write_params("Line", {"w": W}, "w.psk.d")
    return cli


def gradient(w, rows):
    out = np.tanh(X[rows] @ w)
    return X[rows].T @ (2 * (out - Y[rows]) * (1 - out**2)) / out.size


def third_step():
    w, m, v = W, 0, 0
    for t, rows in enumerate([slice(0, 4), slice(4, 8), slice(0, 2)], 1):
        before, g = w, gradient(w, rows)
        m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
        w = w - 1e-2 * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.99**t)) + 1e-8)
    return before, w, g


def test_the_step_is_the_one_after_the_warm_up(run):
    report = calibrate_step("line.psk", "w.psk.d", warmup=2)
    before, after, g = third_step()
    norm = np.linalg.norm
    assert report.size == pytest.approx(norm(after - before), rel=1e-9)
    assert report.noise == pytest.approx(norm(gradient(before, slice(2, 4)) - g) / norm(g))
    gaps = {trial.name: trial.gaps for trial in report.trials}
    assert gaps["f64"].update < 1e-12 < gaps["f32"].update < 1e-4 < gaps["recipe"].update
    # Weights in bf16 cannot hold a step of 0.01, whatever computes it.
    assert gaps["recipe"].floor < 1e-4 < 0.05 < gaps["bf16"].floor <= gaps["bf16"].update
    costs = [trial.cost for trial in report.trials]
    assert costs[0] > costs[1] > costs[3] > costs[2]


@pytest.mark.parametrize(("grain", "field"), [("function", "functions"), ("value", "storage")])
def test_a_solved_step_is_inside_the_runs_budget_and_trains(run, tmp_path, grain, field):
    assert run(*CALIBRATE, "--realize", "f32", "--out", "step.json").exit_code == 0
    solved = run(*SOLVE, "--grain", grain, "--out", "r.json")
    assert "budget 2.00e-3" in solved.stdout and "inside the budget" in solved.stdout
    assert json.loads((tmp_path / "r.json").read_text())[field]
    (trial,) = calibrate_step("line.psk", "w.psk.d", warmup=2, realize=["@r.json"]).trials
    assert 0 < trial.gaps.update <= 2e-3
    assert f"whole step  {trial.cost:,} against" in solved.stdout
    trained = run("train", "line.psk", "--steps", 2, "--backend", "kernel", "--realize", "@r.json")
    assert trained.exit_code == 0, trained.stderr


def test_a_profile_prices_the_step_in_seconds(run, tmp_path):
    # Only bytes take time, and `bf16` moves them too slowly to be worth taking.
    rates = {"pi": 1e30, "beta": 1e6, "lambda": 0}
    profile = {"version": 1, "dtype": "f64", "machine": "another", "kernels": [], **rates}
    profile["spearman"] = dict.fromkeys(("counts", "work", "roofline"), 0)
    profile["others"] = {"bf16": rates | {"beta": 1e3}}
    (tmp_path / "p.json").write_text(json.dumps(profile))
    given = {"warmup": 2, "realize": ["f32"]}
    plain = calibrate_step("line.psk", "w.psk.d", **given)
    (timed,) = calibrate_step("line.psk", "w.psk.d", profile="p.json", **given).trials
    assert timed.cost == pytest.approx(plain.trials[0].cost / 1e6)
    solution = solve_step("line.psk", plain.envelope, budget=10, profile="p.json")
    assert set(solution.types.values()) == {"f32"}
    assert solution.cost == pytest.approx(solution.full_cost / 2)

    assert "seconds" in run(*CALIBRATE, "--profile", "p.json", "--out", "step.json").stdout
    solved = run(*SOLVE, "--profile", "p.json")
    assert "seconds against" in solved.stdout and "another machine" in solved.stderr


def test_a_budget_that_nothing_meets_is_reported(run):
    envelope = calibrate_step("line.psk", "w.psk.d", warmup=2, realize=[]).envelope
    solution = solve_step("line.psk", envelope, budget=1e-30)
    assert solution.inside is False and solution.cost == solution.full_cost


def test_moves_go_by_bytes_saved_per_unit_of_gap():
    offered = [Unit(name, "f", (Site("add", n),), None) for name, n in (("big", 100), ("small", 1))]
    isolated = {name: {Format.F32: 0.1, Format.BF16: 0.8} for name in ("big", "small")}
    assert propose(offered, isolated, 1.0) == {"big": Format.BF16, "small": Format.F32}


def test_refusals(run, tmp_path):
    assert run(*CALIBRATE, "--realize", "f32", "--out", "step.json").exit_code == 0
    cases = {
        "--weights": ("calibrate", "--step", "line.psk"),
        "no step after": (*CALIBRATE, "--steps", 2),
        "belongs to --step": ("calibrate", "--precision", "line.psk", "--steps", 2),
        "--remat store": (*SOLVE, "--remat", "recompute"),
        "--quant has no effect": (*SOLVE, "--quant"),
        "above 0": (*SOLVE, "--budget", 0),
        "step": ("solve", "line.psk", "--precision", "step.json"),
    }
    for words, command in cases.items():
        result = run(*command)
        assert (result.exit_code, words in result.stderr) == (2, True), result.stderr
    presk.load("line.psk").write_params("Line", {"w": -W}, "w.psk.d")
    assert "have changed" in run(*SOLVE).stderr
    (tmp_path / "line.psk").write_text(PROGRAM.replace("tanh", "sin"), encoding="utf-8")
    assert "another program" in run(*SOLVE).stderr
