"""The counted bytes, against hand counts and against what a run allocates."""

import json
import random

import numpy as np
import pytest
import sympy

import presk
from presk.analysis.explain.memory import call_memory, step_memory
from presk.analysis.explain.memory.demand import call_demand
from presk.analysis.explain.memory.polynomials import candidates, needs_expression
from presk.analysis.explain.memory.step import under_each_policy
from presk.backends.cpu import arena
from presk.types.polynomial import evaluate
from tests.support.models import EXAMPLES, LINE_RUN, TINY_GPT, TINY_LLAMA, as_bytes, windows

FEED_FORWARD = """
dim B
dim D
fn f(x : ℝ[B, D], w1 : ℝ[D, 4*D], b : ℝ[4*D], w2 : ℝ[4*D, D]) -> ℝ[B, D] = gelu(x · w1 + b) · w2
"""
GPT_FLAGS = [word for name, value in TINY_GPT.items() for word in ("--const", f"{name}={value}")]
DIMS = {"B": 3, "T": 8}


def gpt(entry, **options):
    return presk.load(EXAMPLES / "gpt.psk", TINY_GPT).compile(entry, DIMS, "f32", **options)


def gpt_trainer(**options):
    run = {"objective": "loss", "data": windows(6, 8, 11), "batch": 3, "backend": "kernel"}
    return presk.load(EXAMPLES / "gpt.psk", TINY_GPT).trainer(steps=1, **run | options)


def test_a_feed_forward_layer_by_hand():
    fn = presk.loads(FEED_FORWARD).compile("f", {"B": 2, "D": 8}, "f32", merge=False)
    memory = call_memory(fn.pipeline, fn.dims)
    # The product's 2 × 32 values, then those and gelu's, then gelu's alone.
    assert memory.live == (256, 512, 256)
    assert (memory.peak, memory.peak_at.number, memory.arena) == (512, 1, 512)
    assert (memory.parameters, memory.inputs, memory.outputs) == (0, 2240, 64)
    assert memory.needs == 2240 + 64 + 512
    b, d = sympy.Symbol("B"), sympy.Symbol("D")
    inputs, outputs, peak = 4 * (b * d + 8 * d**2 + 4 * d), 4 * b * d, 32 * b * d
    needs = needs_expression(call_demand(fn.pipeline, fn.dims))
    assert sympy.expand(needs - inputs - outputs - peak) == 0


def test_the_native_backend_allocates_what_is_counted_and_reads_nothing_stale():
    fn = gpt("loss_grad")
    memory = call_memory(fn.pipeline, DIMS)
    args, fit = fn.check(**fn.inputs())
    executable = fit.compiled.executable
    expected = as_bytes(fn(**fn.inputs()))
    native = executable.sized(DIMS).runner
    assert (native.arena.nbytes, native.workers.nbytes) == (memory.arena, memory.scratch)
    assert memory.outputs == memory.parameters == sum(len(data) for _, data in expected.values())
    assert memory.inputs - memory.parameters == sum(x.nbytes for x in args[1])
    native.arena[:] = native.workers[:] = 0xFF
    assert as_bytes(fn(**fn.inputs())) == expected


