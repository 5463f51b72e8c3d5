"""The bytes that a call, a training step or generation needs. Nothing is built or allocated."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from presk.analysis.explain.memory import call_memory, step_memory
from presk.analysis.explain.memory.demand import Demand, call_demand, step_demand
from presk.analysis.explain.memory.serving import serving_memory
from presk.analysis.explain.memory.step import step_dims, under_each_policy
from presk.analysis.explain.memory.survey import Survey, survey_call, survey_step
from presk.api.function import Function
from presk.api.options import KEYWORDS, Dims, compiler_options
from presk.api.program import Program
from presk.api.reports import memory as reports
from presk.api.subjects import Subject, call_of, shapes_of, with_dims
from presk.data.room import free_bytes
from presk.diag import PreskError
from presk.diag.spelling import option
from presk.diag.text import printable
from presk.diag.warning import warn
from presk.interop.export.c.model import arena_bytes
from presk.running.call.compressed import with_compressed
from presk.running.call.dims import check_known, given_dims
from presk.running.call.numbers import finite, natural
from presk.running.call.options import describe
from presk.running.call.settings import check_keywords, switch
from presk.running.pipeline import Options, Pipeline
from presk.running.serve.loop import Request, longest_server
from presk.running.train.plan import Patterns, Settings, make_recipe
from presk.running.train.trainer import Trainer

__all__ = ["Count", "Demand", "Survey", "limit_of", "of_call", "of_serving", "of_step", "survey"]


@dataclass(frozen=True)
class Count:
    # What `presk memory` prints.
    text: str
    # What it prints with `--json`.
    record: dict[str, Any]
    # The compilation that was counted, if there is just one.
    pipeline: Pipeline | None = field(default=None, repr=False)

    def __repr__(self) -> str:
        return self.text


def of_call(fn: Subject, *, depth: int = 2, symbolic: bool = False) -> Count:
    """The calls are listed `depth` levels deep. `symbolic` adds polynomials in the dimensions."""
    call = shapes_of(fn) if isinstance(fn, Function) else call_of(fn, "of_call", on_gpu=True)
    pipeline, dims, name = call.pipeline, call.dims, call.pipeline.entry.name
    _require_machine(call.options)
    memory, depth = call_memory(pipeline, dims), natural(depth, option("depth"))
    memory = replace(memory, calls=tuple(x for x in memory.calls if len(x.labels) <= depth))
    c_arena, formulas = arena_bytes(pipeline, dims), None
    text = _title(name, call.options, dims) + reports.call_text(memory, name, c_arena)
    if switch(symbolic, option("symbolic")):
        demand = call_demand(pipeline, dims)
        held = demand.held
        inputs = {"inputs": held["parameters"] + held["arguments"], "outputs": held["outputs"]}
        formulas = reports.formulas_of(replace(demand, held=inputs), ["peak"])
        text += reports.formulas_text("In the dimensions", formulas)
    record = reports.as_record(memory, formulas)
    record |= {"entry": name, "dims": dims, "c_arena": c_arena}
    for row, share in zip(record["calls"], memory.calls, strict=True):
        row["path"] = share.path
    return Count(text, record, pipeline)


def of_step(
    prog: Program,
    dims: Dims = None,
    *,
    objective: str | None = None,
    train: Patterns | None = None,
    replicas: int | None = None,
    optimizer: Mapping[str, Any] | None = None,
    groups: Mapping[str, Mapping[str, Any]] | None = None,
    ema: float | None = None,
    adamw: str = "direct",
    symbolic: bool = False,
    **options: Any,
) -> Count:
    """Under both policies of `remat`. The keywords are those of `Program.trainer`."""
    chosen = _options("of_step", prog, options, dims, training=True)
    checked, compiler = prog.checked, prog.compiler
    if objective is None and checked.training is None:
        advice = f"name the function to minimise, as in {option('objective', 'loss')}"
        raise PreskError(None, "the program has no `training run`", help=advice)
    settings = Settings(
        objective=objective,
        train=train,
        replicas=replicas,
        optimizer=optimizer,
        groups=groups,
        ema=ema,
        adamw=adamw,
    )
    recipe = make_recipe(checked, settings, chosen)
    dims, name = step_dims(checked, recipe, given_dims(dims)), recipe.objective.entry.name
    recipes = under_each_policy(recipe)
    memories = [step_memory(compiler, policy, dims) for policy in recipes.values()]
    shards = f", in each of {replicas} shards" * (recipe.replicas > 1)
    text = _title(f"A training step of {name}", chosen, dims, shards) + reports.step_text(memories)
    formulas = {}
    for remat, policy in recipes.items() if switch(symbolic, option("symbolic")) else ():
        demand = step_demand(compiler, policy, dims)
        formulas[remat] = reports.formulas_of(demand, ["gradient_peak", "update_peak"])
        text += reports.formulas_text(f"In the dimensions, under {remat}", formulas[remat])
    policies = {x.remat: reports.as_record(x, formulas.get(x.remat)) for x in memories}
    return Count(text, {"objective": name, "dims": dims} | policies)


def of_serving(
    prog: Program,
    dims: Dims = None,
    *,
    entry: str | None = None,
    cache: bool = True,
    **options: Any,
) -> Count:
    """Up to the context that `dims` gives. The keywords are those of `Program.generate`."""
    chosen = _options("of_serving", prog, options, dims)
    block = prog.checked.serving
    if block and block.weights and os.path.isfile(block.weights):
        chosen = with_compressed(chosen, block.weights)
    request = Request(weights="", prompt=None, dims=given_dims(dims), entry=entry, cache=cache)
    server = longest_server(prog.compiler, request, chosen, warn)
    memory = serving_memory(server)
    title = _title(f"Generating with {server.model}", chosen, server.dims)
    record = {"model": server.model, "dims": server.dims} | reports.as_record(memory, None)
    return Count(title + reports.serving_text(memory), record, server.compiled.pipeline)


def survey(
    subject: Function | Trainer, /, *, step: bool = False, dims: Dims = None, **ranges: Any
) -> Survey:
    """The bytes of a call, or of a trainer's step, at the values given for each dimension.

    With `step`, a function is counted as the objective of a training step. `dims` takes the place
    of the subject's own.
    """
    if isinstance(subject, Trainer):
        plan, given = subject.plan, given_dims(dims)
        _require_machine(plan.options)
        check_known(given, plan.objective.entry.dims, f"`{plan.objective.entry.name}`")
        return survey_step(subject.compiler, plan, {**plan.dims, **given}, ranges)
    if not isinstance(subject, Function):
        message = "`memory` takes the result of `prog.compile(…)` or `prog.trainer(…)`"
        raise PreskError(None, message)
    _require_machine(subject.options)
    subject = with_dims(subject, dims)
    if not step:
        return survey_call(subject.pipeline, subject.dims, ranges)
    program, training = subject.program, replace(subject.options, mode="training")
    recipe = make_recipe(program.checked, Settings(objective=subject.entry.name), training)
    return survey_step(program.compiler, recipe, subject.dims, ranges)


def limit_of(limit: float | None) -> float:
    """In bytes. Without one it is this machine's free memory."""
    if limit is not None and finite(limit, "`limit`") <= 0:
        raise PreskError(None, f"`limit` is a number of bytes above 0, not {limit}")
    return free_bytes() if limit is None else limit


def _options(
    what: str, prog: Program, keywords: Mapping[str, Any], dims: Dims, *, training: bool = False
) -> Options:
    if not isinstance(prog, Program):
        raise PreskError(None, f"`{what}` takes a program", help="use `fn.program`")
    check_keywords(what, keywords, KEYWORDS)
    options = compiler_options(keywords, dims, training=training)
    _require_machine(options)
    return options


def _require_machine(options: Options) -> None:
    if options.device.is_exact:
        raise PreskError(None, "the reference's memory is not counted: use a machine backend")


def _title(subject: str, options: Options, dims: Mapping[str, int], more: str = "") -> str:
    return printable(f"{subject} at {describe(options, dims)}{more}") + "\n"
