"""Calling a compiled function: what it takes, what it gives and what it refuses."""

import subprocess
import sys
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import torch

import presk
from presk.data.keys import seed_key, split
from tests.support.models import EXAMPLES, TINY_GPT, as_bytes, random_params

SOURCE = """
dim N <= 8
dim M

module Table {
  param rows : ℝ[5, 3]
  fn all() -> ℝ[5, 3] = rows
}

fn product(a : ℝ[row: N, inner: M], b : ℝ[inner: M, col: 2*N]) -> ℝ[row: N, col: 2*N] = a · b
fn look(θ : params Table, ids : idx[5][N]) -> ℝ[N, 3] = embed(Table.all(θ), ids)
fn scaled(x : ℝ[..., 2], ℓ : f64 = 0.5) -> ℝ[..., 2] = x * ℓ
fn same(x : ℝ[N]) -> ℝ[N] = x
fn third(x : ℝ[]) -> ℝ[] = x / 3
fn ramp(x : ℝ[]) -> ℝ[at: M] = real(positions(at: M)) * x
fn pass(pair : (bool[N], idx[4][]), k : key, n : nat) -> (bool[N], idx[4][], key, nat) =
  let (mask, i) = pair
  (mask, i, k, n)
fn noisy(k : key, x : ℝ[N]) -> ℝ[N] uses Rand = dropout(0.5, k, x)
"""


@pytest.fixture(scope="module")
def prog():
    return presk.loads(SOURCE)


def compiled(prog, entry, **options):
    return prog.compile(entry, backend="kernel", **options)


def refusal(call, *args, **named):
    with pytest.raises(presk.PreskError) as caught:
        call(*args, **named)
    return caught.value.code, str(caught.value)


def test_importing_presk_loads_nothing_heavy():
    def loaded_by(code):
        check = f"import sys, presk; {code}; print(*sys.modules)"
        return set(subprocess.check_output([sys.executable, "-c", check], text=True).split())

    assert "numpy" not in loaded_by("presk.PreskError")
    assert loaded_by("presk.load").isdisjoint({"IPython", "pandas", "matplotlib", "torch"})


@pytest.mark.parametrize("backend", ["interp", "kernel", "native"])
def test_synthesized_inputs_give_the_known_answer(backend):
    fn = presk.load(EXAMPLES / "mlp.psk").compile("mse", {"D": 4, "B": 2}, backend=backend)
    result = fn(**fn.inputs())
    assert (type(result), result.shape, result.dtype) == (np.ndarray, (), np.float64)
    assert f"{result:.12f}" == "0.935893833554"


def test_dimensions_are_read_from_each_call(prog):
    fn = compiled(prog, "product")
    for n, m in [(1, 3), (2, 4), (2, 0)]:
        a, b = np.arange(n * m).reshape(n, m), np.arange(m * 2 * n).reshape(m, 2 * n)
        np.testing.assert_array_equal(fn(a, b), (a @ b).astype(float), strict=True)


def test_a_prefix_is_read_from_each_call_or_named_by_dims(prog):
    fn = compiled(prog, "scaled")
    for shape in [(2,), (3, 2), (1, 4, 2)]:
        np.testing.assert_array_equal(fn(np.ones(shape)), np.full(shape, 0.5), strict=True)
    assert compiled(prog, "scaled", dims={"a": 3, "b": 1}).inputs()["x"].shape == (3, 1, 2)
    assert "leading axes" in refusal(fn.inputs)[1]
    assert "at least 1 axis" in refusal(fn, 1.0)[1]


def test_a_dimension_that_only_the_body_reads_must_be_given(prog):
    assert "needs a value for the dimension `M`" in refusal(compiled(prog, "ramp"), 2.0)[1]
    assert compiled(prog, "ramp", dims={"M": 3})(2.0).tolist() == [0, 2, 4]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.int32])
