"""Refusing a call whose arguments are still to be made, if they and it would not fit in memory."""

from __future__ import annotations

from collections.abc import Mapping

from presk.data.room import require_parts
from presk.diag.spelling import option
from presk.running.pipeline import Options, Pipeline
from presk.types.formats import Format


def require_room(
    pipeline: Pipeline,
    dims: Mapping[str, int],
    *,
    synthesized: bool,
    further: Mapping[str, int] | None = None,
) -> None:
    """Synthesized reals are made in f64, and converted. `further` has the caller's own bytes."""
    options, what = pipeline.options, f"the values of `{pipeline.entry.name}`"
    parts = options.device.argument_memory(pipeline, dims, synthesized=synthesized)
    parts |= options.device.working_memory(pipeline, dims)
    require_parts({**parts, **(further or {})}, what, advice(options, dims))


def advice(options: Options, dims: Mapping[str, int], *, training: bool = False) -> str:
    """What would make a run smaller."""
    sizes = ", ".join(f"{name}={value}" for name, value in dims.items())
    changes = [f"smaller dimensions than {sizes}"] * bool(dims) + ["smaller constants"]
    if options.device.is_exact:
        return f"use {', or '.join([*changes, option('backend', 'native')])}"
    if not options.device.builds_kernels:
        changes.append(option("backend", "native"))
    if options.realization.default is Format.F64:
        changes.append(option("realize", "f32"))
    elif options.realization.default is Format.F32:
        changes.append(option("realize", "mixed" if training else "bf16"))
    if training and options.remat == "store":
        changes.append(option("remat", "recompute"))
    command = "presk memory --step" if training else "presk memory"
    return f"use {', or '.join(changes)}; `{command}` and `wb.memory` show what fits"
