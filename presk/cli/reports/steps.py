"""Showing the steps of training: lines of the log, and on a terminal a bar below them."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import ExitStack
from time import monotonic
from typing import TYPE_CHECKING, Any

import click

from presk.api.reports.figures import sci
from presk.api.training import COLUMNS, Watcher, watch_phases
from presk.cli.reports.phases import print_phases
from presk.cli.shared.announce import announce
from presk.cli.shared.options import BackendFlags, note
from presk.diag import counted

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

    from presk.api import Trainer
    from presk.api.training import Tally

REDRAW_SECONDS = 0.1


def log_line(record: Mapping[str, Any], total: int | None = None) -> str:
    step = record["step"] if total is None else f"{record['step']}/{total}"
    line = (
        f"step {step}  epoch {record['epoch']}  loss {record['loss']:.6f}  "
        f"lr {sci(record['lr'], 3)}  |g| {sci(record['grad_norm'], 4)}"
    )
    others = (name for name in record if name not in (*COLUMNS, "loss_scale"))
    if "loss_scale" in record:
        line += f"  loss_scale {record['loss_scale']:g}"
    return line + "".join(f"  {name} {record[name]:.6f}" for name in others)


class StepDisplay(ExitStack):
    """Redraws a few times a second, because drawing a line can take longer than a step."""

    def __init__(self) -> None:
        super().__init__()
        self._bar: tuple[Progress, TaskID] | None = None
        self._lines: list[str] = []
        self._done = 0
        self._status = ""
        self._due = 0.0

    def start(self, trainer: Trainer, steps: int) -> None:
        if not sys.stderr.isatty():
            return
        from rich import progress
        from rich.console import Console

        bar = progress.Progress(
            progress.TextColumn(f"Training {trainer.model}"),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.description}"),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )
        self._bar = self.enter_context(bar), bar.add_task("", total=steps)
        self.callback(self._redraw)

    def within_step(self, fraction: float) -> None:
        """Only the reference's steps are slow enough to have a fraction above 0."""
        if self._bar and monotonic() >= self._due:
            self._redraw(fraction)
            self._due = monotonic() + REDRAW_SECONDS

    def step(self, record: Mapping[str, Any]) -> None:
        self._done += 1
        self._status = f"loss {record['loss']:.4f}"
        self.within_step(0)

    def print(self, line: str) -> None:
        if self._bar is None:
            click.echo(line, err=True)
        else:
            self._lines.append(line)

    def _redraw(self, fraction: float = 0) -> None:
        assert self._bar is not None
        bar, task = self._bar
        if self._lines:
            bar.console.out("\n".join(self._lines), highlight=False)
            self._lines.clear()
        status = self._status + (f" (next step {fraction:.0%})" if 0 < fraction < 1 else "")
        bar.update(task, completed=self._done, description=status, refresh=True)


class RunLog(Watcher):
    """All that `presk train` shows while it runs."""

    def __init__(
        self, flags: BackendFlags, every: int, *, host_profile: bool, verbose: bool
    ) -> None:
        self._flags, self._every = flags, every
        self._host_profile, self._verbose = host_profile, verbose
        self._display = StepDisplay()
        self._tally: Tally | None = None
        self._last = self._total = 0

    def prepare(self, trainer: Trainer) -> None:
        self._tally = watch_phases(trainer) if self._host_profile else None

    def start(self, trainer: Trainer, steps: int) -> None:
        plan, size = trainer.plan, trainer.team.size
        self._last, self._total = trainer.step + steps, trainer.total
        self._flags.point_out_idle(plan.options)
        if self._verbose and not self._flags.opt:
            note("--verbose has no effect without --opt")
        if size > 1:
            shards = f"{plan.replicas} shards of {counted(plan.shard_size, 'sample')}"
            note(f"{shards} on {size} processes of {counted(plan.options.threads or 1, 'thread')}")
        pipelines = [trainer.gradient.pipeline, trainer.update.pipeline]
        announce(pipelines, plan.dims, steps * plan.replicas // size, verbose=self._verbose)
        self._display.start(trainer, steps)

    def within_step(self, fraction: float) -> None:
        self._display.within_step(fraction)

    def step(self, record: dict[str, Any]) -> None:
        if self._every and record["step"] % self._every == 0:
            self._display.print(log_line(record))
        elif record["step"] == self._last:
            self._display.print(log_line(record, self._total))
        elif self._every and "val_loss" in record:
            self._display.print(log_line(record))
        self._display.step(record)

    def cut_short(self, record: dict[str, Any]) -> None:
        self._display.print(log_line(record, self._total))

    def stop(self) -> None:
        self._display.close()

    def print_phases(self, trainer: Trainer) -> None:
        if self._tally is None:
            return
        if seconds := [record["ms"] / 1e3 for record in trainer.log[1:]]:
            print_phases(self._tally.profile(seconds), "step", err=True)
        else:
            note("--host-profile leaves the first step out, so it needs two or more")
