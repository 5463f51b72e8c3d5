"""Products of int8 activations on NumPy arrays, step by step as docs/compressed.md defines them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from presk.data.compressed import Compressed, Matrix
from presk.data.compressed.matrix import butterflies
from presk.data.reals import widen
from presk.lowering.graph.elements import Array

LARGEST, LEAST_PEAK = np.float32(127), np.float32(2.0**-100)


def run_dots(leaf: Compressed, c: Array, a: Array, counter: Array, summed: Sequence[int]) -> None:
    """The operands are views over all the axes: rows, columns, and others of which some are summed.

    `counter` has the number of each term's weight in the dense leaf.
    """
    further = [axis for axis in range(2, c.ndim) if axis not in summed]
    c, a, counter = (x.transpose(*further, 0, 1, *summed) for x in (c, a, counter))
    corner, is_transposed = (0,) * len(summed), leaf.axes.is_transposed(leaf.ndim)
    sizes = (leaf.columns, leaf.depth) if is_transposed else (leaf.depth, leaf.columns)

    def places(elements: Array) -> tuple[Array, Array, Array]:
        matrix, rest = np.divmod(elements, math.prod(sizes))
        first, second = np.divmod(rest, sizes[1])
        return (matrix, first, second) if is_transposed else (matrix, second, first)

    for item in np.ndindex(c.shape[: len(further)]) if c.size else ():
        matrices, columns, _ = places(counter[(*item, 0, slice(None), *corner)])
        order = np.argsort(places(counter[(*item, 0, 0)].reshape(-1))[2])
        rows = widen(a[(*item, slice(None), 0)]).reshape(-1, leaf.depth)[:, order]
        for number in np.unique(matrices):
            own = matrices == number
            product = integer_product(rows, leaf.matrix(number))
            c[(*item, slice(None), slice(None), *corner)][:, own] = product[:, columns[own]]


def integer_product(rows: Array, matrix: Matrix) -> Array:
    """[rows, depth] gives [rows, columns]."""
    scheme, turned = matrix.scheme, np.array(rows.T, np.float32, order="C")
    if matrix.gains is not None:
        turned *= matrix.gains.astype(np.float32)[:, None]
    butterflies(turned, scheme.rotation)
    total = np.zeros((len(rows), len(matrix.integers)), np.float32)
    for number, scales in enumerate(matrix.wide_scales()):
        group = slice(number * scheme.group, (number + 1) * scheme.group)
        peaks = np.maximum(np.abs(turned[group]).max(axis=0), LEAST_PEAK)
        integers = np.rint(turned[group] * (LARGEST / peaks))
        steps = np.where(np.isfinite(peaks), peaks / LARGEST * scheme.norm, np.float32("nan"))
        # No sum of these integers exceeds 2²⁴, so it is exact in any order.
        dots = integers.T @ matrix.integers[:, group].T.astype(np.float32)
        total += dots * (scales * steps[:, None])
    return total
