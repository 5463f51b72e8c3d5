"""A small U-Net that denoises."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.models import Sizes, Weights, linear


def batch(random: np.random.Generator, sizes: Sizes) -> tuple[Any, ...]:
    return (random.standard_normal((sizes["B"], 3, sizes["SIDE"], sizes["SIDE"]), np.float32),)


def convolved(p: Weights, name: str, x: Tensor, stride: int = 1) -> Tensor:
    weight = p[f"{name}.weight"]
    return F.conv2d(x, weight, p[f"{name}.bias"], stride, weight.shape[-1] // 2)


def block(p: Weights, name: str, x: Tensor, clock: Tensor) -> Tensor:
    def half(x: Tensor, convolution: str, norm: str) -> Tensor:
        affine = (p[f"{name}.{norm}.{leaf}"] for leaf in ("weight", "bias"))
        return F.silu(F.group_norm(convolved(p, f"{name}.{convolution}", x), 4, *affine))

    hidden = half(x, "first", "before") + linear(p, f"{name}.timing", clock)[:, :, None, None]
    return hidden + half(hidden, "second", "after")


def loss(p: Weights, x: Tensor, t: Tensor | None = None, noise: Tensor | None = None) -> Tensor:
    t = torch.rand(len(x)) if t is None else t
    noise = torch.randn_like(x) if noise is None else noise
    turned = (math.pi / 2 * t)[:, None, None, None]
    width = len(p["encoder.first.bias"])
    angle = torch.outer(t, (4 * torch.arange(width // 2, dtype=x.dtype) / width).exp())
    clock = torch.cat([angle.sin(), angle.cos()], 1)
    fine = block(p, "encoder", turned.cos() * x + turned.sin() * noise, clock)
    coarse = block(p, "middle", convolved(p, "down", fine, 2), clock)
    both = torch.cat([fine, F.interpolate(coarse, scale_factor=2)], 1)
    return F.mse_loss(convolved(p, "out", block(p, "decoder", both, clock)), noise)
