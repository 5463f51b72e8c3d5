"""A case gives two calls, ours and PyTorch's, whose arrays must agree."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import presk

Call = Callable[[], Sequence[Any]]


@dataclass(frozen=True)
class Written:
    """`source` defines `f`, and may use the library as `nn`."""

    source: str
    twin: Callable[..., torch.Tensor]
    # The arguments whose gradients both compute. Without any, both compute the value.
    wrt: tuple[int, ...] = ()

    def _compiled(self, **how: Any) -> tuple[Any, list[Any]]:
        library = 'import "std/nn.psk" as nn\n' if "nn." in self.source else ""
        fn = presk.loads(library + self.source).compile("f", realize="f32", **how)
        return fn, [
            x.astype(np.float32) if x.dtype.kind == "f" else x for x in fn.inputs().values()
        ]

    def _call(self, fn: Any, args: list[Any]) -> Call:
        return lambda: fn.value_and_grad(*args, wrt=self.wrt)[1] if self.wrt else [fn(*args)]

    def ours(self, **how: Any) -> Call:
        return self._call(*self._compiled(**how))

    def calls(self, threads: int) -> tuple[Call, Call]:
        fn, args = self._compiled(threads=threads)
        held = [torch.tensor(x, requires_grad=k in self.wrt) for k, x in enumerate(args)]
        if not self.wrt:
            return self._call(fn, args), lambda: [self.twin(*held)]
        wrt = [held[k] for k in self.wrt]
        return self._call(fn, args), lambda: torch.autograd.grad(self.twin(*held), wrt)


@dataclass(frozen=True)
class Imported:
    """A module's inference on one input, through `presk.from_torch`."""

    module: Callable[[], torch.nn.Module]
    shape: tuple[int, ...]

    def calls(self, threads: int) -> tuple[Call, Call]:
        torch.manual_seed(0)
        module, x = self.module().eval().requires_grad_(False), torch.randn(self.shape)
        program, weights = presk.from_torch(module, x, check=False)
        fn = program.compile("forward", realize="f32", threads=threads).bind(weights)
        array = x.numpy()
        return lambda: [fn(array)], lambda: [module(x)]


Case = Written | Imported
