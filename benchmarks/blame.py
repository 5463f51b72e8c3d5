"""The peak memory of blame and of traced cotangents, beside that of the f32 gradient.

python -m benchmarks.blame [--only NAME] [--tokens N] [--text FILE]
"""

from __future__ import annotations

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import numpy as np

import presk
from benchmarks.speed import heading, row
from presk.api.errors import errors

# The name on the Hub, and what is measured beside the gradient.
MODELS = {
    "SmolLM2": ("HuggingFaceTB/SmolLM2-135M-Instruct", "errors"),
    "GPT-2": ("openai-community/gpt2", "trace"),
}


def measure(name: str, work: str, tokens: int, text: Path) -> tuple[int, float, str]:
    """The process's peak bytes, the CPU seconds of the work, and what it found."""
    prog, θ, tokenizer = presk.pretrained(name)
    assert tokenizer
    ids = np.array([tokenizer.encode(text.read_text()[: 20 * tokens]).ids[: tokens + 1]])
    batch, start = (ids[:, :-1], ids[:, 1:]), time.process_time()
    if work == "gradient":
        found = f"loss {prog.compile('loss', realize='f32').value_and_grad(θ, batch)[0]:.3f}"
    elif work == "trace":
        seen = prog.compile("loss", realize="f32").trace(θ, batch, at=["layers[*]"], grads=True)
        found = f"cotangents of shape {seen['layers[*].grad'].shape}"
    else:
        report = errors(prog.compile("logits", realize="bf16"), θ, batch[0], cures=0)
        worst = max(report.rows, key=lambda each: each.share)
        found = f"gap {report.gap:.2g}, {worst.share:.0%} from `{worst.address}`"
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak, time.process_time() - start, found


@click.command()
@click.option("--only", type=click.Choice(list(MODELS)))
@click.option("--tokens", default=500)
@click.option("--text", type=click.Path(exists=True, path_type=Path), default="docs/language.md")
def main(only: str | None, tokens: int, text: Path) -> None:
    heading("Model", "Work", "Peak, GB", "Over the gradient's", "CPU seconds", "Found")
    for model in [only] if only else MODELS:
        name, analysis = MODELS[model]
        peaks = []
        for work in ("gradient", analysis):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                peak, seconds, found = fresh.submit(measure, name, work, tokens, text).result()
            peaks.append(peak)
            row(model, work, f"{peak / 1e9:.2f}", f"{peak / peaks[0]:.2f}", f"{seconds:.0f}", found)


if __name__ == "__main__":
    main()
