"""A training step with AdamW of each research example, beside the same model in PyTorch.

python -m benchmarks.research [EXAMPLE ...]
"""

from __future__ import annotations

import importlib
import math
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from types import ModuleType
from typing import Any

import numpy as np

import presk
from benchmarks.race import TOLERANCE, racing
from benchmarks.speed import heading, row
from benchmarks.workloads import BETAS, DECAY, EPS, LR, Arm, Research

TURNS = 7


@dataclass(frozen=True)
class Case:
    """`presk/examples/EXAMPLE.psk` has the entry `loss`, and `models/EXAMPLE.py` is its peer."""

    example: str
    title: str
    # The module whose weights are trained.
    module: str
    # The example's constants and dimensions: when it is timed, and in the tests.
    sizes: Mapping[str, int]
    small: Mapping[str, int]
    # The most that Presk's time may be of the peer's.
    bound: float | None = None
    peer: str = "PyTorch"
    # Whether each side draws its own noise, so that their losses differ.
    draws: bool = False
    # Whether the data has no axis `batch`, so that each step is given all of it.
    whole: bool = False
    # Whether `torch.compile` races too. The faster peer is shown.
    compiles: bool = False
    # How far apart the first three losses may be.
    tolerance: float = TOLERANCE

    @property
    def model(self) -> ModuleType:
        return importlib.import_module(f"benchmarks.models.{self.example}")

    def program(self, sizes: Mapping[str, int]) -> presk.Program:
        text = (files("presk") / "examples" / f"{self.example}.psk").read_text("utf-8")
        return presk.loads(text, {k: n for k, n in sizes.items() if f"const {k} " in text})

    def work(self, sizes: Mapping[str, int]) -> Research:
        batch = self.model.batch(np.random.default_rng(0), sizes)
        weights = self.program(sizes).init(self.module)
        return Research(self.example, {k: x.astype(np.float32) for k, x in weights.items()}, batch)


CASES = [
    Case(
        "experts",
        "A transformer block with 64 experts and top-2 routing, on 1,024 tokens",
        "Block",
        {"B": 8, "T": 128, "D": 128, "WIDTH": 256},
        {"B": 2, "T": 5, "D": 8, "WIDTH": 3},
        bound=0.7,
    ),
    Case(
        "messages",
        "Message passing on 4,000 nodes and 20,000 edges",
        "Network",
        {"N": 4000, "E": 20_000, "FEATURES": 32, "D": 64, "CLASSES": 10},
        {"N": 7, "E": 12, "FEATURES": 3, "D": 4, "CLASSES": 5},
        bound=0.7,
        whole=True,
    ),
    Case(
        "critic",
        "A critic with a gradient penalty, on 256 inputs",
        "Critic",
        {"B": 256, "FEATURES": 256, "WIDTH": 256},
        {"B": 3, "FEATURES": 4, "WIDTH": 5},
        bound=0.7,
    ),
    Case(
        "maml",
        "MAML on 25 tasks of 10 points",
        "Regressor",
        {"B": 25, "SHOTS": 10, "WIDTH": 40},
        {"B": 3, "SHOTS": 4, "WIDTH": 5},
        bound=0.7,
        peer="torch.func",
    ),
    Case(
        "clipping",
        "Gradients of 128 samples, each clipped",
        "Classifier",
        {"B": 128, "FEATURES": 784, "WIDTH": 128, "CLASSES": 10},
        {"B": 6, "FEATURES": 4, "WIDTH": 5, "CLASSES": 3},
        bound=0.7,
        peer="torch.func",
    ),
    Case(
        "unet",
        "A U-Net that denoises 16 images of 32×32",
        "UNet",
        {"B": 16, "SIDE": 32, "W": 32},
        {"B": 2, "SIDE": 4, "W": 8},
        draws=True,
        compiles=True,
    ),
    Case(
        "resnet",
        "ResNet-18 with fixed statistics, on 8 images of 224×224",
        "ResNet",
        {"B": 8, "Y": 7, "X": 7, "W": 64, "CLASSES": 1000},
        {"B": 2, "Y": 1, "X": 1, "W": 2, "CLASSES": 3},
        compiles=True,
        # AdamW magnifies roundings here: PyTorch's third loss is 4e-4 from its own in f64.
        tolerance=1e-3,
    ),
    Case(
        "vae",
        "A VAE on 128 images of 784 pixels",
        "VAE",
        {"B": 128, "PIXELS": 784, "WIDTH": 400, "CODE": 20},
        {"B": 3, "PIXELS": 6, "WIDTH": 5, "CODE": 2},
        draws=True,
    ),
    Case(
        "convnet",
        "A classifier with batch normalisation, on 64 images of 32×32",
        "ConvNet",
        {"B": 64, "SIDE": 32, "W": 32, "CLASSES": 10},
        {"B": 3, "SIDE": 8, "W": 2, "CLASSES": 3},
    ),
    Case(
        "mamba",
        "A selective scan over 16 texts of 128 tokens",
        "Mamba",
        {"B": 16, "T": 128, "V": 92, "D": 64},
        {"B": 2, "T": 6, "V": 5, "D": 3, "N": 2},
    ),
    Case(
        "translator",
        "An encoder and a decoder, on 32 pairs of 48 and 40 tokens",
        "Translator",
        {"B": 32, "S": 48, "T": 40, "V": 1000, "D": 128},
        {"B": 2, "S": 4, "T": 3, "V": 5, "D": 8},
    ),
    Case(
        "gaussian_process",
        "A Gaussian process on 512 points",
        "Process",
        {"N": 512, "D": 8},
        {"N": 5, "D": 2},
        whole=True,
    ),
]


