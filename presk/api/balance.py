"""`presk balance`: does a second, slower worker shorten a chain of matrix-vector products?"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from presk.analysis.lab.balance.experiment import LedgerRow, Report, Settings, SweepRow, experiment
from presk.analysis.lab.balance.layer import GROUPS
from presk.analysis.lab.balance.workers import are_siblings, two_cores
from presk.api import choices
from presk.api.choices import Split
from presk.bench.balance.estimates import ENOUGH_PAIRS, Paired
from presk.data.listeners import Note, Progress, ignore
from presk.diag import PreskError
from presk.diag.spelling import option
from presk.diag.text import brief
from presk.running.call.numbers import as_float, natural, one_of
from presk.running.call.options import gpu_of
from presk.running.call.settings import switch

__all__ = ["ENOUGH_PAIRS", "Experiment", "LedgerRow", "Paired", "Report", "SweepRow", "balance"]

# A GPU's measurement is longer, since each of its layers is quick.
DEVICE_TOKENS, DEVICE_LAYERS = 20, 40


@dataclass(frozen=True)
class Experiment:
    settings: Settings
    # One for each kind of worker.
    reports: tuple[Report, ...]

    @property
    def faults(self) -> list[str]:
        """Where the check of the bits had another outcome than it must. Then no time counts."""
        return [f"{report.kind}: {fault}" for report in self.reports for fault in report.faults]


def balance(
    *,
    workers: str | None = None,
    cores: Sequence[int] | None = None,
    weights: str = "int4",
    share: float | None = None,
    shape: str = Split.shape,
    meetings: int | None = None,
    wait: str | None = None,
    input: str = Split.input,
    kernel: str | None = None,
    tokens: int | None = None,
    layers: int | None = None,
    pairs: int = Settings.pairs,
    small: bool = False,
    device: str = "cpu",
    progress: Progress = ignore,
    note: Note = ignore,
) -> Experiment:
    """Runs the experiment on two idle cores, or on GPUs. The options are the command's flags."""
    gpus = _gpus(device)
    for name, value in {"workers": workers, "cores": cores, "kernel": kernel}.items():
        if gpus and value is not None:
            raise PreskError(None, f"{option(name)} is for two cores, and A is `{device}`")
    kind = one_of("both" if workers is None else workers, "`workers`", (*choices.KINDS, "both"))
    kinds = choices.KINDS if kind == "both" else (kind,)
    ways: Sequence[str] = choices.WAYS
    way, usual = Split.way, (Settings.tokens, Settings.layers)
    if gpus:
        way, ways, usual = "event", choices.DEVICE_WAYS, (DEVICE_TOKENS, DEVICE_LAYERS)
        kinds = ("devices" if gpus[1:] else "device and threads",)
    if share is not None and not 0 < (as_float(share) or 0) < 1:
        raise PreskError(None, f"the share {brief(share)} is not between 0 and 1")
    if meetings is None:
        meetings = 1 if shape == "layer" else GROUPS
    if natural(meetings, "`meetings`") not in choices.MEETINGS:
        raise PreskError(None, f"`meetings` is one of {choices.MEETINGS}, not {meetings}")
    split = Split(
        0,
        one_of(shape, "`shape`", choices.SHAPES),
        meetings,
        one_of(way if wait is None else wait, "`wait`", ways),
        one_of(input, "`input`", choices.INPUTS),
        one_of(Split.kernel if kernel is None else kernel, "`kernel`", choices.KERNELS),
    )
    settings = Settings(
        kinds=kinds,
        gpus=gpus,
        bits=int(one_of(weights, "`weights`", ("int4", "int8")).removeprefix("int")),
        small=switch(small, "`small`"),
        split=split,
        share=share,
        tokens=natural(usual[0] if tokens is None else tokens, "`tokens`", 1),
        layers=natural(usual[1] if layers is None else layers, "`layers`", 1, choices.MAX_LAYERS),
        pairs=natural(pairs, "`pairs`", 2, choices.MAX_PAIRS),
        cores=None if gpus else two_cores(None if cores is None else _pair(cores)),
    )
    if (pinned := settings.cores) and are_siblings(*pinned):
        note(f"{pinned[0]} and {pinned[1]} are hardware threads of one core, and will contend")
    reports = tuple(experiment(settings, progress))
    for report in reports:
        if not report.balance.is_unique:
            note(f"warning: with {report.kind}, the fixed point is not unique")
    return Experiment(settings, reports)


def _gpus(device: str) -> tuple[int, ...]:
    names = [name.strip() for name in device.split(",")] if isinstance(device, str) else [device]
    gpus = [gpu for gpu in map(gpu_of, names) if gpu is not None]
    if len(names) > 2 or (gpus and names[0] == "cpu"):
        raise PreskError(
            None, f"{option('device')} is A's GPU and perhaps B's, not {brief(device)}"
        )
    if len(set(gpus)) < len(gpus):
        raise PreskError(
            None, f"the two workers must be on different devices, not both on {names[0]}"
        )
    return tuple(gpus)


def _pair(cores: Sequence[int]) -> tuple[int, int]:
    if not isinstance(cores, tuple | list) or len(cores) != 2:
        raise PreskError(None, f"`cores` is two cores' numbers, such as (0, 1), not {brief(cores)}")
    return natural(cores[0], "a core"), natural(cores[1], "a core")
