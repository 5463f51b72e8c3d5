"""Two compilations side by side: their types, error, time and memory, by call path.

A path's figures leave out the calls inside it, and cover all layers of a stack.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from difflib import unified_diff
from statistics import median
from typing import Any

import numpy as np

from presk.analysis.explain.memory import call_memory
from presk.analysis.explain.memory.recording import dotted
from presk.analysis.explain.network.build import build_network
from presk.analysis.explain.network.opening import unnumbered
from presk.analysis.lab.bench.sites import Timing, timing
from presk.analysis.precision.case import Case, Truth, gap, magnitude, real_leaves
from presk.analysis.precision.errors import Errors, errors
from presk.data.listeners import Stages, silent
from presk.diag import PreskError
from presk.diag.limits import deep_stack
from presk.language.front import Checked
from presk.lowering.realize.paths import spelled
from presk.running.call.options import describe
from presk.running.invocation import Invocation
from presk.types import flatten
from presk.types.formats import format_named
from presk.types.scaled import FLOATING

# No call can have this path.
ARGUMENTS = "(arguments)"
BOUND = "`bind` has rounded its weights already"
TURNS, REPEAT = 3, 3
SCALED = ("int8", "int4", *FLOATING)


@dataclass(frozen=True)
class Figures:
    """Of one path, and `None` where nothing was measured.

    `error` is the largest among its stored values, `caused` its share of the result's gap, and
    `bytes` what it holds at the peak of memory.
    """

    dtype: str
    error: float | None
    caused: float | None
    seconds: float | None
    work: int
    bytes: int


@dataclass(frozen=True)
class Side:
    """`seconds` is the `kernels`' and the host's. `missing` says why a figure is `None`."""

    options: str
    paths: Mapping[str, Figures]
    gap: float | None
    seconds: float | None
    kernels: float | None
    needs: int
    parameters: int
    work: int
    missing: tuple[str, ...]


@dataclass(frozen=True)
class Comparison:
    """`apart` is the relative gap of b's result from a's, if they have the same inputs and shapes.

    `edits` is the difference of the sources, in unified form.
    """

    a: Side
    b: Side
    apart: float | None
    same_inputs: bool
    same_bits: bool
    edits: str

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys([*self.a.paths, *self.b.paths]))


def compare(
    a: Invocation,
    b: Invocation,
    truth: Truth,
    *,
    bound: Collection[str],
    same_inputs: bool,
    measure: bool,
    stages: Stages = silent,
) -> Comparison:
    """Without `measure` nothing is timed, and equal calls give equal reports.

    `bound` names those of `a` and `b` whose weights are held only as they are stored.
    """
    with deep_stack():
        drifts = [
            BOUND if name in bound else _errors(call, truth, name, stages)
            for name, call in (("a", a), ("b", b))
        ]
        times = _times((a, b), stages) if measure else [[], []]
        sides = list(map(_side, (a, b), drifts, times))
        apart, same_bits = _apart(a, b) if same_inputs else (None, False)
    edits = _edits(a.checked, b.checked)
    return Comparison(sides[0], sides[1], apart, same_inputs, same_bits, edits)


def _errors(call: Invocation, truth: Truth, name: str, stages: Stages) -> Errors | str:
    try:
        with stages(f"Comparing {name} with {truth}") as progress:
            return errors(Case(call.pipeline, call.args, call.dims), truth, progress)
    except PreskError as error:
        return error.found[0].message


def _has_launches(call: Invocation) -> bool:
    return call.pipeline.options.device.builds_kernels


def _times(calls: Sequence[Invocation], stages: Stages) -> list[list[Timing]]:
    """The two take turns, so that a change in the machine's load falls on both."""
    timings: list[list[Timing]] = [[] for _ in calls]
    with stages("Timing") as progress:
        for turn in range(TURNS):
            for call, turns in zip(calls, timings, strict=True):
                if _has_launches(call):
                    turns.append(timing(call.compiled, call.args, call.dims, REPEAT))
            progress((turn + 1) / TURNS)
    return timings


def _widest_first(names: set[str]) -> str:
    """The types of reals, and then those of weights with scales."""
    formats = sorted(filter(None, map(format_named, names)), key=lambda x: (-x.bits, x.value))
    return ", ".join([*formats, *(name for name in SCALED if name in names)])


