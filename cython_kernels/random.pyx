"""The draws of include/random.h, written into arrays. Long loops stop for an interrupt."""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t, uint8_t, uint64_t

cdef extern from "random.h" nogil:
    void presk_key_split(const uint8_t *key, uint64_t i, uint8_t *out)
    void presk_words(const uint8_t *key, int64_t first, int64_t n, uint64_t *out)
    void presk_uniform(const uint8_t *key, int64_t first, int64_t n, double *out)

cdef extern int64_t presk_draw_normals(const uint8_t *, int64_t, int64_t, double *) noexcept nogil

cdef enum:
    KEY_BYTES = 32
    # A few milliseconds of draws.
    SLICE = 1 << 18
    SWAPS = 1024


cdef const uint8_t *key_bytes(bytes key) except NULL:
    if len(key) != KEY_BYTES:
        raise ValueError(f"a key has {KEY_BYTES} bytes, not {len(key)}")
    return key


def split(bytes key not None, uint64_t i):
    cdef uint8_t out[KEY_BYTES]
    presk_key_split(key_bytes(key), i, out)
    return out[:KEY_BYTES]


def fill_uniform(bytes key not None, uint64_t first, double[::1] out not None):
    cdef const uint8_t *k = key_bytes(key)
    cdef int64_t done = 0, n = out.shape[0]
    while done < n:
        with nogil:
            presk_uniform(k, first + done, min(n - done, SLICE), &out[done])
        done += SLICE
        PyErr_CheckSignals()


def fill_normal(bytes key not None, double[::1] out not None):
    cdef const uint8_t *k = key_bytes(key)
    cdef int64_t done = 0, word = 0, n = out.shape[0]
    while done < n:
        with nogil:
            word = presk_draw_normals(k, word, min(n - done, SLICE), &out[done])
        done += SLICE
        PyErr_CheckSignals()


def shuffle(bytes key not None, int64_t[::1] order not None):
    cdef const uint8_t *k = key_bytes(key)
    cdef uint64_t words[SWAPS]
    cdef int64_t swap, i, j, last = order.shape[0] - 1
    for swap in range(last):
        if swap % SWAPS == 0:
            presk_words(k, swap, min(last - swap, SWAPS), words)
            PyErr_CheckSignals()
        i = last - swap
        j = words[swap % SWAPS] % <uint64_t>(i + 1)
        order[i], order[j] = order[j], order[i]
