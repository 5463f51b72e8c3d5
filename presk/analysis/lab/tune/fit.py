"""Fits the layout model to samples, by least squares of the errors' logarithms.

The unknowns are the logarithms of the constants. A maximum hides the slope of every term but one,
so it is approached through p-norms of a growing exponent.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from presk.analysis.lab.bench.clock import median
from presk.analysis.lab.tune.model import BOUNDS, IN_CORE, Combine, Model, Norm, Rules, Sample
from presk.analysis.lab.tune.statistics import spearman
from presk.diag import PreskError

Reals = NDArray[np.float64]

# Where the unknowns stand. The rates of the groups follow, and then the tiles' factors.
_LAUNCH, _SPAWN, _START, _EXPONENT, _CHAIN, _BETAS, _GROUPS = 0, 1, 2, 3, 4, (5, 6, 7), 8
_ADDED = [_LAUNCH, _SPAWN, _START]
_SHARPENING = (3.0, 10.0, 100.0, 1e4)
_LARGEST_EXPONENT = 100.0
# What the samples leave open is settled by a slight pull on each unknown. A group's rates are
# pulled to near the highest that it shows, and a cache's to well above that, so that a calibration
# on few shapes does not blame a cache for what arithmetic explains.
_PULL, _GROUP_PULL, _CACHE_PULL = 1e-3, 0.05, 0.03
_GROUP_ROOM, _CACHE_ROOM = 1.5, 4.0
# A tile of one sum does little but wait, so the samples show nearly the rate of a chain. Without
# this limit, the fit of noisy samples may drop the term, and then misorders every k-block.
_CHAIN_ROOM = 1.3
# A tile's factor is pulled to 1, so that the rates still suit the kernels that have no tile.
_FACTOR_PULL = 0.2
# Larger errors count less than their squares, as a busy machine causes some.
_USUAL_ERROR = 0.05
_RATES = (math.log(1e-2), math.log(1e29))


def fit(
    samples: Sequence[Sample], rules: Rules, load_term: str = "group", combine: str = "pnorm"
) -> Model:
    if not samples:
        raise PreskError(None, "there are no samples to fit the layout model to")
    problem = _Problem(samples, load_term, is_sum=combine == "sum")
    x = problem.start
    for q in _SHARPENING[:1] if combine == "pnorm" else _SHARPENING:
        x = problem.solved(x, q)
    if combine == "pnorm":
        x = problem.solved(x, None)

    values = np.exp(x).tolist()
    # No sample may have reached a cache, which is then taken to be slower than the one before it.
    fastest = max(values[k] for k in problem.pi.values())
    for place, k in enumerate(_BETAS, IN_CORE):
        if not problem.amounts[:, place].any():
            values[k] = fastest if place == IN_CORE else max(values[k - 1] / _CACHE_ROOM, 1.0)
    forms: dict[str, Combine] = {"max": "max", "sum": "sum", "pnorm": Norm(values[_EXPONENT])}
    model = Model(
        launch=values[_LAUNCH],
        spawn=values[_SPAWN] if problem.added[:, _SPAWN].any() else 0.0,
        beta_l2=values[_BETAS[0]],
        beta_l3=values[_BETAS[1]],
        beta_mem=values[_BETAS[2]],
        pi={group: values[k] for group, k in problem.pi.items()},
        rho=None if load_term == "none" else {group: values[k] for group, k in problem.rho.items()},
        step=1 / values[_CHAIN] if problem.amounts[:, BOUNDS.index("chain")].any() else 0.0,
        start=values[_START] if problem.added[:, _START].any() else 0.0,
        factors={tile: values[k] for tile, k in problem.factors.items()},
        combine=forms[combine],
        rules=rules,
        u=0.0,
        spearman=0.0,
        samples=tuple(samples),
    )
    predicted, measured = model.predictions(samples), [sample.seconds for sample in samples]
    errors = [abs(x / y - 1) for x, y in zip(predicted, measured, strict=True)]
    return replace(model, u=median(errors), spearman=spearman(predicted, measured))


class _Problem:
    """`amounts` has a row for each sample, and `rates` says which unknown divides each."""

    def __init__(self, samples: Sequence[Sample], load_term: str, *, is_sum: bool) -> None:
        groups = sorted({sample.group for sample in samples})
        self.pi = {group: _GROUPS + k for k, group in enumerate(groups)}
        apart = load_term == "group"
        self.rho = {group: _GROUPS + len(groups) + k * apart for k, group in enumerate(groups)}
        self.parts = [slice(IN_CORE), slice(IN_CORE, None)] if is_sum else [slice(None)]
        self.seconds = np.array([sample.seconds for sample in samples])
        self.added = np.array([(1, x.cost.workers > 1, x.cost.tiles) for x in samples], float)
        loaded = load_term != "none"
        self.amounts = np.array([x.cost.amounts(load_term=loaded) for x in samples], float)
        own = [(self.pi[x.group], self.rho[x.group]) for x in samples]
        self.rates = np.array([(*rates, _CHAIN, *_BETAS) for rates in own])
        first, tiles = self.rates.max() + 1, sorted({x.cost.tile for x in samples if x.cost.tile})
        self.factors = {tile: int(first + k) for k, tile in enumerate(tiles)}
        # For each sample, a 1 at the factor of its tile.
        self.tiles = np.zeros((len(samples), first + len(tiles)))
        for row, sample in zip(self.tiles, samples, strict=True):
            if sample.cost.tile:
                row[self.factors[sample.cost.tile]] = 1

        highest = np.ones(first + len(tiles))
        np.maximum.at(highest, self.rates, self.amounts / self.seconds[:, None])
        self.low, self.high = (np.full(len(highest), limit) for limit in _RATES)
        self.start = np.minimum(np.log(highest), self.high - 1)
        for k in _ADDED:
            shortest = math.log((self.seconds / np.maximum(self.added[:, k], 1)).min())
            self.low[k], self.start[k] = shortest - 25, shortest - 2
            self.high[k] = math.log(self.seconds.max())
        self.high[_CHAIN] = self.start[_CHAIN] + math.log(_CHAIN_ROOM)
        self.high[first:] = -_RATES[0]
        self.low[_EXPONENT], self.high[_EXPONENT] = 0.0, math.log(_LARGEST_EXPONENT)
        self.start[_EXPONENT] = math.log(_SHARPENING[0])
        self.pulls, self.aims = np.full(len(highest), _PULL), self.start.copy()
        self.pulls[_GROUPS:], self.pulls[list(_BETAS)] = _GROUP_PULL, _CACHE_PULL
        self.pulls[first:] = _FACTOR_PULL
        self.aims[_GROUPS:first] += math.log(_GROUP_ROOM)
        self.aims[list(_BETAS)] += math.log(_CACHE_ROOM)

    def solved(self, x: Reals, q: float | None) -> Reals:
        """The minimum that is reached from `x`. Without `q`, the exponent is an unknown too."""
        from scipy.optimize import least_squares
        from threadpoolctl import threadpool_limits

        pull = np.diag(self.pulls)
        # One thread adds in one order, so that the same samples give the same constants.
        with threadpool_limits(1):
            minimum = least_squares(
                lambda x: np.append(self._errors(x, q)[0], self.pulls * (x - self.aims)),
                x,
                lambda x: np.vstack([self._errors(x, q)[1], pull]),
                bounds=(self.low, self.high),
                loss="soft_l1",
                f_scale=_USUAL_ERROR,
                ftol=1e-6,
                max_nfev=200,
            )
        return np.asarray(minimum.x)

    def _errors(self, x: Reals, q: float | None) -> tuple[Reals, Reals]:
        """log(T/t) for each sample, and its slopes."""
        values, rows = np.exp(x), np.arange(len(self.seconds))[:, None]
        exponent = q or values[_EXPONENT]
        slopes = np.zeros((len(rows), len(x)))
        slopes[:, _ADDED] = values[_ADDED] * self.added
        total = slopes.sum(axis=1)
        times = np.maximum(self.amounts / values[self.rates], 1e-100)
        times[:, :2] *= np.exp(self.tiles @ x)[:, None]
        shares = np.zeros_like(times)
        for part in self.parts:
            own = times[:, part]
            largest = own.max(axis=1, keepdims=True)
            norm = largest * ((own / largest) ** exponent).sum(1, keepdims=True) ** (1 / exponent)
            shares[:, part] = norm * (own / norm) ** exponent
            total += norm[:, 0]
            if q is None:
                slopes[:, _EXPONENT] += (shares[:, part] * np.log(own / norm)).sum(axis=1)
        slopes[rows, self.rates] -= shares
        slopes += self.tiles * shares[:, :2].sum(axis=1, keepdims=True)
        return np.log(total / self.seconds), slopes / total[:, None]
