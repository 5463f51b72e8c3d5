"""Weights, a trainer's state and key-value caches stay on the device."""

import gc
import signal

import numpy as np
import pytest

import presk
from presk.backends.cuda import runner
from presk.backends.cuda.driver import Gpu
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
    w[...] = 0
    assert f(x).tobytes() == expected.tobytes()
    simulated.moved = 0
    assert f(x).tobytes() == expected.tobytes()
    assert 0 < simulated.moved <= (32 + 64) * 4


def test_a_step_moves_its_batch_and_a_few_numbers_and_replays_one_graph(simulated):
    run = trainer(device="cuda")
    next(run), next(run)
    simulated.calls.clear()
    simulated.moved = 0
    next(run)
    assert 0 <= simulated.moved - 2 * 2 * 8 * 8 <= 100
    assert (simulated.calls.count("cuGraphLaunch"), simulated.calls.count("cuLaunchKernel")) == (
        1,
        0,
    )


def test_integer_weights_take_their_own_size(simulated):
    program = presk.loads("""module M {
      param w : ℝ[256, 64]
      fn apply(x : ℝ[256]) -> ℝ[64] = x · w
    }""")
    w, x = np.random.default_rng(0).standard_normal((256, 64)), np.linspace(0, 1, 256)
    simulated.moved = 0
    on_gpu, on_cpu = (
        program.compile("M.apply", realize="int4", **how).bind({"w": w})(x)
        for how in ({"device": "cuda"}, {"backend": "kernel"})
    )
    assert on_gpu.tobytes() == on_cpu.tobytes() and w.size / 2 < simulated.moved < w.size


def test_a_token_is_one_replay_and_moves_neither_weights_nor_cache(simulated):
    def of_the_fifth_token(width):
        program, counts = presk.load(EXAMPLES / "serve_gpt.psk", GPT | {"D": width}), []
        for tokens in (4, 5):
            simulated.moved, simulated.calls[:] = 0, []
            program.generate(program.init("GPT"), [1, 2], tokens, realize="f32", device="cuda")
            calls = map(simulated.calls.count, ("cuGraphLaunch", "cuLaunchKernel"))
            counts.append(np.array([simulated.moved, *calls]))
        return list(counts[1] - counts[0])

    narrow, wide = of_the_fifth_token(16), of_the_fifth_token(24)
    assert narrow == wide and narrow[1:] == [1, 0]


def test_a_context_that_outgrows_its_graph(gpu, monkeypatch):
    monkeypatch.setattr(runner, "SHORTEST", 4)
    program = presk.load(EXAMPLES / "serve_gpt.psk", GPT)
    weights = {path: x * 30 for path, x in program.init("GPT").items()}
    on_gpu, on_cpu = (
        program.generate(weights, [1], 11, 1.0, realize="f32", **how)
        for how in ({"device": "cuda"}, {"backend": "kernel"})
    )
    assert on_gpu == on_cpu


LINE = """module Line {
  param slope : ℝ[] init = ones
  param shift : ℝ[n: 3] init = zeros
  fn apply(x : ℝ[batch: 1, n: 3]) = sum(sqrt(x * slope + shift))
}"""


def line_run(x, **how):
    program = presk.loads(LINE)
    return program.trainer(
        objective="Line.apply", data=x, batch=1, steps=len(x), shuffle=False, realize="f32", **how
    )


@pytest.mark.parametrize(("last", "words"), [(-9, "the loss is nan"), (0, "gradient")])
def test_the_device_leaves_out_an_update_that_is_not_finite(gpu, last, words):
    x = np.array([[4.0, 5, 6]] * 3 + [[4, 5, last]])
    states = []
    for how in ({"device": "cuda"}, {"backend": "kernel"}):
        run = line_run(x, train=["slope"], **how)
        with pytest.raises(presk.PreskError, match=f"step 4: .*{words}"):
            list(run)
        state = run.state
        states.append([x.tobytes() for x in (*state.weights, *state.kept.values())])
    assert states[0] == states[1]


def test_an_interrupt_during_a_replay_loses_no_step(gpu, monkeypatch):
    x = np.arange(15.0).reshape(5, 3) + 4
    run, replay = line_run(x, device="cuda"), Gpu.replay
    next(run)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Gpu, "replay", lambda *x: (replay(*x), signal.raise_signal(signal.SIGINT)))
        next(run)
    assert run.step == 2
    list(run), list(unbroken := line_run(x, backend="kernel"))
    assert all(run.params[path].tobytes() == x.tobytes() for path, x in unbroken.params.items())


def test_a_late_scalar_shows_in_the_bytes(simulated, monkeypatch):
    x, upload, held = np.arange(15.0).reshape(5, 3) + 4, Gpu.upload, {}

    def late(gpu, address, array):
        """Each step's scalars arrive with the next step."""
        is_scalars = array.dtype == np.float64
        upload(gpu, address, held.get(address, array) if is_scalars else array)
        held[address] = array.copy()

    list(expected := line_run(x, backend="kernel"))
    monkeypatch.setattr(Gpu, "upload", late)
    list(run := line_run(x, device="cuda"))
    assert run.params["shift"].tobytes() != expected.params["shift"].tobytes()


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
