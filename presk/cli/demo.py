"""`presk demo`: a GPT trained, sampled and measured, with no file and no network."""

from __future__ import annotations

import re
import textwrap
from time import perf_counter
from typing import TYPE_CHECKING, Any

import click

from presk.api.examples import FOLDER
from presk.cli.shared import options

if TYPE_CHECKING:
    from presk.api import Trainer

CONTEXT = 32
SIZES = {"CTX": CONTEXT, "D": 64, "H": 4, "L": 2}
BATCH = 16
PROMPT = "The value of "
SAMPLE_LENGTH = 300
TEMPERATURE = 0.6
REPORTS = 5


@click.command("demo")
@options.number("--steps", options.POSITIVE, "How long to train.", default=2000)
@options.seed_option
@options.choice(
    "--backend",
    ["native", "llvm", "kernel"],
    "`kernel` is much slower, but needs no C compiler.  [default: native]",
    default="native",
)
def command(steps: int, seed: int, backend: str) -> None:
    """Train a small GPT on Python's own manual, sample it, and measure its rounding error.

    \b
      presk demo
      presk demo --steps 10000
    """
    import numpy as np

    from presk.api import load

    text = manual()
    alphabet = sorted(set(text))
    number = {character: token for token, character in enumerate(alphabet)}
    tokens = np.array([number[character] for character in text])
    windows = np.lib.stride_tricks.sliding_window_view(tokens, CONTEXT + 1)[:: CONTEXT // 4]
    consts = SIZES | {"V": len(alphabet)}
    machine: dict[str, Any] = {"backend": backend, "realize": "f32"}
    model = load(FOLDER / "gpt.psk", consts)

    click.echo(f"Compiling a GPT, to train it on {len(text):,} characters of Python's manual.")
    trainer = model.trainer(
        objective="loss",
        data=(windows[:, :-1], windows[:, 1:]),
        batch=BATCH,
        steps=steps,
        seed=seed,
        optimizer={"lr": 5e-3, "grad_clip": 1.0, "schedule": f"cosine(warmup = {steps // 20})"},
        **machine,
    )
    _train(trainer)
    theta = trainer.params

    server = load(FOLDER / "serve_gpt.psk", consts)
    sample = [number[character] for character in PROMPT]
    for draw in np.random.default_rng(seed).integers(2**63, size=SAMPLE_LENGTH):
        sample += server.generate(theta, sample[-CONTEXT:], 1, TEMPERATURE, draw, **machine)
    written = textwrap.fill("".join(alphabet[token] for token in sample), 76)
    click.echo(f"\nIt writes:\n\n{textwrap.indent(written, '    ')}\n")

    prompt = [sample[: len(PROMPT)]]
    exact = model.exact("logits")(theta, prompt)
    gap = np.abs(model.compile("logits", **machine)(theta, prompt) - exact).max()
    click.echo(
        f"Its f32 logits are within {gap:.1e} of the exact ones, "
        f"which is {gap / np.abs(exact).max():.1e} of the largest."
    )
    click.echo("`presk examples DIR` copies this model out, as gpt.psk.")


def manual() -> str:
    """The prose of `help()`'s topics, in ASCII and with single spaces."""
    from pydoc_data.topics import topics

    prose = " ".join(dict.fromkeys(topics.values())).encode("ascii", "ignore").decode()
    return " ".join(re.sub(r"[-=+*|~^]{3,}", " ", prose).split())


def _train(trainer: Trainer) -> None:
    from presk.cli.reports.steps import StepDisplay

    start = perf_counter()
    with StepDisplay() as display:
        display.start(trainer, trainer.steps)
        for record in trainer:
            if record["step"] == 1 or record["step"] % max(trainer.steps // REPORTS, 1) == 0:
                display.print(f"step {record['step']:>6}  loss {record['loss']:.3f}")
            display.step(record)
    count = sum(leaf.size for leaf in trainer.params.values())
    seconds = perf_counter() - start
    click.echo(f"Trained {count:,} parameters for {trainer.steps:,} steps in {seconds:.1f} s.")
