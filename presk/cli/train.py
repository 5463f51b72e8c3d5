"""`presk train`: a program's `training run`."""

from __future__ import annotations

import statistics
from typing import TYPE_CHECKING, Any

import click

from presk.api.options import MAX_PROCESSES, TIMEOUT_SECONDS
from presk.api.reports.figures import json_line
from presk.cli.shared import job, options
from presk.cli.shared.optimizer import loss_scale_options, optimizer_options
from presk.diag.text import printable
from presk.diag.warning import warn

if TYPE_CHECKING:
    from presk.api import Trainer

replicas_option = options.number(
    "--replicas",
    options.POSITIVE,
    "Cut each batch into N shards, and average their gradients.  [default: 1; under mpiexec "
    "the run's data_parallel, or else one for each process]",
)


@click.command("train", cls=job.Restartable)
@options.file_argument
@options.const_option
@options.dim_option
@click.option(
    "--data",
    metavar="FILE.psk.d",
    help="Train on this file instead of the block's. FILE.py:NAME runs that file, whose NAME is an "
    "iterable of batches or a function of the step.",
)
@click.option("--valid", metavar="FILE.psk.d", help="Log the loss and metrics on this data too.")
@options.number(
    "--eval-every",
    options.COUNT,
    "Steps between losses on --valid; the last step has one too.  [default: 100]",
)
@click.option("--objective", metavar="FN", help="Minimise this function; it needs no block.")
@options.number("--batch", options.POSITIVE, "Samples in a batch.")
@options.number("--epochs", options.COUNT, "Passes over the data.")
@options.number(
    "--steps", options.COUNT, "The schedule's horizon, and the most steps taken. It adds no epochs."
)
@options.seed_option
@optimizer_options
@loss_scale_options
@replicas_option
@options.number(
    "--processes",
    click.IntRange(1, MAX_PROCESSES),
    "Spread the shards over P processes of this machine, as `mpiexec -n P` does.",
    metavar="P",
)
@options.number(
    "--timeout",
    options.POSITIVE,
    "End a job whose process has waited so long for the others, as when a host is lost.",
    metavar="SECONDS",
    default=TIMEOUT_SECONDS,
)
@click.option("--weights", "params", metavar="FILE", help="Start from these weights.")
@click.option("--train", metavar="PATTERN", multiple=True, help="Freeze all other parameters.")
@click.option("--no-decay", metavar="PATTERN", multiple=True, help="Do not decay these parameters.")
@click.option("--ckpt", metavar="DIR", help="Write weights and states here.")
@click.option(
    "--log", metavar="PATH", help="Write each step to a .csv, .jsonl or TensorBoard folder."
)
@options.number("--updates", options.COUNT, "Stop after K updates, for now.", metavar="K")
@click.option("--resume", metavar="FILE.psk.s", help="Go on from a saved state.")
@options.backend_options
@options.number(
    "--log-every", options.COUNT, "Steps between lines of the log; 0 logs only the last.", default=1
)
@click.option("--host-profile", is_flag=True, help="Split a native step's time into phases.")
@options.json_option
@options.verbose_option
def command(
    *,
    file: str,
    consts: dict[str, int],
    flags: options.BackendFlags,
    train: tuple[str, ...],
    no_decay: tuple[str, ...],
    processes: int | None,
    updates: int | None,
    timeout: int,
    log_every: int,
    host_profile: bool,
    as_json: bool,
    verbose: bool,
    **settings: Any,
) -> None:
    """Train a model, as the program's `training run` says.

    Ctrl-C or SIGTERM saves a state, from which --resume goes on to the same bytes. An earlier run's
    checkpoints are moved aside. Patterns match parameter paths, as in '*.bias'. The replicas decide
    the bytes, and the number of processes does not.

    \b
      seq 0 91 > tokens.txt
      presk data lm-windows --vocab 92 --seq 8 tokens.txt -o data/windows.psk.d
      presk train train_gpt.psk --backend native --realize f32
      presk train train_gpt.psk --backend native --realize f32 --set lr=3e-4 \\
          --set 'schedule=cosine(warmup = 50)' --no-decay '*.bias' --valid valid.psk.d
      presk train train_gpt.psk --backend native --realize f32 --set kind=muon \\
          --group 'tokens:kind=adamw' --ema 0.99
      mpiexec -n 4 presk train train_gpt.psk --backend native --realize f32 --replicas 8
    """
    from presk.api import training
    from presk.cli.reports.steps import RunLog

    context = click.get_current_context()
    if processes and training.needs_launching(processes):
        context.exit(training.relaunch(processes, context.meta[job.ARGUMENTS]))
    settings |= {"train": train or None, "no_decay": no_decay or None}
    log = RunLog(flags, log_every, host_profile=host_profile, verbose=verbose)
    try:
        trainer = training.take_part(
            file,
            settings | flags.keywords,
            loading={"consts": consts, "unroll_stack": flags.unroll_stack},
            processes=processes,
            updates=updates,
            timeout=timeout,
            watcher=log,
        )
    except training.Stopped as stop:
        warn("interrupted")
        context.exit(stop.exit_code)
    if trainer.team.is_first:
        _summarize(trainer, as_json)
        log.print_phases(trainer)


def _summarize(trainer: Trainer, as_json: bool) -> None:
    log = trainer.log
    # The first step also pays for touching its memory for the first time.
    step_ms = statistics.median(record["ms"] for record in log[1:] or log) if log else None
    if step_ms is not None:
        launches = f"{trainer.launches} launches a step, " if trainer.launches else ""
        options.note(f"{launches}median step {step_ms:.3f} ms")
    if sent := trainer.team.sent:
        options.note(f"each process sent {sent // len(log):,} bytes a step")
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
    figures = (f"{name} {log[-1][name]:.6f}" for name in ("loss", *trainer.metrics))
    loss = f"final {', '.join(figures)}" if log else "no update made"
    unsaved = "weights not saved" + ("" if trainer.folder else " (--ckpt names a folder for them)")
    weights = f"weights in {printable(str(trainer.final))}" if trainer.final else unsaved
    click.echo(f"presk train: {trainer.step} steps of {trainer.model}, {loss}, {weights}")
