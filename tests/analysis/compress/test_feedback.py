"""Error feedback and the choice of widths, against their definitions."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pytest
from scipy.linalg import block_diag

from presk.analysis.compress import curvature as curvatures
from presk.analysis.compress.curvature import Curvature
from presk.analysis.compress.encoding import WIDTHS, encoded, noise
from presk.analysis.compress.feedback import damped, rounded
from presk.analysis.compress.observing import Multiplied
from presk.analysis.compress.widths import Frontier


def correlated(random, rows, width):
    mixing = random.standard_normal((width, width)) * 0.8 ** np.arange(width)[:, None]
    return (random.standard_normal((rows, width)) @ mixing).astype(np.float32)


def problem(outputs, inputs):
    random, curvature = np.random.default_rng(0), Curvature.empty(outputs, inputs)
    seen = Multiplied(correlated(random, 400, inputs), correlated(random, 400, outputs))
    curvature.add(seen)
    return random.standard_normal((outputs, inputs), np.float32), curvature, seen


def factors(curvature, outputs):
    moments, blocks, unit = damped(curvature)
    return moments.astype(float) * unit, block_diag(*blocks)[:outputs, :outputs].astype(float)


@dataclass
class Fixed:
    """The same candidates for every group."""

    group: int
    levels: np.ndarray
    scales: tuple
    offset: float | None = None

    def candidates(self, number, weights):
        scales = np.tile(np.float32(self.scales), (len(weights), 1))
        return scales, None if self.offset is None else np.full_like(scales, self.offset)


GRIDS = {
    "even": Fixed(32, np.arange(-8, 8), (0.3, -0.35, 0.4)),
    "shifted": Fixed(16, np.arange(16), tuple(np.linspace(0.3, 0.4, 16)), -2.6),
    "uneven": Fixed(64, np.array([-127, -70, -35, -9, 14, 41, 75, 113]), (0.02, -0.02)),
}


@pytest.mark.parametrize("name", GRIDS)
def test_the_cost_is_that_of_the_error_and_far_below_plain_rounding(name, monkeypatch):
    monkeypatch.setattr(curvatures, "BLOCK", 20)  # Three blocks, of which the last is short.
    (weights, curvature, _), grid = problem(53, 80), GRIDS[name]
    result, (moments, blocks) = rounded(weights, curvature, grid), factors(curvature, 53)

    def cost(values):
        return np.trace(blocks @ (values - weights) @ moments @ (values - weights).T)

    scales, offsets = (np.repeat(x, grid.group, 1)[:, :80] for x in (result.scales, result.offsets))
    assert np.isin(result.integers, grid.levels).all()
    assert np.array_equal(np.float32(grid.scales)[result.choices], result.scales)
    # The routine works in f32.
    assert result.cost == pytest.approx(cost(scales * result.integers + offsets), rel=1e-3)
    values = grid.scales[-1] * grid.levels + (grid.offset or 0)
    assert result.cost < cost(values[np.abs(weights[..., None] - values).argmin(-1)]) / 3


def test_each_element_is_nearest_to_the_best_value_given_those_before_it():
    (weights, curvature, _), grid = problem(5, 9), Fixed(32, np.arange(-8, 8), (0.5,))
    moments, blocks = factors(curvature, 5)
    rows, columns = np.argsort(-np.diag(blocks)), np.argsort(-np.diag(moments))
    hessian = np.kron(blocks[np.ix_(rows, rows)], moments[np.ix_(columns, columns)])
    flat, errors = weights[np.ix_(rows, columns)].ravel(), np.zeros(0)
    for k, weight in enumerate(flat):
        best = weight - np.linalg.solve(hessian[k:, k:], hessian[k:, :k] @ errors)[0]
        errors = np.append(errors, 0.5 * np.clip(np.round(best / 0.5), -8, 7) - weight)
    integers = rounded(weights, curvature, grid).integers[np.ix_(rows, columns)]
    assert np.array_equal(integers.ravel(), np.round((flat + errors) / 0.5))


@pytest.mark.parametrize("magnitude", [1e-6, 1, 1e5])
def test_a_bit_more_divides_the_error_by_about_four_at_any_magnitude(magnitude):
    weights, curvature, (x, g) = problem(64, 96)
    weights *= magnitude
    weights[:, 3], weights[7] = 0, 0
    errors = [encoded(weights, curvature, bits)[0].dense() - weights for bits in WIDTHS]
    for costs in [(np.vecdot(g @ error, x) ** 2).sum() for error in errors], map(noise, WIDTHS):
        assert np.all(np.abs(np.diff(np.log2(list(costs))) + 2) < 0.8)


def test_zeros_stay_zeros_and_an_unseen_matrix_is_rounded_plainly():
    weights, unseen = problem(8, 16)[0], Curvature.empty(8, 16)
    assert not encoded(0 * weights, unseen, 3)[0].dense().any()
    assert np.abs(encoded(weights, unseen, 8)[0].dense() - weights).max() < 0.03


def test_the_widths_are_the_best_of_all():
    random = np.random.default_rng(1)
    sizes = random.integers(1, 40, (5, 1)) * np.arange(2, 6) + 7
    losses = random.lognormal(0, 2, (5, 1)) / 4.0 ** np.arange(4)
    frontier, each = Frontier(sizes, losses), range(5)
    plans = [(sizes[each, x].sum(), losses[each, x].sum()) for x in product(range(4), repeat=5)]
    for limit in range(sizes[:, 0].sum(), sizes[:, -1].sum() + 2):
        chosen = frontier.choices(frontier.of_size(limit))
        best = min(loss for size, loss in plans if size <= limit)
        assert sizes[each, chosen].sum() <= limit
        assert losses[each, chosen].sum() == pytest.approx(best)
        assert frontier.choices(frontier.of_loss(best * 1.000001)) == chosen
