"""A variational autoencoder."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.models import Sizes, Weights, linear


def batch(random: np.random.Generator, sizes: Sizes) -> tuple[Any, ...]:
    return (random.random((sizes["B"], sizes["PIXELS"]), np.float32),)


def loss(p: Weights, x: Tensor, noise: Tensor | None = None) -> Tensor:
    hidden = linear(p, "reading", x).tanh()
    centre, log_variance = linear(p, "centre", hidden), linear(p, "log_variance", hidden)
    noise = torch.randn_like(centre) if noise is None else noise
    code = centre + (0.5 * log_variance).exp() * noise
    scores = linear(p, "scores", linear(p, "writing", code).tanh())
    surprise = F.binary_cross_entropy_with_logits(scores, x, reduction="sum")
    return (surprise - 0.5 * (1 + log_variance - centre**2 - log_variance.exp()).sum()) / len(x)