def _side(call: Invocation, drift: Errors | str, turns: Sequence[Timing]) -> Side:
    pipeline = call.pipeline
    network = build_network(call.checked, pipeline, call.dims)
    types: dict[str, set[str]] = {ARGUMENTS: set(network.root.param_types), "": set()}
    work: dict[str, int] = defaultdict(int)
    for node in network.inside(network.root):
        own = types.setdefault(unnumbered(node.path), set())
        if node.kind in ("op", "group", "host"):
            own.add(node.dtype)
            work[unnumbered(node.path)] += node.work
        elif node.kind == "input" and node.parent == network.root.id:
            types[ARGUMENTS].add(node.dtype)

    error: dict[str, float] = defaultdict(float)
    caused: dict[str, float] = defaultdict(float)
    measured = None if isinstance(drift, str) else drift
    for row in measured.rows if measured else ():
        assert measured
        path = unnumbered(spelled(row.frame.path)) if row.op else ARGUMENTS
        types.setdefault(path, set()).update([row.dtype.value] if row.op and row.stored else [])
        error[path] = max(error[path], row.error if row.stored else 0.0)
        caused[path] += row.share and row.share * measured.gap

    memory = call_memory(pipeline, call.dims)
    held: dict[str, int] = defaultdict(int, {ARGUMENTS: memory.inputs, "": memory.outputs})
    for share in memory.calls:
        held[unnumbered(share.path)] += share.own_share

    by_turn = [_seconds_by_path(turn) for turn in turns]
    seconds = {x: median(turn[x] for turn in by_turn) for x in (list(by_turn[0]) if turns else ())}
    host = median(turn.host for turn in turns) if turns else None
    paths = {
        path: Figures(
            dtype=_widest_first(types.get(path, set())),
            error=error[path] if measured else None,
            caused=caused[path] if measured else None,
            seconds=seconds.get(path, 0.0) if turns else None,
            work=work[path],
            bytes=held[path],
        )
        for path in dict.fromkeys([*types, *held, *seconds])
    }
    missing = [f"No error is measured: {drift}."] * (measured is None)
    missing += ["Only the backends `native` and `llvm` are timed."] * (not _has_launches(call))
    return Side(
        options=describe(pipeline.options, call.dims),
        paths=paths,
        gap=measured.gap if measured else None,
        seconds=None if host is None else host + sum(seconds.values()),
        kernels=sum(seconds.values()) if turns else None,
        needs=memory.needs,
        parameters=memory.parameters,
        work=network.root.work,
        missing=tuple(missing),
    )


def _seconds_by_path(turn: Timing) -> dict[str, float]:
    seconds: dict[str, float] = defaultdict(float)
    for site in turn.sites:
        seconds[unnumbered(dotted(site.labels))] += site.seconds
    return seconds


def _apart(a: Invocation, b: Invocation) -> tuple[float | None, bool]:
    results = [
        (call.pipeline.entry.result, call.compiled.executable(call.args, call.dims))
        for call in (a, b)
    ]
    old, new = ([_bits(x) for x in flatten(ty, value)] for ty, value in results)
    if old == new:
        return 0.0, True
    first, second = (real_leaves(ty, value) for ty, value in results)
    if not first or [x.shape for x in first] != [x.shape for x in second]:
        return None, False
    return gap(second, first) / (magnitude(first) or 1.0), False


def _bits(leaf: Any) -> tuple[tuple[int, ...], str, bytes]:
    array = np.asarray(leaf)
    return array.shape, array.dtype.str, array.tobytes()


def _edits(a: Checked, b: Checked) -> str:
    """The main files are compared whatever their names, and the others by name."""
    old, new = (
        {
            "" if x.source is checked.source else x.source.name: x.source
            for x in checked.program.files
        }
        for checked in (a, b)
    )
    lines: list[str] = []
    for key in dict.fromkeys([*old, *new]):
        texts = [side[key].text.split("\n") if key in side else [] for side in (old, new)]
        names = [side[key].name if key in side else "none" for side in (old, new)]
        lines += unified_diff(texts[0], texts[1], names[0], names[1], n=1, lineterm="")
    return "\n".join(lines)
