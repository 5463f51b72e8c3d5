"""`presk evaluate`: what a model loses against a reference."""

from __future__ import annotations

from typing import Any

import click

from presk.api.reports.figures import json_line
from presk.cli.shared import options
from presk.cli.shared.progress import progress_bar


@click.command("evaluate")
@click.argument("model", metavar="MODEL")
@click.option("--against", metavar="MODEL", help="The reference.  [default: MODEL itself]")
@click.option("--text", metavar="FILE", help="Score windows of this text.")
@options.number("--tokens", options.POSITIVE, "How many of its tokens.  [default: 8000]")
@options.number(
    "--window", options.POSITIVE, "The tokens of a window.  [default: 500, or a shorter context]"
)
@options.number("--skip", options.COUNT, "Start after so many characters.  [default: 0]")
@click.option(
    "--tokenizer", metavar="FILE", help="A tokenizer.json or a character vocabulary, for both."
)
@click.option(
    "--samples",
    metavar="FILE",
    help="Score these instead: a .npy, or a .npz with an array for each argument.",
)
@click.option("--labels", metavar="FILE.npy", help="The samples' true classes.")
@click.option("--entry", metavar="FN", help="What gives the scores.  [default: logits, or forward]")
@click.option("--realize", metavar="TYPE|@FILE", help="How MODEL runs.  [default: f32]")
@click.option(
    "--against-realize", metavar="TYPE|@FILE", help="How the reference runs.  [default: f32]"
)
@options.number("--threads", options.THREADS, "They change no bit.  [default: all cores]")
@options.device_option
@options.json_option
def command(*, model: str, as_json: bool, **flags: Any) -> None:
    """Measure perplexity, KL divergence and changed tokens, with standard errors and by position.

    A MODEL is a name on the Hugging Face Hub, a folder of `presk pull`, `presk compress` or
    transformers, or a program with an `inference serve`. The first may also be a GGUF file or a
    weights file, which then runs in the reference's program.

    \b
      presk evaluate small --against smol --text book.txt
      presk evaluate smol --realize int4 --text book.txt
      presk evaluate smol.gguf --against smol --text book.txt --tokens 2000
    """
    from presk.api.evaluating import evaluate
    from presk.api.reports.qualities import assessment_record, assessment_text

    assessment = evaluate(model, stages=progress_bar, **options.stated(flags))
    if as_json:
        click.echo(json_line(assessment_record(assessment), sort_keys=False))
    else:
        click.echo(assessment_text(assessment), nl=False)
