"""`torch.compile(model, backend="presk")`. PyTorch finds `compiled` through an entry point.

Only the forward graph is imported. Presk differentiates it, so the backward pass fuses as any does.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch

from presk.api.program import Program
from presk.diag import PreskError
from presk.interop.importing.pytorch.captured import Captured, Variant
from presk.interop.importing.source import ENTRY


def compiled(
    graph: torch.fx.GraphModule, _examples: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """`options` are those of `Program.compile`."""
    captured = Captured(graph)
    known: dict[Hashable, _Compiled | None] = {}

    def variant(args: Sequence[Any], *, varies: bool) -> _Compiled | None:
        if (key := (varies, captured.key(args, varies=varies))) not in known:
            own = captured.variant(args, varies=varies)
            known[key] = _Compiled(own, options or {}) if own else None
        return known[key]

    def call(*args: Any) -> Any:
        general = variant(args, varies=True) if captured.varies else None
        own = general if general and general.variant.admits(args) else variant(args, varies=False)
        assert own
        return own(args)

    return call


class _Compiled:
    def __init__(self, variant: Variant, options: Mapping[str, Any]) -> None:
        if taken := options.keys() & {"mode", "dims", "entry"}:
            raise PreskError(None, f"`{min(taken)}` is no option of `torch.compile`'s backend")
        usual: dict[str, Any] = {
            "realize": "f64" if variant.is_double else "f32",
            "mode": "training",
        }
        usual |= {"device": str(variant.device)} if variant.device.type == "cuda" else {}
        program = Program(variant.imported.checked)
        self.variant, self._params = variant, variant.imported.params()
        self._function = program.compile(ENTRY, **usual | dict(options)).torch()

    def __call__(self, args: Sequence[Any]) -> Any:
        results = self._function(self._params, *self.variant.inputs(args))
        return self.variant.outputs(args, results if isinstance(results, tuple) else (results,))
