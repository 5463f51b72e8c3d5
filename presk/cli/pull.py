"""`presk pull`: a published model as a program, its weights and its tokenizer."""

from __future__ import annotations

from pathlib import Path

import click

from presk.cli.shared import options
from presk.cli.shared.progress import progress_bar
from presk.diag import PreskError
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
def command(name: str, folder: Path, revision: str | None, force: bool) -> None:
    """Fetch a GPT-2, Llama or BERT model from the Hugging Face Hub, or convert its folder.

    \b
      presk pull HuggingFaceTB/SmolLM2-135M-Instruct -o smol
      presk serve smol/serve.psk --text "The capital of France is"
    """
    from presk.data.files import atomic_write, together
    from presk.interop.published.model import OPTIONAL, WEIGHTS, open_published

    model = open_published(name, revision)
    weights, texts = folder / WEIGHTS, {folder / each: x for each, x in model.texts().items()}
    changed = [path for path, text in texts.items() if path.exists() and path.read_bytes() != text]
    # An earlier model's tokenizer would be taken for this one's.
    stale = [path for each in OPTIONAL if (path := folder / each) not in texts and path.is_file()]
    if not force and (replaced := changed + stale + [weights] * weights.exists()):
        message = f"these files would be replaced or removed: {', '.join(map(str, replaced))}"
        raise PreskError(None, message, help="choose another folder, or give --force")
    with together(folder, stale), progress_bar("Converting") as progress:
        for path, text in texts.items():
            with atomic_write(path) as file:
                file.write(text)
        model.write_weights(weights, options.note, progress)
    for path in stale:
        options.note(f"removed {path}, which this model does not have")
    for path in (*texts, weights):
        click.echo(printable(str(path)))
