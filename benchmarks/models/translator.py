"""An encoder and a decoder with cross attention."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.models import Sizes, Weights, linear, part

HEADS = 4


def batch(random: np.random.Generator, sizes: Sizes) -> tuple[Any, ...]:
    source = random.integers(sizes["V"], size=(sizes["B"], sizes["S"]))
    target = random.integers(sizes["V"], size=(sizes["B"], sizes["T"] + 1))
    return source, target[:, :-1].copy(), target[:, 1:].copy()


def _placed(p: Weights, tokens: Tensor) -> Tensor:
    x = F.embedding(tokens, p["tokens.weight"])
    length, width = x.shape[1:]
    channels = torch.arange(width, dtype=x.dtype)
    angles = torch.arange(length)[:, None] / 10000 ** (channels // 2 * 2 / width)
    return x * math.sqrt(width) + torch.where(channels % 2 == 0, angles.sin(), angles.cos())


def _attention(p: Weights, x: Tensor, memory: Tensor | None, causal: bool) -> Tensor:
    if memory is None:
        parts = list(linear(p, "qkv", x).chunk(3, -1))
    else:
        parts = [linear(p, "queries", x), linear(p, "keys", memory), linear(p, "values", memory)]
    q, k, v = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in parts)
    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=causal)
    return linear(p, "out", mixed.transpose(1, 2).flatten(2))


def _layer(p: Weights, x: Tensor, memory: Tensor | None = None) -> Tensor:
    """Of the encoder, or with a memory, of the decoder."""
    norms = iter(("first", "second", "third"))

    def added(x: Tensor, change: Tensor) -> Tensor:
        norm = part(p, next(norms))
        return F.layer_norm(x + change, x.shape[-1:], norm["weight"], norm["bias"])

    x = added(x, _attention(part(p, "attention"), x, None, memory is not None))
    if memory is not None:
        x = added(x, _attention(part(p, "cross"), x, memory, False))
    return added(x, linear(p, "feed.narrow", linear(p, "feed.widen", x).relu()))


def loss(p: Weights, source: Tensor, target: Tensor, later: Tensor) -> Tensor:
    memory, x, layers = _placed(p, source), _placed(p, target), range(len(p["encoder.first.bias"]))
    for layer in layers:
        memory = _layer(part(p, "encoder", layer), memory)
    for layer in layers:
        x = _layer(part(p, "decoder", layer), x, memory)
    return F.cross_entropy((x @ p["tokens.weight"].T).flatten(0, 1), later.flatten())
