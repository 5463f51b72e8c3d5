"""What a budget limits: the largest gap of a result, or a loss of its predictions.

The solver's estimates are linear in the roundings. For a loss they estimate √KL, since to second
order a change d of a row's logits costs ½ dᵀ(diag p − p pᵀ) d.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from presk.analysis.precision.case import Case, gap
from presk.analysis.precision.tape import Array
from presk.analysis.quality.measures import Quality
from presk.analysis.quality.rows import compare
from presk.diag import PreskError
from presk.diag.spelling import option

LossName = Literal["kl", "perplexity", "changed"]
LOSSES: tuple[LossName, ...] = get_args(LossName)

# The share of changed tokens is about this times √KL. It only steers which candidates are measured.
_CHANGED_PER_ROOT = 0.6


@dataclass(frozen=True)
class Yardstick:
    """Without a `loss`, it measures the largest gap."""

    loss: LossName | None = None

    def __call__(self, case: Case, realized: Sequence[Array], expected: Sequence[Array]) -> float:
        if self.loss is None:
            return gap(realized, expected)
        (ours,), (theirs,) = realized, expected
        quality = Quality((compare(ours, theirs),))
        if self.loss != "perplexity":
            return quality.kl.value if self.loss == "kl" else quality.changed.value
        rise = Quality((compare(ours[..., :-1, :], theirs[..., :-1, :], _following(case)),)).rise
        assert rise is not None
        # Luck can lower a short text's perplexity. On the reference's own texts it rises by e^KL.
        return max(rise.value, quality.kl.through(np.expm1, np.exp).value)

    def linear(self, size: float) -> float:
        """A budget or a measurement in the units of the estimates."""
        if self.loss is None:
            return size
        if self.loss == "changed":
            return size / _CHANGED_PER_ROOT
        return math.sqrt(size if self.loss == "kl" else math.log1p(size))

    def check(self, case: Case, expected: Sequence[Array]) -> None:
        if self.loss is None:
            return
        entry, shape = case.pipeline.entry, expected[0].shape
        if not shape or shape[-1] < 2 or not expected[0].size:
            message = (
                f"{option(self.loss)} needs logits, and `{entry.name}` returns `{entry.result}`"
            )
            raise PreskError(None, message)
        text = np.asarray(case.args[-1]) if isinstance(case.args[-1], np.ndarray) else np.zeros(())
        is_text = text.dtype.kind in "iu" and text.shape == shape[:-1] and shape[-2] > 1
        if self.loss == "perplexity" and not is_text:
            message = f"{option('perplexity')} needs a text as the last argument of `{entry.name}`"
            advice = f"{option('kl')} needs only logits"
            raise PreskError(None, f"{message}, with logits for each of its tokens", help=advice)


LARGEST_GAP = Yardstick()


def _following(case: Case) -> Array:
    return np.asarray(case.args[-1])[..., 1:]
