"""Weights, a trainer's state and key-value caches stay on the device."""

import gc

import numpy as np
import pytest

import presk
from tests.support.models import EXAMPLES

GPT = {"V": 19, "D": 16, "H": 2, "L": 2, "CTX": 12}
TEXT = np.arange(6 * 9).reshape(6, 9) * 7 % 19
DATA = TEXT[:, :-1], TEXT[:, 1:]


def trainer(**options):
    program = presk.load(EXAMPLES / "gpt.psk", GPT)
    return program.trainer(objective="loss", data=DATA, batch=2, steps=5, realize="f32", **options)


@pytest.mark.parametrize("realize", ["f32", "bf16", "int8"])
def test_a_bound_call_moves_only_its_other_arguments(simulated, realize):
    program = presk.loads("""module M {
      param w : ℝ[32, 64]
      fn apply(x : ℝ[32]) -> ℝ[64] = x · w
    }""")
    w, x = np.random.default_rng(0).standard_normal((32, 64)), np.linspace(0, 1, 32)
    f = program.compile("M.apply", realize=realize, device="cuda").bind({"w": w})
    expected = program.compile("M.apply", realize=realize, backend="kernel")({"w": w}, x)
    w[...], simulated.moved = 0, 0
    assert f(x).tobytes() == expected.tobytes()
    assert 0 < simulated.moved <= (32 + 64) * 4


def test_a_step_moves_its_batch_and_a_few_numbers_and_replays_two_graphs(simulated):
    run = trainer(device="cuda")
    next(run), next(run)
    simulated.calls.clear()
    simulated.moved = 0
    next(run)
    assert 0 <= simulated.moved - 2 * 2 * 8 * 8 <= 100
    assert (simulated.calls.count("cuGraphLaunch"), simulated.calls.count("cuLaunchKernel")) == (
        2,
        0,
    )


def test_a_token_moves_neither_weights_nor_cache(simulated):
    program = presk.load(EXAMPLES / "serve_gpt.psk", GPT)

    def moved(tokens):
        simulated.moved = 0
        program.generate(program.init("GPT"), [1, 2], tokens=tokens, realize="f32", device="cuda")
        return simulated.moved

    assert 0 < moved(4) - moved(3) <= 100


@pytest.mark.parametrize(
    "options", [{"replicas": 2}, {"valid": DATA, "eval_every": 2}, {"train": ["tokens"]}]
)
def test_what_reads_the_state_sees_the_cpus_bytes(gpu, tmp_path, options):
    outcomes = []
    for how in ({"device": "cuda"}, {"backend": "kernel"}):
        run = trainer(**options, **how)
        log = [record | {"ms": 0} for record in run]
        run.save(tmp_path / "run")
        outcomes.append([log, *((tmp_path / f"run.psk.{x}").read_bytes() for x in "sd")])
    assert outcomes[0] == outcomes[1]


def test_the_memory_is_given_back(simulated):
    def held_after_a_run():
        list(trainer(device="cuda"))
        gc.collect()
        presk.loads("fn f(x : ℝ[2]) = x + x").compile("f", device="cuda")(np.ones(2))
        return sum(simulated.allocations.values())

    assert held_after_a_run() >= held_after_a_run()
