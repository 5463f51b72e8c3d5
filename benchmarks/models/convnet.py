"""A convolutional classifier with batch normalisation."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from benchmarks.models import Sizes, Weights, linear


def batch(random: np.random.Generator, sizes: Sizes) -> tuple[Any, ...]:
    images = random.standard_normal((sizes["B"], 3, sizes["SIDE"], sizes["SIDE"]), np.float32)
    return images, random.integers(0, sizes["CLASSES"], sizes["B"])


def scores(p: Weights, x: Tensor, *, training: bool) -> Tensor:
    """Training moves the running statistics in `p`."""
    for stage in ("first", "second", "third"):
        running = (p[f"{stage}.norm.{name}"].detach() for name in ("centre", "variance"))
        x = F.conv2d(x, p[f"{stage}.filters"], padding=1)
        x = F.batch_norm(x, *running, p[f"{stage}.norm.weight"], p[f"{stage}.norm.bias"], training)
        x = F.max_pool2d(F.relu(x), 2)
    return linear(p, "head", x.mean((2, 3)))


def loss(p: Weights, images: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(scores(p, images, training=True), labels)
