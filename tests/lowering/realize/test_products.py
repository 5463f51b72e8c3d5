"""`products`: the rounding of a contraction's operands, in both passes and in every format."""

import ml_dtypes
import numpy as np
import pytest

import presk
from presk.lowering.realize.file import as_json, read_realization, short_name
from presk.lowering.realize.quantize import quantize
from presk.lowering.realize.realization import Quant
from presk.lowering.realize.recipes import RECIPES
from presk.types.scaled import SCALED
from tests.support.refusals import refused
from tests.support.scaled import FP8, MX, by_gfloat, by_ml_dtypes, by_torchao, denoted, rows_of

PROGRAM = presk.loads("""
dim I
dim K
dim J
dim H
type Left = ℝ[i: I, k: K]
type Right = ℝ[k: K, j: J]
fn dot(a : Left, b : Right) = a · b
fn named(a : Left, b : Right) = ein[i, j](a * b)
fn turned(a : Left, b : Right) = ein[i, j](b * a)
fn fixed64(a : ℝ[i: I, k: 64], b : ℝ[k: 64, j: J]) = a · b
fn fixed75(a : ℝ[i: I, k: 75], b : ℝ[k: 75, j: J]) = a · b
fn two(a : ℝ[h: H, i: I, k: K], b : ℝ[h: H, k: K, j: J]) = ein[i, j](a * b)
fn heads(a : ℝ[h: H, i: I, k: K], b : ℝ[h: H, k: K, j: J]) = ein[h, i, j](a * b)
fn each(a : ℝ[i: I], b : ℝ[j: J]) = ein[i, j](a * b)
fn vector(a : ℝ[k: K], b : Right) = a · b
fn first(a : Left, b : Right) = a · b
fn both(a : Left, b : Right) = (first(a, b), a · b)
""")
A, B = rows_of(5, 75), rows_of(7, 75, seed=1).T.copy()
DY = rows_of(5, 7, seed=2)


def compiled(entry, products=None, default="f32", backend="kernel"):
    realize = {"default": default} | ({"products": products} if products else {})
    return PROGRAM.compile(entry, realize=realize, backend=backend)


def plain(a, b):
    return compiled("dot")(np.ascontiguousarray(a), np.ascontiguousarray(b))


def to(dtype, x):
    return x.astype(getattr(ml_dtypes, dtype, dtype)).astype(np.float32)


def as_left(name, rows, entry="dot"):
    """A product with the identity shows its operand."""
    return compiled(entry, {"inputs": [name, "f32"]})(rows, np.eye(rows.shape[1], dtype="f"))


@pytest.mark.parametrize("entry", ["dot", "named"])
def test_each_operand_keeps_its_format_in_the_backward_pass(entry):
    products = {"inputs": ["bf16", "f16"], "cotangents": "f8e5m2"}
    y, slopes = compiled(entry, products).vjp(A, B, cotangent=DY, wrt=(0, 1))
    a, b, dy = to("bfloat16", A), to("float16", B), to("float8_e5m2", DY)
    expected = plain(a, b), plain(dy, b.T), plain(a.T, dy)
    assert [x.tobytes() for x in (y, *slopes)] == [x.tobytes() for x in expected]


def test_the_left_operand_is_the_one_that_is_written_first():
    y = compiled("turned", {"inputs": ["bf16", "f16"]})(A, B)
    assert y.tobytes() == plain(to("float16", A), to("bfloat16", B)).tobytes()


def test_an_outer_product_is_rounded_only_as_the_gradient_of_a_contraction():
    products = {"inputs": "bf16"}
    assert np.array_equal(compiled("each", products)(A[2], DY[2]), np.outer(A[2], DY[2]))
    _, slopes = compiled("vector", products).vjp(A[2], B, cotangent=DY[2], wrt=(0, 1))
    expected = np.outer(to("bfloat16", A[2]), to("bfloat16", DY[2]))
    assert np.array_equal(slopes[1], expected)


def test_a_path_and_a_batch_axis_choose_other_products():
    narrow = plain(to("bfloat16", A), to("bfloat16", B))
    inner, outer = compiled("both", {"inputs": "bf16", "paths": {"first": {"inputs": "f32"}}})(A, B)
    assert (inner.tobytes(), outer.tobytes()) == (plain(A, B).tobytes(), narrow.tobytes())
    products = {"inputs": "mxfp4", "batched": {"inputs": "bf16", "output": "f16"}}
    assert np.array_equal(compiled("heads", products)(A[None], B[None])[0], to("float16", narrow))
    with refused("E7002", "`second`"):
        compiled("both", {"paths": {"second": {"inputs": "f16"}}})(A, B)


@pytest.mark.parametrize("name", [*MX, *FP8])
@pytest.mark.parametrize(("entry", "length"), [("fixed64", 64), ("fixed75", 75), ("dot", 33)])
def test_a_scaled_operand_is_the_oracles(name, entry, length):
    rows = rows_of(5, length)
    assert np.array_equal(as_left(name, rows, entry), denoted(name, rows))


def test_an_mx_scale_spans_all_of_f32():
    rows = rows_of(4, 32) / np.float32(1 << 12) * np.float32([[1e-40], [0], [1e-35], [1e38]])
    assert np.array_equal(as_left("mxfp8/e5m2", rows), by_gfloat("mxfp8/e5m2", rows))


