"""Dynamic loss scaling: the backward pass starts from a power of two, which is divided out later.

So cotangents too small for `f16` survive. The standalone trainer's `update.c` has the same rule.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from presk.diag import Code, PreskError
from presk.diag.spelling import option
from presk.diag.text import brief
from presk.lowering.realize.realization import Realization
from presk.running.call.numbers import as_float, natural
from presk.types.formats import Format

COLUMN = "loss_scale"
# The name of a `Scaler` among the tensors of a state.
KEPT = "loss_scale:state"
LEAST, MOST = 2.0**-24, 2.0**64
# A state holds the count of good steps as an `f32`.
LONGEST_WAIT = 1 << 24


class Scaler(NamedTuple):
    """Where a run stands between two steps."""

    scale: float
    # The updates since the scale last changed.
    good: int = 0
    # The steps that have made no update.
    skipped: int = 0

    def skips(self, loss: float, norm: float) -> bool:
        """Whether a smaller scale may mend this step. The loss does not depend on it."""
        return math.isfinite(loss) and not math.isfinite(norm) and self.scale > LEAST

    def after_skip(self) -> Scaler:
        return Scaler(self.scale / 2, 0, self.skipped + 1)

    def after_update(self, every: int) -> Scaler:
        if self.good + 1 < every:
            return self._replace(good=self.good + 1)
        return Scaler(min(2 * self.scale, MOST), 0, self.skipped)


@dataclass(frozen=True)
class LossScale:
    """It doubles after `every` so many updates in a row. The defaults are those of PyTorch."""

    first: float = 65536.0
    every: int = 2000


def loss_scale_of(
    stated: float | bool | None, every: int | None, realization: Realization, weights: Format
) -> LossScale | None:
    """Unless a caller says otherwise, a run has one if its products can lose small cotangents."""
    if stated is None:
        stated = _has_short_range(realization) and not weights.is_narrow
    first = LossScale.first if stated is True else 0.0 if stated is False else as_float(stated)
    if first == 0:
        if every is not None:
            raise PreskError(None, f"{option('loss_scale_every')} needs {option('loss_scale')}")
        return None
    if first is None or not LEAST <= first <= MOST or math.frexp(first)[0] != 0.5:
        message = f"{option('loss_scale')} is a power of two from 2^-24 to 2^64, or 0 for none"
        raise PreskError(None, f"{message}, not {brief(stated)}")
    if weights.is_narrow:
        message = f"a scaled loss saves small gradients, which an update in {weights} loses again"
        advice = 'add `"functions": {"optimizer.step": "f32"}` to the realization'
        raise PreskError(Code.E7001, message, help=advice)
    if every is None:
        return LossScale(first)
    return LossScale(first, natural(every, option("loss_scale_every"), 1, LONGEST_WAIT))


def _has_short_range(realization: Realization) -> bool:
    every = (x for own in realization.all_products for x in (own, own.batched) if x)
    formats = (
        format for products in every for format in (products.of("cotangent"), products.output)
    )
    return any(
        isinstance(x, Format) and x.exponent_bits < Format.F32.exponent_bits for x in formats
    )
