"""Which vector axis a kernel gets, and that its chunks give the bytes of the plain loops."""

import ctypes
import mmap
from dataclasses import replace

import numpy as np
import pytest

import presk
from cython_kernels import host
from presk.backends.cpu import forms
from presk.backends.cpu.native import kernels_of
from presk.backends.cpu.program import launches
from presk.backends.printer.picks import picks_of
from presk.core.algebra import Scalar
from presk.lowering.schedule.buffers import Home
from presk.lowering.schedule.ir import Effect, Kernel, Move
from presk.types.polynomial import evaluate, product

SOURCE = """
const R = 37
const C = 3
const K = 3
const S = 2
type X = ℝ[r: R, c: C]
type Image = ℝ[b: 2, r: R, c: C]

fn rows(x : X, w : ℝ[c: C]) = (softmax(axis c, x * w), argmax(x), cumsum(axis c, x))
fn columns(x : X, w : ℝ[c: C]) =
  (softmax(axis r, x), sum(axis r, x * w), cumsum(axis r, x), argmax(ein[c, r](x)))
fn dots(x : X, y : X) = (ein[r](x * y), ein[c](x * y), sum(x * sum(axis c, y)))
fn turned(x : X, y : ℝ[c: C, r: R]) = (ein[c, r](x), x + y, flip(axis c, x), flip(axis r, x) * x)

fn near(x : Image) =
  windows(axis r, dy: K, windows(axis c, dx: K, pad(axis c, 1, 2, x), stride = S), stride = S)
fn largest(x : Image) = maximum(axis dy, maximum(axis dx, near(x)))
fn pools(x : Image) = (largest(x), grad(λ z. sum(largest(z)^2))(x))
fn averages(x : Image) = grad(λ z. sum(mean(axis dy, mean(axis dx, near(z)))^2))(x)
fn dilated(x : X) =
  grad(λ z. sum(windows(axis c, k: K, pad(axis c, 3, 3, z), stride = S, dilation = 3)^3))(x)

type Batch = ℝ[b: 9, r: R, c: C]
fn channels(x : Batch) = grad(λ z. sum(x * log_softmax(axis r, z)))(x)
fn norm(x : Batch) = x / sqrt(mean(axis (b, c), x^2) + 1)
fn norms(x : Batch) = grad(λ z. sum(x * norm(z)))(x)
fn picks(x : X, y : ℝ[r: R]) =
  let label = index(c: C, abs(y))
  (cross_entropy(x, label), exp(embed(x, index(r: R, 9 * abs(y)))))
fn prefixes(x : X) = (cumsum(axis c, x), grad(λ z. sum(x * cumsum(axis c, z)))(x))
fn framed(x : X) =
  let wide = pad(axis r, 1, 1, pad(axis c, 2, 1, x))
  wide[r: 0..R, c: 0..C] + wide[r: 2..R + 2, c: 3..C + 3]
"""
CASES = [
    ("rows", {"C": 3}, "f32"),
    ("rows", {"C": 13}, "f64"),
    ("rows", {"C": 4}, "bf16"),
    ("rows", {"R": 5, "C": 49}, "f32"),
    ("columns", {"R": 300, "C": 531}, "f32"),
    ("columns", {"R": 5, "C": 21}, "f64"),
    ("dots", {"R": 150, "C": 37}, "f32"),
    ("turned", {"R": 83, "C": 35}, "f32"),
    ("turned", {"R": 19, "C": 23}, "bf16"),
    ("pools", {"R": 9, "C": 44}, "f32"),
    ("averages", {"R": 6, "C": 35, "S": 1}, "f32"),
    ("dilated", {"R": 3, "C": 50}, "f64"),
    ("channels", {"R": 5, "C": 3200}, "f32"),
    ("norms", {"R": 11, "C": 21}, "f32"),
    ("picks", {"R": 70, "C": 5}, "f32"),
    ("prefixes", {"R": 1, "C": 9000}, "f32"),
    ("framed", {"R": 4, "C": 100}, "f32"),
]
# Between them, rows, tiles, masks and windows, in both widths.
FOR_EACH_TARGET = [CASES[k] for k in (1, 7, 11)]