@pytest.mark.parametrize(("name", "limit", "block"), [("int4", 7, 32), ("int8/row", 127, 64)])
def test_integer_operands_are_nearest_to_their_quotients(name, limit, block):
    blocks = (rows := rows_of(5, 64) + np.float32(1e-6)).reshape(5, -1, block)
    scales = np.abs(blocks).max(axis=2, keepdims=True) / np.float32(limit)
    assert np.array_equal(as_left(name, rows), (np.rint(blocks / scales) * scales).reshape(5, 64))


def test_nvfp4_is_torchaos_at_rest_and_as_an_operand():

    matrices = [rows_of(9, length, length) for length in (64, 75, 1)]
    for rows, entry, expected in zip(
        matrices, ("fixed64", "fixed75", "dot"), by_torchao(matrices), strict=True
    ):
        stored = quantize(rows, Quant.of(SCALED["nvfp4"], 1), "w")
        assert np.array_equal(stored.dequantize(), expected)
        # The tensor's scale meets the sum here, and the block's scale there: a rounding apart.
        np.testing.assert_allclose(as_left("nvfp4", rows, entry), expected, rtol=2**-22)


def test_blocks_run_along_whichever_axes_a_contraction_sums():
    def blocked(a, b):
        return plain(by_gfloat("mxfp4", a), by_gfloat("mxfp4", b.T).T)

    y, slopes = compiled("dot", {"inputs": "mxfp4"}).vjp(A, B, cotangent=DY, wrt=(0, 1))
    expected = blocked(A, B), blocked(DY, B.T), blocked(A.T, DY)
    assert all(map(np.array_equal, (y, *slopes), expected))
    split = A.reshape(5, 3, 25).swapaxes(0, 1), B.reshape(3, 25, 7)
    assert np.array_equal(compiled("two", {"inputs": "mxfp4"})(*split), y)


def test_the_scales_of_fp8_multiply_the_sum():
    (a, rows), (b, columns) = by_ml_dtypes("fp8/row", A), by_ml_dtypes("fp8/e5m2/row", B.T)
    y = compiled("dot", {"inputs": ["fp8/row", "fp8/e5m2/row"]})(A, B)
    assert y.tobytes() == (plain(a, b.T) * rows * columns.T).tobytes()


@pytest.mark.parametrize("name", SCALED)
def test_zeros_stay_zeros_and_what_is_not_finite_shows(name):
    fn = compiled("dot", {"inputs": name})
    assert not fn(0 * A, B).any() and fn(A[:, :0], B[:0]).tolist() == np.zeros((5, 7)).tolist()
    for fault in (np.inf, np.nan):
        assert np.isnan(fn(np.where(np.arange(75) == 3, fault, A), B)).all()
    error = np.abs(as_left(name, A) - A.astype(np.float64)).max()
    assert error <= SCALED[name].rounding(float(np.abs(A).max()))


def test_autocast_is_pytorchs_up_to_the_order_of_a_sum():
    import torch

    a, b = (np.float32(np.random.default_rng(k).integers(-3000, 3000, (6, 6))) for k in (0, 1))
    for name, dtype in (("f16", torch.float16), ("bf16", torch.bfloat16)):
        # Sums of these products are exact in f32, and some overflow in f16.
        x, w = torch.tensor(a, requires_grad=True), torch.tensor(b // 100, requires_grad=True)
        with torch.autocast("cpu", dtype):
            expected = (x @ w).float()
        expected.backward(torch.tensor(b // 64))
        fn = PROGRAM.compile("dot", realize=f"autocast-{name}", backend="kernel")
        y, slopes = fn.vjp(a, b // 100, cotangent=b // 64, wrt=(0, 1))
        theirs = expected.detach(), x.grad, w.grad
        assert all(map(np.array_equal, (y, *slopes), theirs))
        assert np.isinf(y).any() == (name == "f16")


@pytest.mark.parametrize("name", [*RECIPES, "autocast-fp8/row/h100", "autocast-tf32/a100", "nvfp4"])
def test_a_short_name_survives_a_file(name):
    written = as_json(read_realization(name))
    assert written["version"] == 3 and short_name(read_realization(written)) == name


@pytest.mark.parametrize(
    ("products", "code", "cause"),
    [
        ({}, None, "`inputs`"),
        ({"inputs": "mxfp5"}, None, "mxfp4"),
        ({"inputs": ["f16"]}, None, "inputs"),
        ({"inputs": "f16", "output": "fp8"}, None, "`fp8`"),
        ({"inputs": "f16", "paths": {"a": {"inputs": "f16", "paths": {}}}}, None, "paths"),
        ({"inputs": ["f16", "bf16"], "unit": "h100"}, "E7001", "f16 and bf16"),
        ({"inputs": "f16", "cotangents": "bf16", "unit": "h100"}, "E7001", "bf16 and f16"),
        ({"inputs": "fp8", "unit": "a100"}, "E7001", "f8e4m3"),
        ({"inputs": "mxfp8", "unit": "h100"}, "E7001", "mxfp8"),
    ],
)
def test_bad_products_are_refused(products, code, cause):
    with refused(code, cause):
        read_realization({"default": "f32", "products": products})


@pytest.mark.parametrize("source", ["a · b", "tanh(a · b)"])
def test_a_layout_is_refused_where_the_sum_is_not_the_sites_value(source):
    program = presk.loads(f"fn f(a : ℝ[5, 75], b : ℝ[75, 7]) = {source}")
    plan = {"realization": "autocast-bf16", "layout": {"f/%2": {"tile": [4, 8]}}}
    with refused("E7002", "`products` rounds"):
        program.compile("f", plan=plan, backend="kernel")(A, B)
