"""transformers' models in the forms that export: the same functions, without loops over data."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional

_LOOP = "mamba_selective_scan"

torch.library.define(
    "presk::selective_scan",
    "(Tensor x, Tensor pace, Tensor rate, Tensor into, Tensor out) -> Tensor",
)
torch.library.register_fake("presk::selective_scan", lambda x, *_: x.new_empty(x.shape))


@contextmanager
def exportable(module: Any) -> Iterator[None]:
    """There is no cache, experts are chosen by indexing, and Mamba's loop is one operator."""
    with ExitStack() as stack:
        stack.enter_context(without_cache(module))
        stack.enter_context(_configured(module, "_experts_implementation_internal", "batched_mm"))
        for name in {type(part).__module__ for part in module.modules()}:
            if hasattr(sys.modules.get(name), _LOOP):
                stack.enter_context(mock.patch.object(sys.modules[name], _LOOP, _selective_scan))
        yield


def without_cache(module: Any) -> AbstractContextManager[None]:
    """Presk derives its own."""
    return _configured(module, "use_cache", False)


@contextmanager
def _configured(module: Any, name: str, value: object) -> Iterator[None]:
    """With a setting in the configuration of each of transformers' models that has it."""
    with ExitStack() as stack:
        for part in module.modules():
            if hasattr(part, "set_experts_implementation") and hasattr(part.config, name):
                stack.enter_context(mock.patch.object(part.config, name, value))
        yield


def _selective_scan(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    **_: object,
) -> Tensor:
    pace = dt if delta_bias is None else dt + delta_bias[:, None]
    pace = functional.softplus(pace) if delta_softplus else pace
    y = torch.ops.presk.selective_scan(x, pace, A, B, C)
    y = y if D is None else y + x * D[:, None]
    return y if z is None else y * functional.silu(z)
