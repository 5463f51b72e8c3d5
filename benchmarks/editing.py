"""Editing one line of the small GPT in a notebook's cell, and running the cell that uses it.

Run as a module, this is the notebook's process. It prints the seconds of each edit, as JSON.
"""

from __future__ import annotations

import json
import sys
import time
from importlib.resources import files

from IPython.core.interactiveshell import InteractiveShell

from benchmarks.workloads import SMALL_GPT

# Each needs kernels that neither the model nor another edit has.
EDITS = {
    "nn.gelu_tanh(expand": "nn.silu(expand",
    "overlap / sqrt(HD : ℝ)": "30 * tanh(overlap / 30)",
    "mixed + contract.apply(wide)": "mixed + contract.apply(wide) / 3",
    "mean(cross_entropy(logits(θ, text), following))": (
        "nn.smoothed_cross_entropy_loss(logits(θ, text), following)"
    ),
    "= nn.LayerNorm{D, eps = 1e-5}": "= nn.LayerNorm{D, eps = 1e-6}",
}
USES = {
    "the loss": 'net.compile("loss", realize="f32")(θ, batch)',
    "a training step": (
        'next(net.trainer(objective="loss", params=θ, data=batch, batch=len(batch[0]), '
        'realize="f32"))'
    ),
}


def _edit(use: str) -> list[float]:
    shell = InteractiveShell.instance()
    shell.user_ns.update(θ=SMALL_GPT.weights(), batch=SMALL_GPT.batch())
    shell.run_cell("%load_ext workbench").raise_error()
    constants = " ".join(f"{name}={value}" for name, value in SMALL_GPT.consts.items())
    text = (files("presk") / "examples" / "gpt.psk").read_text("utf-8")

    def run(text: str) -> float:
        start = time.perf_counter()
        listing = shell.run_cell(f"%%presk net {constants}\n{text}")
        listing.raise_error()
        listing.result._repr_html_()
        shell.run_cell(USES[use]).raise_error()
        return time.perf_counter() - start

    run(text)
    assert all(text.count(old) == 1 for old in EDITS)
    return [run(text.replace(old, new)) for old, new in EDITS.items()]


if __name__ == "__main__":
    print(json.dumps(_edit(sys.argv[1])))
