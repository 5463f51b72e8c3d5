"""`presk serve`: the tokens that follow a prompt."""

from __future__ import annotations

import re
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from presk.call.numbers import counted
from presk.cli import options, values
from presk.cli.announce import announce
from presk.cli.main import report
from presk.cli.progress import progress_bar
from presk.diag import PreskError

if TYPE_CHECKING:
    from presk.serve.loop import Generation


def _tokens(ctx: click.Context, param: click.Parameter, text: str) -> list[int]:
    words = text.replace(",", " ").split()
    for word in words:
        if not re.fullmatch(r"[0-9]{1,30}", word):
            advice = "`presk data encode` turns text into tokens"
            raise click.BadParameter(f"{word!r} is not a token's number; {advice}")
    return list(map(int, words))


@click.command("serve")
@options.file_argument
@click.option("--prompt", metavar='"T1 T2 …"', required=True, callback=_tokens, help="The tokens.")
@click.option(
    "--tokens",
    type=options.COUNT,
    metavar="N",
    default=16,
    help="How many to generate.  [default: 16]",
)
@click.option(
    "--temperature",
    type=float,
    metavar="X",
    help="0 always takes the likeliest token.  [default: the function's own]",
)
@click.option("--weights", metavar="FILE.psk.d", help="Serve these instead of the block's.")
@click.option("--entry", metavar="FN", help="Generate with this function instead of the block's.")
@click.option("--no-cache", is_flag=True, help="Compute the whole context again for each token.")
@options.dim_option
@options.const_option
@options.seed_option
@options.backend_options
@options.json_option
@options.verbose_option
def command(
    *,
    file: str,
    prompt: list[int],
    tokens: int,
    temperature: float | None,
    weights: str | None,
    entry: str | None,
    no_cache: bool,
    dims: dict[str, int],
    consts: dict[str, int],
    seed: int,
    flags: options.BackendFlags,
    as_json: bool,
    verbose: bool,
) -> None:
    """Generate tokens, as the program's `inference serve` says.

    If the shape of a parameter has the context's length, the model sees a window of that many
    tokens: --dim sets it, or else the prompt does. Any other model sees every token so far.

    \b
      presk serve serve_gpt.psk --prompt "5 17 42" --tokens 32 --temperature 0.8 \\
          --backend native --realize f32
    """
    from presk.call.compiler import Compiler
    from presk.serve.loop import Request, Server

    chosen = flags.options()
    checked = flags.load(file, consts)
    report(*checked.warnings)
    if checked.serving is None:
        raise PreskError(None, f"{file} has no `inference serve` block")
    path = checked.serving.weights if weights is None else weights
    if path is None:
        raise PreskError(None, "no weights: give --weights, or `weights` in the block")
    options.require_file(path, "no weights")
    request = Request(
        weights=path,
        prompt=prompt,
        tokens=tokens,
        temperature=temperature,
        seed=seed,
        dims=dims,
        entry=entry,
        cache=not no_cache,
    )
    done = 0

    def count(token: int) -> None:
        nonlocal done
        done += 1
        progress(done / tokens)

    with progress_bar("Generating") as progress:
        compiler = Compiler(checked, lambda fraction: progress((done + fraction) / tokens))
        server = Server(compiler, request, chosen, options.note)
        announce([server.compiled.pipeline], server.typical_dims, tokens, verbose=verbose)
        generation = server.run(count)
    if as_json:
        click.echo(values.json_line(asdict(generation) | {"weights": str(path)}))
    else:
        click.echo(" ".join(map(str, generation.generated)))
        options.note(_summary(generation, str(path)))


def _summary(g: Generation, weights: str) -> str:
    context = "whole context" if g.window is None else f"context window {g.window}"
    prepared = f"{counted(g.compilations, 'length')}, {counted(g.compiled_kernels, 'kernel')}"
    return (
        f"{g.model} from {weights}, prompt of {len(g.prompt)} tokens, "
        f"{len(g.generated)} generated, {'greedy' if g.greedy else 'sampled'}, {context}; "
        f"compiled in {g.compile_s:.3f} s ({prepared}), computed in {g.compute_s:.3f} s"
    )
