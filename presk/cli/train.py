"""`presk train`: a program's `training run`."""

from __future__ import annotations

import itertools
import os
import statistics
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from presk.cli.main import report
from presk.cli.reports.phases import print_steps, watch_steps
from presk.cli.reports.steps import StepDisplay, log_line
from presk.cli.shared import job, options
from presk.cli.shared.announce import announce
from presk.diag import Code, PreskError, counted
from presk.diag.streams import discard
from presk.diag.text import printable
from presk.language.notation.records import json_line

if TYPE_CHECKING:
    from presk.language.front import Checked
    from presk.running.train.plan import Settings
    from presk.running.train.processes import Processes
    from presk.running.train.trainer import Trainer

MAX_PROCESSES = 1024

adamw_option = click.option(
    "--adamw",
    type=click.Choice(["direct", "folded64", "folded32"]),
    default="direct",
    help="Correct the moments' bias in the update (the default), or fold that into two scalars "
    "computed in f64 or f32.",
)
replicas_option = click.option(
    "--replicas",
    type=options.POSITIVE,
    metavar="N",
    help="Cut each batch into N shards, and average their gradients.  [default: 1; under mpiexec "
    "the run's data_parallel, or else one for each process]",
)


@click.command("train", cls=job.Restartable)
@options.file_argument
@options.const_option
@options.dim_option
@click.option("--data", metavar="FILE.psk.d", help="Train on this file instead of the block's.")
@click.option("--valid", metavar="FILE.psk.d", help="Log the mean loss over these samples.")
@click.option(
    "--eval-every",
    type=options.COUNT,
    metavar="N",
    help="Steps between losses on --valid; the last step has one too.  [default: 100]",
)
@click.option("--objective", metavar="FN", help="Minimise this function; it needs no block.")
@click.option("--batch", type=options.POSITIVE, metavar="N", help="Samples in a batch.")
@click.option("--epochs", type=options.COUNT, metavar="N", help="Passes over the data.")
@click.option(
    "--steps",
    type=options.COUNT,
    metavar="N",
    help="The schedule's horizon, and the most steps taken. It adds no epochs.",
)
@options.seed_option
@click.option(
    "--set",
    "fields",
    metavar="FIELD=VALUE",
    multiple=True,
    help="Replace lr, betas, eps, weight_decay, grad_clip or schedule.",
)
@adamw_option
@replicas_option
@click.option(
    "--processes",
    type=click.IntRange(1, MAX_PROCESSES),
    metavar="P",
    help="Spread the shards over P processes of this machine, as `mpiexec -n P` does.",
)
@click.option("--weights", metavar="FILE", help="Start from these weights.")
@click.option("--train", metavar="PATTERN", multiple=True, help="Freeze all other parameters.")
@click.option("--no-decay", metavar="PATTERN", multiple=True, help="Do not decay these parameters.")
@click.option("--ckpt", metavar="DIR", help="Write weights and states here.")
@click.option("--updates", type=options.COUNT, metavar="K", help="Stop after K updates, for now.")
@click.option("--resume", metavar="FILE.psk.s", help="Go on from a saved state.")
@options.backend_options
@click.option(
    "--log-every",
    type=options.COUNT,
    metavar="N",
    default=1,
    help="Steps between lines of the log; 0 logs only the last.  [default: 1]",
)
@click.option("--host-profile", is_flag=True, help="Split a native step's time into phases.")
@options.json_option
@options.verbose_option
def command(*, processes: int | None, as_json: bool, host_profile: bool, **given: Any) -> None:
    """Train a model with AdamW, as the program's `training run` says.

    Ctrl-C or SIGTERM saves a state, from which --resume goes on to the same bytes. An earlier run's
    checkpoints are moved aside. Patterns match parameter paths, as in '*.bias'. The replicas decide
    the bytes, and the number of processes does not.

    \b
      seq 0 91 > tokens.txt
      presk data lm-windows --vocab 92 --seq 8 tokens.txt -o data/windows.psk.d
      presk train train_gpt.psk --backend native --realize f32
      presk train train_gpt.psk --backend native --realize f32 --set lr=3e-4 \\
          --set 'schedule=cosine(warmup = 50)' --no-decay '*.bias' --valid valid.psk.d
      mpiexec -n 4 presk train train_gpt.psk --backend native --realize f32 --replicas 8
    """
    team, display = job.team_of(processes), StepDisplay()
    updates, log_every = given.pop("updates"), given.pop("log_every")
    trainer = None
    with _ending_on_signals():
        try:
            with team.job():
                if processes not in (None, team.size):
                    message = f"--processes is {processes}, and `mpiexec` started {team.size}"
                    raise PreskError(None, message, help="drop --processes")
                with job.only_from_first(team):
                    trainer = _trainer(team, display, updates, host_profile, **given)
                tally = watch_steps(trainer) if host_profile else None
                team.stop_together()
                with display:
                    _take_steps(trainer, _count(trainer, updates), log_every, display)
                    if updates != 0:
                        trainer.finish()
        except (KeyboardInterrupt, OSError, PreskError) as error:
            if trainer and team.is_first:
                _keep(trainer, Path(given["file"]), error)
            raise
    if team.is_first:
        _summarize(trainer, as_json)
        if tally is not None:
            print_steps(tally, trainer)


