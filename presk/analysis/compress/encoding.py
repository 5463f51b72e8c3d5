"""One matrix at one width: its gains, its rotation, and the scales that each group tries."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from presk.analysis.compress.curvature import Curvature
from presk.analysis.compress.feedback import damped, fed_back
from presk.analysis.compress.model import Reals
from presk.data.compressed import Matrix, Scheme, rotated

# The weights that share a scale, which are also the most that a rotation mixes.
GROUP = 64
# For each width, the least and the largest scale tried, relative to the one that clips nothing.
_TRIED = {
    2: (0.6, 1.0),
    3: (0.8, 1.08),
    4: (0.9, 1.08),
    5: (0.95, 1.07),
    6: (0.97, 1.04),
    7: (0.985, 1.03),
    8: (0.99, 1.02),
}
WIDTHS = tuple(_TRIED)
_F16 = np.finfo(np.float16)


def scheme_of(bits: int, inputs: int) -> Scheme:
    return Scheme(bits, GROUP, math.gcd(GROUP, inputs), gains=True)


def encoded(weights: Reals, curvature: Curvature, bits: int) -> tuple[Matrix, float]:
    """The matrix, and the cost that the curvature predicts for its error."""
    scheme, (inputs, outputs, unit) = scheme_of(bits, weights.shape[1]), damped(curvature)
    gains = _gains(weights, np.einsum("kii->ki", outputs).ravel()[: len(weights)])
    wide, run = gains.astype(np.float32), scheme.rotation
    inputs *= wide
    inputs *= wide[:, None]
    turned = rotated(rotated(inputs, run).T, run)
    result = fed_back(rotated(weights / wide, run), turned, outputs, unit, _Scales(scheme))
    return Matrix(scheme, result.integers, result.scales.astype(np.float16), gains), result.cost


@cache
def noise(bits: int) -> float:
    """The cost of a width on normal draws. Only its ratios to the others' mean anything."""
    weights = np.random.default_rng(0).standard_normal((256, GROUP), np.float32)
    even = np.eye(GROUP, dtype=np.float32), np.ones((len(weights), 1, 1), np.float32)
    return fed_back(weights, *even, 1.0, _Scales(scheme_of(bits, GROUP))).cost


def as_scales(values: NDArray[np.floating]) -> NDArray[np.float16]:
    return np.asarray(np.clip(values, -_F16.max, _F16.max), np.float16)


def _gains(weights: Reals, importance: Reals) -> NDArray[np.float16]:
    """They even out the columns, and have random signs, so that a rotation gives normal draws.

    They also take half of the weights' magnitude, which keeps the scales within f16's range.
    """
    squares = np.einsum("i,ij,ij->j", importance, weights, weights).astype(np.float64)
    mean = squares.mean() or 1.0
    relative = np.sqrt(np.maximum(squares / mean, 0.01))
    common = (mean / importance.sum()) ** 0.25 / 4
    signs = np.random.default_rng(0).choice([-1, 1], len(squares))
    return as_scales(signs * np.maximum(relative * common, _F16.tiny))


@dataclass(frozen=True)
class _Scales:
    """The grid of a scheme. Its levels are lopsided, so both signs of a scale are tried."""

    scheme: Scheme

    @property
    def group(self) -> int:
        return self.scheme.group

    @property
    def levels(self) -> NDArray[np.int8]:
        return self.scheme.levels

    def candidates(self, number: int, weights: Reals) -> tuple[Reals, None]:
        (low, high), top, bottom = map(float, self.levels[[0, -1]]), weights.max(1), weights.min(1)
        fitting = np.maximum(top / high, bottom / low), np.minimum(top / low, bottom / high)
        factors = np.linspace(*_TRIED[self.scheme.bits], 8, dtype=np.float32)
        tried = np.hstack([np.outer(scale, factors) for scale in fitting])
        return as_scales(tried).astype(np.float32), None
