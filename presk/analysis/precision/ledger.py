"""The roundings of one run, weighed by their cotangents, and the bounds that they add up to.

An operation has an error δ, a ceiling c ≥ |δ| and a cotangent g, and to first order the result errs
by Σ g·δ. That is at most Σ |g·δ|, and so at most Σ |g|·c. If each rounding has mean zero whatever
those before it were, then by the Azuma-Hoeffding inequality it exceeds λ·√Σ(g·c)² with a
probability of at most 2·exp(−λ²/2).
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from presk.analysis.precision.partials import MARGIN
from presk.analysis.precision.tape import Array, scaled
from presk.types.formats import Format

# Errors whose sum is over this many √Σ(g·c)² do not have mean zero. Uniform errors that do get
# there once in 60,000 times.
DRIFT = 2.5
# Errors that are read from a run are blurred by float64's own, in that run and in the reference's,
# which also adds in another order. So they count this many times the noise besides.
BLUR = 16


class Kind(Enum):
    # The rounding of an argument or a constant, which no order of operations changes.
    KNOWN = auto()
    # The rounding of a computed value, whose errors can be tested for a drift.
    RANDOM = auto()
    # One whose errors float64 does not show, or which is not emulated step by step.
    WORST = auto()


@dataclass
class Account:
    """One operation of one site, over all its elements and calls."""

    site: str
    kind: Kind
    # Σ |g|·c
    ceiling: float = 0.0
    # Σ (g·c)², if they are random.
    squares: float = 0.0
    # Σ g·δ
    moved: float = 0.0
    # Σ |g·δ|
    residual: float = 0.0
    # What `ceiling` would be in float64, in which δ is worked out.
    noise: float = 0.0

    def add(self, g: Array, errors: Array, ceilings: Array, format: Format) -> None:
        ceiling, terms = float(np.abs(scaled(g, ceilings)).sum()), scaled(g, errors)
        self.ceiling += ceiling
        self.moved += float(terms.sum())
        self.residual += float(np.abs(terms).sum())
        self.noise += ceiling * (Format.F64.unit / format.unit)

    def add_squares(self, g: Array, spreads: Array, exact: Array) -> None:
        """Values that differ by a sign or a power of two err alike, so their terms add first."""
        terms = (scaled(g, spreads) * np.copysign(1, exact)).reshape(-1)
        digits = np.abs(np.frexp(exact)[0]).reshape(-1)
        _, groups = np.unique(digits, return_inverse=True)
        together, apart = np.bincount(groups, terms) ** 2, np.bincount(groups, terms**2)
        self.squares += float(np.maximum(together, apart).sum())

    @property
    def is_random(self) -> bool:
        """Not if they drift, as those of a long sum of equal terms do, or of one that stagnates."""
        return self.kind is Kind.RANDOM and abs(self.moved) <= DRIFT * math.sqrt(self.squares)


@dataclass
class Ledger:
    accounts: dict[Hashable, Account] = field(default_factory=dict)

    def account(self, site: str, operation: Hashable, kind: Kind) -> Account:
        return self.accounts.setdefault((site, operation, kind), Account(site, kind))

    def add_known(self, site: str, g: Array, exact: Array, stored: Array) -> None:
        with np.errstate(all="ignore"):
            is_finite = np.isfinite(stored)
            errors = np.where(is_finite, np.subtract(stored, exact, dtype=np.float64), 0)
            self.account(site, None, Kind.KNOWN).add(g, errors, MARGIN * errors, Format.F32)

    def by_site(self) -> dict[str, Ledger]:
        """In the order of the run."""
        ledgers: dict[str, Ledger] = defaultdict(Ledger)
        for key, account in reversed(self.accounts.items()):
            ledgers[account.site].accounts[key] = account
        return dict(ledgers)

    @property
    def moved(self) -> float:
        return sum(x.moved for x in self.accounts.values())

    @property
    def noise(self) -> float:
        return sum(x.noise for x in self.accounts.values())

    def worst(self) -> float:
        return sum(x.ceiling for x in self.accounts.values())

    def residual(self) -> float:
        return sum(min(x.residual + BLUR * x.noise, x.ceiling) for x in self.accounts.values())

    def probable(self, confidence: float) -> float:
        accounts = self.accounts.values()
        known = sum(x.moved for x in accounts if x.kind is Kind.KNOWN)
        full = sum(x.ceiling for x in accounts if x.kind is not Kind.KNOWN and not x.is_random)
        squares = sum(x.squares for x in accounts if x.is_random)
        spread = math.sqrt(2 * math.log(2 / (1 - confidence)) * squares)
        return min(abs(known) + full + spread + BLUR * self.noise, self.worst())