@contextmanager
def _ending_on_signals() -> Iterator[None]:
    from presk.backends.interrupts import Stopped, stoppable

    try:
        with stoppable():
            yield
    except Stopped as stop:
        _note_if_heard("interrupted")
        raise click.exceptions.Exit(stop.exit_code) from None


def _note_if_heard(message: str) -> None:
    """The terminal or the pipe may be gone."""
    try:
        options.note(message)
    except OSError:
        discard(sys.stderr)


def _trainer(
    team: Processes,
    display: StepDisplay,
    updates: int | None,
    host_profile: bool,
    *,
    file: str,
    consts: dict[str, int],
    flags: options.BackendFlags,
    verbose: bool,
    replicas: int | None,
    **overrides: Any,
) -> Trainer:
    from presk.running.call.compiler import Compiler
    from presk.running.train.agreement import agree_on_run
    from presk.running.train.trainer import Trainer

    chosen = flags.options(training=True)
    if host_profile and not chosen.device.builds_kernels:
        raise PreskError(None, "--host-profile needs `--backend native` or `--backend llvm`")
    if verbose and not flags.opt:
        options.note("--verbose has no effect without --opt")
    checked = flags.load(file, consts)
    job.agree_on_command(team, checked)
    replicas = replicas or job.default_replicas(team, checked)
    settings = settings_of(checked, replicas=replicas, **overrides)
    if team.size > 1:
        share = team.share_of_cores()
        chosen = replace(chosen, threads=chosen.threads or share)
    if not team.is_first:
        settings = replace(settings, checkpoint=None, valid=None, eval_every=None)
    report(*checked.warnings)
    trainer = Trainer(
        Compiler(checked, display.within_step), settings, chosen, _note_if_heard, team
    )
    agree_on_run(team, trainer)
    plan = trainer.plan
    if settings.steps and trainer.steps < trainer.total:
        options.note(f"the epochs end after step {trainer.steps}; --epochs gives more")
    if team.size > 1:
        shards = f"{plan.replicas} shards of {counted(plan.shard_size, 'sample')}"
        options.note(
            f"{shards} on {team.size} processes of {counted(chosen.threads or 1, 'thread')}"
        )
    calls = _count(trainer, updates) * plan.replicas // team.size
    announce(
        [trainer.gradient.pipeline, trainer.update.pipeline], plan.dims, calls, verbose=verbose
    )
    return trainer


def _count(trainer: Trainer, updates: int | None) -> int:
    remaining = max(trainer.steps - trainer.step, 0)
    return remaining if updates is None else min(updates, remaining)


