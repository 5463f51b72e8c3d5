"""`presk bench --calibrate` and `presk plan`, for a compiled function."""

from __future__ import annotations

import os
import warnings
from dataclasses import replace
from typing import Any

from presk.analysis.lab.bench.calls import UNIFORM
from presk.analysis.lab.tune import calibrate, planner
from presk.analysis.lab.tune.planner import Planning
from presk.analysis.lab.tune.profile import Profile, load_profile
from presk.analysis.lab.tune.sweeper import Job
from presk.api.function import Function
from presk.data.files import StrPath
from presk.diag import PreskError
from presk.lowering.realize.realization import Realization
from presk.running.call.dims import complete

__all__ = ["calibrate_layouts", "calibrate_roofline", "plan"]


def calibrate_roofline(fn: Function, path: StrPath, *args: Any, repeat: int = 5) -> Profile:
    """Adds the function's kernels to the profile, in its own types and the three uniform ones."""
    job = job_of(fn, args)
    options = job.pipeline.options
    others = (
        Realization(format) for format in UNIFORM if Realization(format) != options.realization
    )
    pipelines = (
        replace(job.pipeline, options=replace(options, realization=x, plan=None)) for x in others
    )
    jobs = [job, *(replace(job, pipeline=pipeline) for pipeline in pipelines)]
    return calibrate.calibrate_rooflines(path, jobs, 1, repeat)[0]


def calibrate_layouts(fn: Function, path: StrPath, **flags: Any) -> Profile:
    """Adds the function's one product to the profile. The flags are those of `--space calib`."""
    return calibrate.calibrate_layouts(path, job_of(fn), **flags)[0]


def plan(fn: Function, profile: Profile | StrPath, **flags: Any) -> Planning:
    """The flags are `nests`, `space` and `every_nest`. The result's `record` is the plan."""
    _require_unbound(fn)
    dims = complete(fn.core, fn.entry, fn.dims)
    machine = load_profile(profile, warnings.warn)
    return planner.plan(fn.pipeline, dims, machine, name=name_of(profile), **flags)


def job_of(fn: Function, args: tuple[Any, ...] = (), seed: int = 0) -> Job:
    """A call on these arguments, or else on synthesized ones."""
    _require_unbound(fn)
    values, fit = fn.check(*args) if args else fn.check(**fn.inputs(seed))
    return Job(fit.compiled.pipeline, fit.dims, fn.program.checked.consts, values)


def name_of(profile: Profile | StrPath | None) -> str | None:
    return None if profile is None or isinstance(profile, Profile) else os.fspath(profile)


def _require_unbound(fn: Function) -> None:
    if not isinstance(fn, Function) or fn.held is not None:
        raise PreskError(None, "tuning takes the result of `prog.compile(…)`, before any `bind`")
