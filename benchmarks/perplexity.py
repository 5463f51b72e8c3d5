"""What each format costs in quality: `python -m benchmarks.perplexity TEXT.txt`."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

import click
import numpy as np

import presk
from benchmarks.converted import SMOL, gguf_file, llama_scores, pulled
from benchmarks.speed import heading, row
from presk.api.precision import solve_call
from presk.api.reports.qualities import figure

TOKENS = 2000
# A mix is solved on tokens that follow those that are scored.
SOLVED_ON = 128


@click.command()
@click.argument("text", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--model", "name", default=SMOL, help="A GPT-2 or Llama model.")
@click.option("--kl", default=0.03, help="The budget of the solved mix.")
@click.option("--realize", "only", multiple=True, help="Compare just these with f32.")
def main(text: Path, name: str, kl: float, only: tuple[str, ...]) -> None:
    """Print each format's bytes, perplexity, KL and changed top tokens, on the start of a text."""
    model = presk.pretrained(name)
    in_f32 = model.program.compile("logits", realize="f32").bind(model.params)
    kept = cache(lambda tokens: in_f32(np.array([tokens])))
    tokenizer = pulled(name) / "tokenizer.json"

    def show(title: str, candidate: Any, size: int | None = None, **options: Any) -> None:
        options |= {"text": text, "tokens": TOKENS, "tokenizer": tokenizer}
        report = presk.evaluate(candidate, lambda window: kept(tuple(window[0])), **options)
        measures = report.quality.estimates
        losses = (figure(x, measures[x]) for x in ("rise", "kl", "changed"))
        megabytes = f"{(size or report.bytes or 0) / 1e6:.0f}"
        row(title, megabytes, f"{measures['perplexity'].value:.2f}", *losses)

    heading(name, "MB", "Perplexity", "Against f32", "KL", "Top tokens changed")
    for realize in ("f32", *(only or ("bf16", "int8", "int4"))):
        show(realize, model, realize=realize)
    if only:
        return
    for kind in ("Q8_0", "Q4_0"):
        path = gguf_file(name, kind)
        show(f"llama.cpp {kind}", llama_scores(path), path.stat().st_size)
    tokens = model.tokenizer.encode(text.read_text("utf-8-sig")[: 20 * TOKENS]).ids
    if len(sample := tokens[TOKENS + 1 :][:SOLVED_ON]) < SOLVED_ON:
        raise click.UsageError(f"{text} needs over {TOKENS + SOLVED_ON} tokens")
    logits = model.program.compile("logits")
    mix = solve_call(logits, model.params, np.array([sample]), kl=kl, menu="f32,int8,int4")
    show(f"solved for a KL of {kl:g}", model, realize=mix.realization)


if __name__ == "__main__":
    main()
