"""The `presk` command: it finds the subcommands, and turns each way of ending into an exit code.

Every command pays for what this module imports, so it imports neither NumPy nor rich.
"""

from __future__ import annotations

import importlib
import io
import os
import pkgutil
import sys
from typing import Any

import click

import presk.cli
from presk import __version__
from presk.diag import Diagnostic, PreskError, did_you_mean

REFUSED = 1
MISUSED = 2
# As a shell reports a process that SIGINT or SIGPIPE ended.
INTERRUPTED = 130
PIPE_CLOSED = 141


def report(*found: Diagnostic) -> None:
    """Print diagnostics on standard error, in colour if it is a terminal that wants colour."""
    from presk.diag.render import as_text, wants_color

    color = wants_color(sys.stderr)
    for each in found:
        click.echo(as_text(each, color=color), err=True, color=color)


def _module_names() -> dict[str, str]:
    """The modules of this package, under the names that they would have as commands."""
    found = pkgutil.iter_modules(presk.cli.__path__)
    return {module.name.replace("_", "-"): module.name for module in found}


def _discard_output() -> None:
    """Python flushes standard output as it exits, which would fail a second time."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, sys.stdout.fileno())
    os.close(nowhere)


class Commands(click.Group):
    """A group that imports a subcommand only when it is named."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for name in sorted(_module_names()) if self.get_command(ctx, name)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = _module_names().get(cmd_name)
        if module is None:
            return None
        command = getattr(importlib.import_module(f"presk.cli.{module}"), "command", None)
        return command if isinstance(command, click.Command) else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if not ctx.resilient_parsing and self.get_command(ctx, name) is None:
            hint = did_you_mean(name, self.list_commands(ctx))
            ctx.fail(f"no command named {name!r}" + (f"; {hint}" if hint else ""))
        return super().resolve_command(ctx, args)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except PreskError as error:
            report(*error.found)
            ctx.exit(MISUSED if error.code is None else REFUSED)
        except KeyboardInterrupt:
            click.echo("presk: interrupted", err=True)
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:
            _discard_output()
            ctx.exit(PIPE_CLOSED)
        except MemoryError as error:
            message = "out of memory" + (f": {error}" if str(error) else "")
            advice = "use smaller dimensions, a smaller batch or a narrower realization"
            report(Diagnostic(None, message, help=advice))
            ctx.exit(REFUSED)
        except OSError as error:
            report(Diagnostic(None, f"the operating system refused: {error}"))
            ctx.exit(REFUSED)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, "-V", "--version", message="presk %(version)s")
def main() -> None:
    """Check, evaluate, train and compile neural networks written over the reals."""
