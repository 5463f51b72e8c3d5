"""A whole sweep: it goes on from its journal, and ends by writing its lines, plan and summary."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from presk.analysis.lab.bench.clock import seconds_of
from presk.analysis.lab.tune import choice, commits, sweeps
from presk.analysis.lab.tune.journal import Journal, journal_in
from presk.analysis.lab.tune.machine import Machine, machine_name, this_machine
from presk.analysis.lab.tune.moves import launched_sites
from presk.analysis.lab.tune.planner import LAUNCHES, about_nests
from presk.analysis.lab.tune.pricing import Pricer, require_sites, selected
from presk.analysis.lab.tune.profile import Profile
from presk.analysis.lab.tune.search import Search
from presk.analysis.lab.tune.selection import Settings
from presk.analysis.lab.tune.sweeper import UNPLANNED, Sweeper, Watch, config_of
from presk.analysis.lab.tune.sweeps import Line, Outcome, Recorded, Sweep, Tried
from presk.analysis.lab.tune.trials import Trials
from presk.backends.cpu.layout.launches import by_site
from presk.backends.cpu.layout.plan import Plan
from presk.backends.cpu.layout.plan_file import as_json, read_plan
from presk.core.printer import show_functions
from presk.data.files import StrPath, atomic_write, together
from presk.data.listeners import Note, Progress, ignore
from presk.diag import PreskError, counted
from presk.diag.spelling import option
from presk.lowering.realize import documents
from presk.running.call.nests import Nest, nests_of
from presk.running.invocation import Invocation
from presk.running.train.processes import Processes
from presk.types import flatten

# The part of the progress that the nests have, if the launches follow.
NESTS_SHARE = 0.9


@dataclass(frozen=True)
class Tuning:
    """An untimed sweep, a shard and a sweep in which bits differ have no `plan`."""

    recorded: Recorded
    plan: Plan | None

    @property
    def record(self) -> dict[str, Any] | None:
        """What the plan's file holds."""
        return as_json(self.plan) if self.plan else None

    @property
    def by_nest(self) -> dict[tuple[str, str, str], list[Line]]:
        return sweeps.by_subject(self.recorded.lines)


def autotune(
    call: Invocation,
    out: StrPath,
    settings: Settings,
    profile: Profile | None = None,
    *,
    name: str | None = None,
    fresh: bool = False,
    team: Processes | None = None,
    progress: Progress = ignore,
    note: Note = ignore,
    watch: Watch = ignore,
) -> Tuning | None:
    """`name` is the profile's. Other processes return `None`."""
    team, options, folder = team or Processes(), call.pipeline.options, Path(out)
    _check(call, settings, profile, team)
    machine = team.gather(this_machine(options.threads))[0]
    pricer = Pricer(profile, machine) if profile else None
    if settings.space == LAUNCHES:
        require_sites(launched_sites(call.pipeline, call.dims), settings.nests)
        nests = []
    else:
        nests = selected(nests_of(call.pipeline, call.dims), settings.nests)
    identity = _identity(call, settings, machine, profile)
    if len(set(team.gather(identity))) > 1:
        raise PreskError(None, "the processes differ in their program, flags, compiler or machine")

    opened = journal_in(folder, identity, fresh=fresh, makes_plan=settings.makes_plan)
    with opened if team.is_first else nullcontext(Journal()) as journal:
        if team.gather(journal.finished is not None)[0]:
            advice = f"{option('fresh')} runs it again"
            note(f"{folder} already holds this sweep, so nothing is run; {advice}")
            return _finished(journal.finished) if journal.finished else None
        if team.is_first:
            commits.stamp(folder)
        if journal.lines:
            note(f"going on after the {counted(len(journal.lines), 'point')} that {folder} holds")
        sweeper = Sweeper(call, settings, machine, pricer, journal, team)
        share = 0.0 if not nests else NESTS_SHARE if _searches(settings) else 1.0
        lines = sweeper.run(nests, lambda done: progress(share * done), watch)
        if not team.is_first:
            return None
        kept = [line for line in lines if line.key != UNPLANNED]
        plan, found = _plan(sweeper, nests, lines, name, lambda x: progress(share + x - share * x))
        sweep = msgspec.structs.replace(_summary(sweeper, kept, identity), **found)
        recorded = _write(Recorded(folder, sweep, sweeps.by_file(kept)), plan)
    return Tuning(recorded, plan)


def _write(recorded: Recorded, plan: Plan | None) -> Recorded:
    """Returns the sweep as it is written, with the digest by which it knows its own plan."""
    folder, text = recorded.folder, plan and documents.json_bytes(as_json(plan))
    for file, lines in recorded.files.items():
        sweeps.write_lines(lines, folder / file)
    sweep = recorded.sweep
    if text:
        sweeps.spare_other_plan(folder)
        sweep = msgspec.structs.replace(sweep, plan_digest=sweeps.plan_digest(text))
    with together(folder):
        documents.write_document(sweep, documents.SWEEP, folder / sweeps.SWEEP)
        if text:
            with atomic_write(folder / sweeps.PLAN) as plan_file:
                plan_file.write(text)
    return replace(recorded, sweep=sweep)


