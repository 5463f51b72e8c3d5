"""All the matrices of a model at the widths that are asked for, and what each one's error costs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from presk.analysis.compress.calibration import Calibration
from presk.analysis.compress.encoding import encoded, scheme_of
from presk.analysis.compress.model import Example, Params, Reals
from presk.analysis.compress.observing import Layout, LookedUp, Multiplied, Observer, Place
from presk.analysis.compress.saved import Saved, digest
from presk.data.compressed import Matrix
from presk.data.listeners import Progress

Matrices = Mapping[Place, Matrix]

# A few samples can miss an effect, so none counts as less than this share of the predicted one.
LEAST_EFFECT = 0.25


@dataclass(frozen=True)
class Rounder:
    """It remembers each matrix at the width that was last asked for."""

    params: Params
    layouts: Mapping[str, Layout]
    calibration: Calibration
    saved: Saved
    threads: int
    _last: dict[Place, tuple[Matrix, float]] = field(default_factory=dict)

    def at(self, widths: Mapping[Place, int], progress: Progress) -> dict[Place, Matrix]:
        sizes = {x: self.layouts[x.path].inputs * self.layouts[x.path].outputs for x in widths}
        matrices, done, pool = {}, 0, ThreadPoolExecutor(self.threads)
        # Each worker has a matrix of its own, so BLAS has one thread, whatever their number.
        with threadpool_limits(1):
            try:
                results = pool.map(self._rounded, widths, widths.values())
                for place, (matrix, cost) in zip(widths, results, strict=True):
                    matrices[place], self._last[place] = matrix, (matrix, cost)
                    done += sizes[place]
                    progress(done / sum(sizes.values()))
            finally:
                pool.shutdown(cancel_futures=True)
        return matrices

    def effects(
        self, observer: Observer, examples: Sequence[Example], progress: Progress
    ) -> dict[Place, float]:
        """What each of the last matrices alone adds to the measure, to second order.

        The errors are fitted to the calibration, so this is measured on other examples.
        """
        totals = dict.fromkeys(self._last, 0.0)
        for number, example in enumerate(examples):
            self._add_effects(totals, observer, example, number)
            progress((number + 1) / len(examples))
        rows, seen = sum(map(observer.rows, examples)), self.calibration.rows
        effects, largest = {}, dict.fromkeys(self.layouts, 0.0)
        for place, (_, cost) in self._last.items():
            effects[place] = float(np.fmax(totals[place] / rows, LEAST_EFFECT * cost / seen))
            largest[place.path] = max(largest[place.path], effects[place])
        # An expert that no sample chose may matter as much as any other.
        return {place: effect or largest[place.path] for place, effect in effects.items()}

    def _add_effects(
        self, totals: dict[Place, float], observer: Observer, example: Example, seed: int
    ) -> None:
        for place, seen in observer.observe(example, seed):
            error = self._last[place][0].dense()
            error -= self._original(place)
            totals[place] += _effect(error, seen)

    def _original(self, place: Place) -> Reals:
        return self.layouts[place.path].matrix(self.params[place.path], place.layer)

    def _rounded(self, place: Place, bits: int) -> tuple[Matrix, float]:
        if place in self._last and self._last[place][0].scheme.bits == bits:
            return self._last[place]
        name = f"matrix-{digest(place)}-{bits}"
        arrays: Any = self.saved.load(name)
        if arrays is not None:
            *parts, cost = arrays
            return Matrix(scheme_of(bits, self.layouts[place.path].inputs), *parts), float(cost)
        matrix, cost = encoded(self._original(place), self.calibration.curvatures[place], bits)
        self.saved.save(name, [matrix.integers, matrix.scales, matrix.gains, cost])
        return matrix, cost


def _effect(error: Reals, seen: Multiplied | LookedUp) -> float:
    if isinstance(seen, LookedUp):
        moves = np.bincount(seen.rows, np.vecdot(seen.cotangents, error[seen.rows]))
    else:
        moves = np.vecdot(seen.cotangents @ error, seen.inputs).astype(np.float64)
    return float(moves @ moves)


def expanded(
    params: Params, layouts: Mapping[str, Layout], matrices: Matrices, out: Params | None = None
) -> Params:
    """The parameters with the reals that the matrices denote. `out` is an earlier result."""
    out = out or {**params, **{path: np.empty(x.shape, np.float32) for path, x in layouts.items()}}
    for place, matrix in matrices.items():
        layouts[place.path].store(out[place.path], place.layer, matrix.dense())
    return out
