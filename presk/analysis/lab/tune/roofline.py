"""Calibrates the roofline: times an entry's launches, and fits λ + max(W/π, Q/β) to them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from presk.analysis.lab.bench.calls import Workload
from presk.analysis.lab.bench.clock import median
from presk.analysis.lab.bench.profile import NANOSECOND, LaunchTime, profile
from presk.analysis.lab.tune.machine import Machine, machine_name
from presk.analysis.lab.tune.profile import Correlations, KernelTime, Other, Profile
from presk.analysis.lab.tune.statistics import spearman
from presk.core.roofline import Roofline
from presk.diag import PreskError

LEAST_REPEAT = 3
_CELLS = 61
_DECADES = (6.0, 13.0)
_ZOOMS, _ZOOM_STEPS = 2, 3
# Among fits that are equally good, as with fewer kernels than constants, the least λ wins.
_TIE = 1e-9


@dataclass(frozen=True)
class Timed:
    """An entry's distinct launches, and how often a call runs each."""

    kernels: tuple[KernelTime, ...]
    launches: tuple[int, ...]
    call_seconds: float

    @property
    def kernel_seconds(self) -> float:
        return sum(x.seconds * n for x, n in zip(self.kernels, self.launches, strict=True))


def time_launches(workload: Workload, repeat: int) -> Timed:
    times = profile(workload.executable, workload.args, workload.dims, max(repeat, LEAST_REPEAT))
    alike: dict[str, list[LaunchTime]] = {}
    for launch in times.launches:
        if launch.runs:
            alike.setdefault(_signature(launch), []).append(launch)
    kernels = tuple(
        KernelTime(
            signature,
            _name(first := group[0]),
            sum(step.work for step in first.steps) // first.runs,
            sum(step.bytes for step in first.steps) // first.runs,
            max(median([x.seconds / x.runs for x in group]), NANOSECOND),
        )
        for signature, group in alike.items()
    )
    if not kernels:
        raise PreskError(None, "the entry launches no kernel, so there is nothing to time")
    runs = tuple(sum(launch.runs for launch in group) for group in alike.values())
    return Timed(kernels, runs, times.seconds)


def fit_roofline(kernels: Sequence[KernelTime]) -> Roofline:
    """The least squared relative error on a logarithmic grid of π and β, twice refined."""
    work, traffic, seconds = np.array([(x.work, x.bytes, x.seconds) for x in kernels], float).T
    ranges = [_DECADES, _DECADES]
    for _ in range(1 + _ZOOMS):
        pis, betas = (np.linspace(*ends, _CELLS) for ends in ranges)
        bound = np.maximum(work / 10 ** pis[:, None, None], traffic / 10 ** betas[:, None])
        launch = np.maximum(0, ((seconds - bound) / seconds**2).sum(-1) / (seconds**-2.0).sum())
        errors = (((launch[..., None] + bound) / seconds - 1) ** 2).sum(-1)
        i, j = np.unravel_index((errors + _TIE * launch / seconds.min()).argmin(), errors.shape)
        reach = [_ZOOM_STEPS * (grid[1] - grid[0]) for grid in (pis, betas)]
        ranges = [(x - d, x + d) for x, d in zip((pis[i], betas[j]), reach, strict=True)]
    return Roofline(float(10 ** pis[i]), float(10 ** betas[j]), float(launch[i, j]))


def with_rooflines(
    old: Profile | None, timed: Mapping[str, Timed], label: str, machine: Machine
) -> Profile:
    """The profile of the realization `label`. It keeps the kernels that were not timed again."""
    fits: dict[str, Other] = {}
    if old:
        fits = old.others | {old.dtype: Other(old.pi, old.beta, old.launch, old.kernels)}
    for name, new in timed.items():
        kept = fits[name].kernels if name in fits else ()
        kernels = tuple({kernel.signature: kernel for kernel in kept + new.kernels}.values())
        line = fit_roofline(kernels)
        fits[name] = Other(line.pi, line.beta, line.launch, kernels)
    own = fits.pop(label)
    line, seconds = Roofline(own.pi, own.beta, own.launch), [x.seconds for x in own.kernels]
    return Profile(
        dtype=label,
        machine=machine_name(),
        pi=own.pi,
        beta=own.beta,
        launch=own.launch,
        spearman=Correlations(
            spearman([x.name.count("+") + 1 for x in own.kernels], seconds),
            spearman([x.work for x in own.kernels], seconds),
            spearman([line.seconds(x.work, x.bytes) for x in own.kernels], seconds),
        ),
        kernels=own.kernels,
        others=fits,
        machine_desc=(old and old.machine_desc) or machine,
        layout=old.layout if old else None,
    )


def _name(launch: LaunchTime) -> str:
    """The primitives that a launch computes, as in `dot+add+gelu`."""
    origins = dict.fromkeys(origin for step in launch.steps for origin in step.origins)
    return "+".join(origin.op for origin in origins) or "copy"


def _signature(launch: LaunchTime) -> str:
    steps = ", ".join(f"{step.kind} {list(step.extents)}" for step in launch.steps)
    traffic = sum(step.bytes for step in launch.steps) // launch.runs
    return f"launch {_name(launch)} over {list(launch.outer)} ({steps}), {traffic} bytes"
