"""What emulating a format or a tensor core costs: `python -m benchmarks.formats [REALIZATION…]`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import click
import numpy as np

import presk
from benchmarks.converted import SMOL
from benchmarks.race import Timing, turn
from benchmarks.speed import heading, row

STORAGE_TARGET, UNIT_TARGET = 1.3, 15.0
ELEMENTS = ("f16", "bf16", "tf32", "f8e5m2", "f8e4m3", "f6e2m3", "f4e2m1")
SCALED = ("fp8", "mxfp8", "mxfp4", "nvfp4")
ON_UNITS = (("h100", "bf16"), ("h100", "tf32"), ("h100", "f8e4m3"), ("a100", "bf16"))
# By its title, each row's realization and the most that it may take of f32's time.
ROWS: dict[str, tuple[Any, float | None]] = {
    **{name: (name, STORAGE_TARGET) for name in ELEMENTS},
    **{name: ({"default": "f32", "matrices": name}, STORAGE_TARGET) for name in SCALED},
    **{
        f"{chip}-{inputs}": (
            {"default": "f32", "products": {"inputs": inputs, "unit": chip}},
            UNIT_TARGET if chip == "h100" else None,
        )
        for chip, inputs in ON_UNITS
    },
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(ROWS)))
@click.option("--model", "name", default=SMOL, help="A GPT-2 or Llama model.")
@click.option("--tokens", default=256, type=click.IntRange(1))
@click.option("--turns", default=3, type=click.IntRange(1))
def main(names: Sequence[str], name: str, tokens: int, turns: int) -> None:
    """Time a forward pass under each realization, in turns with f32. Keep the machine idle."""
    model = presk.pretrained(name)
    text = np.array([model.tokenizer.encode("1, 2, 3, 4, 5, 6, " * tokens).ids[:tokens]])

    def forward(realize: Any) -> Callable[[], object]:
        # A program keeps what it has compiled, and with it the memory of a call.
        fn = presk.Program(model.program.checked).compile("logits", realize=realize)
        bound = fn.bind(model.params)
        bound(text)
        return lambda: bound(text)

    plain = forward("f32")
    heading(f"Milliseconds for {tokens} tokens", "f32", "Emulated", "Ratio", "Target")
    for title in names or ROWS:
        realize, target = ROWS[title]
        arms = plain, forward(realize)
        times = [[turn(arm) for arm in arms] for _ in range(turns)]
        base, own = (Timing.of(each) for each in zip(*times, strict=True))
        ratio = f"{own.median / base.median:.2f}"
        row(f"`{title}`", base, own, ratio, f"≤ {target:g}" if target else "")


if __name__ == "__main__":
    main()
