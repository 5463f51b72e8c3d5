"""The curvature of every matrix, summed over the examples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from presk.analysis.compress.curvature import Curvature
from presk.analysis.compress.model import Example
from presk.analysis.compress.observing import Layout, Observer, Place
from presk.analysis.compress.saved import Saved
from presk.data.listeners import Progress, ignore
from presk.data.room import require_bytes
from presk.diag import PreskError


@dataclass(frozen=True)
class Calibration:
    curvatures: Mapping[Place, Curvature]
    # Over which the measure is a mean. A cost divided by them predicts the measure.
    rows: int


def places_of(layouts: Mapping[str, Layout]) -> list[Place]:
    return [Place(path, layer) for path, layout in layouts.items() for layer in layout.layers]


def calibrate(
    observer: Observer,
    examples: Sequence[Example],
    saved: Saved | None = None,
    progress: Progress = ignore,
) -> Calibration:
    saved, layouts = saved or Saved(), observer.layouts
    curvatures = {
        place: Curvature.empty(layouts[place.path].outputs, layouts[place.path].inputs)
        for place in places_of(layouts)
    }
    done = np.zeros((), int)
    state = [done, *(x for curvature in curvatures.values() for x in curvature.arrays)]
    advice = "use a machine with more memory"
    require_bytes(sum(x.nbytes for x in state), "the moments of the matrices' inputs", advice)
    saved.restore("curvature", state)
    for number in range(int(done), len(examples)):
        with np.errstate(all="ignore"):
            _add(observer, examples[number], number, curvatures)
        done[...] = number + 1
        saved.checkpoint("curvature", state, is_last=number + 1 == len(examples))
        progress((number + 1) / len(examples))
    return Calibration(curvatures, sum(map(observer.rows, examples)))


def _add(
    observer: Observer, example: Example, number: int, curvatures: Mapping[Place, Curvature]
) -> None:
    for place, seen in observer.observe(example, seed=number):
        curvatures[place].add(seen)
        if not np.isfinite(curvatures[place].moments).all():
            message = f"on sample {number}, the inputs of `{place}` or their effects are not finite"
            raise PreskError(None, message, help="look for NaN in the samples and the parameters")
