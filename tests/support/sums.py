"""The orders of summation as the manual states them, on the first axes of NumPy arrays."""

import math
from unittest import mock

import numpy as np

from cython_kernels import elementary
from presk.lowering.graph import summation


def tiny_pieces(terms=3):
    """Makes nearly every sum a long one."""
    return mock.patch.multiple(summation, ROW_PIECE=terms, COLUMN_PIECE=terms)


def pieces(terms, summed, limit):
    """The boxes of the first `summed` axes, each with its terms along one first axis."""
    lengths = terms.shape[:summed]
    if math.prod(lengths) <= limit:
        return [terms.reshape(-1, *terms.shape[summed:])]
    if (inner := math.prod(lengths[1:])) > limit:
        return [piece for line in terms for piece in pieces(line, summed - 1, limit)]
    run = limit // inner
    return [pieces(terms[k : k + run], summed, limit)[0] for k in range(0, len(terms), run)]


def in_pairs(sums):
    half = 1 << (len(sums) - 1).bit_length() >> 1
    return in_pairs(sums[:half]) + in_pairs(sums[half:]) if half else sums[0]


def in_sequence(terms):
    return np.add.accumulate(terms)[-1] if len(terms) else np.zeros(terms.shape[1:], terms.dtype)


def in_lanes(terms):
    lanes = np.array([in_sequence(terms[lane::16]) for lane in range(16)])
    for distance in (8, 4, 2, 1):
        lanes = lanes[:distance] + lanes[distance:]
    return lanes[0]


def row_sum(terms, summed=1):
    return in_pairs([in_lanes(piece) for piece in pieces(terms, summed, 4096)])


def column_sum(terms, summed=1):
    return in_pairs([in_sequence(piece) for piece in pieces(terms, summed, 64)])


def product(a, b, summed=1):
    """Of [k…, i] and [k…, j]."""

    def chain(rows, columns):
        total = np.zeros((a.shape[-1], b.shape[-1]), a.dtype)
        for x, y in zip(rows, columns, strict=True):
            total = elementary.fma(x[:, None], y[None], total)
        return total

    return in_pairs(list(map(chain, pieces(a, summed, 4096), pieces(b, summed, 4096))))
