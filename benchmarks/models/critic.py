"""A Wasserstein critic with a gradient penalty."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.models import Sizes, Weights, linear


def batch(random: np.random.Generator, sizes: Sizes) -> tuple[Any, ...]:
    genuine, fake = random.standard_normal((2, sizes["B"], sizes["FEATURES"]), np.float32)
    return genuine + 1, fake, random.random(sizes["B"], np.float32)


def score(p: Weights, x: Tensor) -> Tensor:
    hidden = F.leaky_relu(linear(p, "first", x), 0.2)
    return F.leaky_relu(linear(p, "second", hidden), 0.2) @ p["last"]


def loss(p: Weights, genuine: Tensor, fake: Tensor, share: Tensor) -> Tensor:
    between = torch.lerp(fake, genuine, share[:, None]).requires_grad_()
    (slope,) = torch.autograd.grad(score(p, between).sum(), between, create_graph=True)
    penalty = (slope.norm(dim=1) - 1).square().mean()
    return score(p, fake).mean() - score(p, genuine).mean() + 10 * penalty
