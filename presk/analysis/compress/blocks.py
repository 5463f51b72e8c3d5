"""The error feedback on the grids of llama.cpp's block types."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from presk.analysis.compress.curvature import Curvature
from presk.analysis.compress.feedback import fed_back, normalized
from presk.analysis.compress.model import Reals
from presk.analysis.compress.observing import Place

if TYPE_CHECKING:
    from presk.interop.export.gguf.grids import BlockGrid
    from presk.interop.export.gguf.tensors import Tensor

# Such a file travels, and meets texts unlike its calibration's. So more is added to the diagonals:
# this many times the median input's moment, and the mean output's.
INPUT_CAUTION, OUTPUT_CAUTION = 0.7, 1.0
# This share of the mean input's moment comes first, since the median may be zero.
LEAST_CAUTION = 0.05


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
    activity += LEAST_CAUTION
    activity += INPUT_CAUTION * np.median(activity)
    np.einsum("kii->ki", outputs)[...] += OUTPUT_CAUTION
    return inputs, outputs, unit
