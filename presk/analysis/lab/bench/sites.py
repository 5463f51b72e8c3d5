"""A call's measured time by call path and by site."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from presk.analysis.lab.bench.clock import seconds_of
from presk.analysis.lab.bench.profile import Profile, StepTime, profile
from presk.lowering.graph.graph import Origin
from presk.running.call.compiler import Compiled


@dataclass(frozen=True)
class SiteTime:
    """One call's totals for a site under a call path, over the `launches` that it is part of.

    A step that computes several sites' values in one loop counts for the site that it stores.
    """

    labels: tuple[str, ...]
    site: str
    op: str
    launches: int
    seconds: float
    work: int
    bytes: int


@dataclass(frozen=True)
class Timing:
    """`compiling` is next to nothing if an earlier call has done it."""

    sites: tuple[SiteTime, ...]
    host: float
    compiling: float
    threads: int


def timing(compiled: Compiled, args: Sequence[Any], dims: Mapping[str, int], repeat: int) -> Timing:
    compiling = seconds_of(lambda: compiled.build(dims))
    measured = profile(compiled.executable, args, dims, repeat)
    return Timing(by_site(measured), measured.host, compiling, measured.threads)


def by_site(measured: Profile) -> tuple[SiteTime, ...]:
    """In the order in which they first run."""
    site_steps: dict[tuple[tuple[str, ...], str], list[tuple[int, Origin, StepTime]]] = {}
    for number, launch in enumerate(measured.launches):
        for step in launch.steps:
            origin = step.origins[0]
            site_steps.setdefault((origin.path, origin.site), []).append((number, origin, step))
    return tuple(
        SiteTime(
            labels=labels,
            site=site,
            op=parts[-1][1].op,
            launches=sum(measured.launches[number].runs for number in {x[0] for x in parts}),
            seconds=sum(step.seconds for *_, step in parts),
            work=sum(step.work for *_, step in parts),
            bytes=sum(step.bytes for *_, step in parts),
        )
        for (labels, site), parts in site_steps.items()
    )
