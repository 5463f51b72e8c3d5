"""A checked program together with everything that has been compiled from it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from presk.backends.device import Executable
from presk.data.listeners import Progress
from presk.language.front import Checked
from presk.running.pipeline import Options, Pipeline


@dataclass(frozen=True)
class Size:
    """The distinct kernels of a program, and the launches of one call. The reference has none."""

    kernels: int
    launches: int


@dataclass(frozen=True)
class Compiled:
    """A pipeline, and its executable once that is first needed."""

    pipeline: Pipeline
    updates: Mapping[int, int] | None = None
    progress: Progress | None = None

    @cached_property
    def executable(self) -> Executable:
        return self.pipeline.executable(self.updates, self.progress)

    @cached_property
    def bound(self) -> Executable:
        """The executable for a first argument that its `prepare` has stored once."""
        if not self.pipeline.options.device.packs_reals:
            return self.executable
        from presk.backends.machine import Machine

        assert isinstance(self.executable, Machine)
        return self.executable.bound()

    def build(self, dims: Mapping[str, int]) -> Size:
        """Do now the compiling that the first call at these dimensions would do."""
        executable = self.executable
        if self.pipeline.options.device.is_exact:
            return Size(0, 0)
        from presk.backends.cpu.native import kernels_of
        from presk.backends.cpu.program import launch_count
        from presk.backends.machine import Machine

        assert isinstance(executable, Machine)
        program = executable.sized(dims).runner.program
        return Size(len(kernels_of(program)), launch_count(program, dims))


@dataclass(frozen=True, eq=False)
class Compiler:
    """`progress` is told which fraction of each call of the reference is done."""

    checked: Checked
    progress: Progress | None = None
    # By key and options, and then by the number of threads.
    cache: dict[tuple[Hashable, str], dict[int | None, Compiled]] = field(
        default_factory=dict, repr=False
    )
    # Whatever else is costly to make from the program, under its maker's own key.
    derived: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def compile(
        self,
        key: Hashable,
        options: Options,
        make: Callable[[], Pipeline],
        updates: Mapping[int, int] | None = None,
    ) -> Compiled:
        """What `make` builds, built once for each key and options, whatever their threads."""
        # A realization holds dicts, so the options stand in the key as their text.
        by_threads = self.cache.setdefault((key, repr(replace(options, threads=None))), {})
        if (threads := options.threads) not in by_threads:
            earlier = next(iter(by_threads.values()), None)
            pipeline = earlier.pipeline.with_threads(threads) if earlier else make()
            by_threads[threads] = Compiled(pipeline, updates, self.progress)
        return by_threads[threads]
