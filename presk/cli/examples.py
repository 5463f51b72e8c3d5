"""`presk examples`: copies of the programs that ship with the package."""

from __future__ import annotations

from pathlib import Path

import click

from presk.api.examples import copy
from presk.diag.text import printable


@click.command("examples")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace copies that have been changed.")
def command(folder: Path, force: bool) -> None:
    """Copy the example programs into a folder.

    \b
      presk examples models
      presk run models/mlp.psk --entry mse --dim D=4 --dim B=2
    """
    for path in copy(folder, force=force):
        click.echo(printable(str(path)))
