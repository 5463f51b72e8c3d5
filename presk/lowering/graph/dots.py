"""Which contractions the realization's `activations` turn into products of integers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from presk.lowering.graph.graph import Node
from presk.lowering.graph.indexing import combine
from presk.lowering.graph.operations import Input

# A block of rounded rows must fit a worker's memory.
DEEPEST = 1 << 16


def weights_last(factors: Sequence[Node], kept: int) -> list[Node] | None:
    """The activations and then the compressed matrix, if just one factor is such a matrix."""
    left, right = (_sums_its_depth(x, kept) for x in factors)
    return None if left == right else list(factors if right else reversed(factors))


def _sums_its_depth(factor: Node, kept: int) -> bool:
    """Whether the summed axes run once through a compressed leaf's depth, and move nothing else."""
    op = factor.base.op
    if not (isinstance(op, Input) and op.compression):
        return False
    axes, shape = op.compression.axes, op.compression.shape
    others = (x for axis, x in enumerate(factor.index) if axis not in axes.contracted)
    summed = {k for k in range(kept, len(factor.shape)) if factor.shape[k] != 1}
    if not axes.is_plain(len(shape)) or any(k in summed for x in others for k, _ in x.steps):
        return False
    lengths = [shape[axis] for axis in axes.contracted]
    strides = (math.prod(lengths[k + 1 :]) for k in range(len(lengths)))
    place = combine(list(zip(strides, (factor.index[x] for x in axes.contracted), strict=True)))
    steps = {step: k for k, step in place.steps if factor.shape[k] != 1}
    covered, depth, taken = 1, math.prod(lengths), set()
    while covered in steps and isinstance(length := factor.shape[steps[covered]], int):
        taken.add(steps.pop(covered))
        covered *= length
    return place.start == 0 and not steps and taken == summed and 1 < covered == depth <= DEEPEST
