"""A short search among each tunable kernel's layouts, whose winners the later rows may use."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from presk.analysis.lab.bench import calls
from presk.analysis.lab.bench.clock import median
from presk.analysis.lab.versus.battery import WARM_UP, Timed, nanoseconds
from presk.analysis.lab.versus.names import SAMPLES
from presk.analysis.lab.versus.workloads import Array
from presk.backends.cpu import toolchain
from presk.backends.cpu.layout.decisions import IllFormedError, Layout
from presk.backends.cpu.layout.plan import NestKind, Plan
from presk.backends.cpu.layout.rules import check_lengths, completed
from presk.backends.cpu.native import usable_cores
from presk.diag import Code, PreskError
from presk.running.call.nests import Nest, nests_of
from presk.running.call.points import Points, capture, timed_in_turns

METRIC = "candidate_ns"
TILED = Layout("tiled", tile=(4, 16), kblock=128, order="KIJ")


def candidates(nest: Nest) -> list[Layout]:
    """The layout of an unplanned run comes first. A nest with no choice of loops has none."""
    geometry = nest.geometry
    if nest.kind is NestKind.OTHER:
        return []
    if nest.kind is NestKind.SOFTMAX:
        wanted = [Layout(), Layout(passes=2)]
    else:
        wanted = [*(Layout("packed", blocks=blocks) for blocks in geometry.blocks), TILED]
    layouts = []
    for layout in wanted:
        with suppress(IllFormedError):
            complete = completed(layout, geometry, toolchain.vector_bytes())
            check_lengths(complete, geometry, None)
            layouts.append(complete)
    return layouts


def tuned(ready: calls.Workload, inputs: Sequence[Array]) -> tuple[calls.Workload, list[Timed]]:
    """The workload under the winners that make its whole call faster, and a row for each kernel."""
    pipeline = ready.pipeline
    nests = [nest for nest in nests_of(pipeline, {}) if candidates(nest)]
    threads, rows = pipeline.options.threads or usable_cores(), []
    for nest, operands in zip(nests, capture(pipeline, nests, ready.args, {}), strict=True):
        times = _times(nest, operands, threads)
        best = min(times, key=lambda layout: median(times[layout]))
        if best == next(iter(times)):
            outcome = "it is the default"
        elif pipeline.options.opt:
            outcome = "later rows keep the default, since --opt takes no plan"
        elif _is_faster(rival := _under(ready, inputs, nest.site, best), ready):
            ready, outcome = rival, "later rows use it"
        else:
            outcome = "later rows keep the default, with which the whole call is as fast or faster"
        note = f"{best.key}, the best of {len(times)} tried; {outcome}"
        rows.append(Timed(METRIC, times[best], nest.site, note))
    return ready, rows


def _times(nest: Nest, operands: Sequence[Any], threads: int) -> dict[Layout, list[int]]:
    layouts, points, count = candidates(nest), Points(nest, operands, threads), SAMPLES[METRIC]
    points.build(layouts)
    runs = {layout: points.run(layout) for layout in layouts}
    if wrong := [layout for layout, ran in runs.items() if ran.output != runs[layouts[0]].output]:
        raise PreskError(Code.E7001, f"the layout {wrong[0].key} changed bits of `{nest.site}`")
    # Each has made one untimed run.
    times = zip(runs, timed_in_turns(list(runs.values()), WARM_UP - 1 + count), strict=True)
    return {layout: [round(1e9 * t) for t in seconds[-count:]] for layout, seconds in times}


def _under(
    ready: calls.Workload, inputs: Sequence[Array], site: str, layout: Layout
) -> calls.Workload:
    options = ready.pipeline.options
    stated = {**(options.plan.layout if options.plan else {}), site: layout}
    planned = replace(options, plan=Plan(options.realization, stated))
    return calls.Workload.of(replace(ready.pipeline, options=planned), inputs, {})


def _is_faster(rival: calls.Workload, holder: calls.Workload) -> bool:
    """The two take turns, so that a change in the machine's load meets both."""
    turns = [(nanoseconds(rival), nanoseconds(holder)) for _ in range(WARM_UP + SAMPLES[METRIC])]
    of_rival, of_holder = zip(*turns[WARM_UP:], strict=True)
    return median(of_rival) < median(of_holder)
