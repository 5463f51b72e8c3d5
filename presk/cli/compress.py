"""`presk compress`: a model's folder, within a budget of size or of loss."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from presk.cli.shared import options
from presk.cli.shared.progress import progress_bar

_FOLDER = click.Path(file_okay=False, path_type=Path)


def _widths(ctx: click.Context, param: click.Parameter, text: str | None) -> list[int] | None:
    return None if text is None else [click.INT(word, param, ctx) for word in text.split(",")]


@click.command("compress")
@click.argument("model", metavar="FOLDER")
@click.option(
    "--text",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Text like that which the model will read. Its last sixth gives the report.",
)
@click.option(
    "--samples",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Other inputs instead: a .npy, or a .npz with an array for each argument.",
)
@click.option("--labels", metavar="FILE.npy", help="The samples' true classes.")
@click.option(
    "--logits",
    is_flag=True,
    default=None,
    help="The result scores classes, as it does with --text, --labels or a budget on the loss.",
)
@click.option(
    "-o", "--out", metavar="OUT", required=True, type=_FOLDER, help="The folder to write."
)
@click.option("--size", metavar="BYTES", help="The most that the weights may take, as in 89MB.")
@click.option("--kl", metavar="NATS", help="The most mean KL divergence from the original.")
@click.option("--perplexity", metavar="RISE", help="The most that perplexity may rise, as in 3%.")
@click.option("--bits", metavar="MEAN", help="The most bits of an integer, on average.")
@click.option(
    "--widths",
    metavar="N,N,…",
    callback=_widths,
    help="The bits that a matrix may have.  [default: 2 to 8]",
)
@options.number("--tune", options.COUNT, "Steps that tune the scales.  [default: 12]")
@options.number("--tokens", options.POSITIVE, "Use at most N tokens.  [default: 20480]")
@options.number("--window", options.POSITIVE, "The tokens of one sample.  [default: 512]")
@click.option(
    "--entry", metavar="NAME", help="What gives the result.  [default: logits, or forward]"
)
@options.choice(
    "--realize",
    ["f32", "int8-activations"],
    "How the compressed model runs while its loss is measured.  "
    "[default: int8-activations, and with --samples f32]",
)
@click.option(
    "--work",
    metavar="DIR",
    type=_FOLDER,
    help="Keep the calibration here, for other budgets.  [default: in OUT, until the end]",
)
@click.option("--force", is_flag=True, help="Replace the files of an earlier model in OUT.")
@options.number("--threads", options.THREADS, "Threads.  [default: all cores]")
@options.json_option
def command(model: str, as_json: bool, **flags: Any) -> None:
    """Store a model's matrices in 2 to 8 bits, within one budget of size or of loss.

    FOLDER comes from `presk pull`, or is anything that it takes. After an interruption, the same
    command goes on where it stopped.

    \b
      presk compress smol --text book.txt --size 89MB -o small
      presk serve small/serve.psk --text "The capital of France is"
      presk compress vit --samples pictures.npy --logits --bits 4 -o small_vit
    """
    from presk.api.compressing import compress
    from presk.api.reports.figures import json_line

    given = {name: value for name, value in flags.items() if value is not None}
    result = compress(model, stages=progress_bar, **given)
    click.echo(json_line(result.record) if as_json else str(result))
