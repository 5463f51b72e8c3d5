"""A plan's layouts of launches: what each decision does, what is refused, and that no bit moves."""

import json
import random

import pytest

import presk
from presk.analysis.lab.tune.moves import name_of
from presk.backends.cpu.blocking import blocking
from presk.backends.cpu.layout.launches import LAUNCH_BLOCKS, blocks_in
from presk.backends.cpu.layout.plan_file import as_json, read_plan
from presk.backends.cpu.program import launches
from presk.diag import PreskError
from presk.running.train.step import compile_gradient
from presk.types.formats import Format
from tests.backends.cpu.layout.plans import (
    ATTENTION,
    DENSE,
    call_of,
    changed_leaves,
    random_launches,
    random_program_changes,
)
from tests.support.bits import same_bits
from tests.support.models import LINE_RUN, finished, write_program

CHAIN = """
dim B
fn times{N : dim}(x : ℝ[rows: B, 32], w : ℝ[32, N]) -> ℝ[rows: B, N] = x · w
fn f(x : ℝ[rows: B, 32], v : ℝ[32, 32], w : ℝ[32, 8]) -> ℝ[rows: B, 8] =
  tanh(times(exp(times(x, v)), w))
fn totals(x : ℝ[rows: 200, col: 5]) -> ℝ[rows: 200] = sum(axis col, x)
"""
FIRST, SECOND = "times/%2 at [B, 32, 32]", "times/%2 at [B,8,32]"


def launched(stated, entry="f", **options):
    plan = {"realization": "f32", "launches": stated}
    call = call_of(CHAIN, entry, {"B": 200}, plan=plan, **options)
    return [launch for launch, _ in launches(call.pipeline.host(call.dims).body)]


def cut(**decisions):
    (launch,) = launched({FIRST: decisions})
    return blocking(launch, {"B": 200}, 2)


@pytest.mark.parametrize(
    ("stated", "ops"),
    [
        ({}, ["dot exp dot tanh"]),
        ({SECOND: {"fuse": "none"}}, ["dot exp", "dot", "tanh"]),
        ({SECOND: {"fuse": "operands"}}, ["dot exp dot", "tanh"]),
        ({SECOND: {"fuse": "readers"}}, ["dot exp", "dot tanh"]),
        ({"times/%2": {"fuse": "none"}}, ["dot", "exp", "dot", "tanh"]),
        ({"times/%2": {"fuse": "none"}, SECOND: {}}, ["dot", "exp dot tanh"]),
    ],
)
def test_a_stage_fuses_with_the_neighbours_that_it_names(stated, ops):
    assert [" ".join(x.op for x in launch.origins) for launch in launched(stated)] == ops


def test_blocks_and_workers_are_as_stated():
    usual, short, shared = cut(), cut(rows=7), cut(workers="products", rows=500)
    assert (usual.blocks, usual.threads, usual.within, usual.packs) == (4, 2, False, True)
    assert (short.blocks, short.rows) == (29, 7)
    assert (shared.blocks, shared.rows, shared.within, shared.packs) == (1, 200, True, False)
    assert cut(workers="one").threads == 1 and not cut(panels=False).packs


def test_cache_blocks_go_to_the_one_product_and_keep_it_fused():
    (launch,) = launched({SECOND: {"blocks": [24, 128, 64]}})
    stated = [(x.extents[1], x.layout.blocks) for x in launch.steps if x.layout]
    assert stated == [(8, (24, 128, 64))]


@pytest.mark.parametrize(("vector", "axis"), [(None, 0), (1, 1), ("none", None), (7, 0)])
def test_the_vector_axis_is_as_stated_where_the_kernel_has_it(vector, axis):
    (launch,) = launched({"totals/%1": {"vector": vector}}, "totals")
    form = launch.steps[0].routine.form
    assert (form and form.axis) == axis


