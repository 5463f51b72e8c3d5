"""The error feedback on the grids of llama.cpp's block types."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from presk.analysis.compress.curvature import Curvature
from presk.analysis.compress.feedback import fed_back, rounded
from presk.analysis.compress.model import Reals
from presk.analysis.compress.observing import Place

if TYPE_CHECKING:
    from presk.interop.export.gguf.grids import BlockGrid
    from presk.interop.export.gguf.tensors import Tensor


def on_blocks(
    curvatures: Mapping[Place, Curvature], tensor: Tensor, weights: Reals, grid: BlockGrid
) -> tuple[NDArray[Any], Reals, Reals]:
    """Without a curvature, each group takes the candidate that is nearest to it."""
    if curvature := tensor.source and curvatures.get(Place(*tensor.source)):
        result = rounded(weights, curvature, grid)
    else:
        outputs, inputs = weights.shape
        even = np.eye(inputs, dtype=np.float32), np.ones((outputs, 1, 1), np.float32)
        result = fed_back(weights, *even, 1.0, grid)
    return result.integers, result.scales, result.offsets
