"""Two models' scores for one sample, compared row by row. A row is one prediction."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from presk.diag import PreskError

Vector = NDArray[np.float64]

# The scores that are widened to binary64 at a time, which then stay in the cache.
_CHUNK = 1 << 16


@dataclass(frozen=True, eq=False)
class Rows:
    """One number for each row. A row where the model gives a NaN has lost infinitely much."""

    # KL(reference ‖ model), in nats.
    kl: Vector
    # 1 where the two put another class first, and otherwise 0.
    changed: Vector
    # The squared distance of the scores, and the squared length of the reference's.
    squared_gap: Vector
    squared_size: Vector
    # −log of the probability of the true class, if that is known.
    surprise: Vector | None = None
    reference_surprise: Vector | None = None

    def __len__(self) -> int:
        return len(self.kl)


def compare(scores: ArrayLike, reference: ArrayLike, labels: ArrayLike | None = None) -> Rows:
    """The last axis holds the logits of the classes. `labels` has the true class of each row."""
    ours, theirs = np.atleast_1d(scores), np.atleast_1d(reference)
    if ours.shape != theirs.shape or not ours.size:
        shapes = f"{list(ours.shape)} and {list(theirs.shape)}"
        raise PreskError(None, f"results of the shapes {shapes} cannot be compared")
    classes = ours.shape[-1]
    ours, theirs = ours.reshape(-1, classes), theirs.reshape(-1, classes)
    true = np.zeros(len(ours), int) if labels is None else _labels(labels, *ours.shape)
    step = max(1, _CHUNK // classes)
    parts = (slice(start, start + step) for start in range(0, len(ours), step))
    with np.errstate(all="ignore"):
        columns = np.hstack([_compared(ours[part], theirs[part], true[part]) for part in parts])
    return Rows(*columns[: 4 if labels is None else 6])


def _labels(labels: ArrayLike, rows: int, classes: int) -> NDArray[Any]:
    true = np.ravel(labels)
    if true.dtype.kind not in "iu" or len(true) != rows:
        given = f"{len(true)} of the type {true.dtype}"
        raise PreskError(None, f"a result has {rows} rows and needs as many labels, not {given}")
    if len(outside := true[(true < 0) | (true >= classes)]):
        raise PreskError(None, f"the model scores {classes} classes, and none is {outside[0]}")
    return true


def _compared(scores: NDArray[Any], reference: NDArray[Any], true: NDArray[Any]) -> Vector:
    """The fields of `Rows`, stacked."""
    ours, theirs, rows = scores.astype(np.float64), reference.astype(np.float64), range(len(true))
    first, expected = ours.argmax(1), theirs.argmax(1)
    top, expected_top = ours[rows, first], theirs[rows, expected]
    if not np.isfinite(expected_top).all():
        raise PreskError(None, "the reference's scores are not finite, so nothing can be measured")
    weights = np.exp(theirs - expected_top[:, None])
    total = weights.sum(1)
    log_total = np.log(np.exp(ours - top[:, None]).sum(1)) + top
    expected_log_total = np.log(total) + expected_top
    surprises = log_total - ours[rows, true], expected_log_total - theirs[rows, true]
    gaps = theirs - ours
    if (masked := np.isneginf(theirs)).any():
        gaps[masked] = theirs[masked] = 0
    kl = np.maximum(np.vecdot(weights, gaps) / total + (log_total - expected_log_total), 0)
    changed = (first != expected) | np.isnan(top)
    columns = np.stack([kl, changed, np.vecdot(gaps, gaps), np.vecdot(theirs, theirs), *surprises])
    return np.where(np.isnan(columns), np.inf, columns)
