"""`presk dump` at the stages from tokens to kernels, on a layer whose sites are known."""

import re

import numpy as np
import pytest

from presk.data.weights import write_weights
from presk.language.front import load

LAYER = """\
module Layer {
  param w : ℝ[3, 8]
  param b : ℝ[8]
  fn apply(x : ℝ[rows: 6, 3]) -> ℝ[rows: 6, 8] = tanh(x · w + b)
}
fn noisy(k : key, x : ℝ[2]) -> ℝ[2] uses Rand = dropout(0.5, k, x) * 1
fn slope(θ : params Layer, x : ℝ[rows: 6, 3]) -> params Layer =
  grad(λ p. sum(Layer.apply(p, x)))(θ)
"""


@pytest.fixture
def dump(cli, tmp_path):
    (tmp_path / "layer.psk").write_text(LAYER, "utf-8")
    return lambda stage, *flags: cli("dump", "layer.psk", "--stage", stage, *flags)


@pytest.mark.parametrize(
    ("stage", "expected"),
    [
        ("tokens", r"^module @ 0\.\.6\nID\('Layer'\) @ 7\.\.12\n"),
        ("ast", r"Module.* @ 0\.\."),
        ("elab", r"w : ℝ\[3, 8\]"),
        ("core", r"%3 : ℝ\[rows: 6, 8\] = dot %1, %2\n.*%0\.b\n.*%5 : .* = add %3, %4"),
        ("core-after-ad", r"dot_vjp_r .* -- adjoint of Layer\.apply/%3 \(dot\)"),
        (
            "realize",
            r"Layer\.apply/%6 : f64  steps %5 add, %6 tanh;  inputs %3, %4;  launches saved 1",
        ),
    ],
)
def test_a_stage_shows_the_layer(dump, stage, expected):
    result = dump(stage)
    assert result.exit_code == 0 and re.search(expected, result.stdout)


def test_the_mode_and_the_policy_choose_the_program(dump):
    assert "dropout_mask" not in dump("core").stdout
    assert "dropout_mask" in dump("core", "--mode", "training").stdout
    stored, recomputed = (
        dump("core-after-ad", "--remat", r).stdout for r in ("store", "recompute")
    )
    assert "fn Layer.apply.bwd" in stored and ".vjp" not in stored
    assert "fn Layer.apply.vjp" in recomputed and ".bwd" not in recomputed


def test_the_rewriter_drops_a_product_with_one_and_reports_it(dump):
    result = dump("core-opt")
    (noisy,) = (text for text in result.stdout.split("\n\n") if text.startswith("fn noisy"))
    assert "mul" not in noisy and "noisy" in result.stderr


def test_kernels_show_their_types_and_the_launches_their_sites(dump):
    text = dump("kernel", "--entry", "Layer.apply", "--realize", "bf16").stdout
    assert re.search(r"kernel k0 \(%1 : f32, %2 : bf16\) -> %0 : bf16", text)
    assert re.search(r"product\[6, 8, 3\]\(x, θ\.w\)  -- Layer\.apply/%3 dot", text)
    assert text.count("launch over") == 1
    assert dump("kernel", "--entry", "Layer.apply", "--no-merge").stdout.count("launch over") == 2


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["core", "--realize", "f32"], 2, "--realize has no effect"),
        (["kernel"], 2, "needs --entry"),
        (["kernel", "--entry", "slop"], 1, "E7001"),
        (["elab", "--const", "N=1"], 1, "E1011"),
    ],
)
def test_a_flag_that_does_not_fit_is_refused(dump, arguments, status, words):
    result = dump(*arguments)
    assert result.exit_code == status and words in result.stderr


def test_the_network_checks_that_its_weights_fit(dump, tmp_path):
    tree = load(tmp_path / "layer.psk").tree("Layer")
    write_weights(tmp_path / "fits.psk.d", tree, {"w": np.ones((3, 8)), "b": np.ones(8)})
    entry = "network", "--entry", "Layer.apply"
    given = dump(*entry, "--weights", "fits.psk.d")
    assert given.stdout == dump(*entry).stdout != "" and "2 tensors" in given.stderr
    (tmp_path / "layer.psk").write_text(LAYER.replace("8", "9"), "utf-8")
    assert "E9005" in dump(*entry, "--weights", "fits.psk.d").stderr
