"""Which operation of the network makes each buffer, and runs in each step."""

from __future__ import annotations

from dataclasses import dataclass

from presk.analysis.explain.memory.demand import call_demand
from presk.analysis.explain.network.model import Network
from presk.backends.cpu.program import results_of
from presk.core.evaluate import calls_around
from presk.lowering.graph.graph import Origin
from presk.running.pipeline import Pipeline
from presk.types.polynomial import evaluate


@dataclass(frozen=True)
class Owned:
    """A buffer of the arena."""

    # The position of its maker among the network's operations.
    operation: int
    bytes: int
    is_live_at_peak: bool


class Owners:
    """`buffers` follow the recording's lives. The operations in `results` make the result."""

    def __init__(self, network: Network, pipeline: Pipeline) -> None:
        self.network, dims = network, network.dims
        self._nests: dict[tuple[str, tuple[str, ...]], list[int]] = {}
        for number, operation in enumerate(network.operations):
            self._nests.setdefault((operation.nest, operation.calls), []).append(number)
        (recording,) = call_demand(pipeline, dims).calls
        live = recording.live_at(dims)
        peak = live.index(max(live)) if live else 0
        self.buffers = [
            Owned(self.maker(buffer.origin), evaluate(buffer.bytes, dims), first <= peak <= last)
            for buffer, (first, last) in recording.lives.items()
        ]
        self.results = {self.maker(buffer.origin) for buffer in results_of(recording.program)}

    def nest(self, origin: Origin) -> list[int]:
        """The members of the origin's nest in its own call, or else the nearest call around it."""
        site, calls = origin.site, calls_around(origin.caller)
        while (site, calls) not in self._nests and calls:
            site, calls = calls[-1], calls[:-1]
        return self._nests.get((site, calls), [0])

    def maker(self, origin: Origin) -> int:
        members, operations = self.nest(origin), self.network.operations
        written_there = (k for k in reversed(members) if operations[k].span == origin.span)
        return next(written_there, members[-1])


def held_by_nodes(network: Network, pipeline: Pipeline) -> list[int]:
    """By node, the bytes that it or its inside has made and that are live at the peak."""
    held = [0] * len(network.nodes)
    for buffer in Owners(network, pipeline).buffers:
        held[network.operations[buffer.operation].node] += buffer.bytes * buffer.is_live_at_peak
    for node in reversed(network.nodes[1:]):
        assert node.parent is not None
        held[node.parent] += held[node.id]
    return held