def settings_of(
    checked: Checked,
    *,
    fields: tuple[str, ...] = (),
    ckpt: str | None = None,
    weights: str | None = None,
    train: tuple[str, ...] = (),
    no_decay: tuple[str, ...] = (),
    epochs: int | None = None,
    **others: Any,
) -> Settings:
    from presk.language.front.blocks import Checkpoint
    from presk.running.call.settings import path_of
    from presk.running.train.optimizer import parse_setting
    from presk.running.train.plan import Settings

    block = checked.training
    checkpoint = block.checkpoint if block else None
    if ckpt is not None:
        checkpoint = Checkpoint(
            checkpoint.every if checkpoint else 0, Path(path_of(ckpt, "--ckpt"))
        )
    data = others.get("data") or (block and block.data and block.data.path)
    for path in filter(None, (data, others.get("valid"))):
        options.require_file(path, "no data")
    return Settings(
        optimizer=dict(map(parse_setting, fields)),
        checkpoint=checkpoint,
        params=weights,
        train=train or None,
        no_decay=no_decay or None,
        epochs=(block.epochs if block else 1) if epochs is None else epochs,
        **others,
    )


def _take_steps(trainer: Trainer, count: int, log_every: int, display: StepDisplay) -> None:
    last = trainer.step + count
    if not trainer.team.is_first:
        deque(itertools.islice(trainer, count), maxlen=0)
        return
    display.start(trainer, count)
    for record in itertools.islice(trainer, count):
        if log_every and record["step"] % log_every == 0:
            display.print(log_line(record))
        elif record["step"] == last:
            display.print(log_line(record, trainer.total))
        elif log_every and "val_loss" in record:
            display.print(log_line(record))
        display.step(record)


def _keep(trainer: Trainer, file: Path, error: BaseException) -> None:
    """Save the steps of a run that is stopped or cannot log, or whose numbers are not finite."""
    from presk.backends.interrupts import uninterrupted

    folder, step = trainer.folder, f"step-{trainer.step}"
    if trainer.log and (not isinstance(error, PreskError) or (folder and error.code == Code.E7001)):
        stem = folder / step if folder else _unused(f"{file.stem}-{step}")
        with uninterrupted():
            weights = trainer.save(stem)
            _note_if_heard(f"the weights after step {trainer.step} are in {weights}")
            _note_if_heard(f"to go on, add --resume {stem}.psk.s")


def _unused(stem: str) -> Path:
    from presk.running.train.folder import SUFFIXES

    stems = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    return Path(next(x for x in stems if not any(os.path.lexists(x + end) for end in SUFFIXES)))


def _summarize(trainer: Trainer, as_json: bool) -> None:
    log = trainer.log
    # The first step also pays for touching its memory for the first time.
    step_ms = statistics.median(each["ms"] for each in log[1:] or log) if log else None
    if step_ms is not None:
        launches = f"{trainer.launches} launches a step, " if trainer.launches else ""
        options.note(f"{launches}median step {step_ms:.3f} ms")
    if sent := trainer.team.sent:
        options.note(f"each process sent {sent // len(log):,} bytes of gradients a step")
    if as_json:
        summary = {
            "checkpoints": list(map(str, trainer.checkpoints)),
            "final": trainer.final and str(trainer.final),
            "log": log,
            "model": trainer.model,
            "step_ms": step_ms,
            "steps": trainer.step,
            "total": trainer.total,
        }
        click.echo(json_line(summary))
        return
    loss = f"final loss {log[-1]['loss']:.6f}" if log else "no update made"
    unsaved = "weights not saved" + ("" if trainer.folder else " (--ckpt names a folder for them)")
    weights = f"weights in {printable(str(trainer.final))}" if trainer.final else unsaved
    click.echo(f"presk train: {trainer.step} steps of {trainer.model}, {loss}, {weights}")
