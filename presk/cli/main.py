"""The `presk` command: it finds the subcommands, and turns each way of ending into an exit code.

Every command pays for what this module imports, so it imports neither NumPy nor rich.
"""

from __future__ import annotations

import importlib
import io
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import click

from presk import __version__
from presk.cli.catalogue import SECTIONS, SUMMARIES
from presk.diag import Diagnostic, PreskError, did_you_mean
from presk.diag.reads import task
from presk.diag.spelling import at_the_shell
from presk.diag.streams import discard
from presk.diag.text import printable

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

REFUSED = 1
# As a shell reports a process that SIGINT or SIGPIPE ended.
INTERRUPTED = 130
PIPE_CLOSED = 141

# The keywords of the API whose flags have other names.
FLAGS = {
    "consts": "--const",
    "dims": "--dim",
    "first": "--from",
    "names": "--map",
    "optimizer": "--set",
    "params": "--weights",
}


def report(*diagnostics: Diagnostic) -> None:
    """Print diagnostics on standard error, in colour if it is a terminal that wants colour."""
    from presk.diag.render import as_text, wants_color

    color = wants_color(sys.stderr)
    for diagnostic in diagnostics:
        click.echo(as_text(diagnostic, color=color), err=True, color=color)


def note(text: str) -> None:
    """A remark on standard error, under the name of the running command."""
    context = click.get_current_context(silent=True)
    while context and context.parent and context.parent.parent:
        context = context.parent
    name = f"presk {context.info_name}" if context else "presk"
    click.echo(f"{name}: {printable(text)}", err=True)


@contextmanager
def _reporting_warnings() -> Iterator[None]:
    """Print each diagnostic and each remark that arises as a Python warning, once."""
    from presk.diag.warning import DiagnosticWarning, Remark

    show_other, report_once, note_once = warnings.showwarning, cache(report), cache(note)

    def show(message: Warning | str, *place: Any) -> None:
        if isinstance(message, DiagnosticWarning):
            report_once(message.diagnostic)
        elif isinstance(message, Remark):
            try:
                note_once(str(message))
            except OSError:  # A run that has lost its terminal must still save its state.
                discard(sys.stderr)
        else:
            show_other(message, *place)

    with warnings.catch_warnings(action="always", category=Remark):
        warnings.showwarning = show  # type: ignore[assignment]
        yield


def _refused_by_the_system(error: OSError) -> None:
    report(Diagnostic(None, f"the operating system refused: {error}"))
    try:
        sys.stdout.flush()
    except OSError:
        discard(sys.stdout)


class Commands(click.Group):
    """A group that imports a subcommand only when it is named."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in SUMMARIES:
            return None
        command: click.Command = importlib.import_module(f"presk.cli.{cmd_name}").command
        if ctx.resilient_parsing:  # A shell is asking for completions.
            from presk.cli.completion import complete_values

            complete_values(command)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, SUMMARIES))
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), text) for name, text in section.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        from click.shell_completion import CompletionItem

        names = (name for name in SUMMARIES if name.startswith(incomplete))
        commands = [CompletionItem(name, help=SUMMARIES[name]) for name in names]
        return commands + click.Command.shell_complete(self, ctx, incomplete)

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
        if "_PRESK_COMPLETE" in os.environ:
            from click.shell_completion import add_completion_class

            from presk.cli.completion import Bash

            add_completion_class(Bash)
        try:
            return super().main(*args, **kwargs)
        except OSError as error:  # Help and the version are printed before any command runs.
            _refused_by_the_system(error)
            sys.exit(REFUSED)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                with task(), _reporting_warnings(), at_the_shell(FLAGS):
                    return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except PreskError as error:
            report(*error.found)
            ctx.exit(error.exit_code)
        except click.UsageError as error:
            # Click quotes some words as they were given, control characters included.
            lines = error.format_message().split("\n")
            if (shown := list(map(printable, lines))) == lines:
                raise
            raise click.UsageError("\n".join(shown), error.ctx) from None
        except KeyboardInterrupt:
            click.echo("presk: interrupted", err=True)
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:
            discard(sys.stdout)
            ctx.exit(PIPE_CLOSED)
        except MemoryError as error:
            message = "out of memory" + (f": {error}" if str(error) else "")
            advice = "use smaller dimensions, a smaller batch or a narrower realization"
            report(Diagnostic(None, message, help=advice))
            ctx.exit(REFUSED)
        except OSError as error:
            _refused_by_the_system(error)
            ctx.exit(REFUSED)


@click.group(
    cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, "-V", "--version", message="presk %(version)s")
def main() -> None:
    """Check, evaluate, train and compile neural networks written over the reals.

    `presk COMMAND --help` explains a command's flags, and gives examples.

    \b
      presk demo
      presk examples models
      presk run models/mlp.psk --entry mse --dim D=4 --dim B=2
    """
