"""`presk examples`: copies of the programs that ship with the package."""

from __future__ import annotations

from pathlib import Path

import click

import presk
from presk.data.files import atomic_write, together
from presk.diag import PreskError
from presk.diag.text import printable

FOLDER = Path(presk.__file__).with_name("examples")


@click.command("examples")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace copies that have been changed.")
def command(folder: Path, force: bool) -> None:
    """Copy the example programs into a folder.

    \b
      presk examples models
      presk run models/mlp.psk --entry mse --dim D=4 --dim B=2
    """
    examples = {
        folder / path.relative_to(FOLDER): path.read_bytes()
        for path in sorted(FOLDER.rglob("*"))
        if path.is_file()
    }
    changed = [
        path for path, text in examples.items() if path.exists() and path.read_bytes() != text
    ]
    if changed and not force:
        message = f"these files would be replaced: {', '.join(map(str, changed))}"
        raise PreskError(None, message, help="choose another folder, or give --force")
    with together(folder):
        for path, text in examples.items():
            with atomic_write(path) as file:
                file.write(text)
    for path in examples:
        click.echo(printable(str(path)))
