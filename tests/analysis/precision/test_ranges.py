"""The oracles are NumPy's and ml_dtypes' casts, and PyTorch's autograd."""

import json

import ml_dtypes
import numpy as np
import pytest
import torch

import presk
import workbench as wb
from presk.api.formats import ranges
from tests.support.refusals import assert_fails

SOURCE = """
module Layer {
  param w : ℝ[16, 16]  init = xavier_uniform
  fn apply(x : ℝ[40, 16]) -> ℝ[40, 16] =
    let mixed = x · w
    let square = mixed^2
    mixed / sqrt(square + 1)
}
module Net {
  use layers : stack{3}(Layer)
  fn apply(x : ℝ[40, 16]) -> ℝ[40, 16] = layers.apply(x)
}
fn loss(θ : params Net, x : ℝ[40, 16]) -> ℝ[] = mean(Net.apply(θ, x)^2) / 1000
fn large(x : ℝ[64]) -> ℝ[64] = exp(9 * abs(x))
fn running(x : ℝ[seq: 5]) = scan(axis seq, λ (s, e). (s * 20 + e, s), (1 : ℝ), x)
"""
TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f8e4m3": ml_dtypes.float8_e4m3fn}
TYPES |= {"f8e5m2": ml_dtypes.float8_e5m2}


def compiled(entry, **options):
    return presk.loads(SOURCE).compile(entry, backend="kernel", **options)


def counts(x, dtype):
    with np.errstate(all="ignore"):
        cast = np.abs(x[(x != 0) & np.isfinite(x)].astype(dtype).astype(float))
    normal = float(ml_dtypes.finfo(dtype).smallest_normal)
    return cast.size, (~np.isfinite(cast)).sum(), (cast == 0).sum(), normal


@pytest.mark.parametrize("name", TYPES)
def test_the_counts_are_those_of_a_cast_on_ties_too(name):
    info, draws = ml_dtypes.finfo(TYPES[name]), np.random.default_rng(0)
    largest, tiny = float(info.max), float(info.smallest_subnormal)
    ties = np.float32([largest + 2.0 ** (info.maxexp - 2 - info.nmant), tiny / 2])
    near = [ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, np.float32(np.inf))]
    spread = np.float32(draws.normal(size=70_000) * 2.0 ** draws.integers(-140, 125, 70_000))
    x = np.concatenate([*near, spread, [0, -np.inf, np.nan]])
    fn = presk.loads("dim N\nfn f(x : ℝ[N]) = -x").compile("f", backend="kernel")
    argument, row = ranges(fn, x, format=name).rows
    *expected, normal = counts(x, TYPES[name])
    assert [row.count, row.overflowed, row.flushed] == expected
    sizes = np.abs(x[(x != 0) & np.isfinite(x)])
    assert row.flushed + row.subnormal == (sizes < normal).sum() and row.largest == sizes.max()
    assert row.quantile(0.5) <= np.median(sizes) < 2 * row.quantile(0.5)
    assert argument.binades == row.binades and argument.place.is_argument


@pytest.fixture(scope="module")
def faulty():
    fn = compiled("loss")
    θ, x = fn.inputs().values()
    θ["layers.w"][1] *= 1.2e5
    return fn, θ, x