def _check(call: Invocation, settings: Settings, profile: Profile | None, team: Processes) -> None:
    options = call.pipeline.options
    is_compiled = options.device.builds_kernels
    if profile and settings.space == LAUNCHES:
        raise about_nests(option("profile"))
    conflicts = {
        "only the backends `native` and `llvm` have points to time": not is_compiled,
        "a sweep starts from no plan, and tries every layout itself": options.plan is not None,
        f"{option('top')} takes the model's best points, so it needs {option('profile')}": (
            settings.top and not profile
        ),
        f"processes disturb each other's times, so under MPI a sweep needs {option('repeat')} 0": (
            team.size > 1 and settings.repeat
        ),
    }
    for message, holds in conflicts.items():
        if holds:
            raise PreskError(None, message)


def _identity(
    call: Invocation, settings: Settings, machine: Machine, profile: Profile | None
) -> str:
    pipeline = call.pipeline
    program = show_functions(pipeline.final.reachable([pipeline.entry.function]))
    options = replace(pipeline.options, threads=None)
    flags = replace(settings, nest=settings.nests, shard=settings.part)
    compiler = options.machine.builder
    processor = machine_name(), machine.workers
    parts = (program, pipeline.entry.name, config_of(call), options, flags, processor, compiler)
    digest = hashlib.sha256(repr(parts).encode() + msgspec.json.encode(profile and profile.layout))
    for parameter, value in zip(pipeline.entry.parameters, call.args, strict=True):
        for leaf in flatten(parameter.type, value):
            digest.update(leaf.tobytes() if isinstance(leaf, np.ndarray) else repr(leaf).encode())
    return digest.hexdigest()


def _finished(recorded: Recorded) -> Tuning:
    path, sweep = recorded.folder / sweeps.PLAN, recorded.sweep
    has_plan = (sweep.plan_digest or sweep.outcomes) and os.path.exists(path)
    return Tuning(recorded, read_plan(path) if has_plan else None)


def _searches(settings: Settings) -> bool:
    """Whether the layouts of launches are tried, after those of nests."""
    return settings.makes_plan and not settings.every_nest


def _plan(
    sweeper: Sweeper,
    nests: Sequence[Nest],
    lines: Sequence[Line],
    name: str | None,
    progress: Progress,
) -> tuple[Plan | None, dict[str, object]]:
    """With the members of the summary that say how it was chosen."""
    call, settings = sweeper.call, sweeper.settings
    if not settings.makes_plan or not all(line.identical for line in lines):
        return None, {}
    trials = Trials(call, nests, lines, sweeper.machine.vector_bytes)
    choices = trials.best_points() if settings.every_nest else trials.choices()
    plan = choice.plan_of(call.pipeline.final, choices, call.pipeline.options.realization, name)
    outcomes = tuple(Outcome(x.site, x.layout is not None, x.reason) for x in choices)
    tried: Sequence[Tried] = ()
    if _searches(settings):
        with sweeper.clock():
            search = Search(call, plan, sweeper.machine.workers, settings.repeat, settings.nests)
            layouts, tried = search.run(progress)
        if layouts and trials.gains(plan, better := replace(plan, launches=by_site(layouts))):
            plan = better
        else:
            tried = [msgspec.structs.replace(x, kept=False) for x in tried]
    return plan, {"outcomes": outcomes, "trial": trials.trial(plan), "launches": tuple(tried)}


def _summary(sweeper: Sweeper, lines: Sequence[Line], identity: str) -> Sweep:
    call, settings, options = sweeper.call, sweeper.settings, sweeper.call.pipeline.options
    baselines = sum(line.baseline for line in lines)
    totals: dict[str, Any] = sweeper.totals | {
        "cache_hits": max(0, int(sweeper.totals["cache_hits"]))
    }
    return Sweep(
        entry=call.pipeline.entry.name,
        config=config_of(call),
        consts=dict(call.checked.consts),
        dims=dict(call.dims),
        nests=settings.nests,
        realization=as_json(Plan(options.realization))["realization"],
        mode=options.mode,
        remat=options.remat,
        opt=options.opt,
        backend=options.backend,
        space=settings.space,
        repeat=settings.repeat,
        timed=settings.repeat > 0,
        sample=settings.sample,
        shard=settings.part,
        points=len(lines) - baselines,
        baselines=baselines,
        machine=sweeper.machine,
        u=sweeper.pricer.model.u if sweeper.pricer else None,
        interp_checked=bool(settings.interp),
        not_identical=sum(not line.identical for line in lines),
        static_capture_seconds=0.0 if settings.space == LAUNCHES else _capture_seconds(call),
        identity=identity,
        **totals,
    )


def _capture_seconds(call: Invocation) -> float:
    """Of a new pipeline, which has computed none of its stages."""
    return seconds_of(lambda: nests_of(replace(call.pipeline), call.dims))
