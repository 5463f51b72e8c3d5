"""How well predictions agree with measurements."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np


def spearman(first: Sequence[float], second: Sequence[float]) -> float:
    """The correlation of the ranks, ties taking their mean. It is 0 where it is undefined."""
    from scipy.stats import rankdata

    if len(set(first)) < 2 or len(set(second)) < 2:
        return 0.0
    return float(np.corrcoef(rankdata(first), rankdata(second))[0, 1])
