"""Published models, imported, beside ONNX Runtime and PyTorch.

python -m benchmarks.imported [inference] [short] [training] [llama] [importing]
    [--only NAME] [--batch N]
"""

from __future__ import annotations

import multiprocessing
import os
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
import transformers

import presk
from benchmarks.race import racing
from benchmarks.speed import heading, row
from benchmarks.workloads import BETAS, DECAY, EPS, Arm, Published

RATE = 1e-6
LLAMA = "SmolLM2"
TEXT, IMAGE = ("input_ids", "attention_mask"), ("pixel_values",)
# The name on the Hub, transformers' `AutoModel…` for it, and its inputs.
MODELS = {
    "MiniLM": ("sentence-transformers/all-MiniLM-L6-v2", "", TEXT),
    "DistilBERT": (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "ForSequenceClassification",
        TEXT,
    ),
    "RoBERTa": ("FacebookAI/roberta-base", "ForMaskedLM", TEXT),
    "ViT": ("google/vit-base-patch16-224", "ForImageClassification", IMAGE),
    "DINOv2": ("facebook/dinov2-small", "", IMAGE),
    "ResNet-50": ("microsoft/resnet-50", "ForImageClassification", IMAGE),
    "T5-small": ("google-t5/t5-small", "ForSeq2SeqLM", ("input_ids", "decoder_input_ids")),
    "Whisper-tiny": (
        "openai/whisper-tiny",
        "ForSpeechSeq2Seq",
        ("input_features", "decoder_input_ids"),
    ),
    LLAMA: ("HuggingFaceTB/SmolLM2-135M-Instruct", "ForCausalLM", ("input_ids",)),
}


class First(torch.nn.Module):
    """A model's first output, or for training the mean of its squares."""

    def __init__(self, work: Published) -> None:
        super().__init__()
        name, head, self.inputs = MODELS[work.name]
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        build = getattr(transformers, f"AutoModel{head}")
        self.model, self.trains = build.from_pretrained(name, dtype=torch.float32), work.trains
        self.model.config.use_cache = False
        self.eval()

    def forward(self, *args: torch.Tensor) -> torch.Tensor:
        y = self.model(**dict(zip(self.inputs, args, strict=True)))[0]
        return y.square().mean() if self.trains else y


def inputs_of(work: Published) -> list[Any]:
    rng, shapes = (
        np.random.default_rng(0),
        {"pixel_values": (3, 224, 224), "input_features": (80, 3000)},
    )
    return [
        rng.standard_normal((work.batch, *shapes[name]), np.float32)
        if name in shapes
        else rng.integers(
            *((1, 2) if name == "attention_mask" else (5, 1000)), (work.batch, work.tokens)
        )
        for name in MODELS[work.name][2]
    ]


def arm(contestant: str, work: Published) -> Arm:
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    arrays = inputs_of(work)
    if contestant == "Hand-written":
        program, params, _ = presk.pretrained(MODELS[work.name][0])
        ours = program.compile("Llama.apply", realize="f32").bind(params)
        return lambda: (ours(*arrays),)
    model, tensors = First(work), tuple(map(torch.from_numpy, arrays))
    if contestant == "ONNX Runtime":
        return _in_onnxruntime(work, model, tensors)
    if contestant != "Presk":
        return _in_pytorch(
            torch.compile(model) if contestant == "torch.compile" else model, tensors
        )
    program, params = presk.from_torch(model, tensors, check=False)
    if not work.trains:
        bound = program.compile("forward", realize="f32").bind(params)
        return lambda: (bound(*arrays),)
    trainer = program.trainer(
        objective="forward",
        realize="f32",
        params=params,
        data=lambda step: tuple(arrays),
        steps=10**6,
        optimizer={"lr": RATE, "betas": BETAS, "eps": EPS, "weight_decay": DECAY},
    )
    return lambda: (next(trainer)["loss"],)


def _in_onnxruntime(work: Published, model: First, tensors: tuple[torch.Tensor, ...]) -> Arm:
    import onnxruntime

    path = Path("build", "onnx", f"{work.name}-{work.batch}-{work.tokens}.onnx")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # The newer exporter fails on T5, and the older on Whisper.
        torch.onnx.export(
            model, tensors, path, opset_version=20, dynamo="Whisper" in work.name, verbose=False
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options)
    feed = {x.name: tensor.numpy() for x, tensor in zip(session.get_inputs(), tensors, strict=True)}
    return lambda: tuple(session.run(None, feed))


def _in_pytorch(model: Any, tensors: tuple[torch.Tensor, ...]) -> Arm:
    optimizer = torch.optim.AdamW(model.parameters(), RATE, BETAS, EPS, DECAY, fused=True)

    def step() -> tuple[float]:
        (loss := model(*tensors)).backward()
        optimizer.step()
        optimizer.zero_grad()
        return (loss.item(),)

    return step


def table(title: str, peers: list[str], works: list[Published], turns: int) -> None:
    heading(f"{title}, ms", "Batch", "Presk", *peers, "Presk ÷ best peer")
    ratios = []
    with racing(["Presk", *peers], turns, tolerance=1e-3) as race:
        for work in works:
            ours, *theirs = race(work).values()
            ratios.append(ours.median / min(peer.median for peer in theirs))
            row(work.name, work.batch, ours, *theirs, f"{ratios[-1]:.2f}")
    print(f"Geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


def cost_of_importing(work: Published) -> tuple[float, float, float]:
    """The weights' bytes, and the seconds and further bytes of an import that checks itself."""
    model, tensors = First(work), tuple(map(torch.from_numpy, inputs_of(work)))
    with torch.no_grad():
        # The weights are mapped from their file, and count only once they are read.
        weights = sum(x.nbytes for x in model.parameters() if x.sum().isfinite())
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    presk.from_torch(model, tensors)
    more = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return weights, time.perf_counter() - start, more * 1024


@click.command()
@click.argument(
    "tables", nargs=-1, type=click.Choice(["inference", "short", "training", "llama", "importing"])
)
@click.option("--only", multiple=True, type=click.Choice(list(MODELS)), help="Only these models.")
@click.option(
    "--batch", multiple=True, type=click.IntRange(1), default=(1, 16), help="Batch sizes."
)
@click.option("--turns", type=click.IntRange(1), default=5, help="Timed turns of each contestant.")
def main(
    tables: tuple[str, ...], only: tuple[str, ...], batch: tuple[int, ...], turns: int
) -> None:
    """Print the named tables of docs/performance.md, or all of them."""
    rows = [(name, n) for name in only or [x for x in MODELS if x != LLAMA] for n in batch]
    if "inference" in tables or not tables:
        table("Inference", ["ONNX Runtime"], [Published(*own) for own in rows], turns)
    if "short" in tables or not tables:
        works = [Published(name, 1, tokens=16) for name in only or ["MiniLM"]]
        table("One text of 16 tokens", ["ONNX Runtime"], works, turns)
    if "training" in tables or not tables:
        works = [Published(*own, trains=True) for own in rows]
        table("A training step", ["PyTorch", "torch.compile"], works, turns)
    if "llama" in tables or not tables:
        table("Llama's logits", ["Hand-written"], [Published(LLAMA, n) for n in batch], turns)
    if "importing" in tables or not tables:
        heading("Importing", "Weights, MB", "Seconds", "Further memory, MB")
        for name in only or ["RoBERTa"]:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                weights, seconds, more = pool.submit(cost_of_importing, Published(name, 1)).result()
            row(name, f"{weights / 1e6:.0f}", f"{seconds:.1f}", f"{more / 1e6:.0f}")


if __name__ == "__main__":
    main()
