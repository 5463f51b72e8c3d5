"""`presk calibrate --step` and `presk solve --step`, as functions on files."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from msgspec.structs import asdict

from presk.analysis.lab.tune.profile import Profile, load_profile
from presk.analysis.precision.case import Case, ReferenceKind, Truth
from presk.analysis.precision.envelope import (
    STEP,
    DataSlice,
    Envelope,
    StepRecord,
    read_envelope,
    stale,
)
from presk.analysis.precision.record import record
from presk.analysis.precision.solve import LEAST_F64_BUDGET
from presk.analysis.precision.solver.settings import DEFAULT_BUDGET
from presk.analysis.precision.step.measure import Gaps, TrainingStep
from presk.analysis.precision.step.solve import StepSolution, solve
from presk.analysis.precision.step.units import GRAINS, Grain, cost
from presk.analysis.precision.structure import code_digest
from presk.api.calibrated import inputs_digest
from presk.data.files import StrPath
from presk.data.listeners import Note, Stages, ignore, silent
from presk.diag import Code, PreskError, counted
from presk.diag.spelling import option
from presk.language import front
from presk.lowering.realize.file import read_realization
from presk.lowering.realize.parameters import require_master_weights
from presk.lowering.realize.reach import solved_at
from presk.lowering.realize.realization import Realization
from presk.running.call.compiler import Compiler
from presk.running.call.numbers import finite, natural, one_of
from presk.running.call.options import MIXED, Realize, training_options
from presk.running.train.plan import Settings, make_plan
from presk.running.train.step import compile_gradient
from presk.running.train.trainer import Trainer

DEFAULT_SAMPLES = 2


@dataclass(frozen=True)
class Trial:
    """One realization's step. `cost` is in seconds with a profile, and otherwise in bytes."""

    name: str
    gaps: Gaps
    cost: float


@dataclass(frozen=True)
class StepReport:
    """`size` is the update's 2-norm, and `noise` the next batch's relative gradient gap."""

    envelope: Envelope
    size: float
    noise: float | None
    trials: tuple[Trial, ...]


def calibrate_step(
    file: StrPath,
    weights: StrPath,
    *,
    realize: Sequence[Realize] = ("f64", "f32", "bf16", "recipe"),
    warmup: int = 10,
    steps: int | None = None,
    data: StrPath | None = None,
    samples: int | None = None,
    first: int = 0,
    dims: Mapping[str, int] | None = None,
    consts: Mapping[str, float] | None = None,
    seed: int = 0,
    remat: str = "store",
    reference: ReferenceKind = "exact",
    bits: int = 256,
    profile: Profile | StrPath | None = None,
    stages: Stages = silent,
    note: Note = ignore,
) -> StepReport:
    """Measures the step that follows `warmup` steps in `f64` from these weights."""
    machine = None if profile is None else load_profile(profile, note)
    listed = [realize] if isinstance(realize, str | Mapping | Realization) else realize
    named = [(x if isinstance(x, str) else "custom", _realization(x)) for x in listed]
    settings = Settings(params=weights, data=data, steps=steps, dims=dims, seed=seed)
    request = _StepSource(file, consts, settings, remat, warmup, samples, first)
    step = _prepared(request, Truth(reference, bits), stages, note)
    trials = [Trial(name, step.gaps(types), cost(step, types, machine)) for name, types in named]
    with stages("Recording magnitudes") as progress:
        halves = [record(x, Truth("f64"), progress) for x in (step.gradient_case, step.update_case)]
    first_half, second_half = map(asdict, halves)
    plan = step.plan
    envelope = Envelope(
        **{name: first_half[name] | second_half[name] for name in first_half},
        program=os.fspath(file),
        entry=STEP,
        samples=plan.batching.size,
        bits=bits,
        reference=reference,
        measured=datetime.now(UTC).date().isoformat(),
        dims=tuple(plan.given.items()),
        consts=tuple(f"{name}={value}" for name, value in (consts or {}).items()),
        seed=plan.seed,
        remat=plan.options.remat,
        weights=os.fspath(weights),
        data=DataSlice(plan.samples.name, first, plan.batching.size),
        step=StepRecord(warmup, plan.total, plan.seed, plan.options.remat),
        code=_code(step),
        inputs=inputs_digest(step.gradient_case),
    )
    return StepReport(envelope, step.true().size, step.noise(), tuple(trials))


