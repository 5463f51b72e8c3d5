"""From a row of logits to a token, with the bits that `sample` and `argmax` have in a program."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from cython_kernels import elementary
from presk.lowering.graph.elements import Array

_BLOCK = 128
# Sums of NumPy's exponentials in f32, by blocks, are within 5e-6 of the total from the true ones.
_MARGIN = 1e-5


@dataclass(frozen=True)
class Choosing:
    """The settings between the logits and the choice, which apply in the order of the fields."""

    suppress: tuple[int, ...] = ()
    suppress_first: tuple[int, ...] = ()
    repetition_penalty: float = 1
    top_k: int | None = None
    top_p: float = 1

    def lowered(self, logits: Array, text: Array, *, is_first: bool) -> Array:
        """With the tokens that are suppressed at −∞, and those of the text less likely."""
        masked = [*self.suppress, *self.suppress_first * is_first]
        if not masked and self.repetition_penalty == 1:
            return logits
        logits = logits.copy()
        logits[masked] = -np.inf
        if (penalty := self.repetition_penalty) != 1:
            seen = logits[text]
            with np.errstate(all="ignore"):
                logits[text] = np.where(seen < 0, seen * penalty, seen / penalty)
        return logits

    def choose(self, logits: Array, draw: float | None) -> int | None:
        """By a uniform draw, or else the likeliest. `None` if the logits have no finite maximum."""
        first = int(logits.argmax())  # Or else the first NaN.
        if not math.isfinite(top := logits[first]):
            return None
        if draw is None:
            later = logits[first + 1 :]
            is_tied = len(later) and later[later.argmax()] == top
            return int(np.flatnonzero(logits == top)[-1]) if is_tied else first
        if self.top_k is None and self.top_p == 1:
            quick = _estimated_pick(logits, top, draw)
            return _pick(exponentials(logits, top), draw) if quick is None else quick
        count = min(self.top_k or len(logits), len(logits))
        least = np.partition(logits, -count)[-count] if self.top_k else -np.inf
        tokens = np.flatnonzero((logits >= least) & (logits > -np.inf))
        terms = exponentials(logits[tokens], top)
        kept = _nucleus(terms, self.top_p) if self.top_p < 1 else slice(None)
        return int(tokens[kept][_pick(terms[kept], draw)])


def exponentials(logits: Array, top: float) -> Array:
    """The same on every machine, which NumPy's are not."""
    with np.errstate(over="ignore"):
        return np.asarray(elementary.exp(logits.astype(np.float64) - np.float64(top)))


def _nucleus(terms: Array, share: float) -> Array:
    """The fewest of the largest terms that have this share of the sum, and any equal to one."""
    total = terms.sum()
    # All the smaller ones together are less than the rest of the sum, so they need no sorting.
    large = np.sort(terms[terms >= (1 - share) * total / len(terms)])[::-1]
    last = min(int(np.searchsorted(np.cumsum(large), share * total)), len(large) - 1)
    return np.flatnonzero(terms >= large[last])


def _pick(terms: Array, draw: float) -> int:
    """As `presk_pick` of `kernel.h`."""
    passed = np.cumsum(terms / np.cumsum(terms)[-1])
    return min(int(np.searchsorted(passed, draw, side="right")), len(terms) - 1)


def _estimated_pick(logits: Array, top: float, draw: float) -> int | None:
    """`_pick`'s token, where the draw is so far from that token's ends that rough sums tell."""
    terms = np.zeros(-(-len(logits) // _BLOCK) * _BLOCK, logits.dtype)
    with np.errstate(all="ignore"):
        np.exp(logits - top, out=terms[: len(logits)])
    blocks = terms.reshape(-1, _BLOCK)
    ends = np.cumsum(blocks.sum(axis=1), dtype=np.float64)
    target, margin = draw * ends[-1], _MARGIN * ends[-1]
    block = min(int(np.searchsorted(ends, target)), len(ends) - 1)
    within = np.cumsum(blocks[block], dtype=np.float64) + (ends[block - 1] if block else 0)
    place = min(int(np.searchsorted(within, target)), _BLOCK - 1)
    is_clear = within[place] - blocks[block, place] + margin < target < within[place] - margin
    return block * _BLOCK + place if is_clear else None
