"""`presk memory`: what a call or a training step needs, counted without running it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import click

from presk.call.numbers import counted
from presk.cli import options, values
from presk.cli.announce import announce
from presk.cli.columns import print_columns
from presk.cli.main import report
from presk.data.room import amount
from presk.diag import PreskError
from presk.diag.text import printable

if TYPE_CHECKING:
    from presk.compile import Options
    from presk.explain.memory import CallMemory, StepMemory
    from presk.explain.memory.demand import Demand
    from presk.explain.memory.recording import Operation
    from presk.explain.memory.serving import ServingMemory
    from presk.front import Checked

DEFAULT_DEPTH = 2
SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
STEP_ROWS = {
    "batch": "batch and key",
    "conversions": "copies in another type",
    "scalars": "loss, norm and rate",
}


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
    from presk.api.invocation import invocation
    from presk.call.options import describe
    from presk.explain.memory import call_memory
    from presk.explain.memory.demand import call_demand
    from presk.export.c.model import arena_bytes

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
        formulas = _formulas(replace(demand, held=inputs), ["peak"])
    if as_json:
        record: dict[str, Any] = _totalled(memory, formulas) | {"entry": entry, "dims": call.dims}
        record["c_arena"] = c_arena
        for row, share in zip(record["calls"], memory.calls, strict=True):
            row["path"] = share.path
        click.echo(values.json_line(record))
        return
    click.echo(printable(f"{entry} at {describe(chosen, call.dims)}"))
    _print_call(memory, entry, c_arena)
    if formulas:
        _print_formulas("In the dimensions", formulas)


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
    from presk.call.compiler import Compiler
    from presk.call.options import describe
    from presk.explain.memory.demand import step_demand
    from presk.explain.memory.step import step_dims, step_memory, under_each_policy
    from presk.train.plan import Settings, make_recipe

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
        remat: _formulas(step_demand(compiler, each, dims), ["gradient_peak", "update_peak"])
        for remat, each in recipes.items()
        if symbolic
    }
    if as_json:
        policies = {x.remat: _totalled(x, formulas.get(x.remat)) for x in memories}
        click.echo(values.json_line({"objective": name, "dims": dims} | policies))
        return
    shards = f", in each of {replicas} shards" * (recipe.replicas > 1)
    click.echo(printable(f"A training step of {name} at {describe(chosen, dims)}{shards}"))
    _print_step(memories)
    for remat, each in formulas.items():
        _print_formulas(f"In the dimensions, under {remat}", each)


def _serving(
    checked: Checked,
    chosen: Options,
    dims: dict[str, int],
    entry: str | None,
    *,
    cache: bool,
    as_json: bool,
) -> None:
    from presk.call.compiler import Compiler
    from presk.call.options import describe
    from presk.explain.memory.serving import serving_memory
    from presk.serve.loop import Request, longest_server

    request = Request(weights="", prompt=None, dims=dims, entry=entry, cache=cache)
    server = longest_server(Compiler(checked), request, chosen, options.note)
    announce([server.compiled.pipeline], server.dims)
    memory = serving_memory(server)
    if as_json:
        record = {"model": server.model, "dims": server.dims} | _totalled(memory, None)
        click.echo(values.json_line(record))
        return
    click.echo(printable(f"Generating with {server.model} at {describe(chosen, server.dims)}"))
    rows = [
        ("parameters", memory.parameters, "as they rest, packed or as integers"),
        ("cache", memory.cache, "for the longest context" if memory.cached else "there is none"),
        ("context", memory.context, "the tokens, the key and the result"),
        ("prompt's peak", memory.prompt_peak, "a prompt that fills the context"),
        ("token's peak", memory.token_peak, "the last token"),
        ("needs", memory.needs, "parameters + cache + context + the larger peak"),
        ("arena", memory.arena, "the buffers, placed by their lives"),
        ("scratch", memory.scratch, "for the workers"),
        ("allocated", memory.allocated, "parameters + cache + context + arena + scratch"),
    ]
    _print_amounts(rows)


def _print_amounts(rows: Sequence[tuple[str, int, str]]) -> None:
    lines = [(name, f"{n:,}", amount(n), what) for name, n, what in rows]
    print_columns([("", "bytes", "", ""), *lines], "<>><")


def _totalled(memory: CallMemory | StepMemory | ServingMemory, formulas: object) -> dict[str, Any]:
    totals = {"needs": memory.needs, "allocated": memory.allocated}
    return asdict(memory) | totals | ({"polynomials": formulas} if formulas else {})


def _formulas(demand: Demand, peaks: Sequence[str]) -> dict[str, Any]:
    """Each term as text, and for each peak the polynomials of which it is the largest."""
    from presk.explain.memory.polynomials import candidates, expression, require_symbolic

    require_symbolic(demand)
    held = {name: str(expression(size)) for name, size in demand.held.items()}
    return held | {
        name: [
            {"bytes": str(expression(size)), "operation": x.number, "where": _where(x)}
            for x, size in candidates(call)
        ]
        for name, call in zip(peaks, demand.calls, strict=True)
    }


def _where(operation: Operation) -> str:
    return f"{operation.site} in {operation.path}" if operation.path else operation.site


def _print_call(memory: CallMemory, entry: str, c_arena: int | None) -> None:
    at = memory.peak_at
    where = f"at operation {at.number} of {len(memory.live)}, {_where(at)}" if at else ""
    rows = [
        ("parameters", memory.parameters, "the leading parameter tree"),
        ("inputs", memory.inputs, "all arguments"),
        ("outputs", memory.outputs, "the result"),
        ("peak", memory.peak, where or "the call keeps no other value"),
        ("needs", memory.needs, "inputs + outputs + peak"),
        ("arena", memory.arena, "the buffers, placed by their lives"),
        ("scratch", memory.scratch, f"for {counted(memory.workers, 'worker')}"),
        ("allocated", memory.allocated, "inputs + outputs + arena + scratch"),
    ]
    if c_arena is not None:
        rows.append(("C arena", c_arena, "the same in a C export, which rounds each array up"))
    _print_amounts(rows)
    top, *inner = memory.calls
    shares = [(f"{entry} itself", top.own_share, "")]
    for call in inner:
        label = call.labels[-1]
        name = f"{label.removesuffix('[*]')} ×{call.runs}" if label.endswith("[*]") else label
        shares.append(("  " * (len(call.labels) - 1) + name, call.share, f"{call.own_peak:,}"))
    table = [(name, f"{n:,}", f"{n / (memory.peak or 1):.1%}", own) for name, n, own in shares]
    if inner:
        print_columns([("call", "share of the peak", "", "own peak"), *table], "<>>>")


def _print_step(memories: Sequence[StepMemory]) -> None:
    def terms(memory: StepMemory) -> dict[str, int]:
        return {STEP_ROWS.get(name, name): size for name, size in memory.held.items()} | {
            "the gradient's peak": memory.gradient_peak,
            "the update's peak": memory.update_peak,
            "needs, the sum": memory.needs,
            "kept for the backward": memory.kept,
            "arenas": memory.arenas,
            "scratch": memory.scratch,
            "allocated": memory.allocated,
        }

    columns = [terms(memory) for memory in memories]
    head = ["bytes", *(cell for memory in memories for cell in (memory.remat, ""))]
    rows = [
        [name, *(cell for x in columns for cell in (f"{x[name]:,}", amount(x[name])))]
        for name in columns[0]
    ]
    print_columns([head, *rows], "<" + ">>" * len(memories))


def _print_formulas(title: str, formulas: Mapping[str, Any]) -> None:
    def pretty(text: str) -> str:
        raised = re.sub(r"\*\*(\d+)", lambda power: power[1].translate(SUPERSCRIPTS), text)
        return raised.replace("*", "·")

    rows = []
    for name, found in formulas.items():
        if isinstance(found, str):
            rows.append((name, pretty(found), ""))
            continue
        label = name.replace("_", " ") + (", the largest of" if len(found) > 1 else "")
        for each in found:
            where = f"operation {each['operation']}, {each['where']}"
            rows.append((label, pretty(each["bytes"]), where))
            label = ""
    click.echo(f"\n{title}:", nl=False)
    print_columns(rows, "<<<")
