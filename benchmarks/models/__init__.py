"""The research examples in PyTorch: each module is the peer of the example of its name.

`batch(random, sizes)` draws the arguments that follow the weights, with reals as `float32`.
`loss(p, *batch)` is the objective, on a dict of tensors under the example's paths. A module that
does not train by autograd has `gradients(p, *batch)` instead, which gives the loss and a dict.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

Weights = Mapping[str, Any]
Sizes = Mapping[str, int]


def linear(p: Weights, name: str, x: Any) -> Any:
    from torch.nn import functional

    return functional.linear(x, p[f"{name}.weight"].T, p[f"{name}.bias"])


def part(p: Weights, name: str, layer: int | None = None) -> Weights:
    """The weights of a sub-module, or of one layer of a stack."""
    own = {path.removeprefix(f"{name}."): x for path, x in p.items() if path.startswith(f"{name}.")}
    return own if layer is None else {path: x[layer] for path, x in own.items()}
