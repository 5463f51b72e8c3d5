"""Presk on a GPU as a system of the battery, with a short search among each product's tiles."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from presk import __version__
from presk.analysis.lab.bench import calls
from presk.analysis.lab.bench.clock import median
from presk.analysis.lab.bench.profile import gpu_runner_of
from presk.analysis.lab.versus.battery import WARM_UP, Loaded, Timed
from presk.analysis.lab.versus.candidates import METRIC
from presk.analysis.lab.versus.compiling import compile_times
from presk.analysis.lab.versus.names import EXACT, FAST, SAMPLES
from presk.analysis.lab.versus.ours import FAST_MATH, launch_of
from presk.analysis.lab.versus.rows import Meta
from presk.analysis.lab.versus.sources import Source
from presk.analysis.lab.versus.workloads import Array, Workload
from presk.backends.cpu.program import launches
from presk.backends.cuda.driver import Clock, describe
from presk.backends.cuda.launches import Grids
from presk.backends.cuda.products import Tile, Tiling
from presk.backends.device import RESIDENT
from presk.backends.devices import CudaDevice
from presk.diag import Code, PreskError
from presk.running.pipeline import Options


@dataclass(frozen=True)
class PreskOnGpu:
    options: Options
    fast: bool = False

    @cached_property
    def meta(self) -> Meta:
        math = (
            f"fast math: TF32 products; {FAST_MATH}" if self.fast else "exact math: the CPU's bits"
        )
        note = f"Presk {__version__}; {describe(self.options.gpu or 0)}; {math}"
        return Meta(FAST if self.fast else EXACT, "cuda", note)

    def load(self, workload: Workload, inputs: Sequence[Array], metrics: Collection[str]) -> Loaded:
        source = Source.of(workload, self.options, fast=self.fast)
        timed, tiling = compile_times(source, metrics), Tiling(tf32=self.fast)
        ready = _under(calls.Workload.of(source.pipeline(), inputs, {}), tiling)
        for number, site, tiles in _products(ready, tiling) if METRIC in metrics else ():
            tried = {x: replace(tiling, tiles={**tiling.tiles, number: x}) for x in tiles}
            times = {x: _times(ready, own, number) for x, own in tried.items()}
            best = min(times, key=lambda tile: median(times[tile]))
            tiling, outcome = (
                tried[best],
                "it is the default" if best == tiles[0] else "later rows use it",
            )
            note = f"tiles of {best}, the best of {len(times)} tried; {outcome}"
            timed.append(Timed(METRIC, times[best], site, note))
        ready = _under(ready, tiling)
        result = ready()
        call, launch = partial(ready.executable, ready.args, {}, result), launch_of(ready, result)

        def events() -> int:
            launch(clock := Clock())
            return clock.nanoseconds

        return Loaded(
            output=lambda: np.asarray(call()),
            launch=launch,
            call=call,
            whole=partial(ready.executable, inputs, {}),
            timed=timed,
            events=events,
            is_tf32=self.fast,
        )


def _under(ready: calls.Workload, tiling: Tiling) -> calls.Workload:
    device = CudaDevice(ordinal=ready.pipeline.options.gpu or 0, tiling=tiling)
    return replace(ready, executable=device.executable(ready.pipeline, None, None))


def _products(ready: calls.Workload, tiling: Tiling) -> Iterator[tuple[int, str, list[Tile]]]:
    """Each launch that has tiles: its number, its site, and the tiles with the default first."""
    grids = Grids(ready.pipeline.host({}), {}, tiling=tiling)
    for launch, arranged in grids.arranged.items():
        for job in [job for job in arranged.jobs if job.tile][:1]:
            tiles = dict.fromkeys(filter(None, [job.tile, *job.tiles(tf32=tiling.tf32)]))
            yield grids.numbers[launch], job.own.steps[0].origins[0].site, list(tiles)


def _times(ready: calls.Workload, tiling: Tiling, number: int) -> list[int]:
    """Of that launch alone."""
    rival = _under(ready, tiling)
    runner = gpu_runner_of(rival.executable, {})
    assert runner is not None
    result = rival.executable(rival.args, {}, RESIDENT)
    if not tiling.tf32 and np.asarray(result).tobytes() != np.asarray(ready()).tobytes():
        raise PreskError(Code.E7001, f"tiles of {tiling.tiles[number]} changed bits")
    walls = np.zeros(
        (WARM_UP + SAMPLES[METRIC], len(list(launches(runner.program.body)))), np.int64
    )
    for wall in walls:
        with runner.clocks(wall):
            rival.executable(rival.args, {}, result)
    return list(walls[WARM_UP:, number].tolist())