def test_lives_that_end_early_break_the_result(monkeypatch):
    sound = gpt("loss_grad")
    expected = as_bytes(sound(**sound.inputs()))
    lives = arena.lives

    def shortened(program):
        return {x: (first, (first + last) // 2) for x, (first, last) in lives(program).items()}

    monkeypatch.setattr(arena, "lives", shortened)
    broken = gpt("loss_grad", threads=1)
    assert as_bytes(broken(**broken.inputs())) != expected


@pytest.mark.parametrize("options", [{}, {"remat": "recompute"}, {"merge": False}], ids=str)
def test_the_shares_sum_to_the_peak(options):
    memory = call_memory(gpt("loss_grad", **options).pipeline, DIMS)
    calls = {call.path: call for call in memory.calls}
    assert sum(call.own_share for call in memory.calls) == calls[""].share == memory.peak
    assert all(call.share <= memory.peak and call.own_peak <= memory.peak for call in memory.calls)
    assert calls["loss.logits.GPT.apply.layers[*].attn"].runs == TINY_GPT["L"]
    assert memory.peak <= memory.arena


@pytest.mark.parametrize(("file", "consts"), [("gpt", TINY_GPT), ("llama", TINY_LLAMA)])
@pytest.mark.parametrize("entry", ["logits", "loss"])
def test_the_polynomials_hold_at_random_dimensions(file, consts, entry):
    prog = presk.load(EXAMPLES / f"{file}.psk", consts | {"CTX": 4096})
    pipeline = prog.compile(entry, realize="f32", merge=False).pipeline
    demand = call_demand(pipeline, DIMS)
    needs, (recording,) = needs_expression(demand), demand.calls
    kept = [size for _, size in candidates(recording)]
    assert len(kept) < len(set(recording.live))
    rng = random.Random(0)
    for _ in range(8):
        dims = {"B": 2 ** rng.randrange(8) + rng.randrange(2), "T": int(2 ** rng.uniform(0, 12))}
        # Counted afresh from the shapes, with no polynomial added to another.
        sizes = {
            x: int(np.prod([evaluate(n, dims) for n in x.shape])) * x.dtype.size
            for x in recording.lives
        }
        peak = max(
            sum(sizes[x] for x, (first, last) in recording.lives.items() if first <= k <= last)
            for k in range(len(recording.operations))
        )
        assert max(evaluate(size, dims) for size in kept) == peak
        at = {sympy.Symbol(name): value for name, value in dims.items()}
        assert needs.subs(at) == call_memory(pipeline, dims).needs


@pytest.mark.parametrize(
    ("options", "sizes"),
    [({"realize": "f32"}, (4, 4)), ({"realize": "mixed"}, (4, 2)), ({"train": "tokens"}, (8, 8))],
    ids=str,
)
def test_a_steps_terms_follow_the_parameters(options, sizes):
    trainer = gpt_trainer(**options)
    every = sum(x.size for x in trainer.params.values())
    trained = sum(trainer.params[path].size for path in trainer.plan.trained)
    store, recompute = (
        step_memory(trainer.compiler, recipe, DIMS)
        for recipe in under_each_policy(trainer.plan).values()
    )
    weight, slope = sizes
    for held in (store.held, recompute.held):
        assert (held["parameters"], held["moments"]) == (every * weight, 2 * trained * weight)
        assert (held["gradient"], held["batch"]) == (trained * slope, 2 * 8 * 3 * 8)
    assert 0 < recompute.kept < store.kept <= store.gradient_peak


def test_the_printed_terms_of_a_step_sum_to_its_need(cli):
    dims = ["--dim", "B=3", "--dim", "T=8"]
    command = ["memory", EXAMPLES / "gpt.psk", "--step", "--objective", "loss", *dims, *GPT_FLAGS]
    rows = [line for line in cli(*command).stdout.splitlines() if "  " in line][1:]
    cells = [[cell.strip() for cell in row.split("  ") if cell.strip()] for row in rows]
    total = [row[0] for row in cells].index("needs, the sum")
    record = json.loads(cli(*command, "--json", "--symbolic").stdout)
    for column, remat in ((1, "store"), (3, "recompute")):
        numbers = [int(row[column].replace(",", "")) for row in cells]
        assert sum(numbers[:total]) == numbers[total] == record[remat]["needs"]
        assert record[remat]["polynomials"]["batch"] == "16*B*T"


def test_a_step_takes_its_batch_from_the_block_and_needs_no_data(cli, tmp_path):
    (tmp_path / "line.psk").write_text(LINE_RUN, encoding="utf-8")
    assert json.loads(cli("memory", "line.psk", "--step", "--json").stdout)["dims"] == {"B": 4}


def test_the_command_prints_a_stack_as_one_call_down_to_the_depth(cli):
    command = ["memory", EXAMPLES / "gpt.psk", "--entry", "GPT.apply", *GPT_FLAGS]
    command += ["--dim", "B=3", "--dim", "T=8", "--no-merge", "--symbolic"]
    shallow, deep = (cli(*command, "--depth", depth).stdout for depth in (1, 2))
    assert "\nlayers ×2 " in shallow
    assert ("\n  attn " in shallow, "\n  attn " in deep) == (False, True)
    assert "B·T²" in deep


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ([], 2),
        (["--entry", "loss", "--step"], 2),
        (["--step"], 2),
        (["--entry", "loss", "--objective", "loss"], 2),
        (["--entry", "loss", "--dim", "B=1"], 1),
        (["--entry", "loss", "--dim", "B=1", "--dim", "T=257"], 1),
    ],
)
def test_what_cannot_be_counted_is_refused(cli, flags, code):
    assert cli("memory", EXAMPLES / "gpt.psk", *flags).exit_code == code
