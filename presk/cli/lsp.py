"""`presk lsp`: the language server, and the grammar that colours source."""

from __future__ import annotations

import os
import sys

import click

from presk.diag import PreskError
from presk.diag.text import printable


@click.command("lsp")
@click.option("--stdio", is_flag=True, help="Talk on standard input and output, as without it.")
@click.option(
    "--grammar",
    metavar="DIR",
    type=click.Path(file_okay=False),
    help="Start no server. Write the TextMate grammar into this folder, as an editor's bundle.",
)
def command(stdio: bool, grammar: str | None) -> None:
    """Serve an editor by the Language Server Protocol, on standard input and output.

    It gives errors as you type, types on hover, definitions, completion and formatting.

    \b
      presk lsp
      presk lsp --grammar presk-grammar
    """
    if grammar is not None:
        if stdio:
            raise PreskError(None, "--stdio belongs to the server, and --grammar starts none")
        from presk.api.editor import copy_grammar

        for path in copy_grammar(grammar):
            click.echo(printable(str(path)))
        return
    if sys.stdin is None or sys.stdout is None:
        raise PreskError(None, "the server needs its standard input and output, and one is closed")
    from presk.cli.server.session import serve

    # Whatever else prints must not land among the messages.
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as messages:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        status = serve(sys.stdin.fileno(), messages)
    raise click.exceptions.Exit(status)
