/* A chain of matrix-vector products, each divided by rows between two workers, A and B.
 *
 * The chain and all that it points to lie in shared mappings that are made before B starts, so
 * their addresses hold in a forked B too. presk/analysis/lab/balance/chain.py lays it out. */
#ifndef PRESK_CHAIN_H
#define PRESK_CHAIN_H

#include "call.h"
#include "weights.h"

enum { PRESK_PRODUCTS = 8 };

/* A computes the rows before `a_end`, and B those from `b_start` on. B reads `b_input`, which it
 * first copies from `input` if the chain is `staged`. */
typedef struct {
    const presk_weights *weights;
    float *input, *b_input, *output;
    int64_t group, a_end, b_start, meets;
} presk_link;

/* The workers meet after each link that `meets`, and at the end. If `copy_bytes` is not zero, B
 * also copies so many bytes in each layer. */
typedef struct {
    presk_link links[PRESK_PRODUCTS];
    int64_t layers, alone, spins, staged;
    presk_routine a_routine, b_routine;
    char *a_workspace, *b_workspace;
    char *copy_to, *copy_from;
    int64_t copy_bytes;
    struct {
        _Alignas(128) _Atomic int64_t count;
    } arrivals[2];
} presk_chain;

/* `line` is a worker's end of a pair of sockets. It carries the blocking waits, and its closing
 * tells a worker that the other is gone. */

/* Runs the chain as A, and gives the nanoseconds taken, or -1 if B is gone. */
int64_t presk_lead(presk_chain *chain, int line);

/* Runs the chain as B whenever A does, until A closes its line. */
void presk_follow(presk_chain *chain, int line);

/* The same in a new process, whose id is the result, or -1 with errno set. */
int presk_fork_follower(presk_chain *chain, int line, int leaders_line);

/* The product of one row of inputs and integer weights at rest, with the bits of the ordinary
 * routine but one lane wide. It follows one output at a time, or else four side by side. */
presk_routine presk_one_lane(int side_by_side);

#endif
