/* Products with a table of matrices, of which a key chooses one for each line. A block takes one
 * matrix and a tile of it. It passes over the keys, lists its own lines in their order, and
 * multiplies whenever it has enough of them. So nothing is sorted, and no bit changes. */
#ifndef PRESK_GROUPS_H
#define PRESK_GROUPS_H

#include "tiles.h"

/* The factors are of the type FACTOR. Each lies along the depth in memory, or else along its lines. */
template <typename REAL, typename FACTOR, bool A_ALONG_DEPTH, bool B_ALONG_DEPTH> struct presk_group {
    enum { ROWS = 32, COLUMNS = 128, DEEP = 16, OWN = 4, ACROSS = COLUMNS / OWN, LISTED = 2 * PRESK_THREADS };
    struct Shared {
        int64_t lines[LISTED]; /* A ring. */
        FACTOR a[DEEP][ROWS + 1], b[DEEP][COLUMNS + 1];
        int counts[PRESK_THREADS / PRESK_LANES];
    };
    Shared &shared = *(Shared *)presk_shared;
    const int down = threadIdx.x / ACROSS * OWN, across = threadIdx.x % ACROSS;
    REAL sums[OWN][OWN];
    int64_t taken = 0, listed = 0;

    int64_t line(int k) const { return shared.lines[(taken + k) % LISTED]; }

    /* Calls `take(count)` whenever `line` has the next lines of this key: `most`, or all that are left. */
    template <typename KEY, typename TAKE> void lines_of(int64_t own, KEY key, int64_t first, int64_t end, int most, TAKE take) {
        for (; first < end; first += PRESK_THREADS) {
            const bool is_own = first + threadIdx.x < end && key(first + threadIdx.x) == own;
            int before = 0, total = is_own;
#pragma unroll
            for (int apart = 1; apart < PRESK_LANES; apart *= 2) {
                const int other = __shfl_xor_sync(0xFFFFu << (threadIdx.x & PRESK_LANES), total, apart);
                before += threadIdx.x & apart ? other : 0, total += other;
            }
            if (threadIdx.x % PRESK_LANES == 0) shared.counts[threadIdx.x / PRESK_LANES] = total;
            __syncthreads();
            total = 0;
#pragma unroll
            for (unsigned k = 0; k < PRESK_THREADS / PRESK_LANES; k++)
                before += k < threadIdx.x / PRESK_LANES ? shared.counts[k] : 0, total += shared.counts[k];
            if (is_own) shared.lines[(listed + before) % LISTED] = first + threadIdx.x;
            listed += total;
            __syncthreads();
            while (listed - taken >= (first + PRESK_THREADS < end ? most : 1)) {
                const int count = presk_least(most, listed - taken);
                take(count);
                taken += count;
            }
        }
        __syncthreads();
    }

    /* Calls `visit(row, column, sum)` on the thread's outputs among so many. */
    template <typename VISIT> void each(int64_t rows, int64_t columns, VISIT visit) {
#pragma unroll
        for (int i = 0; i < OWN; i++)
#pragma unroll
            for (int j = 0; j < OWN; j++)
                if (down + i < rows && across + j * ACROSS < columns) visit(down + i, across + j * ACROSS, sums[i][j]);
    }

    template <bool ALONG_DEPTH, int LINES, typename READ> static void fetch(FACTOR (*panel)[LINES + 1], int64_t lines, int terms, READ read) {
#pragma unroll
        for (int k = 0; k < LINES * DEEP / PRESK_THREADS; k++) {
            const int at = k * PRESK_THREADS + threadIdx.x;
            const int term = ALONG_DEPTH ? at % DEEP : at / LINES, line = ALONG_DEPTH ? at / DEEP : at % LINES;
            panel[term][line] = line < lines && term < terms ? read(line, term) : 0;
        }
    }

    /* At most DEEP terms, each of which `add` joins to its sum. */
    template <typename A, typename B, typename ADD> void multiply(int64_t rows, int64_t columns, int terms, A a, B b, ADD add) {
        fetch<A_ALONG_DEPTH, ROWS>(shared.a, rows, terms, a);
        fetch<B_ALONG_DEPTH, COLUMNS>(shared.b, columns, terms, b);
        __syncthreads();
#pragma unroll 4
        for (int k = 0; k < (down < rows ? terms : 0); k++)
#pragma unroll
            for (int i = 0; i < OWN; i++)
#pragma unroll
                for (int j = 0; j < OWN; j++)
                    sums[i][j] = add(shared.a[k][down + i], shared.b[k][across + j * ACROSS], sums[i][j]);
        __syncthreads();
    }

    void clear() {
#pragma unroll
        for (int i = 0; i < OWN * OWN; i++) sums[i / OWN][i % OWN] = 0;
    }

    /* c(row, column) gets the terms of a(row, term) * b(column, term), in a range of the rows. */
    template <typename KEY, typename A, typename B, typename C>
    void gather(int64_t own, int64_t top, int64_t bottom, int64_t left, int64_t columns, int64_t first, int64_t end,
                bool resumes, KEY key, A a, B b, C c) {
        lines_of(own, key, top, bottom, ROWS, [&](int rows) {
            clear();
            if (resumes) each(rows, columns - left, [&](int i, int j, REAL &sum) { sum = c(line(i), left + j); });
            for (int64_t from = first; from < end; from += DEEP)
                multiply(
                    rows, columns - left, presk_least(DEEP, end - from), [&](int i, int k) { return a(line(i), from + k); },
                    [&](int j, int k) { return b(left + j, from + k); },
                    [](FACTOR x, FACTOR y, REAL sum) { return presk_multiply_add(x, y, sum); });
            each(rows, columns - left, [&](int i, int j, REAL &sum) { c(line(i), left + j) = sum; });
            __syncthreads();
        });
    }

    /* c(row, column) is the sum of term(a(row, line), b(column, line)) over the key's lines. */
    template <typename KEY, typename A, typename B, typename TERM, typename C>
    void scatter(int64_t own, int64_t top, int64_t rows, int64_t left, int64_t columns, int64_t lines, KEY key, A a, B b,
                 TERM term, C c) {
        clear();
        lines_of(own, key, 0, lines, DEEP, [&](int terms) {
            multiply(
                rows - top, columns - left, terms, [&](int i, int k) { return a(top + i, line(k)); },
                [&](int j, int k) { return b(left + j, line(k)); }, [&](FACTOR x, FACTOR y, REAL sum) { return sum + term(x, y); });
        });
        each(rows - top, columns - left, [&](int i, int j, REAL &sum) { c(top + i, left + j) = sum; });
    }
};

#endif