def test_narrow_types_are_taken_exactly(prog, dtype):
    given = torch.tensor([1.5, -300, 0.1]).to(dtype)
    assert compiled(prog, "same")(given).tolist() == given.tolist()


@pytest.mark.parametrize(("realize", "dtype"), [("f64", "f8"), ("f32", "f4"), ("bf16", "f4")])
def test_results_come_in_numpy_types(prog, realize, dtype):
    assert compiled(prog, "third", realize=realize)(3).dtype == dtype


@pytest.mark.parametrize("backend", ["interp", "kernel", "native"])
def test_results_belong_to_the_caller(prog, backend):
    fn, given = prog.compile("same", backend=backend), np.ones(3)
    first = fn(given)
    fn(np.zeros(3))
    assert first.tolist() == [1, 1, 1]
    first[:] = 7
    assert given.tolist() == [1, 1, 1]


def test_masks_indices_keys_and_numbers_pass_through(prog):
    mask, i, key, n = compiled(prog, "pass")([[True, False], 3], 7, np.int32(2))
    assert (mask.tolist(), mask.dtype, i.tolist(), i.dtype) == ([True, False], bool, 3, np.int64)
    assert (key, n) == (seed_key(7), 2)


def test_arguments_go_by_name_as_python_spells_them(prog):
    assert compiled(prog, "scaled")([1, 2], ℓ=2).tolist() == [2, 4]
    look, table = compiled(prog, "look"), {"rows": np.eye(5, 3)}
    assert look(theta=table, ids=[1]).tolist() == look(ids=[1], θ=table).tolist() == [[0, 1, 0]]


@pytest.mark.parametrize(
    ("args", "named"), [((), {}), ((1, 2), {}), ((1,), {"x": 1}), ((1,), {"y": 1})]
)
def test_a_missing_or_surplus_argument_is_a_type_error(prog, args, named):
    with pytest.raises(TypeError, match="third"):
        compiled(prog, "third")(*args, **named)


TABLE = {"rows": np.zeros((5, 3))}


@pytest.mark.parametrize(
    ("entry", "args", "words"),
    [
        ("product", (np.ones((2, 3)), np.ones((4, 4))), "axis 0 (`inner`) of `b` has length 4"),
        ("product", (np.ones((2, 3)), np.ones((4, 4))), "must have length M = 3"),
        ("product", (np.ones((2, 3)), np.ones((3, 3))), "must have length 2*N = 4"),
        ("product", (np.ones(3), np.ones((3, 2))), "`a` must have 2 axes, but its shape is [3]"),
        ("same", (np.ones(9),), "`N` is 9, above its bound of 8"),
        ("same", (["a"],), "`x` must hold real numbers, but it holds text"),
        ("same", ([1j],), "complex128"),
        ("same", ([1.0, None],), "it holds None"),
        ("same", ([[1], [1, 2]],), "not a rectangular array"),
        ("same", (np.ma.array([1.0], mask=[True]),), "masked"),
        ("look", (TABLE, [0, 5]), "`ids` has 5 at [1]"),
        ("look", (TABLE, [-1]), "`ids` has -1 at [0]"),
        ("look", (TABLE, np.array([2**64 - 1], np.uint64)), "64 bits"),
        ("look", (TABLE, [0.0]), "`ids` must hold integers"),
        ("look", ({"row": TABLE["rows"]}, [0]), "lacks `rows` and has `row`"),
        ("look", ({"rows": np.zeros((3, 5))}, [0]), 'axis 0 of `θ["rows"]` has length 3'),
        ("look", (TABLE["rows"], [0]), "must map the paths"),
        ("pass", (([1, 0], 0), 0, 0), "`pair[0]` must hold booleans"),
        ("pass", (([True],), 0, 0), "a tuple of 2 values, but it has 1"),
        ("pass", (([True], 4), 0, 0), "`pair[1]` has 4"),
        ("pass", (([True], 0), b"short", 0), "`k` is a key"),
        ("pass", (([True], 0), 0, -1), "`n` must be a number of type `nat`"),
    ],
)
def test_a_bad_argument_is_named(prog, entry, args, words):
    code, text = refusal(compiled(prog, entry), *args)
    assert code == "E7001"
    assert words in text


