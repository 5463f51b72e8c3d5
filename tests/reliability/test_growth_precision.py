"""A model ten times as deep, or a scan ten times as long, costs ten times the work to analyse."""

import json

import pytest

import presk
from presk.api import precision, tuning
from presk.api.precision import case_of
from presk.lowering.realize.realization import Realization
from presk.types.formats import Format
from tests.support import measurements
from tests.support.growth import assert_proportional

SCAN = """dim T
fn twice(x : ℝ[2]) = (x, x)
fn run(w : ℝ[2], xs : ℝ[time: T, 2]) -> ℝ[] =
  let (_, all) = scan(axis time, λ (h, x). twice(tanh(h * w + x)), w, xs)
  sum(all)
fn f(w : ℝ[2], xs : ℝ[time: T, 2]) -> ℝ[] = sum(grad(λ v. run(v, xs))(w))
"""


def layers(depth):
    """Each layer has its own sites and its own parameter."""
    params = [f"  param w{k} : ℝ[4, 4] init = normal(std = 0.5)" for k in range(depth)]
    lets = [f"    let x{k + 1} = x{k} · w{k}" for k in range(depth)]
    apply = "  fn apply(x0 : ℝ[2, 4]) -> ℝ[2, 4] ="
    text = "\n".join(["module Net {", *params, apply, *lets, f"    x{depth}", "}"])
    return presk.loads(text).compile("Net.apply", realize="f32", backend="kernel", threads=1)


ANALYSES = {
    "calibrate and bounds": lambda fn, args: precision.check_call(
        fn, *args, models=["all", "adjoint-rss"], reference="f64"
    ),
    "solve": lambda fn, args: precision.solve_call(fn, *args, min_gain=0, quant=True, verify=False),
    "plan": lambda fn, args: tuning.plan(fn, "p.json", space="small"),
}


@pytest.mark.filterwarnings("ignore:.*another machine")
@pytest.mark.parametrize("name", ANALYSES)
def test_depth(cli, tmp_path, name):
    (tmp_path / "p.json").write_text(json.dumps(measurements.profile()))

    def prepare(depth):
        args = list((fn := layers(depth)).inputs().values())
        return lambda: ANALYSES[name](fn, args)

    assert_proportional(prepare, 3)


def test_measuring_a_realization_that_names_every_site():
    def prepare(depth):
        args = list((fn := layers(depth)).inputs().values())
        found = precision.solve_call(fn, *args, min_gain=0, verify=False).realization
        assert len(found.storage) == depth
        return lambda: case_of(fn, *args).realized(found, "kernel")

    assert_proportional(prepare, 5)


def test_the_adjoint_models_on_the_gradient_of_a_long_scan():
    program, realization = presk.loads(SCAN), Realization(Format.BF16)

    def prepare(length):
        fn = program.compile("f", {"T": length}, backend="kernel")
        found = case_of(fn, *fn.inputs().values()).roundings(realization, 0)
        return lambda: (sum(x for _, x in found.terms(realization)), found.site_variances())

    assert_proportional(prepare, 10)
