"""ResNet-18 as it is fine-tuned, with the statistics that its weights hold."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from benchmarks.models import Sizes, Weights


def batch(random: np.random.Generator, sizes: Sizes) -> tuple[Any, ...]:
    shape = sizes["B"], 3, 32 * sizes["Y"], 32 * sizes["X"]
    labels = random.integers(0, sizes["CLASSES"], sizes["B"])
    return random.standard_normal(shape, np.float32), labels


def part(p: Weights, name: str, layer: int | None = None) -> Weights:
    own = {k.removeprefix(f"{name}."): x for k, x in p.items() if k.startswith(f"{name}.")}
    return own if layer is None else {k: x[layer] for k, x in own.items()}


def normed(x: Tensor, filters: Tensor, norm: Weights, stride: int = 1) -> Tensor:
    y = F.conv2d(x, filters, None, stride, filters.shape[-1] // 2)
    statistics = norm["centre"].detach(), norm["variance"].detach()
    # A gradient of zero, and not none, lets the optimizer decay the statistics as Presk's does.
    weight = norm["weight"] + 0 * (norm["centre"] + norm["variance"])
    return F.batch_norm(y, *statistics, weight, norm["bias"])


def block(p: Weights, x: Tensor) -> Tensor:
    descends = "shortcut" in p
    inner = F.relu(normed(x, p["first"], part(p, "after_first"), 1 + descends))
    passed = normed(x, p["shortcut"], part(p, "after_shortcut"), 2) if descends else x
    return F.relu(passed + normed(inner, p["second"], part(p, "after_second")))


def loss(p: Weights, images: Tensor, labels: Tensor) -> Tensor:
    x = F.max_pool2d(F.relu(normed(images, p["stem.kernel"], part(p, "stem.norm"), 2)), 3, 2, 1)
    for layer in range(2):
        x = block(part(p, "stage1", layer), x)
    for k in (2, 3, 4):
        x = block(part(p, f"stage{k}"), block(part(p, f"down{k}"), x))
    return F.cross_entropy(x.mean((2, 3)) @ p["weight"] + p["bias"], labels)
