"""Runs that the device does in one go: as one graph, if they come again at the same addresses."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

from presk.backends.cuda.driver import Clock, Gpu, Node, Owned
from presk.backends.cuda.launches import grid_of
from presk.backends.cuda.nests import Nest, Own
from presk.backends.cuda.source import prebuilt
from presk.backends.cuda.table import Bases, Table
from presk.backends.cuda.tasks import Task
from presk.data.reals import FORMATS
from presk.lowering.graph.elements import Array
from presk.types.formats import Format


@dataclass
class Replay:
    """The runs of the last batch, and their graph. It holds addresses, so those are in the key."""

    key: object = None
    graph: Owned | None = None


class Run(NamedTuple):
    # The grids, or for a very long call what gives them a part at a time.
    table: Table | Callable[[], Iterator[Table]]
    bases: Bases
    # The host's arrays to fill afterwards, each from its address.
    results: Sequence[tuple[Array, int]] = ()
    replay: Replay | None = None


class Batch:
    """With `walls`, each grid is timed, and its nanoseconds are added to its launch's."""

    def __init__(self, gpu: Gpu, walls: Array | None = None) -> None:
        self._gpu, self._walls, self._runs = gpu, walls, list[Run]()
        # The address of the word that can stop the runs that are still to come.
        self.stop = 0

    def add(self, run: Run) -> None:
        self._runs.append(run)

    def address_of(self, array: Array) -> int:
        """Where an earlier run leaves this result, which the host does not have yet. Or 0."""
        return next((at for run in self._runs for x, at in run.results if x is array), 0)

    def gate(self, loss: Array, squares: Array, largest_norm: float) -> None:
        """Later runs do nothing unless the loss is finite, and the gradient's norm no larger."""
        self.stop = self._gpu.stop_word
        addresses = self.stop, self.address_of(loss), self.address_of(squares)
        table = _gate(FORMATS[loss.dtype], addresses, largest_norm)
        self._gpu.load(entry.text for entry in table.entries)
        self.add(Run(table, {Own.STOP: 0}))

    def finish(self, clock: Clock | None = None) -> None:
        gpu, runs, issue = self._gpu, self._runs, self._launch
        replay, key = runs[-1].replay, [(run.table, run.bases) for run in runs]
        if replay and key != replay.key:
            replay.key, replay.graph = key, None
        elif replay and (replay.graph or all(isinstance(run.table, Table) for run in runs)):
            replay.graph = replay.graph or gpu.graph_of(self._nodes())
            issue = partial(gpu.replay, replay.graph)
        with gpu.timed(clock) if clock else nullcontext():
            issue()
        for run in runs:
            for array, address in run.results:
                gpu.download(array, address)
        gpu.wait()

    def _nodes(self) -> Iterator[Node]:
        """A run waits for all of the one before it."""
        count, ends = 0, set[int]()
        for run in self._runs:
            assert isinstance(run.table, Table)
            first, before = count, sorted(ends)
            for entry, words in run.table.launches(run.bases):
                waits = [count - back for back in entry.after if count - back >= first] or before
                yield Node(entry.text, entry.blocks, entry.shared, words, waits)
                ends = ends.difference(waits) | {count}
                count += 1

    def _launch(self) -> None:
        gpu = self._gpu
        for run in self._runs:
            for table in [run.table] if isinstance(run.table, Table) else run.table():
                for entry, words in table.launches(run.bases):
                    if self._walls is None:
                        gpu.launch(entry.text, entry.blocks, entry.shared, words)
                        continue
                    with gpu.timed(clock := Clock()):
                        gpu.launch(entry.text, entry.blocks, entry.shared, words)
                    self._walls[entry.numbers[0]] += clock.nanoseconds


@contextmanager
def batched(gpu: Gpu) -> Iterator[Batch]:
    """The calls inside are only staged. Their results are there once the block has ended.

    If one updates in place, the caller must hold interrupts back.
    """
    with gpu.turn():
        gpu.batch = batch = Batch(gpu)
        try:
            yield batch
        finally:
            gpu.batch = None
        batch.finish()


@lru_cache(maxsize=16)
def _gate(loss: Format, addresses: tuple[int, ...], largest_norm: float) -> Table:
    (bits,) = struct.unpack("=q", struct.pack("=d", largest_norm))
    nest = Nest([bits], list(addresses), [[0]] * len(addresses))
    routine = prebuilt(f"presk_gate<PRESK_{loss.name}>", len(addresses), 0)
    return Table.of([grid_of([Task(routine, 1, nest.words)])])
