"""Operators that write into a tensor, against PyTorch."""

import torch
from torch.nn import functional

from tests.support.importing import Of, agreeing


def written(x, y, at):
    assigned, masked = x.clone(), x.clone()
    assigned[:, 1:4:2], assigned[0, 0], masked[x > 0] = y[:, :2], 7, -1.0
    return [
        assigned,
        masked,
        x.scatter(1, at, y),
        x.scatter(1, at[:2], 0.5),
        x.scatter_add(0, at % 3, y),
        *(x.scatter_reduce(1, at // 2, y, how) for how in ("mean", "amax")),
        x.scatter_reduce(1, at // 2, y, "amin", include_self=False),
        x.index_put((at[0] % 3, at[1] - 5), y[0], accumulate=True),
        x.index_add(1, at[0], y, alpha=2),
        x.masked_scatter(x > 0.5, y),
        x.prod(1),
        x.cumprod(1),
        x.triu(1) + x.tril(-1),
        x.diagonal(1),
        *(functional.pad(x[None], (2, 1, 1, -1), how) for how in ("reflect", "replicate")),
        functional.interpolate(x[None, None], scale_factor=2, mode="bilinear"),
    ]


def test_writing():
    torch.manual_seed(0)
    at = torch.tensor([[4, 0, 2], [1, 3, 0], [2, 1, 4]])
    agreeing(Of(written), (torch.randn(3, 5).double(), torch.randn(3, 3).double(), at))
