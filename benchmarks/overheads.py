"""Presk against itself and against the clock: calls, bf16, checking, and the exact reference."""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np

import presk
from benchmarks import with_presk
from benchmarks.race import Timing, racing, turn
from benchmarks.speed import heading, row
from benchmarks.workloads import GPT, Model

# A few units of bf16's rounding, which is 2⁻⁸.
BF16_TOLERANCE = 3e-2


def _in_turns(turns: int, *calls: Callable[[], object]) -> list[Timing]:
    for call in calls:
        call()
    times = [[turn(call) for call in calls] for _ in range(turns)]
    return [Timing.of(each) for each in zip(*times, strict=True)]


def _compared(title: str, first: Timing, second: Timing) -> None:
    row(title, first, second, f"{first.median / second.median:.2f}")


def narrow(turns: int) -> None:
    heading("Milliseconds", "This", "That", "Ratio")
    with racing(["Presk bf16", "Presk f32"], turns, BF16_TOLERANCE) as race:
        times = race(replace(GPT, trains=False))
    _compared("GPT forward in `bf16`, against `f32`", *times.values())
    contestants = ["Presk mixed", "Presk f32", "torch.compile autocast"]
    with racing(contestants, turns, BF16_TOLERANCE) as race:
        mixed, wide, peer = race(GPT).values()
    _compared("GPT step in `mixed`, against `f32`", mixed, wide)
    _compared("GPT step in `mixed`, against `torch.compile` under `bf16` autocast", mixed, peer)


def overheads(turns: int) -> None:
    heading("Milliseconds", "This", "That", "Ratio")
    _gradients(turns)
    _checking(turns)

    tiny, x = presk.load(with_presk.OPERATIONS).compile("tiny", realize="f32"), np.ones(4, "f4")
    (thousand,) = _in_turns(turns, lambda: [tiny(x) for _ in range(1000)])
    row("1,000 calls of a tiny function", thousand, "", "")
    model = Model("gpt", D=64, H=2, L=2, B=1, T=256)
    exact, weights = with_presk.program(model).exact("logits", bits=128), model.weights()
    (reference,) = _in_turns(min(turns, 3), lambda: exact(weights, model.batch()[0]))
    row("Exact logits at 128 bits: D = 64, H = 2, L = 2, B = 1, T = 256", reference, "", "")


def _gradients(turns: int) -> None:
    model = Model("gpt", D=128, H=4, L=4, B=12, T=64)
    program, args = with_presk.program(model), (model.weights(), model.batch())
    loss, gradient = (program.compile(entry, realize="f32") for entry in ("loss", "loss_grad"))
    both = _in_turns(turns, lambda: loss.value_and_grad(*args), lambda: gradient(*args))
    _compared("`value_and_grad` of a GPT's loss, against the gradient alone", *both)


def _checking(turns: int) -> None:
    """The longer program is ten copies of the functions and modules, under new names."""
    text = (files("presk") / "examples" / "gpt.psk").read_text("utf-8")
    start = text.index("module Affine")
    names = "|".join(re.findall(r"(?m)^(?:module|fn) (\w+)", text))
    copies = [re.sub(rf"(?<![\w.])({names})\b", rf"\g<1>{k}", text[start:]) for k in range(10)]
    with tempfile.TemporaryDirectory() as folder:
        short, long = Path(folder, "short.psk"), Path(folder, "long.psk")
        short.write_text(text, "utf-8")
        long.write_text(text[:start] + "\n".join(copies), "utf-8")

        def check(path: Path) -> Callable[[], object]:
            return lambda: subprocess.run(
                [sys.executable, "-m", "presk", "check", path], check=True
            )

        times = _in_turns(turns, check(long), check(short))
    _compared("`presk check` of a program ten times as long, against gpt.psk", *times)
