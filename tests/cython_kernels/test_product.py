"""The prebuilt product against its definition: one chain of fused multiply-adds for each output."""

import numpy as np
import pytest

import presk
from cython_kernels import elementary
from cython_kernels.host import VARIANTS
from presk.backends.cpu.program import Product, launches
from presk.data.reals import convert, widen
from presk.types.formats import Format

LAYOUTS = {
    "plain": ("i: M, k: K", "k: K, j: N"),
    "left_turned": ("k: K, i: M", "k: K, j: N"),
    "right_turned": ("i: M, k: K", "j: N, k: K"),
    "both_turned": ("k: K, i: M", "j: N, k: K"),
}
PROGRAM = presk.loads(
    "dim M\ndim K\ndim N\n"
    + "".join(
        f"module {name} {{\nparam a : ℝ[{a}]\nparam b : ℝ[{b}]\nfn apply() = ein[i, j](a * b)\n}}\n"
        for name, (a, b) in LAYOUTS.items()
    )
)
# Rows, depth and columns: empty, thin, just off the tiles and panels, and deeper than a block.
SHAPES = [
    (0, 3, 2),
    (2, 0, 3),
    (1, 1, 1),
    (1, 70, 130),
    (130, 70, 1),
    (2, 1100, 3),
    (5, 17, 15),
    (7, 33, 17),
    (13, 1, 65),
    (97, 520, 67),
    (1, 13, 700),  # Few rows, against a right operand that is read in place.
    (11, 75, 203),
    (31, 44, 260),
    (1, 150, 139),  # Its lines are long enough for each lane to take a run of them.
    (3, 290, 96),
    (150, 400, 9),  # Few columns.
    (300, 18, 5),
]
# The default type, and those of the operands that are kept narrow.
TYPES = [
    ("f64", {}),
    ("f32", {}),
    ("f32", {"a": "bf16"}),
    ("f32", {"b": "bf16"}),
    ("f32", {"a": "bf16", "b": "bf16"}),
    ("f32", {"a": "f16", "b": "bf16"}),
    ("f32", {"a": "bf16", "b": "f16"}),
]


def chained(a, b):
    total = np.zeros((len(a), b.shape[1]), a.dtype)
    for k in range(len(b)):
        total = elementary.fma(a[:, k, None], b[k], total)
    return total


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("default", "narrow"), TYPES)
def test_a_product_has_the_defined_bits(variant, layout, default, narrow, monkeypatch):
    monkeypatch.setenv("PRESK_ISA", variant)
    realize = {"default": default, "params": narrow}
    program = presk.Program(
        PROGRAM.checked
    )  # A program keeps what it compiled for another variant.
    rng = np.random.default_rng(0)

    def operand(name, *shape):
        format = Format(narrow.get(name, default))
        return widen(convert(rng.standard_normal(shape), format))

    for rows, depth, columns in SHAPES:
        a, b = operand("a", rows, depth), operand("b", depth, columns)
        left, right = LAYOUTS[layout]
        given = {"a": a if left[0] == "i" else a.T, "b": b if right[0] == "k" else b.T}
        for threads in (1, 3):
            product = program.compile(f"{layout}.apply", realize=realize, threads=threads)
            assert product(given).tobytes() == chained(a, b).tobytes(), (rows, depth, columns)


def on_each_variant(monkeypatch, source, **options):
    for variant in VARIANTS:
        monkeypatch.setenv("PRESK_ISA", variant)
        yield presk.loads(source).compile("f", **options)


@pytest.mark.parametrize("realize", ["f32", "f64"])
@pytest.mark.parametrize(
    ("left", "right"), [("nik", "nkj"), ("nki", "njk"), ("ink", "kjn"), ("ikn", "jnk")]
)
def test_a_batch_of_small_products_has_the_defined_bits(left, right, realize, monkeypatch):
    a_type, b_type = (", ".join(f"{x}: {x.upper()}" for x in axes) for axes in (left, right))
    source = f"fn f{{N I K J : dim}}(a : ℝ[{a_type}], b : ℝ[{b_type}]) = ein[n, i, j](a * b)"
    rng, dtype = np.random.default_rng(0), Format(realize).numpy
    for f in on_each_variant(monkeypatch, source, realize=realize, threads=2):
        for n, i, k, j in [
            (700, 4, 4, 4),
            (37, 3, 5, 1),
            (19, 1, 9, 7),
            (50, 9, 8, 17),
            (3, 2, 2, 2),
        ]:
            a, b = (rng.standard_normal(shape).astype(dtype) for shape in ((n, i, k), (n, k, j)))
            expected = np.zeros((n, i, j), dtype)
            for term in range(k):
                expected = elementary.fma(a[:, :, term, None], b[:, None, term], expected)
            found = f(np.einsum(f"nik->{left}", a), np.einsum(f"nkj->{right}", b))
            assert found.tobytes() == expected.tobytes(), (n, i, k, j)


