"""What the training loop holds beside the arenas of its two calls, and whether all that fits."""

from __future__ import annotations

import math
from collections.abc import Sequence

from presk.backends.cpu.program import HostProgram, bytes_of, results_of
from presk.backends.devices import CudaDevice
from presk.core.work import elements
from presk.data.room import require_parts
from presk.running.call.compiler import Compiled
from presk.running.call.room import advice
from presk.running.train.feeds import SampleFeed
from presk.running.train.learner import Learner
from presk.running.train.plan import Recipe, Settings, TrainingPlan
from presk.types.formats import Format
from presk.types.polynomial import Size, evaluate, product

_STATE = ("the parameters", "the moments", "the averages")


def held_by_step(recipe: Recipe, gradient: HostProgram, update: HostProgram) -> dict[str, Size]:
    """Bytes by name. `moments` are the state of any optimizer, and `conversions` the copies of what
    a call reads in another type.
    """
    count, trained, stored = len(recipe.paths), len(recipe.moved), recipe.format
    slots, averaged = len(recipe.update.slots), trained * (recipe.optimizer.ema is not None)
    scalars = len(update.inputs) - len(recipe.update.numbers)
    state = update.inputs[scalars - slots : scalars]
    weights = [x for x in gradient.inputs[:count] if x]
    loss, *results = results_of(gradient)
    slopes, others = results[:trained], results[trained:]
    # Of several shards the update reads the sum, and one of another type is converted to join it.
    summed = recipe.sum_format if recipe.replicas > 1 else None
    converted = [x for x in weights if x.format is not stored]
    read = zip(update.inputs[:trained], slopes, strict=True)
    converted += [x for x, slope in read if x and x.format is not (summed or slope.dtype)]
    held = {
        "parameters": sum((product(x.shape) * stored.size for x in weights), start=0),
        "moments": bytes_of(state[: slots - averaged]),
        **({"averages": bytes_of(state[slots - averaged :])} if averaged else {}),
        "gradient": bytes_of(slopes),
        "batch": bytes_of(gradient.inputs[count:]),
        "conversions": bytes_of(converted),
        "scalars": bytes_of([loss, *others, *update.inputs[scalars:], *results_of(update)]),
    }
    if summed is not None:
        sizes = [(x.dtype, product(x.shape) * summed.size) for x in slopes]
        held["conversions"] += sum((size for dtype, size in sizes if dtype is not summed), start=0)
        held["sum of shards"] = sum((size for _, size in sizes), start=0)
    return held


def require_room(
    plan: TrainingPlan,
    learner: Learner,
    calls: Sequence[Compiled],
    settings: Settings,
    processes: int,
) -> None:
    """Refuse a run that would not fit, before it has weights or moments.

    The `calls` are the gradient, and any others that a step makes beside the update.
    """
    dims, what = plan.dims, f"the steps of `{plan.objective.entry.name}`"
    is_shuffled = isinstance(plan.feed, SampleFeed) and plan.batching.shuffle is not None
    order = {"the order of an epoch": plan.samples.count * Format.I64.size} if is_shuffled else {}
    if plan.options.device.is_exact:
        parts = order | _on_reference(plan, calls[0], learner.update)
        require_parts(parts, what, advice(plan.options, dims))
        return
    dims = {**dims, **learner.dims}
    programs = [x.pipeline.host(dims, x.updates) for x in (calls[0], learner.update, *calls[1:])]
    held = {name: evaluate(size, dims) for name, size in held_by_step(plan, *programs[:2]).items()}
    parts = order | {f"the {name}": size for name, size in held.items()}
    if processes > 1:
        parts["the slices of other processes"] = held["sum of shards"]
    parts["the values in between"] = sum(
        plan.options.machine.bytes_between(x, dims) for x in programs
    )
    if isinstance(device := plan.options.device, CudaDevice):
        taken = (device.footprint(program, dims) for program in programs)
        between = sum(x.arena + x.scratch for x in taken)
        with (gpu := device.require()).turn():
            gpu.require_room(
                sum(held.values()) + between, f"a step of `{plan.objective.entry.name}`"
            )
    else:
        require_parts(parts, what, advice(plan.options, plan.dims, training=True))

    # A run starts by copying what it has read or made, and so has that twice for a moment.
    state = {name: parts[name] for name in _STATE if name in parts}
    if settings.resume is not None:
        state["the saved state"] = plan.identity.payload_bytes
    elif settings.params is None:
        state["the initial parameters, in f64"] = elements(plan.tree) * Format.F64.size
    require_parts(state, "the parameters and the moments", "use smaller constants")


def _on_reference(plan: TrainingPlan, gradient: Compiled, update: Compiled) -> dict[str, int]:
    """The larger of the two calls, beside the loop's own weights, moments and last gradient."""
    from presk.backends.exact.effort import real_bytes

    calls = (
        plan.options.device.working_memory(half.pipeline, plan.dims) for half in (gradient, update)
    )
    moved, kept = (sum(map(math.prod, x.values())) for x in (plan.moved_shapes, plan.identity.kept))
    held = elements(plan.tree) + kept + (1 + 2 * (plan.replicas > 1)) * moved
    return max(calls, key=lambda parts: sum(parts.values())) | {
        "the parameters, the moments and the gradient": held * real_bytes(plan.options.bits)
    }
