"""`presk fmt`: the standard layout of source."""

from __future__ import annotations

import sys

import click

from presk.api.formatting import format_file, formatted_bytes, sources_in
from presk.cli.main import REFUSED, note, report
from presk.diag import PreskError
from presk.diag.limits import SOURCE_BYTES
from presk.diag.text import printable

STDIN = "<stdin>"


@click.command("fmt")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path())
@click.option("--check", is_flag=True, help="Write nothing. Exit 1 if anything would change.")
def command(paths: tuple[str, ...], check: bool) -> None:
    """Lay out files, or all the .psk files under a folder, and print the name of each that changes.

    It changes spaces, indentation and blank lines, and writes ℝ, λ and · for their ASCII spellings.
    A file with a syntax error is left as it is. The path - is standard input and output.

    \b
      presk fmt gpt.psk
      presk fmt --check models
      presk fmt - < gpt.psk
    """
    if "-" in paths and len(paths) > 1:
        raise PreskError(None, "`-` stands for standard input, and takes no other path beside it")
    status = _stream(check) if "-" in paths else _files(paths, check)
    raise click.exceptions.Exit(status)


def _stream(check: bool) -> int:
    if sys.stdin is None:
        raise PreskError(None, "cannot read standard input: it is closed")
    data = sys.stdin.buffer.read(SOURCE_BYTES + 1)
    result = formatted_bytes(data, STDIN)
    if not check:
        click.echo(result, nl=False)
    elif result != data:
        click.echo(STDIN)
        return REFUSED
    return 0


def _files(paths: tuple[str, ...], check: bool) -> int:
    """One file's error does not keep the others from their turn."""
    status = 0
    files = dict.fromkeys(file for path in paths for file in sources_in(path))
    if not files:
        note("there is no .psk file here")
    for file in files:
        try:
            if format_file(file, check=check):
                click.echo(printable(str(file)))
                status = max(status, REFUSED * check)
        except PreskError as error:
            report(*error.found)
            status = max(status, error.exit_code)
    return status