def test_tiny_products_and_their_gradients_are_launches_of_their_own():
    source = """fn f(a : ℝ[n: 300, i: 4, k: 4], b : ℝ[n: 300, k: 4, j: 4]) -> ℝ =
      sum(tanh(ein[n, i, j](a[i: 0..3, k: 0..3] * b[k: 1..4])))"""
    ours, plain = (
        presk.loads(source).compile("f", realize="f32", backend=x) for x in ("native", "kernel")
    )
    body = ours.pipeline.value_vjp((0, 1)).host({}).body
    steps = [x.steps for x, _ in launches(body) if any(type(s.routine) is Product for s in x.steps)]
    assert list(map(len, steps)) == [1, 1, 1]
    args = list(ours.inputs().values())
    found, expected = (f.value_and_grad(*args, wrt=(0, 1))[1] for f in (ours, plain))
    assert [x.tobytes() for x in found] == [x.tobytes() for x in expected]


@pytest.mark.parametrize("rows", [7, 200], ids=["alone", "packed beforehand"])
@pytest.mark.parametrize("is_bound", [False, True], ids=["given", "bound"])
def test_bf16_products_keep_their_subnormals(rows, is_bound):
    """The processor's instruction for pairs would flush them."""
    source = f"""module Net {{
      param a : ℝ[i: {rows}, k: 601]
      param b : ℝ[k: 601, j: 70]
      fn apply() = -(a · b)
    }}"""
    realize = {"default": "f32", "params": {"a": "bf16", "b": "bf16"}}
    f = presk.loads(source).compile("Net.apply", realize=realize, threads=1)
    rng = np.random.default_rng(0)

    def operand(exponent, *shape):
        sizes = rng.uniform(1, 2, shape) * rng.choice([-1, 0, 1], shape)
        return widen(convert(np.ldexp(sizes, exponent), Format.BF16))

    # Terms on both sides of the bound, subnormal operands, and terms that round to a signed zero.
    exponents = [(-55, -55), (-56, -56), (-60, -63), (-64, -66), (-130, 30), (30, -130), (-90, -90)]
    pairs = [(operand(x, rows, 601), operand(y, 601, 70)) for x, y in exponents]
    # Later blocks of the depth, whose own terms are harmless, resume from subnormal sums.
    a, b = pairs[3]
    pairs.append(
        (np.where(np.arange(601) < 100, a, 0), np.where(np.arange(601)[:, None] < 100, b, 1))
    )
    for a, b in pairs:
        found = f.bind({"a": a, "b": b})() if is_bound else f({"a": a, "b": b})
        assert found.tobytes() == (-chained(a, b)).tobytes()


@pytest.mark.parametrize("rows", [5, 16, 31])
def test_few_rows_of_a_bound_layer_have_the_defined_bits(rows, monkeypatch):
    """The workers share the product's columns, and then the rows of what follows it."""
    source = """module Net {
      param w : ℝ[j: 1650, k: 77]
      fn apply{R : dim}(x : ℝ[i: R, k: 77]) = relu(ein[i, j](x * w))
    }
    fn f{R : dim}(θ : params Net, x : ℝ[i: R, k: 77]) = Net.apply(θ, x)"""
    rng = np.random.default_rng(0)
    w, x = (rng.standard_normal((n, 77), np.float32) for n in (1650, rows))
    for f in on_each_variant(monkeypatch, source, realize="f32", threads=3):
        assert f.bind({"w": w})(x).tobytes() == np.maximum(chained(x, w.T), 0).tobytes()
