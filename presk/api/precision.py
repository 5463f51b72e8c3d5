"""`presk calibrate`, `check --precision`, `solve` and `quantize`, as functions on files.

`solve_call` and `check_call` do the same for a compiled function and arrays.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import asdict

from presk.analysis.lab.tune.profile import Profile, load_profile
from presk.analysis.precision.case import Case, ReferenceKind, Truth
from presk.analysis.precision.check import DEFAULT_MODEL, RULES, Analysis, analyse
from presk.analysis.precision.envelope import Envelope, read_envelope, write_envelope
from presk.analysis.precision.envelope import compare as compare_envelopes
from presk.analysis.precision.quantization import Quantization, parameter_tree, quantization
from presk.analysis.precision.record import record
from presk.analysis.precision.solve import Solver
from presk.analysis.precision.solver.report import Solution
from presk.analysis.precision.solver.settings import Settings
from presk.analysis.precision.structure import code_digest
from presk.api.calibrated import CalibratedEntry, Inputs, inputs_digest, reopen
from presk.api.subjects import Subject, call_of
from presk.backends.device import Backend
from presk.data.files import StrPath
from presk.data.listeners import Note, Stages, ignore, silent
from presk.diag import PreskError
from presk.diag.spelling import option
from presk.lowering.realize.file import read_realization, write_realization
from presk.running.call.dims import given_dims, with_given_prefix
from presk.running.call.numbers import one_of
from presk.running.call.options import BACKENDS, Realize
from presk.running.invocation import Invocation
from presk.types import Binding, leaves

__all__ = [
    "DEFAULT_MODEL",
    "calibrate",
    "check",
    "check_call",
    "compare_envelopes",
    "parameter_types",
    "quantize",
    "read_envelope",
    "solve",
    "solve_call",
    "write_envelope",
    "write_realization",
]


def calibrate(
    file: StrPath,
    entry: str,
    *,
    reference: ReferenceKind = "exact",
    bits: int = 256,
    stages: Stages = silent,
    note: Note = ignore,
    **sources: Any,
) -> Envelope:
    """Records the envelope of an entry.

    The inputs are `dims`, `consts`, `seed`, `weights`, `data`, `samples`, `first` and `remat`.
    """
    truth, request = Truth(reference, bits), CalibratedEntry(file, entry, **sources)
    inputs = Inputs.of(request, note)
    case, pipeline = inputs.case, inputs.case.pipeline
    inputs.warn_if_slow(truth)
    with stages(f"Calibrating {entry}") as progress:
        figures = asdict(record(case, truth, progress))
    figures["per_sample"] = inputs.per_sample()
    has_files = request.weights is not None or request.data is not None
    return Envelope(
        **figures,
        program=os.fspath(file),
        entry=entry,
        samples=inputs.slice.samples if inputs.slice else 1,
        bits=bits,
        reference=truth.kind,
        measured=datetime.now(UTC).date().isoformat(),
        dims=tuple(case.dims.items()),
        consts=tuple(f"{name}={value}" for name, value in (request.consts or {}).items()),
        seed=request.seed,
        remat=pipeline.options.remat,
        weights=None if request.weights is None else os.fspath(request.weights),
        data=inputs.slice,
        code=code_digest(pipeline.final, pipeline.entry),
        inputs=inputs_digest(case) if has_files else None,
    )


def check(
    file: StrPath,
    envelope: Envelope | StrPath,
    realize: Realize = "f64",
    models: str | Sequence[str] = DEFAULT_MODEL,
    *,
    measure: bool = False,
    reference: ReferenceKind | None = None,
    stages: Stages = silent,
    note: Note = ignore,
) -> Analysis:
    """Bounds the error of the envelope's entry. The reference is the envelope's unless given."""
    names = [models] if isinstance(models, str) else models
    runs_reference = measure or any(name in RULES for name in names)
    if reference is not None and not runs_reference:
        raise PreskError(
            None,
            f"{option('reference')} says what {option('measure')} compares with, so it needs that",
        )
    envelope, realization = _envelope(envelope), read_realization(realize)
    inputs = reopen(file, envelope, note)
    truth = Truth(reference or envelope.reference, envelope.bits)
    if runs_reference:
        inputs.warn_if_slow(truth)
    return analyse(
        inputs.case,
        envelope,
        realization,
        names,
        truth=truth,
        measure=measure,
        seed=envelope.seed,
        stages=stages,
    )


def check_call(
    fn: Subject,
    /,
    *args: Any,
    models: str | Sequence[str] = DEFAULT_MODEL,
    reference: ReferenceKind = "exact",
    bits: int = 128,
) -> Analysis:
    """The bounds and the measured gap of one call, under the function's own realization."""
    case, truth = case_of(fn, *args), Truth(reference, bits)
    names = [models] if isinstance(models, str) else models
    figures, realization = record(case, truth), case.pipeline.options.realization
    return analyse(case, figures, realization, names, truth=truth, measure=True)