def test_indices_are_checked_on_every_call_of_a_shape(prog):
    fn = compiled(prog, "look")
    fn(TABLE, [4])
    assert refusal(fn, TABLE, [5])[0] == "E7001"


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        ({"dims": {"Q": 1}}, "E7001", "no dimension named `Q`"),
        ({"dims": {"N": 9}}, "E7001", "bound of 8"),
        ({"dims": {"N": -1}}, None, "whole number"),
        ({"dims": {"M": 2**48 + 1}}, None, "at most"),
        ({"backend": "nativ"}, None, "did you mean `native`"),
        ({"realize": "f15"}, None, "f15"),
        ({"threads": 1025}, None, "1,024"),
        ({"mode": "eval"}, None, "inference, training"),
        ({"device": "gpu"}, None, "`cpu`, `cuda` or `cuda:N`"),
        ({"device": "cuda", "threads": 2}, None, "how the CPU computes"),
    ],
)
def test_a_bad_option_is_named(prog, options, code, words):
    found, text = refusal(prog.compile, "same", **options)
    assert found == code
    assert words in text


def test_inputs_that_no_machine_holds_are_refused_before_they_are_made(prog):
    fn = compiled(prog, "product", dims={"N": 8, "M": 2**40})
    assert "bytes" in refusal(fn.inputs)[1]


def test_dropout_draws_only_in_training_mode(prog):
    key = seed_key(0)
    assert compiled(prog, "noisy")(key, np.ones(8)).tolist() == [1] * 8
    assert compiled(prog, "noisy", mode="training")(0, np.ones(8)).tolist() == [
        2,
        0,
        0,
        0,
        2,
        0,
        2,
        2,
    ]


def test_the_reference_gives_and_takes_multiprecision_numbers(prog):
    fn = prog.exact("third", bits=200, mp=True)
    with mpmath.workprec(200):
        third = mpmath.mpf(1) / 3
        ninth = third / 3
    assert fn(1).item() == third
    assert fn(third).item() == fn(Fraction(1, 3)).item() == ninth
    assert prog.exact("third")(1).item() == 1 / 3


def test_bind_copies_the_weights_once():
    prog = presk.load(EXAMPLES / "gpt.psk", TINY_GPT)
    fn, params = compiled(prog, "GPT.apply", realize="f32"), random_params(prog, "GPT")
    expected = fn(params, [[1, 2, 3]])
    bound = fn.bind(params)
    params["tokens"][:] = 0
    assert bound(text=[[1, 2, 3]]).tobytes() == expected.tobytes()
    assert "bound already" in refusal(bound.bind, params)[1]


def test_a_bound_function_keeps_the_other_inputs(prog):
    fn = compiled(prog, "noisy", dims={"N": 2})
    assert fn.inputs(3)["k"] == split(seed_key(3), 0)
    assert as_bytes(fn.bind(0).inputs(3)) == as_bytes({"x": fn.inputs(3)["x"]})


def test_a_program_compiles_each_entry_and_option_once(prog):
    first = compiled(prog, "same").pipeline
    assert compiled(prog, "same", dims={"N": 3}).pipeline is first
    assert compiled(prog, "same", realize="f32").pipeline is not first


def test_a_large_result_is_the_callers_for_as_long_as_any_view_of_it_lives():
    double = presk.loads("fn f{N : dim}(x : ℝ[N]) -> ℝ[N] = x * 2").compile("f", backend="kernel")
    x = np.ones(100_000)
    views = [double(k * x)[5:7] for k in range(5)]
    assert [view.tolist() for view in views] == [[2 * k] * 2 for k in range(5)]
    address = views.pop().ctypes.data
    assert double(x)[5:7].ctypes.data == address
