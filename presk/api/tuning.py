"""This machine's profile, and loop layouts that are planned with it or swept.

Wherever a compiled function is taken, so is an `Invocation`.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from presk.analysis.lab.tune import autotune as sweeping
from presk.analysis.lab.tune import calibrate, planner, sweeps
from presk.analysis.lab.tune import reprice as repricing
from presk.analysis.lab.tune.autotune import Tuning
from presk.analysis.lab.tune.model import TERMS, Model, by_term
from presk.analysis.lab.tune.planner import LAUNCHES, Planning
from presk.analysis.lab.tune.profile import Profile, load_profile
from presk.analysis.lab.tune.reprice import Repriced
from presk.analysis.lab.tune.roofline import Timed
from presk.analysis.lab.tune.samples import Sampled
from presk.analysis.lab.tune.selection import Settings
from presk.analysis.lab.tune.sweeper import UNPLANNED
from presk.analysis.lab.tune.sweeps import PLAN, Line, Sweep, Tried, decisions
from presk.api.program import load
from presk.api.subjects import Subject, call_of
from presk.backends.cpu.layout.plan_file import write_plan
from presk.core.defined import check_defined
from presk.data.files import StrPath
from presk.data.listeners import Note, Progress, ignore
from presk.diag import PreskError
from presk.diag.spelling import option
from presk.diag.warning import warn
from presk.lowering.realize.documents import PROFILE, versioned
from presk.lowering.realize.realization import Realization
from presk.running.call.settings import check_keywords, name_of, path_of, switch
from presk.running.invocation import Invocation
from presk.running.pipeline import Pipeline
from presk.running.train.processes import Processes, processes
from presk.types.formats import USUAL

__all__ = [
    "LAUNCHES",
    "PLAN",
    "SWEEP_FLAGS",
    "TERMS",
    "UNPLANNED",
    "Line",
    "Model",
    "Planning",
    "Processes",
    "Profile",
    "Sampled",
    "Timed",
    "Tried",
    "Tuning",
    "autotune",
    "by_term",
    "calibrate_layouts",
    "calibrate_roofline",
    "decisions",
    "measure_layouts",
    "measure_rooflines",
    "plan",
    "processes",
    "profile_record",
    "reprice",
]

SWEEP_FLAGS = tuple(field.name for field in fields(Settings))
# The roofline has three constants.
FEWEST_KERNELS = 3


def calibrate_roofline(fn: Subject, path: StrPath, *args: Any, repeat: int = 5) -> Profile:
    """Adds the function's kernels to the profile, in its own types and the three uniform ones."""
    return measure_rooflines(fn, path, *args, repeat=repeat)[0]


def calibrate_layouts(fn: Subject, path: StrPath, **flags: Any) -> Profile:
    """Adds the function's one product to the profile. The flags are those of `--space calib`."""
    return measure_layouts(fn, path, **flags)[0]


def measure_rooflines(
    fn: Subject,
    path: StrPath,
    *args: Any,
    warmup: int = 1,
    repeat: int = 5,
    uniform: bool = True,
    progress: Progress = ignore,
    note: Note = ignore,
) -> tuple[Profile, Timed]:
    """`calibrate_roofline`, with the times too. Without `uniform`, in the function's own types."""
    call = call_of(fn, "calibrate_roofline", args)
    others = map(Realization, USUAL if switch(uniform, option("uniform")) else ())
    file = _writable(path_of(path, "`path`"))
    profile, timed = calibrate.calibrate_rooflines(file, call, others, warmup, repeat, progress)
    if len(profile.kernels) < FEWEST_KERNELS:
        note("so few kernels do not determine a roofline; add other entries or sizes")
    return profile, timed


