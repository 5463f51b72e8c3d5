"""The memory of generation: the weights as they rest, the cache, and the larger of two calls."""

from __future__ import annotations

from dataclasses import dataclass

from presk.analysis.explain.memory.recording import Recording
from presk.backends.cpu.program import bytes_of
from presk.running.serve.loop import Server
from presk.types import leaves
from presk.types.polynomial import evaluate


@dataclass(frozen=True)
class ServingMemory:
    """In bytes, at the longest context. Without a cache each token's call is the prompt's."""

    cached: bool
    parameters: int
    cache: int
    prompt_peak: int
    token_peak: int
    context: int
    arena: int
    scratch: int

    @property
    def needs(self) -> int:
        return self.parameters + self.cache + self.context + max(self.prompt_peak, self.token_peak)

    @property
    def allocated(self) -> int:
        return self.parameters + self.cache + self.context + self.arena + self.scratch


def serving_memory(server: Server) -> ServingMemory:
    engine, pipeline = server.engine, server.compiled.pipeline
    assert engine is not None, "the reference has no buffers to count"
    length = server.dims[engine.length]
    prompt, token = (engine.call_dims(server.dims, length, new) for new in (length, 1))
    program = engine.program(prompt)
    recording = Recording(program)
    taken = [pipeline.options.machine.footprint(program, dims) for dims in (prompt, token)]
    weights = program.inputs[: len(leaves(pipeline.entry.parameters[0].type))]
    parameters, cache = (evaluate(bytes_of(part), prompt) for part in (weights, engine.caches))
    return ServingMemory(
        cached=engine.cached,
        parameters=parameters,
        cache=cache,
        prompt_peak=recording.peak_at(prompt),
        token_peak=recording.peak_at(token),
        context=taken[0].inputs - parameters - cache + taken[0].outputs,
        arena=max(part.arena for part in taken),
        scratch=max(part.scratch for part in taken),
    )
