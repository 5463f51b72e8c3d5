"""Values from inside a call, with the bits that they have when nobody looks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from presk.analysis.precision.unrolled import Wanted, require_room_to_unroll
from presk.backends.device import ReferenceDevice
from presk.core.algebra import Tensor
from presk.core.defined import check_defined
from presk.core.evaluate import Frame, Tap
from presk.core.ir import Fold, Var
from presk.diag.limits import deep_stack
from presk.lowering.graph.recall import Recompute
from presk.lowering.graph.trace import Trace, node_of, trace
from presk.running.pipeline import Pipeline
from presk.types import KeyType, TupleType, Type, flatten
from presk.types.leaves import map_leaves


@dataclass(frozen=True)
class Tapped:
    """A variable's value in one call, as an executable would return it."""

    frame: Frame
    var: Var
    value: Any

    @property
    def type(self) -> Type:
        return self.frame.binding.type(self.var.type)


def tapped(
    pipeline: Pipeline, args: Sequence[Any], dims: Mapping[str, int], wanted: Wanted
) -> list[Tapped]:
    """The wanted values, in the order in which they arise. None may hold a function."""
    seen: list[Tapped] = []

    def tap(frame: Frame, var: Var, value: Any) -> Any:
        if wanted(frame, var):
            seen.append(Tapped(frame, var, value))
        return value

    if isinstance(device := pipeline.options.device, ReferenceDevice):
        _ = pipeline.warnings
        device.executable(pipeline, tap=tap)(args, dims)
        return [replace(x, value=map_leaves(_from_reference, x.type, x.value)) for x in seen]

    traced = traced_with(pipeline, dims, tap)
    result = TupleType(tuple(watched.type for watched in seen))
    flat = flatten(result, [watched.value for watched in seen])
    outputs = tuple(node_of(x) if isinstance(x, Tensor) else x for x in flat)
    values = pipeline.inspecting(replace(traced, outputs=outputs), result, merge=False)(args, dims)
    return [replace(watched, value=value) for watched, value in zip(seen, values, strict=True)]


def traced_with(pipeline: Pipeline, dims: Mapping[str, int], tap: Tap) -> Trace:
    """The graph with every fold unrolled, which has the bits of the pipeline's own."""
    core, entry = pipeline.final, pipeline.entry
    _ = pipeline.warnings
    check_defined(pipeline.differentiated, entry, dims)
    require_room_to_unroll(core, entry, dims)
    folds = (x.op for fn in core.reachable([entry.function]) for x in fn.body)
    has_steps = any(isinstance(op, Fold) and not op.has_layers for op in folds)
    with deep_stack():
        return trace(
            core,
            entry,
            pipeline.realization,
            recompute=Recompute.NOTHING,
            dims=dims if pipeline.depends_on_dims or has_steps else None,
            tap=tap,
            serving=dims,
        )


def _from_reference(ty: Type, x: Any) -> Any:
    if not isinstance(x, Tensor):
        return x
    return x.data.tobytes() if isinstance(ty, KeyType) else np.array(x.data)
