"""Rounding a matrix so that later elements make up for the errors of earlier ones.

Write H = U D Uᵀ and G = V E Vᵀ, with U and V unit upper triangular. The cost tr(G Δ H Δᵀ) is then
Σ Eᵢ Dⱼ Zᵢⱼ², where Z = Vᵀ Δ U. Zᵢⱼ is Δᵢⱼ plus errors of earlier rows and columns, so each element
is rounded to make its own Zᵢⱼ least. A group of a row tries each of its candidate scales in this
way, and keeps the one that costs the least.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from cython_kernels.feedback import CANDIDATES, round_group
from presk.analysis.compress.curvature import Curvature
from presk.analysis.compress.model import Reals

# Added to the diagonals, relative to their means. It keeps the rounding from fitting the samples.
INPUT_DAMPING, OUTPUT_DAMPING = 0.25, 0.6
# In H's mean, no element counts as more than so many medians, unless too little is then left.
OUTLIER, LEAST_TYPICAL = 10, 0.004


class Grid(Protocol):
    """The values scale · level + offset, with one scale and offset for each group of a row."""

    @property
    def group(self) -> int:
        """The inputs in a group, at most 256. The last group may be shorter."""

    @property
    def levels(self) -> NDArray[Any]:
        """Increasing whole numbers that `int8` holds."""

    def candidates(self, number: int, weights: Reals) -> tuple[Reals, Reals | None]:
        """The scales [outputs, at most 16] to try for this group's weights, and any offsets."""


@dataclass(frozen=True, eq=False)
class Rounded:
    # The level of each element, [outputs, inputs].
    integers: NDArray[np.int8]
    # These three are [outputs, groups]. `choices` has the numbers of the candidates that won.
    choices: NDArray[np.uint8]
    scales: Reals
    offsets: Reals
    # tr(G Δ H Δᵀ), with the damping.
    cost: float


def normalized(curvature: Curvature) -> tuple[Reals, Reals, float]:
    """H and G's blocks, with a mean of 1 on their diagonals, and the product of their divisors."""
    inputs, outputs, unit = curvature.input_moments(), curvature.output_blocks(), 1.0
    for moments in inputs, outputs:
        unit *= (mean := float(np.einsum("...ii->...i", moments).mean(dtype=np.float64)))
        moments /= max(mean, float(np.finfo(np.float32).tiny))
    return inputs, outputs, unit


def damped(curvature: Curvature) -> tuple[Reals, Reals, float]:
    inputs, outputs, unit = normalized(curvature)
    # A few inputs can be so large that a share of the mean would drown all the others.
    activity = np.einsum("ii->i", inputs)
    typical = np.minimum(activity, OUTLIER * np.median(activity)).mean()
    activity += INPUT_DAMPING * max(typical, LEAST_TYPICAL)
    np.einsum("kii->ki", outputs)[...] += OUTPUT_DAMPING
    return inputs, outputs, unit


def rounded(weights: Reals, curvature: Curvature, grid: Grid) -> Rounded:
    """`weights` is [outputs, inputs]."""
    return fed_back(weights, *damped(curvature), grid)


def fed_back(weights: Reals, inputs: Reals, outputs: Reals, unit: float, grid: Grid) -> Rounded:
    """`rounded`, with what `damped` gives."""
    (rows, columns), size = weights.shape, grid.group
    groups = _groups(np.diag(inputs), size)
    order = np.concatenate(list(groups.values()))
    across, costs = _factors(inputs[np.ix_(order, order)])

    # Within each block too, the outputs that matter the most come first.
    block, diagonal = outputs.shape[-1], np.einsum("kii->ki", outputs).copy()
    diagonal.ravel()[rows:] = -1
    within = np.argsort(-diagonal, axis=1, kind="stable")
    blocks = np.arange(len(outputs))[:, None]
    upper, row_costs = _factors(outputs[blocks[..., None], within[..., None], within[:, None]])
    down = np.ascontiguousarray(upper.transpose(0, 2, 1)).reshape(-1, block)[:rows]
    ranking = (blocks * block + within).ravel()[:rows]
    back = np.argsort(ranking)

    levels = np.asarray(grid.levels, np.float32)
    integers, errors = np.empty((rows, columns), np.int8), np.empty((rows, columns), np.float32)
    choices = np.empty((rows, len(groups)), np.uint8)
    scales, offsets = np.zeros((2, rows, len(groups)), np.float32)
    start, cost, every = 0, 0.0, np.arange(rows)
    for number, members in groups.items():
        own, span = slice(start, start + len(members)), slice(number * size, (number + 1) * size)
        unsorted = np.argsort(members)
        original = weights[ranking, span].take(members - span.start, axis=1)
        wanted = original + errors[:, :start] @ across[:start, own]
        tried, shifts = grid.candidates(number, wanted.take(unsorted, axis=1)[back])
        shifts = np.zeros_like(tried) if shifts is None else shifts
        repeated = np.arange(CANDIDATES) % tried.shape[1]
        padded = (x.astype(np.float32)[ranking].take(repeated, axis=1) for x in (tried, shifts))
        chosen, choice, errors[:, own], losses = round_group(
            original, wanted, across[own, own].copy(), costs[own], down, levels, *padded
        )
        integers[ranking, span] = chosen.take(unsorted, axis=1)
        choices[:, number] = choice = choice[back]
        scales[:, number], offsets[:, number] = tried[every, choice], shifts[every, choice]
        start, cost = own.stop, cost + float(losses @ row_costs.ravel()[:rows])
    return Rounded(integers, choices, scales, offsets, cost * unit)


def _groups(activity: Reals, size: int) -> dict[int, NDArray[np.intp]]:
    """The inputs of each group. The most active come first, while many can make up for them."""
    groups = np.split(np.arange(len(activity)), range(size, len(activity), size))
    numbers = np.argsort([-activity[members].mean() for members in groups], kind="stable")
    return {int(k): groups[k][np.argsort(-activity[groups[k]], kind="stable")] for k in numbers}


def _factors(moments: Reals) -> tuple[Reals, Reals]:
    """U and D of U D Uᵀ, which is Cholesky's factorization from the last row up."""
    root = np.linalg.cholesky(moments[..., ::-1, ::-1])[..., ::-1, ::-1]
    diagonal = np.einsum("...ii->...i", root)
    return np.ascontiguousarray(root / diagonal[..., None, :]), np.ascontiguousarray(diagonal**2)
