"""Rounding a group of a matrix's columns with error feedback."""

from libc.stdint cimport int8_t, uint8_t

import numpy as np

cdef extern from "feedback/feedback.h" nogil:
    enum: PRESK_GROUP
    enum: PRESK_CANDIDATES
    ctypedef struct presk_group:
        Py_ssize_t rows, columns, block, count
        const float *levels
        const float *wanted
        const float *across
        const float *costs
        const float *down
        const float *scales
        const float *offsets
        const float *weights
        float *passed
        int8_t *chosen_levels
        uint8_t *choices
        float *errors
        float *losses
    void presk_round_group(const presk_group *)

CANDIDATES = PRESK_CANDIDATES


def round_group(
    const float[:, ::1] weights,
    const float[:, ::1] wanted,
    const float[:, ::1] across,
    const float[::1] costs,
    const float[:, ::1] down,
    const float[::1] levels,
    const float[:, ::1] scales,
    const float[:, ::1] offsets,
):
    """The arguments are the fields of `presk_group`. Gives levels, choices, errors and losses."""
    cdef Py_ssize_t rows = weights.shape[0], columns = weights.shape[1], block = down.shape[1]
    given = (<object>wanted, <object>across, <object>costs, <object>down, <object>scales,
             <object>offsets)
    shapes = [np.shape(x) for x in given]
    choosing = [(rows, CANDIDATES)] * 2
    if shapes != [(rows, columns), (columns, columns), (columns,), (rows, block), *choosing]:
        raise ValueError("the shapes do not fit each other")
    if not (rows and block and 0 < columns <= PRESK_GROUP and 0 < levels.shape[0] <= 256):
        raise ValueError("a group has 1 to 256 columns, and a grid 1 to 256 levels")
    cdef float[:, ::1] passed = np.empty((block, columns), np.float32)
    cdef int8_t[:, ::1] chosen = np.empty((rows, columns), np.int8)
    cdef uint8_t[::1] choices = np.empty(rows, np.uint8)
    cdef float[:, ::1] errors = np.empty((rows, columns), np.float32)
    cdef float[::1] losses = np.empty(rows, np.float32)
    cdef presk_group group = presk_group(
        rows, columns, block, levels.shape[0], &levels[0], &wanted[0, 0], &across[0, 0],
        &costs[0], &down[0, 0], &scales[0, 0], &offsets[0, 0], &weights[0, 0], &passed[0, 0],
        &chosen[0, 0], &choices[0], &errors[0, 0], &losses[0],
    )
    with nogil:
        presk_round_group(&group)
    return np.asarray(chosen), np.asarray(choices), np.asarray(errors), np.asarray(losses)
