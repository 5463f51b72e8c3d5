"""`presk import`: an ONNX model as a program and its weights."""

from __future__ import annotations

from pathlib import Path

import click

from presk.cli.main import note
from presk.cli.shared.progress import progress_bar
from presk.diag.text import printable


def _lengths(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    pairs = [text.rpartition("=") for text in given]
    if not all(name and length for name, _, length in pairs):
        raise click.BadParameter("write NAME=LENGTH, as in `batch_size=1`")
    if len({name for name, _, _ in pairs}) < len(pairs):
        raise click.BadParameter("a name is given twice")
    return {name: length for name, _, length in pairs}


@click.command("import")
@click.argument("path", metavar="MODEL.onnx", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--out",
    "folder",
    metavar="DIR",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to write.",
)
@click.option(
    "--dim",
    "dims",
    metavar="NAME=LENGTH",
    multiple=True,
    callback=_lengths,
    help="Give a length that the file lets vary a number, or a sum such as 'past + 1'.",
)
@click.option(
    "--check/--no-check",
    default=True,
    show_default=True,
    help="Compare the import with ONNX Runtime, on drawn inputs.",
)
@click.option("--force", is_flag=True, help="Replace or remove the files of an earlier model.")
def command(path: Path, folder: Path, dims: dict[str, str], check: bool, force: bool) -> None:
    """Write an ONNX model as a program and its weights.

    \b
      presk import model.onnx -o mine
      presk import model.onnx -o mine --dim batch_size=1 --force
    """
    from presk.api.importing_onnx import import_onnx

    with progress_bar("Converting") as progress:
        options = {"check": check, "force": force}
        written, gap = import_onnx(path, folder, dims=dims, progress=progress, **options)
    for own in written:
        click.echo(printable(str(own)))
    if gap is not None:
        note(f"on drawn inputs, it is within {gap:.1e} of ONNX Runtime's largest output")
