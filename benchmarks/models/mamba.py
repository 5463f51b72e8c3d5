"""A language model of selective state spaces, whose scan is a Python loop."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.models import Sizes, Weights, part


def batch(random: np.random.Generator, sizes: Sizes) -> tuple[Any, ...]:
    text = random.integers(sizes["V"], size=(sizes["B"], sizes["T"] + 1))
    return text[:, :-1].copy(), text[:, 1:].copy()


def _selective(p: Weights, x: Tensor) -> Tensor:
    delta = F.softplus(x @ p["down"] @ p["up"] + p["pace"])
    decays = torch.exp(delta[..., None] * -p["log_a"].exp())
    inputs = (delta * x)[..., None] * (x @ p["to_b"])[:, :, None]
    h, states = torch.zeros_like(inputs[:, 0]), []
    for decay, heard in zip(decays.unbind(1), inputs.unbind(1), strict=True):
        states.append(h := decay * h + heard)
    return (torch.stack(states, 1) @ (x @ p["to_c"])[..., None])[..., 0] + p["skip"] * x


def _rms_norm(p: Weights, x: Tensor) -> Tensor:
    return F.rms_norm(x, x.shape[-1:], p["norm.gain"], 1e-5)


def loss(p: Weights, text: Tensor, later: Tensor) -> Tensor:
    stream = F.embedding(text, p["tokens.weight"])
    for layer in range(len(p["blocks.out"])):
        block = part(p, "blocks", layer)
        u, (taps, channels) = _rms_norm(block, stream), block["taps"].shape
        padded = F.pad((u @ block["into"]).mT, (taps - 1, 0))
        x = F.conv1d(padded, block["taps"].T[:, None], block["bias"], groups=channels).mT
        y = _selective(part(block, "ssm"), F.silu(x))
        stream = stream + (y * F.silu(u @ block["gate"])) @ block["out"]
    return F.cross_entropy(
        (_rms_norm(p, stream) @ p["tokens.weight"].T).flatten(0, 1), later.flatten()
    )
