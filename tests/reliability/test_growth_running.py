"""Training, generating and counting memory, at ten times the usual size."""

from itertools import islice

import numpy as np
import pytest

import presk
from presk.data.dataset import write_dataset
from tests.support.growth import assert_proportional, cost
from tests.support.models import DROPPING

DEEP = """
const L = 2
dim B
dim T
type Text = idx[5][batch: B, seq: T]
type Rows = ℝ[batch: B, seq: T, model: 5]
module Layer {
  param gain : ℝ[model: 5]  init = normal(std = 0.1)
  fn apply(x : Rows) -> Rows = x + tanh(x * gain)
}
module Deep {
  param table : ℝ[vocab: 5, model: 5]  init = normal(std = 1.0)
  use layers : stack{L}(Layer)
  fn apply(text : Text) -> Rows = layers.apply(embed(table, text))
}
fn loss(θ : params Deep, text : Text) -> ℝ[] = mean(Deep.apply(θ, text)^2)
fn next(θ : params Deep, text : Text) -> idx[5][batch: B] = argmax(Deep.apply(θ, text)[seq: -1])
"""


@pytest.fixture(scope="module")
def net():
    return presk.loads(DROPPING)


def samples(count):
    return np.ones((count, 2)), np.ones((count, 1))


def training(prog, steps, **settings):
    return lambda: list(prog.trainer(steps, realize="f32", **settings))


def test_an_epoch_over_ten_times_the_samples(net):
    assert_proportional(lambda n: training(net, n // 3, data=samples(n), valid=samples(n)), 60)


def test_a_step_does_not_read_more_of_a_larger_file(net, tmp_path):
    def step_cost(count):
        write_dataset(tmp_path / f"{count}.psk.d", "(ℝ[2], ℝ[1])", count, [samples(count)])
        trainer = net.trainer(data=tmp_path / f"{count}.psk.d", realize="f32")
        next(trainer)
        return cost(lambda: list(islice(trainer, 10)))

    usual, large = step_cost(10_000), step_cost(100_000)
    assert all(many <= 1.5 * few for few, many in zip(usual, large, strict=True))


def test_ten_times_the_steps(net):
    assert_proportional(lambda steps: training(net, steps, data=samples(30)), 30)


def test_training_ten_times_the_layers():
    def prepare(layers):
        run = {"objective": "loss", "data": np.zeros((2, 3), int), "batch": 2, "backend": "kernel"}
        return lambda: training(presk.loads(DEEP, {"L": layers}), 1, **run)()

    assert_proportional(prepare, 3)


def test_ten_times_the_tokens():
    prog = presk.loads(DEEP)
    θ = prog.init("Deep")
    assert_proportional(lambda tokens: lambda: prog.generate(θ, [1], tokens, realize="f32"), 60)


@pytest.mark.parametrize("flags", [["--step", "--objective", "loss"], ["--entry", "loss"]], ids=str)
@pytest.mark.parametrize("form", [[], ["--unroll-stack"]], ids=str)
def test_the_memory_report_of_ten_times_the_depth(cli, tmp_path, flags, form):
    (tmp_path / "deep.psk").write_text(DEEP, "utf-8")

    def report(layers):
        sizes = ["--const", f"L={layers}", "--dim", "B=2", "--dim", "T=3"]
        assert cli("memory", "deep.psk", *flags, *form, *sizes).exit_code == 0

    assert_proportional(lambda layers: lambda: report(layers), 2)


def test_setting_up_for_ten_times_the_leaves():
    def setting_up(count):
        params = "".join(f"  param w{k} : ℝ[2]\n" for k in range(count))
        source = f"""dim B
module Wide {{
{params}  fn apply(x : ℝ[batch: B, 2]) -> ℝ[batch: B] = x · w0
}}
fn loss(θ : params Wide, x : ℝ[batch: B, 2]) -> ℝ[] = mean(Wide.apply(θ, x))
"""
        run = {"objective": "loss", "data": np.ones((2, 2)), "batch": 2, "backend": "kernel"}
        return lambda: presk.loads(source).trainer(**run)

    assert_proportional(setting_up, 20)