def fenced(x, *, at_end):
    """A copy that touches a page which may not be read."""
    size = -(-x.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for start in (0, size + mmap.PAGESIZE):
        address = ctypes.c_void_p(memory.ctypes.data + start)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    start = mmap.PAGESIZE + (size - x.nbytes) * at_end
    copy = memory[start : start + x.nbytes].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


def as_bytes(results):
    arrays = map(np.asarray, results if isinstance(results, tuple) else [results])
    return [np.where(x != x, np.nan, x).tobytes() for x in arrays]


def check(entry, sizes, realize, backend="native", order=None):
    program = presk.loads(SOURCE, sizes)
    chosen = {"default": realize, **({"order": {"kind": order}} if order else {})}
    plain = program.compile(entry, realize=chosen, backend="kernel", merge=False)
    chunked = program.compile(entry, realize=chosen, backend=backend, threads=2)
    random = np.random.default_rng(0)
    for is_odd in (False, True):
        shapes = [x.shape for x in plain.inputs().values()]
        args = [random.standard_normal(shape) for shape in shapes]
        if is_odd:  # Ties, zeros of both signs, and what is not finite.
            args = [np.round(x) for x in args]
            args[0].flat[5::41], args[0].flat[11::53] = -np.inf, np.nan
        dtype = np.float64 if realize == "f64" else np.float32
        args = [fenced(x.astype(dtype), at_end=is_odd) for x in args]
        assert as_bytes(chunked(*args)) == as_bytes(plain(*args))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_chunks_give_the_bytes_of_the_interpreter(case):
    check(*case)


def test_streamed_rows_have_the_same_bytes(monkeypatch):
    monkeypatch.setattr(forms, "CHOICES", replace(forms.CHOICES, streamed_result=1))
    assert any(x.routine.form.streamed for x in steps_of("framed", R=5, C=301))
    check("framed", {"R": 5, "C": 301}, "f32")
    check("turned", {"R": 32, "C": 48}, "f64")


@pytest.mark.parametrize(("entry", "rows", "columns"), [("channels", 21, 8192), ("norms", 16, 900)])
def test_planes_and_columns_stay_in_a_workers_memory(entry, rows, columns):
    steps = steps_of(entry, R=rows, C=columns)
    large = (
        x.buffer for step in steps for x in step.slots if x.buffer and x.buffer.bytes > 1 << 16
    )
    assert {buffer.home for buffer in large} - {Home.SCRATCH} == {Home.INPUT, Home.OUTPUT}


def test_sums_in_order_keep_their_order():
    check("rows", {"C": 21}, "f32", order="sequential")


@pytest.mark.parametrize("target", [*host.VARIANTS[1:], "llvm"])
def test_every_instruction_set_and_compiler_agrees(target, monkeypatch):
    if target != "llvm":
        monkeypatch.setenv("PRESK_ISA", target)
    for case in FOR_EACH_TARGET:
        check(*case, backend="llvm" if target == "llvm" else "native")


def steps_of(entry, **sizes):
    fn = presk.loads(SOURCE, sizes).compile(entry, realize="f32", backend="kernel")
    made = (step for launch, _ in launches(fn.pipeline.host().body) for step in launch.steps)
    return [step for step in made if isinstance(step.routine, Kernel)]


def vector_length(step):
    return step.extents[step.routine.form.axis if step.routine.form else -1]


def test_short_rows_go_side_by_side():
    assert {vector_length(step) for step in steps_of("rows", R=1000, C=3)} == {1000}


def test_a_reduction_along_the_first_axis_has_its_lanes_along_the_last():
    assert {vector_length(step) for step in steps_of("columns", R=1000, C=2000)} == {2000}


def test_long_rows_without_gaps_keep_their_loops():
    steps = steps_of("rows", R=1000, C=2000)
    stores = (x for x in steps if x.routine.effect in (Effect.STORE, Effect.TREE_SUM))
    assert {step.routine.form for step in stores} == {None}


@pytest.mark.parametrize("entry", ["turned", "pools", "averages"])
def test_no_element_of_a_large_image_moves_alone(entry):
    steps = steps_of(entry, R=300, C=400)
    chosen = [step.routine.form for step in steps if step.routine.form]
    assert chosen and not any(Move.APART in form.moves for form in chosen)
    assert all(x.routine.form for x in steps if x.routine.effect is Effect.SCATTER)


PLANES = """
import "std/nn.psk" as nn
dim B
dim C
dim R
dim S
fn pooled{K : dim}(x : ℝ[batch: B, channel: K, row: 2*R, col: 2*S]) =
  grad(λ z. sum(nn.max_pool{3, stride = 2, padding = 1}(relu(z))^2))(x)
fn known(x : ℝ[batch: B, channel: 16, row: 2*R, col: 2*S]) = pooled(x)
fn open(x : ℝ[batch: B, channel: C, row: 2*R, col: 2*S]) = pooled(x)
"""


@pytest.mark.parametrize("entry", ["known", "open"])
def test_an_image_of_any_size_takes_no_call_for_each_row(entry):
    dims, program = {"B": 2, "C": 16, "R": 7, "S": 21}, presk.loads(PLANES)
    fn = program.compile(entry, realize="f32", dims=dims, threads=2)
    for launch, _ in launches(fn.pipeline.host(dims).body):
        assert evaluate(product(launch.outer), dims) <= dims["B"] * dims["C"]
        assert all(x.routine.form for x in launch.steps if x.routine.effect is Effect.SCATTER)
    x = np.round(np.random.default_rng(0).standard_normal((2, 16, 14, 42), np.float32) * 4)
    plain = program.compile(entry, realize="f32", dims=dims, backend="kernel", merge=False)
    assert fn(x).tobytes() == plain(x).tobytes()


def test_a_lone_signal_keeps_its_length_for_the_workers():
    source = "dim B\ndim N\nfn f(x : ℝ[b: B, k: 3, n: N]) = softmax(axis k, x)"
    fn = presk.loads(source).compile("f", realize="f32", backend="kernel")
    dims = {"B": 1, "N": 10**6}
    assert {evaluate(x.rows, dims) for x, _ in launches(fn.pipeline.host(dims).body)} == {10**6}


def test_a_short_row_of_unknown_length_takes_its_exponentials_in_one_chunk():
    program = presk.loads("dim N\ndim K\nfn f(x : ℝ[i: N, j: K]) = softmax(axis j, x)")
    fn = program.compile("f", realize="f32", threads=2)
    plain = program.compile("f", realize="f32", backend="kernel", merge=False)
    kernels = kernels_of(fn.pipeline.host({"N": 9, "K": 3}))
    (heavy,) = (x for x in kernels if any(getattr(v, "op", None) is Scalar.EXP for v in x.values))
    assert heavy.form
    for length in (1, 3, 16, 77):
        x = fenced(np.random.default_rng(0).standard_normal((9, length), np.float32), at_end=True)
        assert fn(x).tobytes() == plain(x).tobytes()


RESAMPLED = """
dim R
dim C
fn f(table : ℝ[n: 50], x : ℝ[r: R, c: C]) =
  let place = abs(x) * 20
  let low = take(table, index(n: 50, place))
  low + (take(table, index(n: 50, place + 1)) - low) * x + take(table, index(n: 50, low * 9))
"""


@pytest.mark.parametrize(
    ("target", "realize"), [*((x, "f32") for x in host.VARIANTS), ("llvm", "f64")]
)
def test_picks_at_computed_places_have_a_loop_of_their_own(target, realize, monkeypatch):
    if target != "llvm":
        monkeypatch.setenv("PRESK_ISA", target)
    program, random = presk.loads(RESAMPLED), np.random.default_rng(0)
    fn = program.compile("f", realize=realize, backend="llvm" if target == "llvm" else "native")
    plain = program.compile("f", realize=realize, backend="kernel", merge=False)
    assert [len(picks_of(x)) for x in kernels_of(fn.pipeline.host({"R": 1, "C": 1}))] == [2]
    for shape in [(0, 3), (1, 1), (3, 64), (5, 211)]:
        args = [random.standard_normal(x, np.float32) for x in (50, shape)]
        args[1].flat[7::31] = np.nan
        assert as_bytes(fn(*args)) == as_bytes(plain(*args))
