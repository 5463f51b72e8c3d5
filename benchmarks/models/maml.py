"""Model-agnostic meta-learning of sine waves, with `torch.func`."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor
from torch.func import grad, vmap

from benchmarks.models import Sizes, Weights, linear


def batch(random: np.random.Generator, sizes: Sizes) -> tuple[Any, ...]:
    x = random.uniform(-5, 5, (2, sizes["B"], sizes["SHOTS"], 1))
    height, phase = random.uniform((0.1, 0), (5, np.pi), (sizes["B"], 1, 1, 2)).transpose(
        3, 0, 1, 2
    )
    y = height * np.sin(x + phase)
    return tuple(each.astype(np.float32) for each in (x[0], y[0], x[1], y[1]))


def miss(p: Weights, x: Tensor, y: Tensor) -> Tensor:
    return F.mse_loss(
        linear(p, "last", linear(p, "second", linear(p, "first", x).relu()).relu()), y
    )


def loss(p: Weights, *tasks: Tensor) -> Tensor:
    def task(x: Tensor, y: Tensor, new_x: Tensor, new_y: Tensor) -> Tensor:
        slopes = grad(miss)(p, x, y)
        return miss({name: p[name] - 0.01 * slopes[name] for name in p}, new_x, new_y)

    return vmap(task)(*tasks).mean()
