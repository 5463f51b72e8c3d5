"""Which steps share a pass, and that they give the bytes of the steps apart."""

import json

import numpy as np
import pytest

import presk
from presk.backends.cpu.program import launches
from presk.lowering.schedule.buffers import Home
from tests.support import c_export

SOURCE = """
dim R
const N = 75
type Rows = ℝ[row: R, c: N]
type Each = ℝ[row: R]

fn moments(x : Rows, y : Rows) -> (Each, Each, Each) =
  (sum(axis c, x), sum(axis c, x^2), sum(axis c, x^3))

fn totals(x : Rows, y : Rows) = (sum(x), sum(x * y), sum(x^2))
fn columns(x : Rows, y : Rows) = (mean(axis row, x), mean(axis row, x^2))
fn extremes(x : Rows, y : Rows) = (minimum(axis row, x), maximum(axis row, x))

fn pulls(x : Rows, y : Rows) -> (Each, Each) =
  let pull = 1 / sqrt(x^2 + y^2 + 0.01)
  (sum(axis c, pull * x), sum(axis c, pull * y))

fn norm(x : Rows) -> Rows =
  let centred = x - mean(axis c, x)
  centred / sqrt(mean(axis c, centred^2) + 1e-5)

fn back(x : Rows, y : Rows) -> Rows = grad(λ z. sum(axis row, sum(axis c, y * norm(z))))(x)

fn update(x : Rows, y : Rows) -> (Rows, Rows) =
  let m = 0.9 * x + 0.1 * y
  (m, y - m / (sqrt(m^2) + 1))

fn chained(x : Rows, y : Rows) -> (Rows, Rows) =
  let e = exp(x + y)
  (e, tanh(e))
"""
ENTRIES = ["moments", "pulls", "back", "update"]


def steps(entry, length=75, **options):
    fn = presk.loads(SOURCE, {"N": length}).compile(entry, backend="kernel", **options)
    return [step for launch, _ in launches(fn.pipeline.host().body) for step in launch.steps]


def shared(entry, length=75, realize="f32", **options):
    made = steps(entry, length, realize=realize, **options)
    return [[x.effect for x in step.routine.outputs] for step in made if step.written[1:]]


@pytest.fixture
def in_order(tmp_path):
    path = tmp_path / "order.json"
    path.write_text(json.dumps({"default": "f32", "order": {"kind": "sequential"}}))
    return f"@{path}"


def test_sibling_sums_and_stores_are_one_kernel(in_order):
    assert shared("moments") == [["tree_sum"] * 3]
    assert shared("moments", realize=in_order) == [["sum"] * 3]
    assert shared("update") == [["store"] * 2]
    assert ["tree_sum", "store"] in shared("back")


def test_long_sums_and_sums_down_columns_share_a_pass():
    assert shared("moments", 5000) == shared("totals") == [["tree_sum"] * 3]
    assert shared("columns") == [["sum"] * 2]
    assert shared("extremes") == [["maximum"] * 2]


@pytest.mark.parametrize("entry", ["moments", "totals", "columns", "extremes"])
def test_shared_pieces_change_no_bit(entry):
    program = presk.loads(SOURCE, {"N": 5000})
    x, y = np.random.default_rng(0).normal(size=(2, 150, 5000))

    def result(**options):
        return np.stack(program.compile(entry, realize="f32", **options)(x, y)).tobytes()

    assert result(backend="kernel", merge=False) == result(backend="kernel")
    assert result(backend="kernel") == result(threads=1) == result(threads=3)


def test_a_value_that_only_the_sums_read_has_no_buffer():
    (step,) = steps("pulls", realize="f32")
    assert [slot.buffer.home for slot in step.slots] == [Home.OUTPUT] * 2 + [Home.INPUT] * 2


def test_steps_stay_apart_where_one_pass_would_be_slower():
    assert shared("chained") == shared("moments", 16) == []
    assert shared("moments", merge=False) == []


@pytest.mark.parametrize("realize", ["f32", "bf16", "in_order"])
@pytest.mark.parametrize("entry", ENTRIES)
def test_sharing_changes_no_bit(entry, realize, in_order):
    program, realize = presk.loads(SOURCE), in_order if realize == "in_order" else realize
    x, y = np.random.default_rng(0).normal(size=(2, 500, 75))

    def result(**options):
        return np.stack(program.compile(entry, realize=realize, **options)(x, y)).tobytes()

    assert result(backend="kernel", merge=False) == result(backend="kernel") == result(threads=3)


@pytest.mark.parametrize("entry", ["moments", "back"])
def test_the_c_export_gives_the_same_bytes(entry, tmp_path):
    (source := tmp_path / "sums.psk").write_text(SOURCE, "utf-8")
    flags = ["--entry", entry, "--realize", "f32", "--dim", "R=9", "--no-exact"]
    c_export.presk("export", source, "--target", "c", *flags, "-o", folder := tmp_path / "c")
    c_export.build(folder)
    assert c_export.output(folder) == c_export.native(folder)
