"""The layout model, which turns a kernel's counts into seconds.

T = λ + spawn·[p > 1] + R·τ + C(f·W/π, f·(N + S)/ρ, D·δ, Q₂/β_l2, p·Q₃/β_l3, p·Q_m/β_mem)

The rates π and ρ belong to a group: a type, a number of lanes and a number of workers. The factor
f belongs to a tile, since the C compiler does better with some than with others.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from presk.analysis.lab.tune.machine import Workers
from presk.diag import PreskError, did_you_mean

# The limits keep every quotient and sum of these finite.
Amount = Annotated[int, Meta(ge=0)]
Rate = Annotated[float, Meta(ge=1e-3, le=1e30)]
Duration = Annotated[float, Meta(ge=0, le=1e12)]
Measured = Annotated[float, Meta(ge=1e-15, le=1e12)]
Correlation = Annotated[float, Meta(ge=-1.001, le=1.001)]

BOUNDS = ("work", "loads", "chain", "l2", "l3", "mem")
# So many of those lie in the core, and the others in the caches.
IN_CORE = 3
TERMS = ("lambda", "spawn", *BOUNDS, "tiles")
LOAD_TERMS = ("none", "group", "machine")
COMBINES = ("max", "sum", "pnorm")


class Cost(Struct, frozen=True, kw_only=True):
    """One worker's counts. `traffic` is into each of the three caches, `depth` the split loop's.

    The register tile of the name `tile` runs `tiles` times. `chain` counts the multiply-adds that
    each wait for the one before.
    """

    work: Amount
    bytes: Amount
    traffic: tuple[Amount, Amount, Amount]
    regs: Amount = 0
    spilled: Amount = 0
    loads: Amount = 0
    spill: Amount = 0
    workers: Workers = 1
    depth: int | None = None
    tile: str | None = None
    tiles: Amount = 0
    chain: Amount = 0

    def __post_init__(self) -> None:
        counts = self.work, self.bytes, self.loads, self.spill, self.tiles, self.chain
        if max(*counts, *self.traffic) > 1e30:
            raise ValueError("a count is above 1e30")

    def amounts(self, *, load_term: bool) -> tuple[int, ...]:
        """What the rates divide, in the order of `BOUNDS`."""
        inner = (self.work, self.loads + self.spill) if load_term else (self.work + self.spill, 0)
        second, third, memory = self.traffic
        return (*inner, self.chain, second, self.workers * third, self.workers * memory)


class Rules(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Refinements of the counts, which `presk.analysis.lab.tune.counting` defines."""

    lines: bool = False
    shared: bool = False
    overhead: bool = False
    latency: bool = False
    live: bool = False
    sets: bool = False
    pages: bool = False
    tiles: bool = False
    routines: bool = False
    warm: bool = False

    @staticmethod
    def named(text: str) -> Rules:
        names = [] if text.strip() == "none" else [name.strip() for name in text.split(",")]
        known = Rules.__struct_fields__
        for name in names:
            if name not in known:
                message = f"the rules are `none` or among {', '.join(known)}, not `{name}`"
                raise PreskError(None, message, help=did_you_mean(name, known))
        return Rules(**dict.fromkeys(names, True))

    def __str__(self) -> str:
        return ",".join(name for name in self.__struct_fields__ if getattr(self, name)) or "none"


# The chains of `tiles` take the place of `latency`.
DEFAULT_RULES = Rules.named("lines,shared,overhead,live,sets,pages,tiles,routines,warm")


class Norm(Struct, frozen=True):
    pnorm: Annotated[float, Meta(ge=1, le=1e6)]


Combine = Literal["max", "sum"] | Norm


class Sample(Struct, frozen=True):
    signature: str
    layout: str
    group: str
    cost: Cost
    seconds: Measured


class Terms(Struct, frozen=True):
    """A kernel's prediction in parts. Those in `BOUNDS` overlap, as `combine` says."""

    launch: Duration = field(name="lambda")
    spawn: Duration
    work: float
    loads: float
    l2: float
    l3: float
    mem: float
    combine: Combine
    chain: float = 0.0
    tiles: float = 0.0

    @property
    def bounds(self) -> tuple[float, ...]:
        return self.work, self.loads, self.chain, self.l2, self.l3, self.mem

    @property
    def seconds(self) -> float:
        times, largest = self.bounds, max(self.bounds)
        if self.combine == "sum":
            largest = max(times[:IN_CORE]) + max(times[IN_CORE:])
        elif isinstance(self.combine, Norm) and largest:
            q = self.combine.pnorm
            largest *= sum((time / largest) ** q for time in times) ** (1 / q)
        return self.launch + self.spawn + self.tiles + largest


class KernelPrice(Struct, frozen=True):
    """`bound` names the largest of `BOUNDS`. An uncalibrated group has no terms."""

    group: str
    cost: Cost
    terms: Terms | None = None
    bound: str | None = None


class Model(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Without `rho` there is no load term. `u` is the median relative error on the samples.

    `step` is δ, the seconds of a link of a chain, and `start` is τ, those of starting a tile.
    """

    launch: Duration = field(name="lambda")
    spawn: Duration
    beta_l2: Rate
    beta_l3: Rate
    beta_mem: Rate
    pi: dict[str, Rate]
    rho: dict[str, Rate] | None = None
    step: Duration = 0.0
    start: Duration = 0.0
    factors: dict[str, Rate] = {}
    combine: Combine = "max"
    rules: Rules = Rules()
    u: Duration
    spearman: Correlation
    samples: tuple[Sample, ...] = ()

    def __post_init__(self) -> None:
        if self.rho is not None and (missing := sorted(self.pi.keys() - self.rho.keys())):
            raise ValueError(f"the group `{missing[0]}` has a `pi` and no `rho`")

    @property
    def pnorm(self) -> float | None:
        """The exponent, if the terms combine as a norm."""
        return self.combine.pnorm if isinstance(self.combine, Norm) else None

    def price(self, group: str, cost: Cost) -> KernelPrice:
        if group not in self.pi:
            return KernelPrice(group, cost)
        work, loads, chain, second, third, memory = cost.amounts(load_term=self.rho is not None)
        factor = self.factors.get(cost.tile or "", 1.0)
        terms = Terms(
            self.launch,
            self.spawn if cost.workers > 1 else 0.0,
            factor * work / self.pi[group],
            factor * loads / self.rho[group] if self.rho else 0.0,
            second / self.beta_l2,
            third / self.beta_l3,
            memory / self.beta_mem,
            self.combine,
            chain * self.step,
            cost.tiles * self.start,
        )
        return KernelPrice(group, cost, terms, BOUNDS[terms.bounds.index(max(terms.bounds))])

    def predictions(self, samples: Sequence[Sample]) -> list[float]:
        """Of samples whose groups are calibrated."""
        return [seconds_of([self.price(x.group, x.cost)]) or 0.0 for x in samples]


def seconds_of(kernels: Sequence[KernelPrice]) -> float | None:
    """A point's prediction, if all its kernels have one."""
    terms = [kernel.terms for kernel in kernels if kernel.terms is not None]
    return sum(term.seconds for term in terms) if terms and len(terms) == len(kernels) else None


def by_term(kernels: Sequence[KernelPrice]) -> dict[str, float]:
    """Each of `TERMS`, summed over a point's kernels."""
    rows = [(x.launch, x.spawn, *x.bounds, x.tiles) for kernel in kernels if (x := kernel.terms)]
    return {name: sum(row[k] for row in rows) for k, name in enumerate(TERMS)}
