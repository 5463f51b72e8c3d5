"""What the training loop holds beside the arenas of its two calls, and whether all that fits."""

from __future__ import annotations

from presk.call.compiler import Compiled
from presk.call.room import advice
from presk.data.room import require_parts
from presk.host.program import HostProgram
from presk.kernel.buffers import Buffer
from presk.kernel.elements import DType
from presk.runtime.footprint import bytes_of, footprint, results_of
from presk.train.plan import Plan, Recipe, Settings
from presk.types.polynomial import Size, evaluate, product


def held_by_step(recipe: Recipe, gradient: HostProgram, update: HostProgram) -> dict[str, Size]:
    """Bytes by name. `conversions` are the copies of what a call reads in another type."""
    count, trained, stored = len(recipe.paths), len(recipe.trained), DType(recipe.format)
    weights = [x for x in gradient.inputs[:count] if x]
    loss, *slopes, squares = results_of(gradient)
    converted: list[Buffer | None] = [x for x in weights if x.dtype is not stored]
    read = zip(update.inputs[:trained], slopes, strict=True)
    converted += [x for x, slope in read if x and x.dtype is not slope.dtype]
    held = {
        "parameters": sum((product(x.shape) * stored.size for x in weights), start=0),
        "moments": bytes_of(update.inputs[2 * trained : 4 * trained]),
        "gradient": bytes_of(slopes),
        "batch": bytes_of(gradient.inputs[count:]),
        "conversions": bytes_of(converted),
        "scalars": bytes_of([loss, squares, *update.inputs[4 * trained :], *results_of(update)]),
    }
    if recipe.replicas > 1:
        summed = DType(recipe.sum_format)
        whole = sum((product(x.shape) * summed.size for x in slopes), start=0)
        # The update reads the sum, and a shard of another type is converted to join it.
        converted = [x for x in weights if x.dtype is not stored]
        converted += [x for x in update.inputs[:trained] if x and x.dtype is not summed]
        joining = (product(x.shape) * summed.size for x in slopes if x.dtype is not summed)
        held |= {"conversions": sum(joining, start=bytes_of(converted)), "sum of shards": whole}
    return held


def require_room(
    plan: Plan, gradient: Compiled, update: Compiled, settings: Settings, processes: int
) -> None:
    """Refuse a run on a machine backend that would not fit, before it has weights or moments."""
    dims, what = plan.dims, f"the steps of `{plan.objective.entry.name}`"
    programs = [half.pipeline.host(dims, half.updates) for half in (gradient, update)]
    taken = [footprint(program, dims, plan.options.threads) for program in programs]
    held = {name: evaluate(size, dims) for name, size in held_by_step(plan, *programs).items()}
    parts = {f"the {name}": size for name, size in held.items()}
    if processes > 1:
        parts["the slices of other processes"] = held["sum of shards"]
    parts["the values in between"] = sum(each.arena + each.scratch for each in taken)
    require_parts(parts, what, advice(plan.options, dims, training=True))

    # A run starts by copying what it has read or made, and so has that twice for a moment.
    state = {name: parts[name] for name in ("the parameters", "the moments")}
    if settings.resume is not None:
        state["the saved state"] = sum(state.values())
    elif settings.params is None:
        elements = held["parameters"] // DType(plan.format).size
        state["the initial parameters, in f64"] = elements * DType.F64.size
    require_parts(state, "the parameters and the moments", "use smaller constants")
