"""Tuning the scales, with the integers fixed, by the gradient of the measure itself.

The feedback takes one matrix at a time. This also sees what the errors of many do together.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from presk.analysis.compress.encoding import as_scales, noise
from presk.analysis.compress.model import Example, Model, Params, Reals
from presk.analysis.compress.observing import Layout, Place
from presk.analysis.compress.rounding import Matrices, expanded
from presk.analysis.compress.saved import Saved, digest
from presk.data.compressed import Matrix, rotated
from presk.data.listeners import Progress

# Adam's first step in the logarithm of a 4-bit scale. Other widths' follow their errors.
RATE = 6e-4
DECAYS = 0.8, 0.95


def tuned(
    model: Model,
    params: Params,
    layouts: Mapping[str, Layout],
    matrices: Matrices,
    examples: Sequence[Example],
    steps: int,
    saved: Saved,
    progress: Progress,
) -> dict[Place, Matrix]:
    """Each step takes one example, and the rate falls to zero."""
    # For each matrix: the logarithm of each scale's factor, and Adam's two moments.
    states = {place: np.zeros((3, *x.scales.shape), np.float32) for place, x in matrices.items()}
    done, dense, differentiate = np.zeros((), int), None, model.differentiator()
    name = f"scales-{digest([steps, *(matrix.scheme.bits for matrix in matrices.values())])}"
    saved.restore(name, [done, *states.values()])

    def current() -> dict[Place, Matrix]:
        return {
            place: replace(x, scales=as_scales(x.scales * np.exp(states[place][0])))
            for place, x in matrices.items()
        }

    for step in range(int(done), steps):
        example, now = examples[step * max(1, len(examples) // steps) % len(examples)], current()
        dense = expanded(params, layouts, now, dense)
        gradient = differentiate(dense, example, model.results(params, example))
        for place, matrix in now.items():
            own = layouts[place.path].matrix(gradient[place.path], place.layer)
            rate = RATE * (noise(matrix.scheme.bits) / noise(4)) ** 0.5 * (1 - step / steps)
            _adam(states[place], _slopes(matrix, own), step + 1, rate)
        del gradient, own
        done[...] = step + 1
        saved.checkpoint(name, [done, *states.values()], is_last=step + 1 == steps)
        progress((step + 1) / steps)
    return current()


def _slopes(matrix: Matrix, gradient: Reals) -> Reals:
    """In the logarithms of the scales, from the gradient in the matrix's elements."""
    assert matrix.gains is not None
    terms = rotated(gradient * matrix.gains.astype(np.float32), matrix.scheme.rotation)
    terms *= matrix.integers
    starts = range(0, terms.shape[1], matrix.scheme.group)
    slopes = np.add.reduceat(terms, starts, axis=1) * matrix.scales
    return np.nan_to_num(slopes, posinf=0, neginf=0).astype(np.float32)


def _adam(state: Reals, slopes: Reals, step: int, rate: float) -> None:
    value, first, second = state
    first += (1 - DECAYS[0]) * (slopes - first)
    second += (1 - DECAYS[1]) * (slopes**2 - second)
    spread = np.sqrt(second / (1 - DECAYS[1] ** step))
    # Without the mean, a row that the examples hardly use would move as far as any other.
    spread += spread.mean() + np.finfo(np.float32).tiny
    value -= rate / (1 - DECAYS[0] ** step) * first / spread
