"""Gradients that are clipped sample by sample, with `torch.func`."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.func import grad_and_value, vmap

from benchmarks.models import Sizes, Weights, linear


def batch(random: np.random.Generator, sizes: Sizes) -> tuple[Any, ...]:
    """The rows differ in size, so that some gradients are within the bound."""
    rows = random.standard_normal((sizes["B"], sizes["FEATURES"]), np.float32)
    scales = np.geomspace(0.01, 3, sizes["B"], dtype=np.float32)
    return rows * scales[:, None], random.integers(sizes["CLASSES"], size=sizes["B"])


def miss(p: Weights, x: Tensor, y: Tensor) -> Tensor:
    return F.cross_entropy(linear(p, "last", linear(p, "first", x).relu()), y)


def gradients(p: Weights, xs: Tensor, ys: Tensor) -> tuple[Tensor, Weights]:
    each, losses = vmap(grad_and_value(miss), (None, 0, 0))(p, xs, ys)
    norms = torch.stack([g.flatten(1).norm(dim=1) for g in each.values()]).norm(dim=0)
    weights = 1 / (norms.clamp(min=1) * len(xs))
    return losses.mean(), {name: torch.tensordot(weights, g, 1) for name, g in each.items()}
