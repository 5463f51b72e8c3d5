"""`presk memory`: what a call or a training step needs, counted without running it."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from presk.cli.main import report
from presk.cli.reports.memory import (
    as_record,
    formulas_of,
    print_call,
    print_formulas,
    print_serving,
    print_step,
)
from presk.cli.shared import options
from presk.cli.shared.announce import announce
from presk.diag import PreskError
from presk.diag.text import printable
from presk.language.notation.records import json_line

if TYPE_CHECKING:
    from presk.language.front import Checked
    from presk.running.pipeline import Options

DEFAULT_DEPTH = 2


@click.command("memory")
@options.file_argument
@click.option("--entry", metavar="ENTRY", help="Count one call of this function.")
@click.option("--step", is_flag=True, help="Count a training step, under both --remat policies.")
@click.option("--serve", is_flag=True, help="Count generation, up to the context that --dim gives.")
@click.option("--no-cache", is_flag=True, help="With --serve, count it without the cache.")
@click.option("--objective", metavar="FN", help="With --step, minimise this; it needs no block.")
@click.option("--train", metavar="PATTERN", multiple=True, help="With --step, freeze the others.")
@click.option(
    "--replicas",
    type=options.POSITIVE,
    metavar="N",
    help="With --step, cut the batch into N shards, as `presk train` does.",
)
@options.dim_option
@options.const_option
@options.machine_options
@click.option(
    "--depth",
    type=options.COUNT,
    metavar="K",
    help=f"List the calls K levels deep.  [default: {DEFAULT_DEPTH}]",
)
@click.option("--symbolic", is_flag=True, help="Also print polynomials in the dimensions.")
@click.option("--seed", type=options.COUNT, metavar="S", help="No count depends on it.")
@options.json_option
def command(
    *,
    file: str,
    entry: str | None,
    step: bool,
    serve: bool,
    no_cache: bool,
    objective: str | None,
    train: tuple[str, ...],
    replicas: int | None,
    dims: dict[str, int],
    consts: dict[str, int],
    flags: options.BackendFlags,
    depth: int | None,
    symbolic: bool,
    seed: int | None,
    as_json: bool,
) -> None:
    """Count the bytes that a call, a training step or generation needs.

    It compiles and allocates nothing, so the model may be larger than this machine.

    \b
      presk memory gpt.psk --entry logits --dim B=16 --dim T=256 --realize f32 --symbolic
      presk memory train_gpt.psk --step --dim B=16 --dim T=256 --realize mixed
      presk memory serve_llama.psk --serve --dim T=2048 --realize int8
    """
    if not serve and step == (entry is not None):
        raise PreskError(None, "give either --entry, for one call, or --step, or --serve")
    if serve and (step or symbolic or depth is not None):
        raise PreskError(None, "--serve takes none of --step, --symbolic and --depth")
    if no_cache and not serve:
        raise PreskError(None, "--no-cache describes generation: add --serve")
    if not step and (objective or train):
        raise PreskError(None, "--objective and --train describe a training step: add --step")
    if not step and replicas:
        raise PreskError(None, "--replicas describes a training step: add --step")
    if step and (depth is not None or flags.remat != "store"):
        raise PreskError(
            None, "--step lists no calls and counts both policies: drop --depth, --remat"
        )
    if seed is not None:
        options.note("--seed has no effect, since no count depends on a value")
    chosen = flags.options(training=step)
    checked = flags.load(file, consts)
    report(*checked.warnings)
    if serve:
        _serving(checked, chosen, dims, entry, cache=not no_cache, as_json=as_json)
    elif entry is None:
        _step(checked, chosen, dims, objective, train, replicas, symbolic=symbolic, as_json=as_json)
    else:
        depth = DEFAULT_DEPTH if depth is None else depth
        _call(checked, chosen, dims, entry, depth, symbolic=symbolic, as_json=as_json)


def _call(
    checked: Checked,
    chosen: Options,
    dims: dict[str, int],
    entry: str,
    depth: int,
    *,
    symbolic: bool,
    as_json: bool,
) -> None:
    from presk.analysis.explain.memory import call_memory
    from presk.analysis.explain.memory.demand import call_demand
    from presk.interop.export.c.model import arena_bytes
    from presk.running.call.options import describe
    from presk.running.invocation import invocation

    call = invocation(checked, entry, chosen, dims)
    announce([call.pipeline], call.dims)
    memory = call_memory(call.pipeline, call.dims)
    memory = replace(memory, calls=tuple(x for x in memory.calls if len(x.labels) <= depth))
    c_arena = arena_bytes(call.pipeline, call.dims)
    formulas = None
    if symbolic:
        demand = call_demand(call.pipeline, call.dims)
        held = demand.held
        inputs = {"inputs": held["parameters"] + held["arguments"], "outputs": held["outputs"]}
        formulas = formulas_of(replace(demand, held=inputs), ["peak"])
    if as_json:
        record: dict[str, Any] = as_record(memory, formulas) | {"entry": entry, "dims": call.dims}
        record["c_arena"] = c_arena
        for row, share in zip(record["calls"], memory.calls, strict=True):
            row["path"] = share.path
        click.echo(json_line(record))
        return
    click.echo(printable(f"{entry} at {describe(chosen, call.dims)}"))
    print_call(memory, entry, c_arena)
    if formulas:
        print_formulas("In the dimensions", formulas)


def _step(
    checked: Checked,
    chosen: Options,
    dims: dict[str, int],
    objective: str | None,
    train: tuple[str, ...],
    replicas: int | None,
    *,
    symbolic: bool,
    as_json: bool,
) -> None:
    from presk.analysis.explain.memory.demand import step_demand
    from presk.analysis.explain.memory.step import step_dims, step_memory, under_each_policy
    from presk.running.call.compiler import Compiler
    from presk.running.call.options import describe
    from presk.running.train.plan import Settings, make_recipe

    if objective is None and checked.training is None:
        advice = "name the function to minimise, as in `--objective loss`"
        raise PreskError(None, "the program has no `training run`", help=advice)
    compiler = Compiler(checked)
    settings = Settings(objective=objective, train=train or None, replicas=replicas)
    recipe = make_recipe(checked, settings, chosen)
    dims, name = step_dims(checked, recipe, dims), recipe.objective.entry.name
    recipes = under_each_policy(recipe)
    memories = [step_memory(compiler, each, dims) for each in recipes.values()]
    formulas = {
        remat: formulas_of(step_demand(compiler, each, dims), ["gradient_peak", "update_peak"])
        for remat, each in recipes.items()
        if symbolic
    }
    if as_json:
        policies = {x.remat: as_record(x, formulas.get(x.remat)) for x in memories}
        click.echo(json_line({"objective": name, "dims": dims} | policies))
        return
    shards = f", in each of {replicas} shards" * (recipe.replicas > 1)
    click.echo(printable(f"A training step of {name} at {describe(chosen, dims)}{shards}"))
    print_step(memories)
    for remat, each in formulas.items():
        print_formulas(f"In the dimensions, under {remat}", each)


def _serving(
    checked: Checked,
    chosen: Options,
    dims: dict[str, int],
    entry: str | None,
    *,
    cache: bool,
    as_json: bool,
) -> None:
    from presk.analysis.explain.memory.serving import serving_memory
    from presk.running.call.compiler import Compiler
    from presk.running.call.options import describe
    from presk.running.serve.loop import Request, longest_server

    request = Request(weights="", prompt=None, dims=dims, entry=entry, cache=cache)
    server = longest_server(Compiler(checked), request, chosen, options.note)
    announce([server.compiled.pipeline], server.dims)
    memory = serving_memory(server)
    if as_json:
        record = {"model": server.model, "dims": server.dims} | as_record(memory, None)
        click.echo(json_line(record))
        return
    click.echo(printable(f"Generating with {server.model} at {describe(chosen, server.dims)}"))
    print_serving(memory)