def solve_step(
    file: StrPath,
    envelope: Envelope | StrPath,
    *,
    budget: float | None = None,
    grain: Grain = "function",
    verify: bool = True,
    remat: str | None = None,
    reference: ReferenceKind | None = None,
    bits: int = 128,
    profile: Profile | StrPath | None = None,
    stages: Stages = silent,
    note: Note = ignore,
) -> StepSolution:
    """Solves the envelope's step. Without `budget` it takes the training run's, or else 1e-3."""
    one_of(grain, option("grain"), GRAINS)
    machine = None if profile is None else load_profile(profile, note)
    if budget is not None and finite(budget, option("budget")) <= 0:
        raise PreskError(None, f"{option('budget')} must be above 0, not {budget}")
    recorded = envelope if isinstance(envelope, Envelope) else read_envelope(envelope)
    step = _reopened(
        file, recorded, remat, Truth(reference or recorded.reference, bits), stages, note
    )
    assert step.checked.training is not None
    if budget is None and (stated := step.checked.training.budget):
        budget = stated.error / (1 if stated.kind == "rel_error" else step.true().size)
    budget = budget or DEFAULT_BUDGET
    if step.truth.kind == "f64" and budget < LEAST_F64_BUDGET:
        message = f"the f64 reference cannot judge a budget below {LEAST_F64_BUDGET} relative"
        raise PreskError(None, message, help=f"use {option('reference', 'exact')}")
    solution = solve(step, budget, grain, verify=verify, profile=machine)
    source = None if isinstance(envelope, Envelope) else os.fspath(envelope)
    realization = solved_at(solution.realization, step.plan.dims)
    return replace(solution, realization=replace(realization, envelope=source))


@dataclass(frozen=True)
class _StepSource:
    file: StrPath
    consts: Mapping[str, float] | None
    settings: Settings
    remat: str
    warmup: int
    samples: int | None
    first: int


def _realization(realize: Realize) -> Realization:
    realization = MIXED if realize in ("recipe", "mixed") else read_realization(realize)
    require_master_weights(realization)
    return realization


def _prepared(request: _StepSource, truth: Truth, stages: Stages, note: Note) -> TrainingStep:
    checked = front.load(request.file, request.consts, match_data=False)
    if checked.training is None:
        raise PreskError(None, f"a step needs a `training run`, and {request.file} has none")
    warmup = natural(request.warmup, option("warmup"))
    first = natural(request.first, option("first"))
    options = training_options(backend="kernel", remat=request.remat)
    own = make_plan(checked, request.settings, options)
    if warmup >= own.total:
        message = f"a run of {counted(own.total, 'step')} has no step after a warm-up of {warmup}"
        advice = f"lower {option('warmup')}, or raise {option('steps')}"
        raise PreskError(None, message, help=advice)
    is_fixed = own.objective.batch_axes[0].length.is_constant or request.settings.dims
    size = request.samples or (own.batching.size if is_fixed else DEFAULT_SAMPLES)
    plan = make_plan(checked, replace(request.settings, batch=size, steps=own.total), options)
    if first + size > plan.samples.count:
        message = f"{plan.samples.name} has {counted(plan.samples.count, 'sample')}"
        raise PreskError(Code.E9003, f"{message}, so it has no sample {first + size - 1}")

    compiler = Compiler(checked)
    backend = Case(compile_gradient(compiler, own).pipeline, (), own.dims).quickest(warmup)
    settings = replace(request.settings, steps=own.total)
    trainer = Trainer(compiler, settings, replace(options, backend=backend), note)
    with stages("Warming up") as progress:
        for done in range(warmup):
            next(trainer)
            progress((done + 1) / warmup)
    return TrainingStep(checked, plan, trainer.state, first, truth, stages)


def _reopened(
    file: StrPath, recorded: Envelope, remat: str | None, truth: Truth, stages: Stages, note: Note
) -> TrainingStep:
    if recorded.step is None or recorded.data is None or recorded.weights is None:
        message = f"the envelope is of `{recorded.entry}`, not of a training step"
        raise PreskError(None, message, help="measure one with `presk calibrate --step`")
    if remat not in (None, recorded.step.remat):
        raise stale(f"the envelope was calibrated under {option('remat', recorded.step.remat)}")
    for path in (recorded.weights, recorded.data.path):
        if not os.path.exists(path):
            raise stale(f"the envelope was calibrated on {path}, which no longer exists")
    state, data = recorded.step, recorded.data
    settings = Settings(
        params=recorded.weights,
        data=data.path,
        steps=state.total,
        dims=dict(recorded.dims),
        seed=state.seed,
    )
    request = _StepSource(
        file, recorded.constants, settings, state.remat, state.warmup, data.samples, data.first
    )
    step = _prepared(request, truth, stages, note)
    if recorded.code != _code(step):
        raise stale(f"the envelope belongs to another program than {file}")
    if recorded.inputs != inputs_digest(step.gradient_case):
        raise stale("the weights, the data or the optimizer have changed since the envelope's")
    return step


def _code(step: TrainingStep) -> str:
    halves = (half.pipeline for half in step.compiled(Realization(), "kernel"))
    return "".join(code_digest(pipeline.final, pipeline.entry) for pipeline in halves)
