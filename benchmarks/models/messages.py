"""A message-passing network on a random graph."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.models import Sizes, Weights, linear


def batch(random: np.random.Generator, sizes: Sizes) -> tuple[Any, ...]:
    x = random.standard_normal((sizes["N"], sizes["FEATURES"]), np.float32)
    source, target = random.integers(sizes["N"], size=(2, sizes["E"]))
    return x, source, target, random.integers(sizes["CLASSES"], size=sizes["N"])


def loss(p: Weights, x: Tensor, source: Tensor, target: Tensor, labels: Tensor) -> Tensor:
    h = linear(p, "encode", x)
    stacked = {name.removeprefix("rounds."): p[name] for name in p if name.startswith("rounds.")}
    for leaves in zip(*stacked.values(), strict=True):
        own = dict(zip(stacked, leaves, strict=True))
        ends = torch.cat([h.index_select(0, target), h.index_select(0, source)], 1)
        m = torch.zeros_like(h).index_add(0, target, linear(own, "message", ends).relu())
        h = h + linear(own, "combine", torch.cat([h, m], 1)).relu()
    return F.cross_entropy(linear(p, "decode", h), labels)
