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
from presk.diag.text import brief
from presk.running.call.numbers import as_float, natural, one_of
from presk.running.call.settings import switch

__all__ = ["ENOUGH_PAIRS", "Experiment", "LedgerRow", "Paired", "Report", "SweepRow", "balance"]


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
    workers: str = "both",
    cores: Sequence[int] | None = None,
    weights: str = "int4",
    share: float | None = None,
    shape: str = Split.shape,
    meetings: int | None = None,
    wait: str = Split.way,
    input: str = Split.input,
    kernel: str = Split.kernel,
    tokens: int = Settings.tokens,
    layers: int = Settings.layers,
    pairs: int = Settings.pairs,
    small: bool = False,
    progress: Progress = ignore,
    note: Note = ignore,
) -> Experiment:
    """Runs the experiment on two idle cores. The options are the command's flags."""
    kind = one_of(workers, "`workers`", (*choices.KINDS, "both"))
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
        one_of(wait, "`wait`", choices.WAYS),
        one_of(input, "`input`", choices.INPUTS),
        one_of(kernel, "`kernel`", choices.KERNELS),
    )
    settings = Settings(
        kinds=choices.KINDS if kind == "both" else (kind,),
        bits=int(one_of(weights, "`weights`", ("int4", "int8")).removeprefix("int")),
        small=switch(small, "`small`"),
        split=split,
        share=share,
        tokens=natural(tokens, "`tokens`", 1),
        layers=natural(layers, "`layers`", 1, choices.MAX_LAYERS),
        pairs=natural(pairs, "`pairs`", 2, choices.MAX_PAIRS),
        cores=(pinned := two_cores(None if cores is None else _pair(cores))),
    )
    if are_siblings(*pinned):
        note(f"{pinned[0]} and {pinned[1]} are hardware threads of one core, and will contend")
    reports = tuple(experiment(settings, progress))
    for report in reports:
        if not report.balance.is_unique:
            note(f"warning: with {report.kind}, the fixed point is not unique")
    return Experiment(settings, reports)


def _pair(cores: Sequence[int]) -> tuple[int, int]:
    if not isinstance(cores, tuple | list) or len(cores) != 2:
        raise PreskError(None, f"`cores` is two cores' numbers, such as (0, 1), not {brief(cores)}")
    return natural(cores[0], "a core"), natural(cores[1], "a core")
