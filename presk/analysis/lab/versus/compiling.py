"""The time from a source to loaded kernels: with nothing cached, with all, and with all but one."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from presk.analysis.lab.versus.battery import Timed, nanoseconds, samples
from presk.analysis.lab.versus.names import SAMPLES
from presk.analysis.lab.versus.sources import Source
from presk.backends.cpu.native import kernels_of, text_of
from presk.backends.cuda.launches import Grids
from presk.backends.devices import CudaDevice
from presk.diag import counted
from presk.running.call.compiler import Compiled

SETTING = "PRESK_CACHE"
COLD, WARM, INCREMENTAL = "compile_ns", "compile_warm_ns", "compile_incremental_ns"


@contextmanager
def own_cache(copy_of: Path | None = None) -> Iterator[Path]:
    """A temporary build cache, so that the user's is neither read nor emptied."""
    before = os.environ.get(SETTING)
    with tempfile.TemporaryDirectory(prefix="presk-versus-") as folder:
        if copy_of:
            shutil.copytree(copy_of, folder, dirs_exist_ok=True)
        os.environ[SETTING] = folder
        try:
            yield Path(folder)
        finally:
            if before is None:
                del os.environ[SETTING]
            else:
                os.environ[SETTING] = before


def compile_times(source: Source, metrics: Collection[str]) -> list[Timed]:
    if not any(metric.startswith("compile_") for metric in metrics):
        return []
    with own_cache() as filled:
        cold = samples(COLD, lambda: _build(source))
        timed = [Timed(COLD, cold)] if COLD in metrics else []
        if WARM in metrics:
            timed.append(Timed(WARM, samples(WARM, lambda: _build(source))))
        if INCREMENTAL in metrics:
            timed.append(_incremental(source, filled))
    return timed


def kernel_texts(source: Source) -> set[str]:
    program = source.pipeline().host({})
    if source.options.device.is_cpu:
        return set(map(text_of, kernels_of(program)))
    return set(Grids(program, {}).texts())


def _build(source: Source, *, afresh: bool = True) -> None:
    if afresh and isinstance(device := source.options.device, CudaDevice):
        device.require().forget()
    Compiled(source.pipeline()).build({})


def _incremental(source: Source, filled: Path) -> Timed:
    edited = source.edited()
    before, after = kernel_texts(source), kernel_texts(edited)
    if not before & after:
        made = counted(len(before), "generated kernel")
        return Timed(INCREMENTAL, note=f"the program has {made}, and the edit leaves none to reuse")
    times = []
    for _ in range(SAMPLES[INCREMENTAL]):
        with own_cache(filled):
            if not source.options.device.is_cpu:
                _build(source)  # A GPU reuses the kernels that the process has loaded.
            times.append(nanoseconds(lambda: _build(edited, afresh=False)))
    note = f"{counted(len(after - before), 'kernel')} built, {len(before & after)} reused"
    return Timed(INCREMENTAL, times, note=note)
