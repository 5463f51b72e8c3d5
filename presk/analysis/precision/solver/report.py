"""What a solve found."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from presk.analysis.precision.case import Truth
from presk.analysis.precision.certificate import Certificate
from presk.analysis.precision.solver.greedy import Move
from presk.analysis.precision.solver.integers import Reading
from presk.analysis.precision.solver.knapsack import Knapsack
from presk.analysis.precision.solver.problem import Rung, SetAside
from presk.analysis.precision.solver.settings import Settings
from presk.backends.device import Backend
from presk.lowering.realize.realization import Realization
from presk.types.formats import Format


@dataclass(frozen=True)
class Choice:
    """A decision as it ended. Costs are bytes or seconds, and the full ones are in `f64`."""

    name: str
    op: str
    is_parameter: bool
    offered: bool
    elements: int
    rung: Rung
    cost: float
    full_cost: float
    share: float
    bytes: int
    full_bytes: int


@dataclass(frozen=True)
class Uniform:
    """One type for everything, which was measured inside the budget."""

    format: Format
    cost: float
    gap: float


@dataclass(frozen=True)
class HeldOut:
    samples: int
    gap: float


@dataclass(frozen=True)
class Solution:
    """`budget` is absolute, and `gap` is `None` if it was not measured.

    Under a budget on a loss, those two are that loss, and every estimate is one of √KL.

    `floor` is the cost with every offered decision at its narrowest, `proposal` that before any
    measurement, and `optimum` the least that the summed estimate allows, if that was searched.
    `least_gain` is `min_gain` in bytes.
    `terms` are those of the summed estimate, by site or parameter. `without_integers` says why none
    was on offer although they were asked for.
    """

    entry: str
    realization: Realization
    settings: Settings
    truth: Truth
    backend: Backend
    budget: float
    magnitude: float
    gap: float | None
    estimate: float
    choices: tuple[Choice, ...]
    aside: tuple[SetAside, ...]
    least_gain: float
    floor: float
    proposal: float
    optimum: float | None
    per_sample: bool
    measurements: int
    moves: tuple[Move, ...]
    terms: Mapping[str, float]
    without_integers: str | None = None
    knapsack: Knapsack | None = None
    held_out: HeldOut | None = None
    readings: tuple[Reading, ...] = ()
    uniform: Uniform | None = None
    certificate: Certificate | None = None

    @property
    def inside(self) -> bool | None:
        return None if self.gap is None else self.gap <= self.budget

    @property
    def timed(self) -> bool:
        """Whether the costs are predicted seconds, and not bytes."""
        return self.settings.profile is not None

    @property
    def cost(self) -> float:
        return sum(choice.cost for choice in self.choices)

    @property
    def full_cost(self) -> float:
        return sum(choice.full_cost for choice in self.choices)

    def count(self, stage: str) -> int:
        """The moves of one stage that were taken."""
        return sum(move.taken and move.stage == stage for move in self.moves)
