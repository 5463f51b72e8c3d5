"""The memory of a training step."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from presk.analysis.explain.memory.demand import step_demand
from presk.analysis.explain.memory.recording import Recording
from presk.backends.cpu.program import launches
from presk.language.front import Checked
from presk.running.call.compiler import Compiler
from presk.running.call.dims import check_known, complete
from presk.running.call.options import REMATS
from presk.running.train.objective import with_shard_size
from presk.running.train.plan import Recipe
from presk.running.train.samples import open_samples
from presk.types import Binding
from presk.types.polynomial import evaluate


@dataclass(frozen=True)
class StepMemory:
    """In bytes. The loop has what is `held` and both calls' arenas from the first step to the last.

    `kept` is the part of the gradient's arena that passes from the forward sweep to the reverse.
    """

    remat: str
    held: Mapping[str, int]
    kept: int
    gradient_peak: int
    update_peak: int
    arenas: int
    scratch: int

    @property
    def needs(self) -> int:
        return sum(self.held.values()) + self.gradient_peak + self.update_peak

    @property
    def allocated(self) -> int:
        return sum(self.held.values()) + self.arenas + self.scratch


def step_memory(compiler: Compiler, recipe: Recipe, dims: Mapping[str, int]) -> StepMemory:
    demand = step_demand(compiler, recipe, dims)
    demand.check(dims)
    gradient, update = demand.calls
    taken = [recipe.options.machine.footprint(call.program, dims) for call in demand.calls]
    return StepMemory(
        remat=recipe.options.remat,
        held=demand.held_at(dims),
        kept=_kept(gradient, dims),
        gradient_peak=gradient.peak_at(dims),
        update_peak=update.peak_at(dims),
        arenas=sum(half.arena for half in taken),
        scratch=sum(half.scratch for half in taken),
    )


def under_each_policy(recipe: Recipe) -> dict[str, Recipe]:
    return {x: replace(recipe, options=replace(recipe.options, remat=x)) for x in REMATS}


def step_dims(checked: Checked, recipe: Recipe, asked: Mapping[str, int]) -> dict[str, int]:
    """The `training run` supplies the batch, and its data, if it exists, the other dimensions.

    With several replicas, the result describes one shard of that batch.
    """
    objective, dims = recipe.objective, dict(asked)
    entry, data = objective.entry, checked.training.data if checked.training else None
    check_known(dims, entry.dims, f"`{entry.name}`")
    if not objective.has_samples:
        return complete(checked.core, entry, dims)
    length = Binding.numbers(dims).dim(objective.batch_axes[0].length)
    is_fixed = objective.batch_axes[0].length.is_constant
    if not is_fixed and (
        size := int(length.constant) if length.is_constant else data and data.batch
    ):
        dims = with_shard_size(objective, dims, size, recipe.replicas)
    if data and data.path.exists() and not dims.keys() >= set(entry.dims):
        dims = dict(open_samples(data.path, "data", objective, dims).dims)
    return complete(checked.core, entry, dims)


def _kept(gradient: Recording, dims: Mapping[str, int]) -> int:
    """The forward sweep ends with the operation that writes the loss."""
    program = gradient.program
    end = max(
        number
        for number, (launch, _) in enumerate(launches(program.body))
        if any(x.buffer is program.outputs[0] for step in launch.steps for x in step.written)
    )
    crossing = (x for x, (first, last) in gradient.lives.items() if first <= end < last)
    return sum(evaluate(buffer.bytes, dims) for buffer in crossing)
