"""What a compression chose, and what it loses on samples that decided nothing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from presk.analysis.compress.budgets import Budget
from presk.analysis.precision.certificate import Certificate, certificate
from presk.analysis.quality.measures import Quality


@dataclass(frozen=True)
class Choice:
    """One matrix."""

    path: str
    # Its position in the stacks around the leaf.
    layer: tuple[int, ...]
    outputs: int
    inputs: int
    bits: int
    bytes: int
    # What its error alone adds to the divergence, or to a sample's squared distance.
    effect: float


@dataclass(frozen=True)
class Report:
    entry: str
    budget: Budget
    # The realization under which the compressed model was measured, against the original in f32.
    realize: str
    # Whether the result was taken as logits. If not, only `quality.distance` means anything.
    logits: bool
    # Of the weights' file, and of that file with nothing compressed.
    bytes: int
    original_bytes: int
    matrices: tuple[Choice, ...]
    # The number of elements of each parameter that is no matrix, and so keeps its values.
    kept: Mapping[str, int]
    calibration_samples: int
    checking_samples: int
    # The share of the loss on the checking samples that tuning took away, if it was tried.
    tuning_gain: float | None
    # On the held-out samples.
    quality: Quality

    @property
    def bits(self) -> float:
        """The mean width of the integers."""
        counts = [(x.bits, x.outputs * x.inputs) for x in self.matrices]
        return sum(bits * count for bits, count in counts) / sum(count for _, count in counts)

    @property
    def losses(self) -> list[float]:
        """Of each held-out sample: in the budget's measure, or else the divergence or distance."""
        alone = (Quality((rows,)) for rows in self.quality.samples)
        return [(self.budget.estimate(x) if self.logits else x.distance).value for x in alone]

    @property
    def certified(self) -> float:
        """The loss that the certificate is about: the budget, or else the largest that was seen."""
        return self.budget.limit if self.budget.is_on_loss else max(self.losses)

    @property
    def certificate(self) -> Certificate:
        return certificate(self.losses, self.certified)

    @property
    def is_within_budget(self) -> bool:
        """A size always is. A loss is if its mean over the held-out samples is."""
        budget = self.budget
        return not budget.is_on_loss or budget.estimate(self.quality).value <= budget.limit
