"""The experiment, in its order: controls, rates, meetings, the ledger, the sweep and the pairs.

Times are seconds a token, and rates are bytes a second.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from presk.analysis.lab.balance.chain import Arm, Chain, kernels
from presk.analysis.lab.balance.devices import DeviceWorkers
from presk.analysis.lab.balance.layer import (
    GROUPS,
    INPUTS,
    KERNELS,
    KINDS,
    MEETINGS,
    SHAPES,
    Split,
    layer,
)
from presk.analysis.lab.balance.workers import Workers, two_cores, workers
from presk.analysis.lab.bench.clock import median
from presk.bench.balance.estimates import Balance, Paired, Rates
from presk.data.listeners import Progress, ignore
from presk.diag import Code, PreskError

SHARES = (0.05, 0.10, 0.15, 0.20, 0.3, 0.4, 0.5)
THIN = SHARES[0]
REPEAT = 5
IDLE_LAYERS = 25


@dataclass(frozen=True)
class Settings:
    """`split` is the arm of the result, at `share` if that is given and else at the fixed point."""

    kinds: Sequence[str] = KINDS
    cores: tuple[int, int] | None = None
    # A's GPU and perhaps B's, in place of `kinds` and `cores`.
    gpus: tuple[int, ...] = ()
    bits: int = 4
    small: bool = False
    split: Split = field(default_factory=Split)
    share: float | None = None
    tokens: int = 2
    layers: int = 4
    pairs: int = 25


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


def experiment(settings: Settings, progress: Progress = ignore) -> list[Report]:
    if not settings.split.is_supported:
        raise PreskError(None, "the shape `layer` needs one meeting a layer")
    if settings.gpus:
        team = DeviceWorkers(settings.gpus, layer(small=settings.small), settings.bits)
        if settings.split.way not in team.ways:
            message = f"these workers can meet by {' or '.join(team.ways)}"
            raise PreskError(None, f"{message}, and not by `{settings.split.way}`")
        (kernel,) = team.kernels
        settings = replace(settings, split=replace(settings.split, kernel=kernel))
        return [_Trial(team, settings, progress).report(settings.kinds[0])]
    cores, kernel = two_cores(settings.cores), settings.split.kernel
    if kernel not in kernels():
        message = f"this machine cannot run the kernel `{kernel}`; it has {', '.join(kernels())}"
        raise PreskError(None, message)
    chain, reports = Chain(layer(small=settings.small), settings.bits), []
    for done, kind in enumerate(settings.kinds):

        def told(part: float, done: int = done) -> None:
            progress((done + part) / len(settings.kinds))

        with workers(chain, kind, cores) as pinned:
            reports.append(_Trial(pinned, settings, told).report(kind))
    return reports


@dataclass
class _Trial:
    team: Workers | DeviceWorkers
    settings: Settings
    progress: Progress
    faults: list[str] = field(default_factory=list)
    measurements: int = 0

    def report(self, kind: str) -> Report:
        settings, ways = self.settings, self.team.ways
        controls = self.controls()
        rates = self.rates()
        balance = Balance.of(rates)
        split = self.at(balance.from_lowest if settings.share is None else settings.share)
        baseline, predicted = self.time(Arm.BASELINE, split), rates.speedup(split.share)
        rendezvous = tuple(
            Rendezvous(way, cost, baseline / predicted + settings.layers * split.meetings * cost)
            for way, cost in zip(ways, map(self.meeting_cost, ways), strict=True)
        )
        diagnosis = self.diagnosis(split)
        copy_rate = settings.layers * self.team.chain.weight_bytes / self.time(Arm.COPY, split)
        ledger, sweep = tuple(self.ledger(copy_rate)), tuple(self.sweep(baseline))
        null, result = self.paired(self.at(0)), self.paired(split)
        return Report(
            kind=kind,
            rates=rates,
            balance=balance,
            split=split,
            baseline=baseline,
            predicted=predicted,
            rendezvous=rendezvous,
            diagnosis=diagnosis,
            copy_rate=copy_rate,
            ledger=ledger,
            sweep=sweep,
            controls=controls,
            null=null,
            result=result,
            faults=tuple(dict.fromkeys(self.faults)),
            claims_gain=result.is_gain and not self.faults and not split.is_bound,
        )

    def at(self, share: float) -> Split:
        return replace(self.settings.split, share=share)

    def measure(self, arm: Arm, split: Split) -> float:
        """Seconds a token. Each token is a call of its own, so that an interrupt is heard."""
        settings = self.settings
        seconds = sum(
            self.team.seconds(arm, split, settings.layers) for _ in range(settings.tokens)
        )
        # Medians are of the sweep, the rates, and about 16 more arms. Pairs are taken twice.
        medians = len(SHARES) * (len(MEETINGS) * len(self.team.ways) + 1) + 16
        self.measurements += 1
        self.progress(min(1, self.measurements / (REPEAT * medians + 2 * 3 * settings.pairs)))
        return seconds / settings.tokens

    def time(self, arm: Arm, split: Split) -> float:
        return median([self.measure(arm, split) for _ in range(REPEAT)])

    def gate(self, split: Split, arm: Arm = Arm.SPLIT) -> bool:
        if not (passed := self.team.passes_gate(arm, split)):
            self.faults.append(f"the gate failed at {split}")
        return passed

    def controls(self) -> tuple[Control, ...]:
        thin, passes = self.at(THIN), self.team.passes_gate
        if passes(Arm.POISON, thin):
            message = "the poisoned arm passed the gate, so the gate proves nothing"
            raise PreskError(Code.E7001, message)
        controls = [Control("poison", passed=False, should_pass=False)]
        for mode in INPUTS:
            passed = passes(Arm.SPLIT, replace(thin, input=mode), garbled=True)
            controls.append(Control(f"garbled copy, {mode}", passed, should_pass=mode != "mirror"))
        wrong = (control for control in controls if control.passed != control.should_pass)
        self.faults += [f"the control `{control.name}` had the wrong outcome" for control in wrong]
        return tuple(controls)

    def rate(self, arm: Arm, split: Split) -> float:
        chain = self.team.chain
        of_b = chain.bytes_of(split.rows_of_b(chain.products))
        own = of_b if arm is Arm.B_ALONE else chain.weight_bytes - of_b
        return self.settings.layers * own / self.time(arm, split)

    def rates(self) -> Rates:
        of_b = {share: self.rate(Arm.B_ALONE, self.at(share)) for share in SHARES}
        return Rates(self.rate(Arm.A_ALONE, self.at(THIN)), of_b)

    def meeting_cost(self, way: str) -> float:
        idle = Split(meetings=max(MEETINGS), way=way)
        times = [self.team.seconds(Arm.MEETINGS, idle, IDLE_LAYERS) for _ in range(REPEAT)]
        return median(times) / (IDLE_LAYERS * idle.meetings)

    def diagnosis(self, split: Split) -> Diagnosis:
        self.gate(split, Arm.UNMET)
        arms = (Arm.A_ALONE, Arm.B_ALONE, Arm.UNMET, Arm.SPLIT)
        a, b, unmet, real = (self.time(arm, split) for arm in arms)
        return Diagnosis(a, b, unmet, real, unmet - max(a, b), real - unmet)

    def ledger(self, copy_rate: float) -> Iterator[LedgerRow]:
        thin = self.at(THIN)
        changes = {f"{thin.input}, {thin.kernel}, by {thin.shape}": thin}
        changes |= {f"input {x}": replace(thin, input=x) for x in INPUTS if x != thin.input}
        others = (x for x in KERNELS if x != thin.kernel and not self.settings.gpus)
        changes |= {f"kernel {x}": replace(thin, kernel=x) for x in others}
        changes |= {
            f"shape {x}": replace(thin, shape=x, meetings=1 if x == "layer" else GROUPS)
            for x in SHAPES
            if x != thin.shape
        }
        first = None
        for change, split in changes.items():
            if split.kernel not in self.team.kernels:
                yield LedgerRow(change)
                continue
            passed, rate = self.gate(split), self.rate(Arm.B_ALONE, split)
            first = first or rate
            calls = sum(rows > 0 for rows in split.rows_of_b(self.team.chain.products))
            yield LedgerRow(change, rate, rate / first, rate / copy_rate, calls, passed)

    def sweep(self, baseline: float) -> Iterator[SweepRow]:
        for share, meetings, way in product(SHARES, MEETINGS, self.team.ways):
            split = replace(self.at(share), meetings=meetings, way=way)
            row = SweepRow(share, meetings, way, split.is_bound)
            if split.is_supported:
                passed, seconds = self.gate(split), self.time(Arm.SPLIT, split)
                row = replace(row, seconds=seconds, ratio=baseline / seconds, passed=passed)
            yield row

    def paired(self, split: Split) -> Paired:
        def pair() -> tuple[float, float, float]:
            before, middle, after = (
                self.measure(arm, split) for arm in (Arm.BASELINE, Arm.SPLIT, Arm.BASELINE)
            )
            return before, middle, after

        self.gate(split)
        pair()  # Warms both arms.
        return Paired.of([pair() for _ in range(self.settings.pairs)])
