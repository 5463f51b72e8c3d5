"""Imported models against their originals: `python -m benchmarks.named [NAME...]`."""

from __future__ import annotations

import json
import sys
import warnings
from collections.abc import Callable
from functools import partial

import torch
import transformers
from torch import nn

from benchmarks.speed import heading, row
from presk.api.program import Program
from presk.interop.importing.imported import Imported, gap
from presk.interop.importing.pytorch.model import import_module, tensors_of
from presk.interop.published.converting import convert
from presk.interop.published.model import open_published
from tests.support.architectures import UNet, gradient_gap, other_lengths, randomized, tiny

VALUES, GRADIENTS = 1e-4, 1e-8
Case = tuple[nn.Module, Imported, dict[str, torch.Tensor]]


def published(name: str) -> Case:
    """The original is loaded by transformers alone."""
    opened = open_published(name)
    kind = json.loads((opened.folder / "config.json").read_text())["architectures"][0]
    model = getattr(transformers, kind).from_pretrained(opened.folder)
    model.config.use_cache = False
    converted = opened.converted or convert(model)
    return model, converted.imported, other_lengths(converted)


def small(name: str) -> Case:
    model = tiny(name)
    converted = convert(model)
    model.set_experts_implementation("eager")
    return model, converted.imported, other_lengths(converted)


def plain(model: nn.Module, **shapes: tuple[int, ...]) -> Case:
    tensors = {name: torch.randn(shape) for name, shape in shapes.items()}
    return model, import_module(randomized(model), (), tensors, None), tensors


PUBLISHED = (
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "FacebookAI/roberta-base",
    "sentence-transformers/all-MiniLM-L6-v2",
    "google/vit-base-patch16-224",
    "facebook/dinov2-small",
    "microsoft/resnet-50",
    "google-t5/t5-small",
    "openai/whisper-tiny",
)
SMALL = (
    *(f"{x}ForCausalLM" for x in ("Qwen2", "Qwen3", "Mistral", "Gemma2", "Mixtral", "Mamba")),
    *("CLIPModel", "ConvNextForImageClassification", "MobileNetV2ForImageClassification"),
)
# Each has the backend that is quickest for one run.
CASES: dict[str, tuple[Callable[[], Case], str]] = {
    **{name: (partial(published, name), "native") for name in PUBLISHED},
    **{name: (partial(small, name), "kernel") for name in SMALL},
    "U-Net": (lambda: plain(UNet(), x=(2, 3, 16, 16)), "kernel"),
    "nn.Transformer": (
        lambda: plain(nn.Transformer(16, 2, 2, 2, 24), src=(5, 2, 16), tgt=(4, 2, 16)),
        "kernel",
    ),
    "nn.LSTM": (lambda: plain(nn.LSTM(5, 6, 2, bidirectional=True), input=(7, 2, 5)), "kernel"),
}


def main(wanted: list[str]) -> None:
    warnings.simplefilter("ignore")
    transformers.logging.disable_progress_bar()
    heading("Model", "Values in f32", "Gradients in f64")
    agrees = True
    for name, (make, backend) in CASES.items():
        if wanted and not any(x in name for x in wanted):
            continue
        model, imported, tensors = make()
        forward = Program(imported.checked).compile("forward", realize="f32", backend=backend)
        ours = forward(imported.params(), *tensors.values())
        with torch.no_grad():
            values = gap(ours if isinstance(ours, tuple) else [ours], tensors_of(model(**tensors)))
        gradients = gradient_gap(model, imported, tensors, backend=backend)
        agrees &= values <= VALUES and gradients <= GRADIENTS
        row(name, f"{values:.1e}", f"{gradients:.1e}")
    if not agrees:
        raise SystemExit("a model disagrees with its original")


if __name__ == "__main__":
    main(sys.argv[1:])