def test_values_and_cotangents_by_path_are_those_of_autograd(faulty):
    fn, θ, x = faulty
    weights, y, mixed = torch.tensor(θ["layers.w"], dtype=float, requires_grad=True), x, []
    for w in weights:
        mixed.append(torch.as_tensor(y, dtype=float) @ w)
        mixed[-1].retain_grad()
        y = mixed[-1] / torch.sqrt(mixed[-1] ** 2 + 1)
    (8 * y.square().mean() / 1000).backward()

    view = wb.ranges(fn, θ, x, format="fp16", loss_scale=8)
    df = view.df.set_index(["path", "name", "of"])
    for k in range(3):
        expected = {("mixed", "value"): mixed[k], ("mixed", "cotangent"): mixed[k].grad}
        expected |= {("w", "value"): weights[k], ("w", "cotangent"): weights.grad[k]}
        for key, tensor in expected.items():
            row, array = df.loc[(f"layers[{k}]", *key)], tensor.detach().numpy()
            count, overflowed, flushed, _ = counts(array, np.float16)
            assert (row["overflow"], row["flushed"]) == (overflowed / count, flushed / count)
            assert row["largest"] == pytest.approx(np.abs(array).max(), rel=1e-5)
    assert df["flushed"].xs("cotangent", level="of").max() > 0
    over = view.df.query("overflow > 0")
    assert list(over.query("stored")["name"]) == ["mixed"] and "square" in set(over["name"])
    assert "overflow in 1 of" in view.caption and "`layers[1]: mixed`" in view.caption
    for rows in view.choices()[0].options:
        view.figure(rows=rows)


def test_the_best_loss_scale_is_the_last_that_the_machine_survives():
    fn = compiled("loss", realize="f16")
    θ, x = fn.inputs().values()
    report = ranges(fn, θ, x)
    best = report.best_loss_scale
    assert not ranges(fn, θ, x, loss_scale=best).overflows
    assert ranges(fn, θ, x, loss_scale=2 * best).overflows
    slopes = [fn.vjp(θ, x, cotangent=scale)[1]["layers.w"] for scale in (best / 4, 4 * best)]
    assert [np.isfinite(slope).all() for slope in slopes] == [True, False]
    rows = ranges(fn, θ, x, loss_scale=32).stored("cotangent")
    flushed = sum(row.flushed for row in rows) / sum(row.count for row in rows)
    assert report.flushed_at(1) > report.flushed_at(32) == flushed > 0


def test_a_path_that_is_kept_wide_does_not_count(faulty):
    _, θ, x = faulty
    mended = compiled("loss", realize={"default": "f16", "paths": {"layers[1]": "f32"}})
    assert not ranges(mended, θ, x).overflows
    assert ranges(compiled("Net.apply", realize="f16"), θ, x).overflows
    assert ranges(compiled("Net.apply", realize="bf16"), θ, x).format == "bf16"


def test_the_steps_of_a_scan_share_a_row():
    rows = ranges(compiled("running"), np.ones(5)).rows
    assert max((row.largest, row.count) for row in rows) == (sum(20**k for k in range(6)), 5)


def test_the_command(cli, tmp_path):
    (tmp_path / "net.psk").write_text(SOURCE, "utf-8")
    check = "check", "net.psk", "--range"
    over = cli(*check, "half", "--entry", "large")
    assert over.exit_code == 1 and "first in `exp`" in over.stdout and "norm lost" in over.stdout
    assert cli(*check, "bf16", "--entry", "large").exit_code == 0
    record = json.loads(cli(*check, "f16", "--entry", "loss", "--loss-scale", 4, "--json").stdout)
    assert record["rows"] == json.loads(
        wb.ranges(compiled("loss"), loss_scale=4).df.to_json(orient="records", double_precision=15),
        parse_float=lambda text: pytest.approx(float(text), abs=1e-14),
    )
    for flags, message in {
        ("f16",): "needs --entry",
        ("mxfp4", "--entry", "loss"): "an element type",
        ("f16", "--entry", "large", "--loss-scale", 2): "only a scalar has cotangents",
        ("f16", "--entry", "loss", "--loss-scale", 0): "above 0",
        ("f16", "--entry", "loss", "--loss-scale", "nan"): "finite",
        ("f16", "--entry", "loss", "--measure"): "--measure belongs to",
        ("f16", "--summary"): "two reports",
    }.items():
        assert_fails(cli(*check, *flags), None, message)
    assert_fails(cli("check", "net.psk", "--dim", "B=2"), None, "--dim belongs to")
