"""Regression by a Gaussian process."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.distributions import MultivariateNormal

from benchmarks.models import Sizes, Weights, linear


def batch(random: np.random.Generator, sizes: Sizes) -> tuple[Any, ...]:
    x = random.standard_normal((sizes["N"], sizes["D"]), np.float32)
    return x, np.sin(x.sum(1))


def prior(p: Weights, x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the covariance of a Gaussian process at these points, without its noise."""
    scaled = x / F.softplus(p["lengths"])
    squares = scaled.square().sum(-1)
    distances = squares[:, None] + squares - 2 * scaled @ scaled.T
    return linear(p, "trend", x)[:, 0], F.softplus(p["signal"]) * torch.exp(-distances / 2)


def loss(p: Weights, x: Tensor, y: Tensor) -> Tensor:
    mean, covariance = prior(p, x)
    noise = F.softplus(p["noise"]) * torch.eye(len(x), dtype=x.dtype)
    return -MultivariateNormal(mean, covariance + noise, validate_args=False).log_prob(y) / len(x)
