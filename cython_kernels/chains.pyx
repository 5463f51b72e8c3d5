"""Products as a machine computes them, with the sizes of their partial sums."""

from cpython.exc cimport PyErr_CheckSignals

import numpy as np

cdef extern from "chains/chains.h" nogil:
    enum: PRESK_CHAINS
    ctypedef struct presk_chained:
        double totals[PRESK_CHAINS]
        double ceilings[PRESK_CHAINS]
        double squares[PRESK_CHAINS]
    ctypedef void (*presk_chains)(const double *, const double *, Py_ssize_t, double,
                                  presk_chained *) noexcept
    presk_chains presk_chains_in(int, int)


def chains(const double[:, :, ::1] a, const double[:, :, :] b, bint single, double margin):
    """Of `a[batch, row, k]` and `b[batch, column, k]`, by increasing k.

    Gives `[field, batch, row, column]`, with the three fields of `presk_chained`. Without a
    margin there are no ceilings, which is quicker.
    """
    cdef Py_ssize_t batches = a.shape[0], rows = a.shape[1], depth = a.shape[2]
    cdef Py_ssize_t columns = b.shape[1], batch, first = 0, width, i, j, k
    if b.shape[0] != batches or b.shape[2] != depth:
        raise ValueError("the factors differ in their batches or their depth")
    result = np.zeros((3, batches, rows, columns))
    if not depth:
        return result
    cdef double[:, :, :, ::1] out = result
    cdef double[:, ::1] panel = np.zeros((depth, PRESK_CHAINS))
    cdef presk_chains run = presk_chains_in(single, margin != 0)
    cdef presk_chained chained
    for batch in range(batches):
        for first in range(0, columns, PRESK_CHAINS):
            width = min(PRESK_CHAINS, columns - first)
            for k in range(depth):
                for j in range(width):
                    panel[k, j] = b[batch, first + j, k]
            for i in range(rows):
                PyErr_CheckSignals()
                run(&a[batch, i, 0], &panel[0, 0], depth, margin, &chained)
                for j in range(width):
                    out[0, batch, i, first + j] = chained.totals[j]
                    out[1, batch, i, first + j] = chained.ceilings[j]
                    out[2, batch, i, first + j] = chained.squares[j]
    return result
