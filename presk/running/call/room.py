"""Refusing a call whose arguments are still to be made, if they and it would not fit in memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from presk.core.defined import check_defined
from presk.core.work import elements
from presk.data.room import require_parts
from presk.running.pipeline import Options, Pipeline
from presk.types import Binding
from presk.types.formats import Format
from presk.types.polynomial import evaluate, product

if TYPE_CHECKING:
    from presk.backends.cpu.program import HostProgram


def require_room(
    pipeline: Pipeline,
    dims: Mapping[str, int],
    *,
    synthesized: bool,
    further: Mapping[str, int] | None = None,
) -> None:
    """Synthesized reals are made in f64, and converted. `further` has the caller's own bytes."""
    options, what = pipeline.options, f"the values of `{pipeline.entry.name}`"
    numbers = Binding.numbers(dims)
    if options.backend == "interp":
        given = sum(elements(numbers.type(each.type)) for each in pipeline.entry.parameters)
        parts = {"the arguments in f64": given * Format.F64.size} | reals_of(pipeline, dims)
    else:
        from presk.backends.cpu.footprint import bytes_of, results_of

        check_defined(pipeline.differentiated, pipeline.entry, dims)
        program = pipeline.host(dims)
        narrow = (x for x in program.inputs if x and x.dtype.size < Format.F64.size)
        originals = sum(evaluate(product(x.shape), dims) * Format.F64.size for x in narrow)
        parts = {
            "the arguments": evaluate(bytes_of(program.inputs), dims),
            "the arguments in f64, as they are synthesized": originals * synthesized,
            "the result": evaluate(bytes_of(results_of(program)), dims),
            "the values in between": bytes_between(program, dims, options),
        }
    require_parts({**parts, **(further or {})}, what, advice(options, dims))


def reals_of(pipeline: Pipeline, dims: Mapping[str, int]) -> dict[str, int]:
    """What a call of the reference holds at its peak, as a part of a need."""
    from presk.backends.exact.effort import estimate_bytes

    bits = pipeline.options.bits
    check_defined(pipeline.differentiated, pipeline.entry, dims)
    return {f"the reals at {bits} bits": estimate_bytes(pipeline.final, pipeline.entry, dims, bits)}


def bytes_between(program: HostProgram, dims: Mapping[str, int], options: Options) -> int:
    """What a machine backend takes beside a call's arguments and its result."""
    from presk.backends.cpu.footprint import footprint

    taken = footprint(program, dims, options.threads)
    if options.backend != "kernel":
        return taken.arena + taken.scratch
    from presk.backends.numpy.interpreted import working_bytes

    return taken.arena + working_bytes(program, dims)


def advice(options: Options, dims: Mapping[str, int], *, training: bool = False) -> str:
    """What would make a run smaller."""
    sizes = ", ".join(f"{name}={value}" for name, value in dims.items())
    changes = [f"smaller dimensions than {sizes}"] * bool(dims) + ["smaller constants"]
    if options.backend == "interp":
        return f"use {', or '.join([*changes, '`--backend native`'])}"
    if options.backend == "kernel":
        changes.append("`--backend native`")
    if options.realization.default is Format.F64:
        changes.append("`--realize f32`")
    elif options.realization.default is Format.F32:
        changes.append("`--realize mixed`" if training else "`--realize bf16`")
    if training and options.remat == "store":
        changes.append("`--remat recompute`")
    command = "presk memory --step" if training else "presk memory"
    return f"use {', or '.join(changes)}; `{command}` and `wb.memory` show what fits"
