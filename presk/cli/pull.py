"""`presk pull`: a published model as a program, its weights and its tokenizer."""

from __future__ import annotations

from pathlib import Path

import click

from presk.cli.shared.progress import progress_bar
from presk.diag.text import printable


@click.command("pull")
@click.argument("name", metavar="NAME")
@click.option(
    "-o",
    "--out",
    "folder",
    metavar="DIR",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to write.",
)
@click.option("--revision", metavar="REV", help="A branch, a tag or a commit on the Hub.")
@click.option("--force", is_flag=True, help="Replace or remove the files of an earlier pull.")
@click.option("--no-check", is_flag=True, help="Do not compare an import with its original.")
def command(name: str, folder: Path, revision: str | None, force: bool, no_check: bool) -> None:
    """Fetch a model of transformers or timm from the Hugging Face Hub, or convert its folder.

    \b
      presk pull HuggingFaceTB/SmolLM2-135M-Instruct -o smol
      presk serve smol/serve.psk --text "The capital of France is"
    """
    from presk.api.published import pull

    with progress_bar("Converting") as progress:
        written = pull(
            name, folder, revision=revision, force=force, check=not no_check, progress=progress
        )
    for path in written:
        click.echo(printable(str(path)))
