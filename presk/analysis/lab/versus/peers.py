"""Another library as a system of the battery. It comes as functions, so none is imported here."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from presk.analysis.lab.versus.battery import Loaded, Timed, samples
from presk.analysis.lab.versus.rows import Meta
from presk.analysis.lab.versus.workloads import Array, Workload


@dataclass(frozen=True)
class Peer:
    """`build` gives a workload's function, which returns when its result is complete.

    `put` turns a NumPy array into the library's own. A library that compiles has `empty_cache`, and
    its `build` starts afresh each time but for that cache.
    """

    meta: Meta
    build: Callable[[Workload], Callable[..., Any]]
    put: Callable[[Array], Any]
    empty_cache: Callable[[], AbstractContextManager[Any]] | None = None

    def load(self, workload: Workload, inputs: Sequence[Array], metrics: Collection[str]) -> Loaded:
        args = list(map(self.put, inputs))
        timed: list[Timed] = []
        if self.empty_cache:
            with self.empty_cache() if "compile_ns" in metrics else nullcontext():
                for metric in ("compile_ns", "compile_warm_ns"):
                    if metric in metrics:
                        warm_up = not timed and metric == "compile_warm_ns"
                        times = samples(metric, lambda: self.build(workload)(*args), warm_up)
                        timed.append(Timed(metric, times, note="with the first call"))
        function = self.build(workload)
        return Loaded(
            output=lambda: np.asarray(function(*args)),
            launch=lambda: function(*args),
            call=lambda: function(*args),
            whole=lambda: function(*map(self.put, inputs)),
            timed=timed,
        )
