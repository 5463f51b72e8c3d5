"""The two workers of `presk balance`. Addresses cross as integers."""

from libc.errno cimport errno
from libc.stdint cimport int64_t

import os

cdef extern from "balance/chain.h" nogil:
    enum: PRESK_PRODUCTS
    ctypedef void *presk_routine
    ctypedef struct presk_weights:
        pass
    ctypedef struct presk_link:
        const presk_weights *weights
        float *input
        float *b_input
        float *output
        int64_t group, a_end, b_start, meets
    ctypedef struct presk_chain:
        presk_link links[PRESK_PRODUCTS]
        int64_t layers, alone, spins, staged
        presk_routine a_routine, b_routine
        char *a_workspace
        char *b_workspace
        char *copy_to
        char *copy_from
        int64_t copy_bytes
    int64_t presk_lead(presk_chain *, int)
    void presk_follow(presk_chain *, int)
    int presk_fork_follower(presk_chain *, int, int)
    presk_routine presk_one_lane(int)

CHAIN_BYTES = sizeof(presk_chain)


def one_lane(bint side_by_side):
    return <size_t>presk_one_lane(side_by_side)


cdef class Chain:
    cdef presk_chain *chain

    def __init__(self, size_t address, size_t a_workspace, size_t b_workspace):
        self.chain = <presk_chain *>address
        self.chain.a_workspace = <char *>a_workspace
        self.chain.b_workspace = <char *>b_workspace

    def link(self, int number, *, size_t weights, size_t input, size_t b_input, size_t output,
             int64_t group, int64_t a_end, int64_t b_start, bint meets):
        if not 0 <= number < PRESK_PRODUCTS:
            raise IndexError(number)
        self.chain.links[number] = presk_link(
            <presk_weights *>weights, <float *>input, <float *>b_input, <float *>output,
            group, a_end, b_start, meets,
        )

    def job(self, *, int64_t layers, bint alone, bint spins, bint staged, size_t a_routine,
            size_t b_routine, size_t copy_to, size_t copy_from, int64_t copy_bytes):
        cdef presk_chain *chain = self.chain
        chain.layers, chain.alone, chain.spins, chain.staged = layers, alone, spins, staged
        chain.a_routine, chain.b_routine = <presk_routine>a_routine, <presk_routine>b_routine
        chain.copy_to, chain.copy_from = <char *>copy_to, <char *>copy_from
        chain.copy_bytes = copy_bytes

    def lead(self, int line):
        cdef int64_t nanoseconds
        with nogil:
            nanoseconds = presk_lead(self.chain, line)
        return nanoseconds

    def follow(self, int line):
        with nogil:
            presk_follow(self.chain, line)

    def fork_follower(self, int line, int leaders_line):
        cdef int child = presk_fork_follower(self.chain, line, leaders_line)
        cdef int reason = errno
        if child < 0:
            raise OSError(reason, os.strerror(reason))
        return child
