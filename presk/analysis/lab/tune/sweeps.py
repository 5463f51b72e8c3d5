"""A day of measurements: folders that each hold a sweep, with a file of lines for each nest."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from presk.analysis.lab.tune.machine import Machine
from presk.analysis.lab.tune.model import Duration, KernelPrice, Measured
from presk.data.files import StrPath, atomic_write
from presk.data.json_input import parse_json, read_json, read_json_text, validate
from presk.diag import Code, PreskError
from presk.lowering.realize import documents
from presk.running.call.numbers import MAX_LENGTH

SWEEP = "sweep.json"
JOURNAL = "unfinished.log"
PLAN = "plan.json"
STAMPS = "day.txt"
BASELINE = "0.6.0-default"

Count = Annotated[int, Meta(ge=0, le=2**62)]

# A site ends in `/%` and a number. Hidden files are what archivers and editors leave behind.
_NEST_FILE = re.compile(r"[^.].*__[0-9]+\.jsonl", re.DOTALL)


class Line(Struct, frozen=True, kw_only=True):
    """One point of one nest at one shape."""

    entry: str
    config: str
    nest: str
    op: str
    shape: str
    dtype: str
    layout: dict[str, Any]
    key: str
    baseline: bool = False
    timed: bool
    seconds: tuple[float, ...] = ()
    median: Duration | None = None
    mad: Duration | None = None
    predicted: Measured | None = None
    identical: bool
    interp_checked: bool = False
    kernels: tuple[KernelPrice, ...] = ()

    def __post_init__(self) -> None:
        if self.timed and (not self.median or self.median < 1e-15 or self.mad is None):
            raise ValueError("a timed point needs a `mad` and a `median` above 0")

    @property
    def subject(self) -> tuple[str, str, str]:
        return self.nest, self.shape, self.dtype


class Sampling(Struct, frozen=True):
    top: Count
    random: Count
    seed: int


class Outcome(Struct, frozen=True):
    """Why the plan of a sweep states a nest, or does not."""

    nest: str
    stated: bool
    reason: str


class Tried(Struct, frozen=True):
    """A change of one stage's launches, and their seconds in a call before and after it."""

    stage: str
    change: str
    before: Duration
    after: Duration
    kept: bool


class Trial(Struct, frozen=True):
    """The median seconds of a call of the whole entry."""

    planned: Duration
    unplanned: Duration


class Sweep(Struct, frozen=True, kw_only=True):
    """`sweep_seconds` includes compiling, and leaves out the interpreter.

    The version of its file is that of the whole folder.
    """

    entry: str
    config: str
    consts: dict[str, Annotated[int, Meta(ge=0)] | float] = {}
    dims: dict[str, Annotated[int, Meta(ge=0, le=MAX_LENGTH)]] = {}
    nests: tuple[str, ...] | None = None
    realization: str | dict[str, Any] = "f64"
    mode: Literal["inference", "training"] = "inference"
    remat: Literal["store", "recompute"] = "store"
    opt: bool = False
    backend: str = "native"
    space: str = "full"
    repeat: Count
    timed: bool
    sample: Sampling | None = None
    shard: tuple[Count, Count] | None = None
    points: Count
    baselines: Count
    machine: Machine | None = None
    u: Duration | None = None
    interp_checked: bool = False
    not_identical: Count
    sweep_seconds: Duration = 0.0
    cost_seconds: Duration = 0.0
    interp_seconds: Duration = 0.0
    capture_seconds: Duration = 0.0
    static_capture_seconds: Duration = 0.0
    wall_seconds: Duration = 0.0
    compile_seconds: Duration = 0.0
    cache_hits: Count = 0
    outcomes: tuple[Outcome, ...] = ()
    trial: Trial | None = None
    launches: tuple[Tried, ...] = ()
    # A digest of all that decides which points are measured, and on what.
    identity: str = ""
    # The SHA-256 of the plan's file, if the sweep wrote one.
    plan_digest: str | None = None

    @property
    def is_whole(self) -> bool:
        return self.timed and self.sample is None and self.shard is None


@dataclass(frozen=True)
class Recorded:
    """A finished sweep. `files` has the lines of each file, by its name."""

    folder: Path
    sweep: Sweep
    files: Mapping[str, tuple[Line, ...]]

    @cached_property
    def lines(self) -> tuple[Line, ...]:
        return tuple(line for lines in self.files.values() for line in lines)

    @cached_property
    def launch_seconds(self) -> float:
        """Of all the points' launches, the warm-up included, each at its median."""
        return (self.sweep.repeat + 1) * sum(line.median or 0 for line in self.lines)


def decisions(key: str) -> dict[str, str]:
    """The decisions that a point's key lists."""
    return dict(re.findall(r"(\w+)=(\([^)]*\)|\[[^]]*\]|[^,]*)", key))


def by_subject(lines: Iterable[Line]) -> dict[tuple[str, str, str], list[Line]]:
    subjects: dict[tuple[str, str, str], list[Line]] = {}
    for line in lines:
        subjects.setdefault(line.subject, []).append(line)
    return subjects