@pytest.mark.parametrize(
    ("stated", "options", "words"),
    [
        ({"times/%9 at [B]": {}}, {}, "no such binding"),
        ({"times/%2 at B": {}}, {}, "no such binding"),
        ({FIRST: {"rows": 0}}, {}, "rows"),
        ({FIRST: {"tile": [1, 1]}}, {}, "tile"),
        ({FIRST: {"blocks": [1, 2, 3]}}, {}, r"one of \[96, 384, 192\]"),
        ({FIRST: {"rows": 6}}, {"opt": True}, "renumbers"),
    ],
)
def test_what_cannot_be_meant_is_refused(stated, options, words):
    with pytest.raises(PreskError, match=words):
        launched(stated, **options)


def test_the_file_keeps_them_and_the_dumps_show_them(cli, tmp_path):
    record = {"realization": "f32", "layout": {}, "launches": {FIRST: {"rows": 7}}}
    assert as_json(read_plan(record)) == record
    (tmp_path / "p.json").write_text(json.dumps(record))
    (tmp_path / "c.psk").write_text(CHAIN)
    words = ["dump", tmp_path / "c.psk", "--plan", f"@{tmp_path / 'p.json'}", "--stage"]
    assert f"{FIRST}  launch  rows=7" in cli(*words, "realize").stdout
    assert (
        "launch over [9]  -- rows=7" in cli(*words, "kernel", "--entry", "f", "--dim", "B=9").stdout
    )


def test_a_training_step_takes_the_launches_of_its_objectives_gradient(tmp_path):
    slope = """
fn slope(θ : params Line, batch : (ℝ[batch: B, 2], ℝ[batch: B, 1])) -> params Line =
  grad(λ p. loss(p, batch))(θ)
"""
    program = presk.load(write_program(tmp_path, LINE_RUN + slope))
    plain = program.compile("slope", {"B": 4}, "f32", "kernel").pipeline
    steps = (step for launch, _ in launches(plain.host().body) for step in launch.steps)
    stated = {name_of(step): {"rows": 3, "fuse": "none"} for step in steps}
    trainer = program.trainer(backend="kernel", plan={"realization": "f32", "launches": stated})
    host = compile_gradient(trainer.compiler, trainer.plan).pipeline.host()
    of_products = [x for x, _ in launches(host.body) if any("dot" in y.op for y in x.origins)]
    assert [launch.layout.rows for launch in of_products] == [3, 3]
    assert finished(trainer) == finished(program.trainer(backend="kernel", realize="f32"))


@pytest.mark.parametrize(
    ("source", "entry", "realize"),
    [(ATTENTION, "attend", "f32"), (DENSE, "thrice", "bf16"), (DENSE, "slope", "f64")],
    ids=["attention", "layers", "gradient"],
)
def test_no_bit_changes_natively(source, entry, realize):
    call = call_of(source, entry, {"B": 70, "T": 70}, realize=realize)
    for seed in range(4):
        words = call.pipeline, call.args, call.dims, random.Random(seed), "native"
        assert changed_leaves(*words, random_launches) == []


def test_random_programs_keep_their_bits():
    assert [x for x in range(12) if random_program_changes(x, "kernel", random_launches)] == []


WIDE = """
dim B
module Wide {
  param w : ℝ[1100, 400] init = xavier_uniform
  fn apply(x : ℝ[rows: B, 1100]) -> ℝ[rows: B, 400] = tanh(x · w)
}
"""


@pytest.mark.parametrize("realize", ["f32", "f64", "bf16", "int8"])
def test_every_cache_block_keeps_the_bits_of_a_product_larger_than_it(realize):
    program = presk.loads(WIDE)
    plain = program.compile("Wide.apply", realize=realize, threads=2)
    weights, x = program.compile("Wide.apply", {"B": 400}, realize).inputs().values()
    expected = plain(weights, x)
    dtype = Format.F64 if realize == "f64" else Format.F32
    for number, blocks in enumerate(blocks_in(dtype, LAUNCH_BLOCKS)):
        stated = {"blocks": blocks, "rows": 400, "panels": number % 3 == 0}
        plan = {"realization": realize, "launches": {"Wide.apply/%3": stated}}
        planned = program.compile("Wide.apply", plan=plan, threads=2)
        assert any(step.layout for step in planned.pipeline.host().body[-1].steps)
        for rows in (5, 400):
            assert same_bits(planned(weights, x[:rows]), expected[:rows])
            assert same_bits(planned.bind(weights)(x[:rows]), expected[:rows])
