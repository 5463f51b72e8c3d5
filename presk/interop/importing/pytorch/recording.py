"""What goes into and comes out of each sub-module in one call of a PyTorch module."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from presk.interop.importing.pytorch.model import tensors_of

Layers = dict[str, tuple[torch.Tensor, ...]]


@contextmanager
def recording(module: torch.nn.Module, inputs_suffix: str) -> Iterator[Layers]:
    """Copies of the real tensors by module path, with `#2` after that of a second call."""
    layers: Layers = {}
    counts, open_calls = Counter[str](), list[str]()

    def keep(name: str, value: Any) -> None:
        # A later operation may work in place.
        reals = (x for x in tensors_of(value) if x.is_floating_point())
        if copies := tuple(x.detach().to("cpu", copy=True) for x in reals):
            layers[name] = copies

    def enter(path: str, _: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        counts[path] += 1
        open_calls.append(path + f"#{counts[path]}" * (counts[path] > 1))
        keep(open_calls[-1] + inputs_suffix, (args, kwargs))

    def leave(_: object, args: object, result: Any) -> None:
        keep(open_calls.pop(), result)

    with ExitStack() as hooks:
        for path, part in module.named_modules():
            if path:
                before = part.register_forward_pre_hook(partial(enter, path), with_kwargs=True)
                hooks.enter_context(before)
                hooks.enter_context(part.register_forward_hook(leave))
        yield layers