def by_file(lines: Iterable[Line]) -> dict[str, tuple[Line, ...]]:
    """Nests whose names differ only in what a file's name loses share a file."""
    files: dict[str, list[Line]] = {}
    for line in lines:
        stem = re.sub(r"[/%\\\0]", "_", line.nest).encode()[-200:].decode(errors="ignore")
        stem = stem.lstrip(".")
        files.setdefault(f"{stem}.jsonl", []).append(line)
    return {name: tuple(own) for name, own in files.items()}


class _Planned(Struct):
    """What a summary says of its plan. One of release 0.1 has outcomes, and no digest."""

    outcomes: list[object] = []
    plan_digest: str | None = None


def plan_digest(plan: bytes) -> str:
    return hashlib.sha256(plan).hexdigest()


def has_own_plan(folder: Path) -> bool:
    """Whether the folder's plan is the one that its sweep wrote."""
    try:
        planned = msgspec.json.decode((folder / SWEEP).read_bytes(), type=_Planned)
        digest = plan_digest((folder / PLAN).read_bytes())
    except (OSError, ValueError, RecursionError):
        return False
    return digest == planned.plan_digest if planned.plan_digest else bool(planned.outcomes)


def spare_other_plan(folder: Path) -> None:
    if os.path.lexists(folder / PLAN) and not has_own_plan(folder):
        message = f"{folder / PLAN} is not a plan that a sweep wrote there, or has been edited"
        raise PreskError(None, message, help="move it, or give the sweep another folder")


def write_lines(lines: Iterable[object], path: Path) -> None:
    with atomic_write(path) as file:
        file.writelines(msgspec.json.encode(line) + b"\n" for line in lines)


def nest_files(folder: Path) -> list[Path]:
    """The files of lines in a folder. It may hold others, such as the log of a training run."""
    return sorted(path for path in folder.glob("*.jsonl") if _NEST_FILE.fullmatch(path.name))


def texts_of(path: Path) -> dict[int, str]:
    """The lines of a file that are not blank, by their numbers."""
    texts = enumerate(read_json_text(path, Code.E9004).split("\n"), 1)
    return {number: text for number, text in texts if text.strip()}


def read_sweeps(day: StrPath) -> tuple[Recorded, ...]:
    """The sweeps in a folder and below it. One that is unfinished or damaged is refused."""
    if not os.path.isdir(day):
        advice = "give the folder that holds this file" if os.path.isfile(day) else None
        message = f"{os.fspath(day)} is not a folder that `presk autotune` wrote"
        raise PreskError(None, message, help=advice)
    sweeps = []
    for folder, names in folders_of(day):
        if JOURNAL in names or (SWEEP not in names and any(map(_NEST_FILE.fullmatch, names))):
            advice = "run the same `presk autotune` again, and it goes on from there"
            raise PreskError(Code.E9003, f"the sweep in {folder} is unfinished", help=advice)
        if SWEEP in names:
            sweeps.append(read_sweep(Path(folder)))
    if not sweeps:
        raise PreskError(None, f"{os.fspath(day)} holds no sweep: it has no {SWEEP}")
    return tuple(sweeps)


def read_sweep(folder: Path) -> Recorded:
    path = folder / SWEEP
    value = documents.opened(read_json(path, Code.E9004), documents.SWEEP, str(path), Code.E9004)
    sweep = validate(value, Sweep, f"{path} is damaged", Code.E9004)
    recorded = Recorded(folder, sweep, {x.name: tuple(_lines(x)) for x in nest_files(folder)})
    if fault := _fault(sweep, recorded.lines):
        raise PreskError(Code.E9003, f"the sweep in {folder} is damaged: {fault}")
    return recorded


def _lines(path: Path) -> Iterator[Line]:
    for number, text in texts_of(path).items():
        name = f"{path}, line {number},"
        yield validate(parse_json(text, name, Code.E9004), Line, f"{name} is damaged", Code.E9004)


def folders_of(day: StrPath) -> Iterator[tuple[str, list[str]]]:
    """Each folder once, with its files' names. Links are followed, but not to above the day."""
    seen = set(Path(day).resolve().parents)
    for folder, below, names in os.walk(day, followlinks=True):
        real = Path(folder).resolve()
        below[:] = [] if real in seen else sorted(x for x in below if not x.startswith("."))
        if real not in seen:
            yield folder, names
        seen.add(real)


def _fault(sweep: Sweep, lines: Sequence[Line]) -> str | None:
    baselines = sum(line.baseline for line in lines)
    if (len(lines) - baselines, baselines) != (sweep.points, sweep.baselines):
        return (
            f"{SWEEP} counts {sweep.points} points and {sweep.baselines} baselines, "
            f"and its files hold {len(lines) - baselines} and {baselines}"
        )
    seen = set()
    for line in lines:
        if (line.entry, line.config, line.timed) != (sweep.entry, sweep.config, sweep.timed):
            return f"a line of `{line.nest}` comes from another sweep"
        if (line.subject, line.key) in seen:
            return f"`{line.nest}` has the point {line.key} twice"
        seen.add((line.subject, line.key))
    return None