def arm(contestant: str, work: Research) -> Arm:
    case = next(case for case in CASES if case.example == work.example)
    return _in_presk(case, work) if contestant == "Presk" else _in_pytorch(case, work, contestant)


def _in_presk(case: Case, work: Research) -> Arm:
    samples: dict[str, Any] = {"data": work.batch, "batch": len(work.batch[0]), "shuffle": False}
    trainer = case.program(case.sizes).trainer(
        objective="loss",
        realize="f32",
        params=work.weights,
        **({"data": lambda step: work.batch} if case.whole else samples),
        steps=10**6,
        optimizer={"lr": LR, "betas": BETAS, "eps": EPS, "weight_decay": DECAY},
    )
    return lambda: (next(trainer)["loss"],)


def peer_gradients(case: Case, p: Mapping[str, Any], *batch: Any) -> Any:
    """The peer's loss. It leaves the gradients in the weights, as `backward` does."""
    if not hasattr(case.model, "gradients"):
        (loss := case.model.loss(p, *batch)).backward()
        return loss
    loss, gradients = case.model.gradients({name: x.detach() for name, x in p.items()}, *batch)
    for name, gradient in gradients.items():
        p[name].grad = gradient
    return loss


def _in_pytorch(case: Case, work: Research, contestant: str) -> Arm:
    import torch

    torch.set_num_threads(len(os.sched_getaffinity(0)))
    p = {name: torch.tensor(x, requires_grad=True) for name, x in work.weights.items()}
    batch = [torch.from_numpy(x) for x in work.batch]
    optimizer = torch.optim.AdamW(p.values(), LR, BETAS, EPS, DECAY, fused=True)
    compiled = torch.compile(case.model.loss) if contestant == "torch.compile" else None

    def step() -> tuple[float]:
        if compiled:
            (loss := compiled(p, *batch)).backward()
        else:
            loss = peer_gradients(case, p, *batch)
        optimizer.step()
        optimizer.zero_grad()
        return (loss.item(),)

    return step


def main(examples: list[str]) -> None:
    if unknown := set(examples) - {case.example for case in CASES}:
        known = ", ".join(case.example for case in CASES)
        raise SystemExit(f"no case named {', '.join(sorted(unknown))}: there are {known}")
    heading("A training step, ms", "Presk", "Peer", "Peer's", "Presk ÷ peer", "Bound")
    missed = []
    for case in (case for case in CASES if not examples or case.example in examples):
        peers = [case.peer, *["torch.compile"] * case.compiles]
        contestants = ["Presk", "PyTorch", *peers[1:]]
        with racing(contestants, TURNS, math.inf if case.draws else case.tolerance) as race:
            ours, *others = race(case.work(case.sizes)).values()
        peer, theirs = min(zip(peers, others, strict=True), key=lambda pair: pair[1].median)
        ratio = ours.median / theirs.median
        row(case.title, ours, peer, theirs, f"{ratio:.2f}", case.bound or "")
        missed += [case.example] if case.bound and ratio > case.bound else []
    if missed:
        raise SystemExit(f"above the bound: {', '.join(missed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