def measure_layouts(fn: Subject, path: StrPath, **flags: Any) -> tuple[Profile, Sampled]:
    """`calibrate_layouts`, with the new samples too."""
    check_keywords("calibrate_layouts", flags, calibrate.calibrate_layouts.__kwdefaults__ or ())
    call = call_of(fn, "calibrate_layouts")
    return calibrate.calibrate_layouts(_writable(path_of(path, "`path`")), call, **flags)


def profile_record(profile: Profile) -> object:
    """What the profile's file holds."""
    return versioned(profile, PROFILE)


def plan(
    fn: Subject, profile: Profile | StrPath, *, out: StrPath | None = None, **flags: Any
) -> Planning:
    """The flags are `nests`, `space` and `every_nest`. The result's `record` is the plan."""
    check_keywords("plan", flags, ("nests", "space", "every_nest", "progress"))
    machine, call = load_profile(profile, warn), _defined(call_of(fn, "plan"))
    planning = planner.plan(call.pipeline, call.dims, machine, name=_name(profile), **flags)
    if out is not None:
        write_plan(planning.plan, path_of(out, option("out")))
    return planning


def autotune(
    fn: Subject,
    out: StrPath,
    *args: Any,
    profile: Profile | StrPath | None = None,
    fresh: bool = False,
    team: Processes | None = None,
    progress: Progress = ignore,
    note: Note = warn,
    watch: Callable[[Sequence[Line]], None] = ignore,
    **flags: Any,
) -> Tuning | None:
    """Sweeps the layouts into the folder `out`. The flags are those of `presk autotune`.

    `watch` sees the lines so far. Of a `team`, only the first process gets the result.
    """
    check_keywords("autotune", flags, SWEEP_FLAGS)
    if not isinstance(out, str | os.PathLike):
        raise PreskError(None, f"`out` is a folder's path, not a `{type(out).__name__}`")
    settings, team = Settings(**flags), team or Processes()
    machine = None if profile is None else load_profile(profile, note)
    if team.is_first:
        _writable(os.path.join(out, sweeps.SWEEP))
    call = _defined(call_of(fn, "autotune", args, settings.seed))
    _ = call.args  # A call that has no room is refused before the folder is touched.
    return sweeping.autotune(
        call,
        out,
        settings,
        machine,
        name=_name(profile),
        fresh=switch(fresh, option("fresh")),
        team=team,
        progress=progress,
        note=note,
        watch=watch,
    )


def reprice(
    file: StrPath,
    entry: str,
    day: StrPath,
    profile: Profile | StrPath,
    out: StrPath,
    *,
    progress: Progress = ignore,
) -> dict[Path, Repriced]:
    """Copies a day's sweeps of an entry to `out`, with this profile's predictions, by folder."""

    def reopen(sweep: Sweep) -> tuple[Pipeline, Mapping[str, int]]:
        options = {name: getattr(sweep, name) for name in ("mode", "remat", "opt")}
        program = load(file, sweep.consts, match_data=False)
        call = program.invocation(entry, sweep.dims, realize=sweep.realization, **options)
        return _defined(call).pipeline, call.dims

    machine, name = load_profile(profile, warn), _name(profile) or "a profile in memory"
    source, target = path_of(day, option("day")), path_of(out, option("out"))
    entry = name_of(entry, option("entry"))
    return repricing.reprice(source, entry, reopen, machine, name, target, progress)


def _defined(call: Invocation) -> Invocation:
    check_defined(call.pipeline.differentiated, call.pipeline.entry, call.dims)
    return call


def _name(profile: Profile | StrPath | None) -> str | None:
    return None if profile is None or isinstance(profile, Profile) else os.fspath(profile)


def _writable(path: str) -> str:
    """Says now what would otherwise show only after the long work."""
    folder = os.path.dirname(os.path.abspath(path))
    while not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    if os.path.isdir(path) or not os.path.basename(path):
        raise PreskError(None, f"`{path}` is not the name of a file")
    if not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
        raise PreskError(None, f"cannot write {path}: {folder} is not a folder that may be written")
    return path
