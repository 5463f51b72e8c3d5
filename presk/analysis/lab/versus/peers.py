"""Another library as a system of the battery. It comes as functions, so none is imported here."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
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

    On a GPU the function only launches. `wait` takes its result and returns when that is complete,
    `get` copies it to NumPy, and `events` gives the device's nanoseconds for a call.
    """

    meta: Meta
    build: Callable[[Workload], Callable[..., Any]]
    put: Callable[[Array], Any]
    empty_cache: Callable[[], AbstractContextManager[Any]] | None = None
    wait: Callable[[Any], object] | None = None
    get: Callable[[Any], Array] = np.asarray
    events: Callable[[Callable[[], object]], int] | None = None

    def _complete(self, workload: Workload) -> Callable[..., Any]:
        function, wait = self.build(workload), self.wait
        return (lambda *args: wait(function(*args))) if wait else function

    def load(self, workload: Workload, inputs: Sequence[Array], metrics: Collection[str]) -> Loaded:
        args = list(map(self.put, inputs))
        timed: list[Timed] = []
        if self.empty_cache:
            with self.empty_cache() if "compile_ns" in metrics else nullcontext():
                for metric in ("compile_ns", "compile_warm_ns"):
                    if metric in metrics:
                        warm_up = not timed and metric == "compile_warm_ns"
                        times = samples(metric, lambda: self._complete(workload)(*args), warm_up)
                        timed.append(Timed(metric, times, note="with the first call"))
        function, wait, events = self.build(workload), self.wait, self.events

        def launch() -> Any:
            return function(*args)

        def whole() -> object:
            result = function(*map(self.put, inputs))
            return self.get(result) if wait else result

        call = (lambda: wait(launch())) if wait else launch
        return Loaded(
            output=lambda: self.get(launch()),
            launch=call,
            call=call,
            whole=whole,
            timed=timed,
            events=events and partial(events, launch),
        )
