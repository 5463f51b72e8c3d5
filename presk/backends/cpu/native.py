"""The native backends: a host program as a table, run in one crossing from Python."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from cython_kernels import host
from presk.backends.cpu import cache, table, toolchain
from presk.backends.cpu.blocking import has_long_blocks
from presk.backends.cpu.layout.ir import Loops
from presk.backends.cpu.loops import print_routine
from presk.backends.cpu.program import HostProgram, Launch, Routine, Step, Touch, launches
from presk.backends.memory import PAGE, aligned
from presk.backends.printer.c import C
from presk.data.room import allowed_cores, core_quota
from presk.diag.forks import make_locks
from presk.lowering.graph.elements import Array
from presk.lowering.schedule.ir import Kernel
from presk.lowering.schedule.liveness import rounded

BYTE = np.dtype(np.uint8)
TOUCH = Path(__file__).with_name("touch.c")


def usable_cores() -> int:
    """Threads beyond a control group's quota would use it up early, and then all would wait."""
    return min(len(allowed_cores()), core_quota())


def worker_bytes(scratch: int) -> int:
    """A product's workspace and a worker's own buffers, in whole pages."""
    return host.WORKSPACE + -(-rounded(scratch) // PAGE) * PAGE


def _routines(program: HostProgram) -> Iterator[Routine]:
    return (step.routine for launch, _ in launches(program.body) for step in launch.steps)


def kernels_of(program: HostProgram) -> list[Kernel | Loops]:
    return list(dict.fromkeys(x for x in _routines(program) if isinstance(x, Kernel | Loops)))


@lru_cache(maxsize=1024)
def text_of(kernel: Kernel | Loops) -> str:
    """It holds nothing of the user's, so equal kernels are built once."""
    return print_routine(kernel, C())


@dataclass(frozen=True)
class Prepared:
    """The program at given dimensions. `each` is a worker's bytes.

    With `has_long_blocks`, an interrupt cannot wait until a block has ended.
    """

    words: Array
    launches: list[Launch]
    steps: list[tuple[Step, ...]]
    arena: int
    threads: int
    each: int
    has_long_blocks: bool


class Native:
    """Keeps the arena between calls, so calls from several threads take turns.

    While `nanoseconds` is an array, each launch's time is added to it, in the order of `launches`.
    Likewise `step_nanoseconds`, by worker, launch and step.
    """

    def __init__(self, program: HostProgram, threads: int | None, *, clang: bool) -> None:
        self.program = program
        self.threads = threads or usable_cores()
        self.arena = self.workers = np.empty(0, BYTE)
        make_locks(self)
        texts: dict[Routine, str] = {kernel: text_of(kernel) for kernel in kernels_of(program)}
        texts |= {x: TOUCH.read_text("ascii") for x in _routines(program) if isinstance(x, Touch)}
        built = cache.addresses(toolchain.toolchain(clang=clang), texts.values(), self.threads)
        self._addresses = {kernel: built[text] for kernel, text in texts.items()}
        self._prebuilt = host.routines(toolchain.variant())

    def renew_locks(self) -> None:
        self._turn = threading.RLock()
        self.nanoseconds: Array | None = None
        self.step_nanoseconds: Array | None = None

    def _address(self, routine: Routine) -> int:
        if isinstance(routine, Kernel | Loops | Touch):
            return self._addresses[routine]
        return self._prebuilt[f"{type(routine).__name__.lower()}_{routine.dtypes[0]}"]

    def prepare(self, dims: Mapping[str, int], room: Mapping[str, int] | None = None) -> Prepared:
        made = table.table_of(self.program, dims, self.threads, self._address, room)
        each = worker_bytes(made.scratch)
        words = np.array(made.words, np.int64)
        cuts = zip(made.launches, made.blockings, strict=True)
        long = any(has_long_blocks(launch, cut, room or dims) for launch, cut in cuts)
        return Prepared(words, made.launches, made.steps, made.arena.size, made.threads, each, long)

    @contextmanager
    def clocks(self, by_launch: Array | None, by_step: Array | None) -> Iterator[None]:
        """Sets the two arrays of nanoseconds for this thread's calls, while others wait."""
        with self._turn:
            self.nanoseconds, self.step_nanoseconds = by_launch, by_step
            try:
                yield
            finally:
                self.nanoseconds = self.step_nanoseconds = None

    def growth(self, prepared: Prepared) -> int:
        wanted = ((prepared.arena, self.arena), (prepared.threads * prepared.each, self.workers))
        return sum(max(0, size - held.size) for size, held in wanted)

    def run(
        self, prepared: Prepared, scalars: Array, leaves: list[Any], interruptible: bool
    ) -> None:
        with self._turn:
            if self.arena.size < prepared.arena:
                self.arena = self.arena[:0].copy()  # Let the old one go first.
                self.arena = aligned((prepared.arena,), BYTE)
            if self.workers.size < prepared.threads * prepared.each:
                self.workers = aligned((prepared.threads * prepared.each,), BYTE)
            bases = [None, None, self.arena, scalars, *leaves]
            clocks = self.nanoseconds, self.step_nanoseconds
            # Only the main thread is ever interrupted.
            watch = (
                prepared.has_long_blocks and threading.current_thread() is threading.main_thread()
            )
            words, each = prepared.words, prepared.each
            host.run(words, bases, self.workers, each, interruptible, *clocks, watch)
