"""What the experiment finds. Times are seconds a token, and rates are bytes a second."""

from __future__ import annotations

from dataclasses import dataclass

from presk.analysis.lab.balance.layer import Split
from presk.bench.balance.estimates import Balance, Paired, Rates


@dataclass(frozen=True)
class Control:
    """Whether an arm passed the gate, and whether it had to."""

    name: str
    passed: bool
    should_pass: bool


@dataclass(frozen=True)
class Rendezvous:
    """One meeting of idle workers takes `cost`. `net` is the predicted time with the meetings."""

    way: str
    cost: float
    net: float


@dataclass(frozen=True)
class Diagnosis:
    """`contention` is `unmet` less the slower solo time, and `ordering` is `split` less `unmet`."""

    a_alone: float
    b_alone: float
    unmet: float
    split: float
    contention: float
    ordering: float


@dataclass(frozen=True)
class LedgerRow:
    """One change to B, which runs alone. One that is not supported has no numbers."""

    change: str
    rate: float | None = None
    ratio: float | None = None
    of_copying: float | None = None
    kernels: int | None = None
    passed: bool | None = None


@dataclass(frozen=True)
class SweepRow:
    """`ratio` is the baseline's time over this one. An unsupported split has no numbers."""

    share: float
    meetings: int
    way: str
    is_bound: bool
    seconds: float | None = None
    ratio: float | None = None
    passed: bool | None = None


@dataclass(frozen=True)
class Report:
    """For one kind of worker. `faults` names each arm that did not do at the gate what it must."""

    kind: str
    rates: Rates
    balance: Balance
    split: Split
    baseline: float
    predicted: float
    rendezvous: tuple[Rendezvous, ...]
    diagnosis: Diagnosis
    copy_rate: float
    ledger: tuple[LedgerRow, ...]
    sweep: tuple[SweepRow, ...]
    controls: tuple[Control, ...]
    null: Paired
    result: Paired
    faults: tuple[str, ...]
    claims_gain: bool
