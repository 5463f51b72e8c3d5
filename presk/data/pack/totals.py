"""The rows of a table that sum up others, known by their values."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from presk.data.dataset import Block

Matrix = NDArray[np.float64]

# A table shows rounded numbers: a sum may be off by this part of itself, a mean of the spread.
_SUM_SLACK, _MEAN_SLACK = 2e-3, 1e-2


def summary_rows(blocks: Sequence[Block], *, has_labels: bool) -> list[int]:
    """Subtotals, and totals or means at either end. With labels, less evidence will do."""
    parts = [[leaf.reshape(len(leaf), leaf[0].size) for leaf in block] for block in blocks]
    values = np.block(parts).astype(np.float64, copy=False)
    with np.errstate(all="ignore"):
        subtotals = _subtotals(values) if has_labels else []
        rest = np.delete(np.arange(len(values)), subtotals)
        values = values[rest] if subtotals else values
        for ends in (slice(-2, None), slice(-1, None), slice(1)):
            others = values[1:] if ends.stop else values[: ends.start]
            if all(_sums_up(row, others, has_labels) for row in values[ends]):
                return sorted([*subtotals, *rest[ends].tolist()])
    return subtotals


def _is_sum(values: Matrix, sums: Matrix) -> NDArray[np.bool_]:
    is_rounded = (sums != np.round(sums)) | (values != np.round(values))
    is_near: NDArray[np.bool_] = abs(values - sums) <= _SUM_SLACK * abs(values) * is_rounded
    return np.where(values == 0, False, is_near)


def _sums_up(row: Matrix, others: Matrix, has_labels: bool) -> bool:
    if len(others) < 2:
        return False
    sums = others.sum(0)
    is_sum = _is_sum(row, sums) & (np.count_nonzero(others, axis=0) > 1)
    if len(others) == 2 and not has_labels:
        # So few rows prove little, and 1, 2, 3 is only a count.
        is_whole_row = is_sum.any() and (is_sum | (row == sums)).all()
        return bool(is_whole_row and (others[1] != 2 * others[0]).any())
    varies = (spread := np.ptp(others, axis=0) / 4) > 0
    is_mean = abs(row - others.mean(0)) <= _MEAN_SLACK * spread
    # A mean of a few whole numbers is often one of the next.
    is_telling = has_labels or (varies.sum() > 1 and (row != np.round(row)).any())
    if is_telling and varies.any() and is_mean[varies].all() and (row != others).any(1).all():
        return True
    # A column of years or of rates is not summed.
    return bool(2 * is_sum.sum() + (len(others) > 7 and is_sum.any()) > np.count_nonzero(row))


def _subtotals(values: Matrix) -> list[int]:
    """Each sums the rows since the last. Sums across the columns find the rows worth comparing."""
    lengths, start, total = {}, 0, 0.0
    slacks = (_SUM_SLACK * abs(values).sum(1)).tolist()
    for row, across in enumerate(values.sum(1).tolist()):
        if abs(across - total) < slacks[row]:
            sums = values[start:row].sum(0)
            if (_is_sum(values[row], sums) | (values[row] == sums)).all():
                lengths[row], start, total = row - start, row + 1, 0.0
                continue
        total += across
    # Repeated rows are no evidence, nor is one column unless its subtotals go on to the end.
    is_telling = max(lengths.values(), default=0) > 1 or len(values) == 2
    return list(lengths if is_telling and (values.shape[1] > 1 or start + 1 >= len(values)) else ())
