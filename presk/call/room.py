"""Refusing a call whose arguments are still to be made, if they and it would not fit in memory."""

from __future__ import annotations

from collections.abc import Mapping

from presk.compile import Options, Pipeline
from presk.data.room import require_parts
from presk.kernel.elements import DType
from presk.realize.realization import Format
from presk.types.polynomial import evaluate, product


def require_room(pipeline: Pipeline, dims: Mapping[str, int], *, synthesized: bool) -> None:
    """Synthesized reals are made in f64, and converted. The reference has a check of its own."""
    options = pipeline.options
    if options.backend == "interp":
        return
    from presk.runtime.footprint import footprint

    program = pipeline.host(dims)
    taken = footprint(program, dims, options.threads)
    narrow = (x for x in program.inputs if x and x.dtype.size < DType.F64.size)
    originals = sum(evaluate(product(x.shape), dims) * DType.F64.size for x in narrow)
    parts = {
        "the arguments": taken.inputs,
        "the arguments in f64, as they are synthesized": originals * synthesized,
        "the result": taken.outputs,
        "the values in between": taken.arena + taken.scratch,
    }
    require_parts(parts, f"the values of `{pipeline.entry.name}`", advice(options, dims))


def advice(options: Options, dims: Mapping[str, int], *, training: bool = False) -> str:
    """What would make a run smaller."""
    sizes = ", ".join(f"{name}={value}" for name, value in dims.items())
    changes = [f"smaller dimensions than {sizes}"] * bool(dims) + ["smaller constants"]
    if options.realization.default is Format.F64:
        changes.append("`--realize f32`")
    elif options.realization.default is Format.F32:
        changes.append("`--realize mixed`" if training else "`--realize bf16`")
    if training and options.remat == "store":
        changes.append("`--remat recompute`")
    command = "presk memory --step" if training else "presk memory"
    return f"use {', or '.join(changes)}; `{command}` and `wb.memory` show what fits"
