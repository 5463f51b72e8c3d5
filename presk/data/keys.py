"""Keys, and what is drawn from them. A key is 32 bytes, and there is no hidden generator."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from cython_kernels import elementary, random
from presk.diag import PreskError

_WORD = 2**64
LEAST_UNIFORM = 2.0**-53  # But for 0.


def expand(seed: int) -> bytes:
    """32 bytes from a 64-bit seed: eight outputs of a permuted congruential generator."""
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or not 0 <= seed < _WORD:
        raise PreskError(None, f"a seed is an integer from 0 to 2^64 − 1, not {seed!r}")
    state = int(seed)
    out = b""
    for _ in range(8):
        state = (state * 6364136223846793005 + 11634580027462260723) % _WORD
        mixed = (((state >> 18) ^ state) >> 27) % 2**32
        turn = state >> 59
        out += ((mixed >> turn | mixed << (32 - turn)) % 2**32).to_bytes(4, "little")
    return out


def split(key: bytes, i: int) -> bytes:
    """The i-th key of a key's stream."""
    return random.split(key, i)


def seed_key(seed: int) -> bytes:
    """The key that `--seed` names."""
    return split(expand(seed), 0)


def child(key: bytes, t: int) -> bytes:
    """The key of step or token `t`."""
    head = int.from_bytes(key[:8], "little") ^ int(t)
    return split(head.to_bytes(8, "little") + key[8:], 0)


def uniform(key: bytes, n: int, first: int = 0) -> NDArray[np.float64]:
    """`n` draws from [0, 1), after the `first` ones."""
    out = np.empty(n)
    random.fill_uniform(key, first, out)
    return out


def normal(key: bytes, n: int) -> NDArray[np.float64]:
    """`n` standard normal draws."""
    out = np.empty(n)
    random.fill_normal(key, out)
    return out


def paired(key: bytes, n: int) -> NDArray[np.float64]:
    """`normal`, but a uniform draw of 0 is raised where that draws again, so none moves another."""
    sizes, turns = uniform(key, 2 * n).reshape(n, 2).T
    radii = np.sqrt(elementary.log(np.maximum(sizes, LEAST_UNIFORM)) * -2)
    return np.asarray(radii * elementary.cos(turns * (2 * np.pi)))


DISTRIBUTIONS: dict[str, Callable[[bytes, int], NDArray[np.float64]]] = {
    "uniform": uniform,
    "normal": normal,
    "paired": paired,
}


def shuffled(n: int, seed: int, epoch: int) -> NDArray[np.int64]:
    """The order of `n` samples in an epoch, counted from 1."""
    order = np.arange(n, dtype=np.int64)
    random.shuffle(split(expand(seed), epoch - 1), order)
    return order
