"""The battery in NumPy: products by BLAS, and the rest by blocks that stay in a core's cache.

NumPy releases the interpreter's lock inside each operation, so a pool of threads shares the blocks.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from experiments.peers import formulas
from experiments.peers.script import script
from presk.api.battery import Meta, Peer

BLOCK_ELEMENTS = 1 << 16
SCAN_WIDTH = 1024


def by_blocks(pool, shape, fill, width=None):
    """A new array, each block of whose rows is written by `fill(rows, block)`."""
    out = np.empty(shape, np.float32)
    height = max(1, BLOCK_ELEMENTS // (width or out[0].size))
    blocks = [slice(first, first + height) for first in range(0, len(out), height)]
    list(pool.map(lambda rows: fill(rows, out[rows]), blocks))
    return out


def dense(pool, n, a, b, bias):
    out = a @ b
    out += bias
    return np.tanh(out, out=out)


def ewchain(pool, n, x):
    def fill(rows, out):
        v = x[rows]
        for _ in range(8):
            v = np.square(v, out=out)
            v += x[rows]
            np.tanh(v, out=v)

    return by_blocks(pool, x.shape, fill)


def reduce(pool, n, x):
    # BLAS adds with vectors and threads, which `sum` does not.
    return (x.reshape(-1, SCAN_WIDTH) @ np.ones(SCAN_WIDTH, np.float32)).sum()


def scan(pool, n, x):
    table = x.reshape(-1, SCAN_WIDTH)
    totals = table @ np.ones(SCAN_WIDTH, np.float32)
    before = (np.cumsum(totals) - totals)[:, None]

    def fill(rows, out):
        np.cumsum(table[rows], axis=1, out=out)
        out += before[rows]

    return by_blocks(pool, table.shape, fill).reshape(-1)


def shares(x, out):
    np.subtract(x, x.max(axis=1, keepdims=True), out=out)
    np.exp(out, out=out)
    return out.sum(axis=1, keepdims=True)


def softmax(pool, n, x):
    def fill(rows, out):
        out *= 1 / shares(x[rows], out)

    return by_blocks(pool, x.shape, fill)


def normalise(x, gamma, out):
    squares = np.vecdot(x, x)[:, None] / x.shape[1]
    np.multiply(x, 1 / np.sqrt(squares + 1e-5), out=out)
    out *= gamma


def layernorm(pool, n, x, gamma, beta):
    def fill(rows, out):
        np.subtract(x[rows], x[rows].mean(axis=1, keepdims=True), out=out)
        normalise(out, gamma, out)
        out += beta

    return by_blocks(pool, x.shape, fill)


def rmsnorm(pool, n, x, gamma):
    return by_blocks(pool, x.shape, lambda rows, out: normalise(x[rows], gamma, out))


def attention(pool, n, q, kt, v):
    scores = (q * len(kt) ** -0.5) @ kt
    totals = shares(scores, scores)
    return scores @ v / totals


def nbody(pool, n, x, y, z, mass):
    def fill(rows, out):
        gaps = [p - p[rows, None] for p in (x, y, z)]
        squared = gaps[0] ** 2 + gaps[1] ** 2 + gaps[2] ** 2 + 0.01
        pull = mass / (squared * np.sqrt(squared))
        for part, gap in enumerate(gaps):
            out[:, part] = np.vecdot(pull, gap)

    return by_blocks(pool, (n, 3), fill, width=n).T.reshape(-1)


def stencil(pool, n, x):
    def fill(rows, out):
        above, below = x[max(rows.start - 1, 0) : rows.start + len(out) - 1], x[1:][rows]
        np.add(x[rows, :-2], x[rows, 2:], out=out[:, 1:-1])
        out[:, 0], out[:, -1] = x[rows, 1], x[rows, -2]
        out[len(out) - len(above) :] += above
        out[: len(below)] += below
        out *= 0.25

    return by_blocks(pool, x.shape, fill)


def warp2d(pool, n, image):
    r, c = formulas.grid(np, n)

    def fill(rows, out):
        out[...] = formulas.warp(np, image, r[rows], c, lambda x: x.astype(np.intp))

    return by_blocks(pool, image.shape, fill)


def raymarch(pool, n, start):
    r, c = formulas.grid(np, n)

    def step(t, going, *ray):
        t, going = formulas.march(np, 1, t, going, *ray)
        return going, t, going, *ray

    def fill(rows, out):
        state = [start[rows], np.ones(out.shape, bool), *formulas.rays(np, n, r[rows], c)]
        flat = [each.reshape(-1) for each in state]
        out.flat = formulas.thinned(step, flat, (8, 4, 4, 8, 8, 16, 16), np.flatnonzero)

    return by_blocks(pool, start.shape, fill)


def mandelbrot(pool, n):
    r, c = formulas.grid(np, n)

    def step(inside, x, y, *k):
        inside, going, x, y = formulas.orbit(np, 1, inside, x, y, *k)
        return going, inside, x, y, *k

    def fill(rows, out):
        k = [each.reshape(-1) for each in formulas.plane(np, n, r[rows], c)]
        with np.errstate(over="ignore", invalid="ignore"):
            state = [np.ones_like(k[0]), *k, *k]
            out.flat = formulas.thinned(step, state, (3, 4, 8, 16, 224), np.flatnonzero)

    return by_blocks(pool, (n, n), fill)


FUNCTIONS = {
    each.__name__: each
    for each in (
        *(dense, ewchain, reduce, scan, softmax, layernorm, rmsnorm, attention),
        *(nbody, stencil, warp2d, raymarch, mandelbrot),
    )
} | {"matmul": lambda pool, n, a, b: a @ b}


def peer(threads):
    threadpool_limits(threads)
    pool = ThreadPoolExecutor(threads)
    return Peer(
        Meta("numpy", "cpu", f"NumPy {np.__version__}, threads: {threads}"),
        lambda workload: partial(FUNCTIONS[workload.name], pool, workload.sizes["N"]),
        put=lambda x: x,
    )


if __name__ == "__main__":
    script({"numpy": peer})
