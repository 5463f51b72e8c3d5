"""`presk memory`: what a call or a training step needs, counted without running it."""

from __future__ import annotations

from typing import Any

import click

from presk.api.reports.figures import json_line
from presk.cli.shared import options
from presk.cli.shared.announce import announce
from presk.cli.shared.optimizer import optimizer_options
from presk.diag import PreskError

DEFAULT_DEPTH = 2


@click.command("memory")
@options.file_argument
@click.option("--entry", metavar="ENTRY", help="Count one call of this function.")
@click.option("--step", is_flag=True, help="Count a training step, under both --remat policies.")
@click.option("--serve", is_flag=True, help="Count generation, up to the context that --dim gives.")
@click.option("--no-cache", is_flag=True, help="With --serve, count it without the cache.")
@click.option("--objective", metavar="FN", help="With --step, minimise this; it needs no block.")
@click.option("--train", metavar="PATTERN", multiple=True, help="With --step, freeze the others.")
@options.number(
    "--replicas",
    options.POSITIVE,
    "With --step, cut the batch into N shards, as `presk train` does.",
)
@optimizer_options
@options.dim_option
@options.const_option
@options.machine_options
@options.number(
    "--depth",
    options.COUNT,
    f"List the calls K levels deep.  [default: {DEFAULT_DEPTH}]",
    metavar="K",
)
@click.option("--symbolic", is_flag=True, help="Also print polynomials in the dimensions.")
@options.number("--seed", options.COUNT, "No count depends on it.", metavar="S")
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
    consts: dict[str, float],
    flags: options.BackendFlags,
    depth: int | None,
    symbolic: bool,
    seed: int | None,
    as_json: bool,
    **chosen: Any,
) -> None:
    """Count the bytes that a call, a training step or generation needs.

    It compiles and allocates nothing, so the model may be larger than this machine.

    \b
      presk memory gpt.psk --entry logits --dim B=16 --dim T=256 --realize f32 --symbolic
      presk memory train_gpt.psk --step --dim B=16 --dim T=256 --realize mixed
      presk memory serve_llama.psk --serve --dim T=2048 --realize int8
    """
    from presk.api import memory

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
    if not step and chosen.keys() & options.given_names():
        message = "--set, --group, --ema and --adamw describe a training step: add --step"
        raise PreskError(None, message)
    if step and (depth is not None or flags.remat != "store"):
        raise PreskError(
            None, "--step lists no calls and counts both policies: drop --depth, --remat"
        )
    if seed is not None:
        options.note("--seed has no effect, since no count depends on a value")
    program = flags.program(file, consts)
    if serve:
        count = memory.of_serving(program, dims, entry=entry, cache=not no_cache, **flags.keywords)
    elif entry is None:
        recipe: dict[str, Any] = {
            "objective": objective,
            "train": train or None,
            "replicas": replicas,
            **chosen,
        }
        count = memory.of_step(program, dims, symbolic=symbolic, **recipe, **flags.keywords)
    else:
        depth = DEFAULT_DEPTH if depth is None else depth
        count = memory.of_call(flags.invocation(program, entry), depth=depth, symbolic=symbolic)
    if count.pipeline:
        announce([count.pipeline], dims)
    click.echo(json_line(count.record) if as_json else count.text, nl=as_json)
