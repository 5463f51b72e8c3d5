"""Showing the steps of training: lines of the log, and on a terminal a bar below them."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import ExitStack
from time import monotonic
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

    from presk.running.train.trainer import Trainer

REDRAW_SECONDS = 0.1


def log_line(record: Mapping[str, Any], total: int | None = None) -> str:
    from presk.data.decimals import scientific

    step = record["step"] if total is None else f"{record['step']}/{total}"
    line = (
        f"step {step}  epoch {record['epoch']}  loss {record['loss']:.6f}  "
        f"lr {scientific(record['lr'], 3)}  |g| {scientific(record['grad_norm'], 4)}"
    )
    return line + (f"  val_loss {record['val_loss']:.6f}" if "val_loss" in record else "")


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
        """For the reference, whose steps are slow enough to need it."""
        self._redraw_if_due(fraction)

    def step(self, record: Mapping[str, Any]) -> None:
        self._done += 1
        self._status = f"loss {record['loss']:.4f}"
        self._redraw_if_due(0)

    def print(self, line: str) -> None:
        if self._bar is None:
            click.echo(line, err=True)
        else:
            self._lines.append(line)

    def _redraw_if_due(self, fraction: float) -> None:
        if self._bar and monotonic() >= self._due:
            self._redraw(fraction)
            self._due = monotonic() + REDRAW_SECONDS

    def _redraw(self, fraction: float = 0) -> None:
        assert self._bar is not None
        bar, task = self._bar
        if self._lines:
            bar.console.out("\n".join(self._lines), highlight=False)
            self._lines.clear()
        status = self._status + (f" (next step {fraction:.0%})" if 0 < fraction < 1 else "")
        bar.update(task, completed=self._done, description=status, refresh=True)
