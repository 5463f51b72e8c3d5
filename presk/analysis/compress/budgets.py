"""What a compression must stay within, and how a user writes it."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Literal

from presk.analysis.quality.measures import Estimate, Quality
from presk.diag import PreskError
from presk.diag.spelling import option
from presk.diag.text import brief
from presk.running.call.numbers import as_float, share

Kind = Literal["size", "bits", "kl", "perplexity"]

# A budget on the loss must hold with so many standard errors to spare.
MARGIN = 2

_BYTES = {"": 1, "b": 1} | {
    f"{prefix}{suffix}": base ** (power + 1)
    for power, prefix in enumerate("kmg")
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}
_EXAMPLES = {"size": "89MB", "bits": "4.5", "kl": "0.02", "perplexity": "3%"}


@dataclass(frozen=True)
class Budget:
    """Bytes of the weights' file, the mean width, nats, or the perplexity's relative rise."""

    kind: Kind
    limit: float

    @staticmethod
    def among(given: dict[Kind, object]) -> Budget:
        stated = [kind for kind, value in given.items() if value is not None]
        if len(stated) != 1:
            *others, last = map(option, given)
            raise PreskError(None, f"give one budget: {', '.join(others)} or {last}")
        return Budget(stated[0], _limit(stated[0], given[stated[0]]))

    @property
    def is_on_loss(self) -> bool:
        return self.kind in ("kl", "perplexity")

    def estimate(self, quality: Quality) -> Estimate:
        estimate = quality.rise if self.kind == "perplexity" else quality.kl
        assert estimate is not None
        return estimate

    def ceiling(self, quality: Quality) -> float:
        """What the loss is unlikely to exceed on other samples.

        The divergence is the rise on the model's own texts, so a lucky rise counts as no less.
        """
        estimates = quality.kl, self.estimate(quality)
        return max(x.value + MARGIN * (x.error or 0) for x in estimates)


def _limit(kind: Kind, value: object) -> float:
    units, number = _BYTES if kind == "size" else {"": 1}, as_float(value)
    if kind == "perplexity":
        number = share(value, option(kind))
    elif isinstance(value, str):
        found = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*([a-z]*)\s*", value.lower())
        if found and found[3] in units:
            number = float(found[1] + (found[2] or "")) * units[found[3]]
    if number is None or not 0 < number < math.inf:
        wanted = f"a positive amount such as {_EXAMPLES[kind]}"
        raise PreskError(None, f"{option(kind)} is {wanted}, not {brief(value)}")
    if kind == "bits" and number > 8:
        raise PreskError(None, f"{option(kind)} is at most 8, not {brief(value)}")
    return round(number) if kind == "size" else number
