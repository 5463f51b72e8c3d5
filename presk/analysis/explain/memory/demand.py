"""What a call or a training step needs, as polynomials that serve all its dimensions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from presk.analysis.explain.memory.recording import Recording
from presk.backends.cpu.program import bytes_of, results_of
from presk.core.defined import check_defined
from presk.running.call.compiler import Compiler
from presk.running.pipeline import Pipeline
from presk.running.train.footprint import held_by_step
from presk.running.train.plan import Recipe
from presk.running.train.step import compile_gradient, compile_update
from presk.types import TreeType, leaves
from presk.types.polynomial import Size, evaluate


@dataclass(frozen=True)
class Demand:
    """`held` has the bytes that last throughout, by name. Each of the `calls` keeps its own arena.

    `pipeline` is that of the first call. If it `depends_on_dims`, the sizes are plain numbers.
    """

    pipeline: Pipeline
    held: Mapping[str, Size]
    calls: Sequence[Recording]

    def held_at(self, dims: Mapping[str, int]) -> dict[str, int]:
        return {name: evaluate(size, dims) for name, size in self.held.items()}

    def peak_at(self, dims: Mapping[str, int]) -> int:
        return sum(call.peak_at(dims) for call in self.calls)

    def needs_at(self, dims: Mapping[str, int]) -> int:
        return sum(self.held_at(dims).values()) + self.peak_at(dims)

    def check(self, dims: Mapping[str, int]) -> None:
        """Refuse a realization that does not fit, and dimensions at which a run is refused."""
        _ = self.pipeline.warnings
        check_defined(self.pipeline.differentiated, self.pipeline.entry, dims)


def call_demand(pipeline: Pipeline, dims: Mapping[str, int]) -> Demand:
    program = pipeline.options.machine.packed(pipeline.host(dims))
    parameters = pipeline.entry.parameters
    has_tree = parameters and isinstance(parameters[0].type, TreeType)
    count = len(leaves(parameters[0].type)) if has_tree else 0
    held = {
        "parameters": bytes_of(program.inputs[:count]),
        "arguments": bytes_of(program.inputs[count:]),
        "outputs": bytes_of(results_of(program)),
    }
    return Demand(pipeline, held, [Recording(program)])


def step_demand(compiler: Compiler, recipe: Recipe, dims: Mapping[str, int]) -> Demand:
    halves = compile_gradient(compiler, recipe), compile_update(compiler, recipe)
    programs = [half.pipeline.host(dims, half.updates) for half in halves]
    held = held_by_step(recipe, *programs)
    return Demand(halves[0].pipeline, held, [Recording(program) for program in programs])
