"""The error feedback on the grids of llama.cpp's block types."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from presk.analysis.compress.curvature import Curvature
from presk.analysis.compress.feedback import OUTLIER, fed_back, normalized
from presk.analysis.compress.model import Reals
from presk.analysis.compress.observing import Place

if TYPE_CHECKING:
    from presk.interop.export.gguf.grids import BlockGrid
    from presk.interop.export.gguf.tensors import Tensor

# Such a file travels, and meets texts unlike its calibration's. So more is added to the diagonals:
# this many times the median input's moment, and the mean output's.
INPUT_CAUTION, OUTPUT_CAUTION = 0.7, 1.0
# The median may be zero, so this share of a typical moment comes first, which is at least that
# share of the mean.
LEAST_CAUTION, LEAST_TYPICAL = 0.05, 0.02
# llama.cpp rounds a product's inputs to 8 bits, in blocks as long as the weights'. Where the
# largest moments of blocks of 256 pass those of 32 by 200 medians, that costs about what Q6_K
# gains over Q5_1. This is ten times as much, so that the case is clear.
DROWNING = 2000


def is_drowned(curvatures: Mapping[Place, Curvature], tensor: Tensor) -> bool:
    """Whether a few of its inputs are so large that blocks of 256 would lose the others."""
    curvature = tensor.source and curvatures.get(Place(*tensor.source))
    if not curvature or curvature.inputs % 256:
        return False
    activity = np.diag(curvature.input_moments())
    long, short = (activity.reshape(-1, size).max(1).mean() for size in (256, 32))
    return bool(long - short > DROWNING * np.median(activity))


def on_blocks(
    curvatures: Mapping[Place, Curvature], tensor: Tensor, weights: Reals, grid: BlockGrid
) -> tuple[NDArray[Any], Reals, Reals]:
    """Without a curvature, each group takes the candidate that is nearest to it."""
    if curvature := tensor.source and curvatures.get(Place(*tensor.source)):
        result = fed_back(weights, *_cautious(curvature), grid)
    else:
        outputs, inputs = weights.shape
        even = np.eye(inputs, dtype=np.float32), np.ones((outputs, 1, 1), np.float32)
        result = fed_back(weights, *even, 1.0, grid)
    return result.integers, result.scales, result.offsets


def _cautious(curvature: Curvature) -> tuple[Reals, Reals, float]:
    inputs, outputs, unit = normalized(curvature)
    activity = np.einsum("ii->i", inputs)
    typical = np.minimum(activity, OUTLIER * np.median(activity)).mean()
    activity += LEAST_CAUTION * max(typical, LEAST_TYPICAL)
    activity += INPUT_CAUTION * np.median(activity)
    np.einsum("kii->ki", outputs)[...] += OUTPUT_CAUTION
    return inputs, outputs, unit
