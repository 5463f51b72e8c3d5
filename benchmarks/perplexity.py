"""What each format costs in quality: `python -m benchmarks.perplexity TEXT.txt`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

import presk
from benchmarks.converted import SMOL, gguf_file, in_llama_cpp
from benchmarks.speed import heading, row
from presk.api.precision import solve_call
from presk.lowering.realize.parameters import leaf_formats
from presk.lowering.realize.realization import Quant

WINDOWS, LENGTH = 4, 500
# The mix is solved on tokens that follow those that are scored.
SOLVED_ON = 32

Scorer = Callable[[np.ndarray], np.ndarray]


def _stored_bytes(fn: presk.Function, params: Mapping[str, np.ndarray]) -> int:
    def size(array: np.ndarray, how: Any) -> int:
        return how.bytes(array.shape) if isinstance(how, Quant) else array.size * how.size

    formats = leaf_formats(fn.pipeline.options.realization, fn.pipeline.entry)[0]
    return sum(size(x, how) for x, how in zip(params.values(), formats, strict=True))


def _presk(model: Any, realize: Any) -> tuple[int, Scorer]:
    fn = model.program.compile("logits", realize=realize)
    bound = fn.bind(model.params)
    return _stored_bytes(fn, model.params), lambda text: bound(text[None])[0]


def _llama_cpp(name: str, kind: str) -> tuple[int, Scorer]:
    model = in_llama_cpp(name, kind, logits_all=True)

    def score(text: np.ndarray) -> np.ndarray:
        model.reset()
        model.eval(text.tolist())
        return np.array(model.scores[: len(text)])

    return gguf_file(name, kind).stat().st_size, score


def _formats(
    name: str, model: Any, sample: np.ndarray, budget: float, only: Sequence[str]
) -> Iterator[tuple[str, int, Scorer]]:
    for realize in ("f32", *(only or ("bf16", "int8", "int4"))):
        yield realize, *_presk(model, realize)
    if only:
        return
    for kind in ("Q8_0", "Q4_0"):
        yield f"llama.cpp {kind}", *_llama_cpp(name, kind)
    logits = model.program.compile("logits")
    mix = solve_call(logits, model.params, sample[None], budget=budget, menu="f64,f32", quant=True)
    yield f"solved for {budget:g}", *_presk(model, mix.realization)


def _surprise(logits: np.ndarray, following: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    totals = np.exp(shifted).sum(-1, dtype=np.float64)
    return np.log(totals) - shifted[np.arange(len(following)), following]


@click.command()
@click.argument("text", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--model", "name", default=SMOL, help="A GPT-2 or Llama model with a tied head.")
@click.option("--budget", default=0.1, help="The mix's error, as a share of the largest logit.")
@click.option("--realize", "only", multiple=True, help="Compare just these with f32.")
def main(text: Path, name: str, budget: float, only: tuple[str, ...]) -> None:
    """Print each format's bytes, perplexity and changed top tokens, on the start of a text."""
    model, scored = presk.pretrained(name), WINDOWS * LENGTH
    tokens = np.array(model.tokenizer.encode(text.read_text("utf-8-sig")[: 20 * scored]).ids)
    if len(tokens) <= scored + SOLVED_ON:
        raise click.UsageError(
            f"{text} has {len(tokens)} tokens; over {scored + SOLVED_ON} are needed"
        )
    windows, following = (tokens[k : scored + k].reshape(WINDOWS, LENGTH) for k in (0, 1))
    heading(name, "MB", "Perplexity", "Against f32", "Top tokens changed")
    first = None
    for title, size, score in _formats(name, model, tokens[scored + 1 :][:SOLVED_ON], budget, only):
        surprises, tops = [], []
        for logits, expected in zip(map(score, windows), following, strict=True):
            surprises.append(_surprise(logits, expected))
            tops.append(logits.argmax(-1))
        perplexity, top = math.exp(np.mean(surprises)), np.array(tops)
        first = first or (perplexity, top)
        change, changed = perplexity / first[0] - 1, np.mean(top != first[1])
        row(title, f"{size / 1e6:.0f}", f"{perplexity:.2f}", f"{change:+.2%}", f"{changed:.1%}")


if __name__ == "__main__":
    main()
