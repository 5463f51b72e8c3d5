"""Native code for AArch64, under an emulator, has the bits of this machine's interpreter."""

import os
import re

import numpy as np
import pytest

import presk
from tests.arm.emulated import COMPILER, EMULATOR, built_runner, disassembled, on_arm
from tests.backends.test_compressed_weights import RAGGED, STACK, stack_weights
from tests.compatibility import runs
from tests.compatibility.surface import frozen
from tests.support import c_export
from tests.support.bits import same_bits
from tests.support.random_programs.program import SUITE
from tests.support.random_programs.trial import Compiler, Trial, build_together
from tests.support.tools import need

# `make arm` asks for all the suite's random programs, and for the C export.
IS_LONG = bool(os.environ.get("PRESK_TEST_ARM"))
ELEMENTWISE = """
fn f(x : ℝ[n: 131]) = (exp(x), log(x), tanh(x), erf(x), sqrt(x), 1 / x, floor(x), round(x), x^1.3,
  sin(x), max(x, 0), min(0, x), sign(x), rounded(f8e4m3, x), rounded(f16, x), rounded(bf16, x),
  index(k: 9, x), argsort(axis n, x), maximum(axis n, x), atan2(x, flip(axis n, x)))
"""
LARGE = {
    "products": """
        fn f(a : ℝ[i: 97, k: 520], b : ℝ[k: 520, j: 67], c : ℝ[i: 97, j: 67]) -> ℝ =
          sum(softmax(axis j, a · b / 23) * c) + sum(a[i: 0] · b)""",
    "convolutions": """
        import "std/nn.psk" as nn
        fn f(x : ℝ[batch: 2, channel: 19, row: 14, col: 14], w : ℝ[out: 33, inp: 19, dy: 3, dx: 3],
             each : ℝ[channel: 33, dy: 3, dx: 3]) -> ℝ =
          let near = nn.patches{3, padding = 1}(nn.conv2d{3, padding = 1}(x, w))
          mean(nn.max_pool{2}(ein[batch, channel, row, col](near * each))^2)""",
}


@pytest.fixture(scope="module")
def emulator():
    need("aarch64")
    with on_arm() as made:
        yield made


@pytest.fixture
def arm(emulator):
    """The test fails unless something ran there."""
    before = emulator.runs
    yield emulator
    assert emulator.runs > before


@pytest.mark.parametrize("name", [name for name in frozen("bits") if "exact" not in name])
def test_a_run_has_its_frozen_bits(arm, name, monkeypatch):
    # A program keeps what it has built, for whichever machine.
    monkeypatch.setattr(runs, "program", runs.program.__wrapped__)
    assert [f"gives {runs.digest(name, 'native')}"] == frozen("bits")[name]


def test_random_programs_agree_on_any_threads_and_in_tiny_blocks(arm):
    need("clang")
    trials = {seed: Trial(seed) for seed in (SUITE if IS_LONG else SUITE[::20])}
    for trial in trials.values():
        trial.builds = [(form, Compiler("baseline", x.clang)) for form, x in trial.builds]
    build_together(trials.values())
    for seed, trial in trials.items():
        print("seed", seed)
        trial.check_native()


@pytest.mark.parametrize("realize", ["f32", "f64"])
def test_values_at_the_edges_of_a_format_agree(arm, realize):
    """Arm's NaNs, conversions and maxima are not those of x86."""
    limits = np.finfo({"f32": np.float32, "f64": np.float64}[realize])
    edges = [0, np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal, 2.5, 2.0**63]
    x = np.resize([*edges, *np.negative(edges), 448.5, 65520, 1e-8], 131)
    program = presk.loads(ELEMENTWISE)
    found, expected = (program.compile("f", None, realize, way)(x) for way in ("native", "kernel"))
    assert [k for k, y in enumerate(found) if not same_bits(y, expected[k])] == []


@pytest.mark.parametrize("name", LARGE)
def test_work_beyond_one_tile_agrees_on_three_threads(arm, name):
    program = presk.loads(LARGE[name])
    fn, oracle = (program.compile("f", None, "f32", way, 3) for way in ("native", "kernel"))
    args = fn.inputs().values()
    found, expected = (each.value_and_grad(*args, wrt=(0, 1, 2)) for each in (fn, oracle))
    assert runs.as_bytes(found) == runs.as_bytes(expected)


@pytest.mark.parametrize("realize", ["f32", "int8-activations"])
def test_compressed_weights_of_every_width_agree(arm, realize):
    program, weights = presk.loads(STACK, {"N": 44}), stack_weights(44, RAGGED)
    fn, oracle = (program.compile("Net.apply", None, realize, way) for way in ("native", "kernel"))
    for text in (np.array([3]), np.arange(10)):
        assert fn(weights, text).tobytes() == oracle(weights, text).tobytes()


@pytest.mark.parametrize(("realize", "lanes"), [("f32", "4s"), ("f64", "2d")])
def test_vectors_are_neon(arm, realize, lanes, tmp_path, monkeypatch):
    def instructions(path):
        return set(re.findall(rf"(\w+)\s+v\d+\.{lanes}", disassembled(path)))

    assert "fmla" in instructions(built_runner())
    monkeypatch.setenv("PRESK_CACHE", str(tmp_path))  # The module then has this kernel alone.
    for body, wanted in {"exp(x)": "fmla", "sum(x)": "fadd", "x / sqrt(x)": "fsqrt"}.items():
        presk.loads(f"fn f(x : ℝ[999]) = {body}").compile("f", realize=realize)(np.ones(999))
        assert wanted in instructions(arm.modules[-1])


if IS_LONG:

    def test_a_c_export_has_the_native_bits(tmp_path):
        folder = c_export.export_example("gpt", tmp_path)
        c_export.run("make", "-s", "-C", folder, f"CC={COMPILER}", "ARCH=")
        given = [folder / "conformance" / f"{name}.psk.d" for name in ("weights", "inputs")]
        c_export.run(*EMULATOR, folder / "model", *given, folder / "out.psk.d", OMP_NUM_THREADS=3)
        assert (folder / "out.psk.d").read_bytes() == c_export.native(folder)
