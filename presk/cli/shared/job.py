"""Commands that run as a job of several processes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

ARGUMENTS = "presk.job.arguments"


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
    """Only a refusal loads what that needs."""
    try:
        yield
    except click.exceptions.Exit:
        raise
    except Exception:
        from presk.api.training import telling_the_others

        with telling_the_others():
            raise


class Restartable(Collective):
    """Keeps its words, with which `--processes` starts it again."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[ARGUMENTS] = [str(self.name), *args]
        return super().parse_args(ctx, args)
