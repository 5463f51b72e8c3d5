"""A transformer block with a mixture of experts. The tokens are sorted by expert, once."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.models import Sizes, Weights, linear

HEADS, K = 4, 2


def batch(random: np.random.Generator, sizes: Sizes) -> tuple[Any, ...]:
    return tuple(random.standard_normal((2, sizes["B"], sizes["T"], sizes["D"]), np.float32))


def norm(p: Weights, name: str, x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], p[f"{name}.weight"], p[f"{name}.bias"])


def attention(p: Weights, x: Tensor) -> Tensor:
    q, k, v = linear(p, "attention.qkv", x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    return linear(p, "attention.out", mixed.transpose(1, 2).flatten(2))


def mixture(p: Weights, x: Tensor) -> tuple[Tensor, Tensor]:
    scores = x @ p["mixture.router"]
    top, chosen = scores.topk(K)
    order = chosen.flatten().argsort()
    counts, tokens = chosen.flatten().bincount(minlength=scores.shape[1]), order // K

    def grouped(rows: Tensor, matrices: Tensor) -> Tensor:
        pairs = zip(rows.split(counts.tolist()), matrices.unbind(), strict=True)
        return torch.cat([own @ matrix for own, matrix in pairs])

    hidden = F.gelu(grouped(x.index_select(0, tokens), p["mixture.up"]))
    each = grouped(hidden, p["mixture.down"]) * top.softmax(-1).flatten()[order, None]
    uneven = len(counts) * (counts.to(x) / chosen.numel()) @ scores.softmax(-1).mean(0)
    return torch.zeros_like(x).index_add(0, tokens, each), uneven


def loss(p: Weights, x: Tensor, target: Tensor) -> Tensor:
    h = x + attention(p, norm(p, "norm1", x))
    y, uneven = mixture(p, norm(p, "norm2", h).flatten(0, 1))
    return F.mse_loss(h + y.view_as(h), target) + 0.01 * uneven
