"""The memory of one call of an entry, and the part that each call inside it has in that."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate

from presk.analysis.explain.memory.demand import call_demand
from presk.analysis.explain.memory.recording import Operation, Path, Recording, dotted
from presk.backends.cpu.program import launches
from presk.running.pipeline import Pipeline
from presk.types.polynomial import evaluate

FOLD = "[*]"


@dataclass(frozen=True)
class CallShare:
    """A call with its callees, a fold's iterations being one call that `runs` several times.

    `share` is what they made that is live at the peak, and `own_share` leaves the callees out.
    `own_peak` is the most that their buffers weigh while they run. The entry's `labels` are empty.
    """

    labels: Path
    runs: int
    share: int
    own_share: int
    own_peak: int

    @property
    def path(self) -> str:
        """Such as `layers[*].attn`."""
        return dotted(self.labels)


@dataclass(frozen=True)
class CallMemory:
    """In bytes. `live` goes with `operations`, and `peak_at` is the first to reach the peak."""

    parameters: int
    inputs: int
    outputs: int
    peak: int
    peak_at: Operation | None
    arena: int
    workers: int
    scratch: int
    operations: tuple[Operation, ...]
    live: tuple[int, ...]
    calls: tuple[CallShare, ...]

    @property
    def needs(self) -> int:
        return self.inputs + self.outputs + self.peak

    @property
    def allocated(self) -> int:
        """What the native backend takes: `needs`, the gaps in the arena, and the scratch."""
        return self.inputs + self.outputs + self.arena + self.scratch


def call_memory(pipeline: Pipeline, dims: Mapping[str, int]) -> CallMemory:
    """`dims` has a value for each dimension of the entry."""
    demand = call_demand(pipeline, dims)
    demand.check(dims)
    (recording,) = demand.calls
    live = recording.live_at(dims)
    peak = max(live, default=0)
    first = live.index(peak) if peak else None
    taken = pipeline.options.machine.footprint(recording.program, dims)
    return CallMemory(
        parameters=demand.held_at(dims)["parameters"],
        inputs=taken.inputs,
        outputs=taken.outputs,
        peak=peak,
        peak_at=None if first is None else recording.operations[first],
        arena=taken.arena,
        workers=taken.workers,
        scratch=taken.scratch,
        operations=recording.operations,
        live=tuple(live),
        calls=call_shares(recording, dims, first or 0),
    )


def call_shares(recording: Recording, dims: Mapping[str, int], peak: int) -> tuple[CallShare, ...]:
    """In the order of their first operations, each before its callees."""
    running: dict[Path, set[int]] = {(): set()}
    runs: dict[Path, int] = {}
    for number, (launch, loops) in enumerate(launches(recording.program.body)):
        for origin in launch.origins:
            counts, count = (loop for loop in loops if loop.has_layers), 1
            for depth, label in enumerate(origin.path, 1):
                if label.endswith(FOLD) and (loop := next(counts, None)):
                    count *= evaluate(loop.count, dims)
                runs[origin.path[:depth]] = max(count, runs.get(origin.path[:depth], 1))
            for path in _prefixes(origin.path):
                running.setdefault(path, set()).add(number)

    made: dict[Path, list[tuple[Path, int, int, int]]] = {}
    for buffer, (first, last) in recording.lives.items():
        maker, size = buffer.origin.path, evaluate(buffer.bytes, dims)
        for path in _prefixes(maker):
            running.setdefault(path, set()).add(first)
            made.setdefault(path, []).append((maker, size, first, last))

    def weight(path: Path, number: int, *, alone: bool = False) -> int:
        return sum(
            size
            for maker, size, first, last in made.get(path, ())
            if first <= number <= last and (maker == path or not alone)
        )

    def own_peak(path: Path) -> int:
        changes = dict.fromkeys(running[path], 0)
        for _, size, first, last in made.get(path, ()):
            changes[first] += size
            changes[last + 1] = changes.get(last + 1, 0) - size
        # A buffer begins at one of the call's own operations, so the most is held at one of those.
        return max(accumulate(changes[number] for number in sorted(changes)), default=0)

    rank = {path: position for position, path in enumerate(running)}
    return tuple(
        CallShare(
            labels=path,
            runs=runs.get(path, 1),
            share=weight(path, peak),
            own_share=weight(path, peak, alone=True),
            own_peak=own_peak(path),
        )
        for path in sorted(running, key=lambda path: [rank[prefix] for prefix in _prefixes(path)])
    )


def _prefixes(path: Path) -> list[Path]:
    return [path[:depth] for depth in range(len(path) + 1)]