def solve_call(
    fn: Subject, /, *args: Any, reference: ReferenceKind = "f64", bits: int = 128, **flags: Any
) -> Solution:
    """Solves a function on these arguments. The flags are the fields of `Settings`."""
    call = call_of(fn, "solve_call", args, unbound=False)
    solver = Solver(case_of(call), Truth(reference, bits), checked=call.checked)
    return solver.solve(Settings(**flags))


def case_of(fn: Subject, /, *args: Any) -> Case:
    """What the analyses of precision work on."""
    call = call_of(fn, "check_call", args, unbound=False)
    return Case(call.pipeline, call.args, call.dims)


def solve(
    file: StrPath,
    envelope: Envelope | StrPath,
    *,
    weights: StrPath | None = None,
    seed: int | None = None,
    remat: str | None = None,
    reference: ReferenceKind | None = None,
    bits: int = 128,
    measure: Backend | None = None,
    stages: Stages = silent,
    note: Note = ignore,
    profile: Profile | StrPath | None = None,
    **flags: Any,
) -> Solution:
    """Solves the envelope's entry on the envelope's inputs. The flags are those of `Settings`."""
    machine = None if profile is None else load_profile(profile, note)
    settings, figures = Settings(profile=machine, **flags), _envelope(envelope)
    truth = Truth(reference or figures.reference, bits)
    if measure is not None:
        one_of(measure, option("measure"), ("kernel", "native"))
    inputs = reopen(file, figures, note, weights=weights, seed=seed, remat=remat)
    if settings.narrow == "heldout" and figures.data is None:
        asked = option("narrow", "heldout")
        raise PreskError(None, f"{asked} needs an envelope that was calibrated on a data file")
    if not settings.budgets:
        settings = replace(settings, **_served_budget(inputs.call))
    solver = Solver(
        inputs.case,
        truth,
        figures,
        inputs.fresh,
        figures.samples,
        inputs.request.seed,
        measure,
        stages,
        inputs.call.checked,
    )
    inputs.warn_if_slow(truth)
    solution = solver.solve(settings)
    if isinstance(envelope, Envelope):
        return solution
    return replace(
        solution, realization=replace(solution.realization, envelope=os.fspath(envelope))
    )


def quantize(
    file: StrPath,
    entry: str,
    realize: Realize = "f64",
    *,
    backend: Backend | None = None,
    reference: ReferenceKind = "exact",
    bits: int = 128,
    stages: Stages = silent,
    note: Note = ignore,
    **sources: Any,
) -> Quantization:
    """Measures the error of a realization's integer weights. The inputs are as in `calibrate`."""
    truth, realization = Truth(reference, bits), read_realization(realize)
    if backend is not None:
        one_of(backend, "the backend", BACKENDS)
    inputs = Inputs.of(CalibratedEntry(file, entry, **sources), note)
    inputs.warn_if_slow(truth)
    return quantization(inputs.case, realization, truth, backend, stages, inputs.call.checked)


def parameter_types(
    file: StrPath,
    entry: str,
    dims: Mapping[str, int] | None = None,
    consts: Mapping[str, float] | None = None,
) -> dict[str, str]:
    """The type of each parameter, by the path that a realization's `quant` names it with."""
    checked, lengths = CalibratedEntry(file, entry, consts=consts).load(), given_dims(dims)
    tree = parameter_tree(with_given_prefix(checked.entry(entry), lengths))
    return {leaf.path: str(leaf.type) for leaf in leaves(Binding.numbers(lengths).type(tree))}


def _envelope(envelope: Envelope | StrPath) -> Envelope:
    return envelope if isinstance(envelope, Envelope) else read_envelope(envelope)


def _served_budget(call: Invocation) -> Mapping[str, Any]:
    """That of the serve block, if the call is of its model's `apply`."""
    serving = call.checked.serving
    if serving is None or serving.budget is None:
        return {}
    try:
        served = call.checked.entry(f"{serving.model}.apply")
    except PreskError:
        return {}
    field = "budget" if serving.budget.kind == "rel_error" else "budget_abs"
    return {field: serving.budget.error} if served.function == call.pipeline.entry.function else {}
