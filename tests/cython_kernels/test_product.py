"""The prebuilt product against its definition: one chain of fused multiply-adds for each output."""

import numpy as np
import pytest

import presk
from cython_kernels import elementary
from cython_kernels.host import VARIANTS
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
