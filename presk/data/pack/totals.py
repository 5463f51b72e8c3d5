"""The rows of a table that sum up others, known by their values."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from presk.data.dataset import Block

Matrix = NDArray[np.float64]

# A table shows rounded numbers: a sum may be off by this part of itself, a mean of the spread.
_SUM_SLACK, _MEAN_SLACK = 2e-3, 1e-2
# The last places that figures are rounded to, and the rows that show which one a column has.
_PLACES, _SHOWING = 10.0 ** np.arange(-6, 10), 100


def summary_rows(blocks: Sequence[Block], *, has_labels: bool) -> list[int]:
    """Subtotals, and totals or means at either end. With labels, less evidence will do."""
    parts = [[leaf.reshape(len(leaf), leaf[0].size) for leaf in block] for block in blocks]
    values = np.block(parts).astype(np.float64, copy=False)
    with np.errstate(all="ignore"):
        units = _units(values[-_SHOWING:]) * has_labels
        subtotals = _subtotals(values, units) if has_labels else []
        rest = np.delete(np.arange(len(values)), subtotals)
        values = values[rest] if subtotals else values
        for ends in (slice(-2, None), slice(-1, None), slice(1)):
            others = values[1:] if ends.stop else values[: ends.start]
            if all(_sums_up(row, others, units, has_labels) for row in values[ends]):
                return sorted([*subtotals, *rest[ends].tolist()])
    return subtotals


def _units(values: Matrix) -> Matrix:
    """The last place that each column shows, or 0."""
    units = np.zeros(values.shape[1])
    for place in _PLACES:
        whole = np.round(values / place)
        units[(abs(values - whole * place) <= 1e-12 * abs(values)).all(0)] = place
    return units


def _rounding(count: int, units: Matrix, total: Matrix) -> Matrix:
    """How far rounding can part `count` figures from their total. Few of them must come closer."""
    return np.minimum((count + 1) / 2 * units, min(0.25, 0.05 * (count - 1)) * abs(total))


def _is_sum(row: Matrix, others: Matrix, units: Matrix) -> NDArray[np.bool_]:
    sums = others.sum(0)
    is_rounded = (sums != np.round(sums)) | (row != np.round(row))
    # Where terms cancel, a sum comes near any one of them by chance.
    is_largest = abs(row) > np.maximum(others.max(0), -others.min(0))
    slack = _SUM_SLACK * abs(row) * is_rounded + _rounding(len(others), units, row) * is_largest
    return np.where(row == 0, False, abs(row - sums) <= slack)


def _sums_up(row: Matrix, others: Matrix, units: Matrix, has_labels: bool) -> bool:
    if len(others) < 2:
        return False
    is_sum = _is_sum(row, others, units) & (np.count_nonzero(others, axis=0) > 1)
    if len(others) == 2 and not has_labels:
        # So few rows prove little, and 1, 2, 3 is only a count.
        is_whole_row = is_sum.any() and (is_sum | (row == others.sum(0))).all()
        return bool(is_whole_row and (others[1] != 2 * others[0]).any())
    varies = (spread := np.ptp(others, axis=0) / 4) > 0
    # A mean of whole numbers is shown with a few decimals.
    halves = units / 2 * (units < _units(others[-_SHOWING:]))
    is_mean = abs(row - others.mean(0)) <= np.maximum(_MEAN_SLACK * spread, halves)
    # A mean of a few whole numbers is often one of the next.
    is_telling = has_labels or (varies.sum() > 1 and (row != np.round(row)).any())
    # A labelled row may add up the amounts and average the rates.
    is_summary = is_mean | (is_sum & has_labels & is_mean[varies].any())
    if is_telling and varies.any() and is_summary[varies].all() and (row != others).any(1).all():
        return True
    # A column of years or of rates is not summed.
    return bool(2 * is_sum.sum() + (len(others) > 7 and is_sum.any()) > np.count_nonzero(row))


def _subtotals(values: Matrix, units: Matrix) -> list[int]:
    """Each sums the rows since the last. Sums across the columns find the rows worth comparing."""
    lengths, start, total = {}, 0, 0.0
    sizes, unit = abs(values).sum(1).tolist(), float(units.sum())
    for row, across in enumerate(values.sum(1).tolist()):
        rounding = min((row - start + 1) / 2 * unit, 0.25 * sizes[row])
        if row > start and abs(across - total) < _SUM_SLACK * sizes[row] + rounding:
            terms = values[start:row]
            if (_is_sum(values[row], terms, units) | (values[row] == terms.sum(0))).all():
                lengths[row], start, total = row - start, row + 1, 0.0
                continue
        total += across
    # Repeated rows are no evidence, nor is one column unless its subtotals go on to the end.
    is_telling = max(lengths.values(), default=0) > 1 or len(values) == 2
    return list(lengths if is_telling and (values.shape[1] > 1 or start + 1 >= len(values)) else ())
