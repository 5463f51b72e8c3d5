"""`presk train` as a job of several processes: starting it, and what they must have alike."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stderr
from typing import TYPE_CHECKING, Any

import click

from presk import __version__
from presk.cli.shared.options import note

if TYPE_CHECKING:
    from presk.language.front import Checked
    from presk.running.train.processes import Processes

ARGUMENTS = "presk.job.arguments"
# What may differ between the processes. Of most paths, what they hold is compared instead.
PATHS = {"file", "data", "weights", "resume", "realize", "plan", "profile", "valid", "ckpt"}
LOCAL = {"processes", "threads", "eval_every", "log_every", "host_profile", "as_json", "verbose"}


class Collective(click.Command):
    """A command that `mpiexec` may start several times, and whose refusals end all of them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _telling_the_others():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _telling_the_others():
            return super().invoke(ctx)


@contextmanager
def _telling_the_others() -> Iterator[None]:
    """They would wait for ever for a process that left before it had started MPI."""
    try:
        yield
    except click.exceptions.Exit:
        raise
    except Exception:
        from presk.running.train.processes import has_joined, processes

        with nullcontext() if has_joined() else processes().job():
            raise


class Restartable(Collective):
    """Keeps its words, with which `--processes` starts it again."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[ARGUMENTS] = [str(self.name), *args]
        return super().parse_args(ctx, args)


def team_of(processes: int | None) -> Processes:
    """With `--processes`, a process that no launcher started runs one, and exits with it."""
    from presk.running.train import processes as launched
    from presk.running.train.launch import run_job

    if processes and processes > 1 and not launched.is_launched():
        context = click.get_current_context()
        context.exit(run_job(processes, context.meta[ARGUMENTS]))
    return launched.processes()


def only_from_first(team: Processes) -> AbstractContextManager[object]:
    """Every process has the same remarks. Errors are exceptions, and pass."""
    return nullcontext() if team.is_first else redirect_stderr(io.StringIO())


def agree_on_command(team: Processes, checked: Checked) -> None:
    from presk.running.train.agreement import agree_on_request

    context = click.get_current_context()
    flags = {
        each.opts[0]: context.params[each.name]
        for each in context.command.params
        if each.name in context.params and each.name not in PATHS | LOCAL
    }
    agree_on_request(team, __version__, checked, flags)


def default_replicas(team: Processes, checked: Checked) -> int:
    from presk.running.train.processes import is_launched

    stated = checked.training.replicas if checked.training else None
    if is_launched() or click.get_current_context().params["processes"]:
        return stated or team.size
    if stated and stated > 1:
        note(f"the run's {stated} replicas apply under mpiexec, or with --replicas {stated}")
    return 1
