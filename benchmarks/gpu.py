"""Presk on an NVIDIA GPU beside its peers, timed in turns. Each table takes under ten minutes."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import torch

import presk
from benchmarks import with_presk, with_torch
from benchmarks.cases.case import Case, Written
from benchmarks.cases.layers import LAYERS
from benchmarks.cases.plain import PLAIN
from benchmarks.race import Timing, turn
from benchmarks.speed import heading, row
from benchmarks.workloads import GPT, SMALL_GPT, Arm, Model
from presk.api.battery import Comparison, read_results
from presk.api.published import pull
from presk.api.serving import service
from presk.backends.cuda.driver import describe

LARGE_GPT = Model("gpt", D=768, H=12, L=12, B=8, T=1024)
ON_H100 = "autocast-bf16/h100"


@dataclass(frozen=True)
class Step:
    model: Model
    # That of the `torch.compile` which it races.
    mode: str | None = None
    autocast: bool = False


STEPS = {
    "GPT step, D=768": Step(LARGE_GPT),
    "GPT step, D=384": Step(GPT),
    "Small GPT step": Step(SMALL_GPT, "reduce-overhead"),
    "GPT step, D=768, `h100` products on `bf16`": Step(LARGE_GPT, autocast=True),
}
METRIC = "latency_ns"
SYSTEMS = {
    "presk": ["presk", "versus"],
    "torch": ["experiments.peers.with_torch"],
    "torch_compile": ["experiments.peers.with_torch", "--system", "torch_compile"],
    "jax": ["experiments.peers.with_jax"],
    "cupy": ["experiments.peers.with_cupy"],
}
# SmolLM2-135M's. The weights are random, which changes no time and needs no network.
SMOL = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536}
SMOL |= {"num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3}
PROMPT, TOKENS, TURNS = list(range(10, 42)), 128, 5


def _in_turns(arms: Mapping[str, Callable[[], object]]) -> list[Timing]:
    turns = [[turn(arm) for arm in arms.values()] for _ in range(TURNS)]
    return [Timing.of(times) for times in zip(*turns, strict=True)]


def steps(device: str, models: Mapping[str, Step] = STEPS) -> None:
    heading("Milliseconds", "Presk", "torch.compile", "Ratio")
    for title, step in models.items():
        torch.compiler.reset()
        arms: dict[str, Arm] = {
            "Presk": with_presk.arm(step.model, ON_H100 if step.autocast else "f32", device=device),
            "torch.compile": with_torch.arm(step.model, True, device, step.mode, step.autocast),
        }
        # An autocast also rounds between the products, to eight bits.
        tolerance = 2**-6 if step.autocast else 2e-4
        for _ in range(4):
            (ours,), (theirs,) = (arm() for arm in arms.values())
            if not abs(ours - theirs) <= tolerance * abs(theirs):
                raise SystemExit(f"{title}: the losses are {ours} and {theirs}")
        times = _in_turns(arms)
        row(title, *times, f"{times[0].median / times[1].median:.2f}")


def battery(device: str, out: Path) -> None:
    """Each system has the device to itself, so they follow each other."""
    files, codes = {name: out / f"{name}.jsonl" for name in SYSTEMS}, {}
    for name, words in SYSTEMS.items():
        with files[name].open("w") as lines:
            command = [sys.executable, "-m", *words, "--device", device, "--metric", METRIC]
            codes[name] = subprocess.run(command, stdout=lines, check=False).returncode
    results = read_results(*(file for file in files.values() if file.stat().st_size))
    compared = results.comparisons.get(METRIC) or Comparison({}, {})
    ratios = compared.ratios.get("presk", {})
    heading("Microseconds", *SYSTEMS, "Presk ÷ best peer")
    for name, rows in compared.times.items():
        cells = (f"{rows[x].median_ns / 1e3:.1f}" if x in rows else "failed" for x in SYSTEMS)
        row(f"`{name}`", *cells, f"{ratios[name]:.2f}" if name in ratios else "")
    if codes["presk"] or not ratios:
        raise SystemExit(f"Presk failed, or all its peers did: see the files in {out}")
    row("Geometric mean", *[""] * len(SYSTEMS), f"{compared.means['presk']:.2f}")


def generation(device: str, sizes: Mapping[str, Any] = SMOL, tokens: int = TOKENS) -> None:
    import transformers

    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**sizes, tie_word_embeddings=True)
    )
    ids = torch.tensor([PROMPT], device=device)
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(original := Path(folder, "original"))
        pull(original, pulled := Path(folder, "pulled"))
        settings: dict[str, Any] = {"tokens": tokens, "temperature": 0, "stop": []}
        served = service(presk.load(pulled / "serve.psk"), realize="f32", device=device, **settings)
        model = model.to(device).eval()

        def ours() -> list[int]:
            return list(served.generate(PROMPT)["generated"])

        @torch.inference_mode()
        def theirs() -> list[int]:
            counts = {"max_new_tokens": tokens, "min_new_tokens": tokens, "do_sample": False}
            out = model.generate(ids, attention_mask=torch.ones_like(ids), **counts)
            return list(out[0, len(PROMPT) :].tolist())

        if ours()[:3] != theirs()[:3]:
            raise SystemExit("the two continue the prompt differently")
        rates = [tokens / x.median for x in _in_turns({"Presk": ours, "transformers": theirs})]
    heading("Tokens a second", "Presk", "transformers", "Ratio")
    row("SmolLM2-135M's sizes", *(f"{x:.0f}" for x in rates), f"{rates[0] / rates[1]:.1f}")


def agreement(device: str, cases: Mapping[str, Case] = PLAIN | LAYERS) -> None:
    """The tests are small enough to simulate. These sizes choose the forms that real models get."""
    heading("Case", "Bytes compared with the CPU's")
    for name, case in cases.items():
        if isinstance(case, Written):
            on_cpu, on_gpu = case.ours(), case.ours(device=device)
            expected = [x.tobytes() for x in on_cpu()]
            # The second call is a graph.
            if any([x.tobytes() for x in on_gpu()] != expected for _ in range(2)):
                raise SystemExit(f"{name}: the GPU's bytes differ from the CPU's")
            row(name[0].upper() + name[1:], f"{sum(map(len, expected)):,}")


@click.command()
@click.argument("table", type=click.Choice(["agreement", "steps", "battery", "generation"]))
@click.option("--out", type=Path, default="build/gpu", help="For the battery's lines.")
def main(table: str, out: Path) -> None:
    """Print one table. Keep the GPU otherwise idle."""
    print(describe(0))
    torch.set_float32_matmul_precision("highest")
    if table == "battery":
        out.mkdir(parents=True, exist_ok=True)
        battery("cuda", out)
    else:
        tables: dict[str, Callable[[str], None]] = {
            "agreement": agreement,
            "steps": steps,
            "generation": generation,
        }
        tables[table]("cuda")


if __name__ == "__main__":
    main()
