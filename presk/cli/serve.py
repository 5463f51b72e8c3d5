"""`presk serve`: the tokens or the text that follow a prompt."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from presk.cli.main import report
from presk.cli.shared import options
from presk.cli.shared.announce import announce
from presk.cli.shared.progress import progress_bar
from presk.diag import PreskError, counted
from presk.diag.text import printable
from presk.language.notation.records import json_line

if TYPE_CHECKING:
    from presk.language.front import Checked
    from presk.running.pipeline import Options
    from presk.running.serve.loop import Generation, Request
    from presk.running.serve.text import Tokenizer

_NUMBER = re.compile(r"[0-9]{1,30}")
# Above this size of weights, the exact reference would need gigabytes, and minutes for a token.
_LARGE_BYTES = 16_000_000


def _tokens(ctx: click.Context, param: click.Parameter, text: str | None) -> list[int] | None:
    if text is None:
        return None
    # As `"$(cat FILE)"` gives it, or as Python prints a list.
    text = text.removeprefix("\N{BYTE ORDER MARK}").strip()
    words = (text[1:-1] if text[:1] + text[-1:] == "[]" else text).replace(",", " ").split()
    for word in words:
        if not _NUMBER.fullmatch(word):
            raise click.BadParameter(f"{word!r} is not a token's number; --text takes text")
    return list(map(int, words))


@click.command("serve")
@options.file_argument
@click.option("--prompt", metavar='"T1 T2 …"', callback=_tokens, help="The prompt, as tokens.")
@click.option("--text", metavar="TEXT", help="The prompt, as text.")
@click.option("--stdio", is_flag=True, help="Answer JSON lines on standard input instead.")
@click.option(
    "--tokenizer",
    "tokenizer_path",
    metavar="FILE",
    help="A tokenizer.json or a character vocabulary, which also makes the output text.  "
    "[default: with --text, the tokenizer.json beside the program]",
)
@click.option(
    "--tokens",
    type=options.COUNT,
    metavar="N",
    default=16,
    help="How many to generate.  [default: 16]",
)
@click.option(
    "--stop",
    "stops",
    metavar="TOKEN",
    multiple=True,
    help="End after this token too: its number, or with a tokenizer its text.",
)
@click.option("--no-stop", is_flag=True, help="Go on past the block's `stop` tokens.")
@click.option(
    "--temperature",
    type=float,
    metavar="X",
    help="0 always takes the likeliest token.  [default: the function's own]",
)
@click.option("--weights", metavar="FILE", help="Serve these instead of the block's.")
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
    prompt: list[int] | None,
    text: str | None,
    stdio: bool,
    tokenizer_path: str | None,
    stops: tuple[str, ...],
    no_stop: bool,
    weights: str | None,
    no_cache: bool,
    consts: dict[str, int],
    flags: options.BackendFlags,
    as_json: bool,
    verbose: bool,
    **settings: Any,
) -> None:
    """Generate tokens or text, as the program's `inference serve` says.

    If the shape of a parameter has the context's length, the model sees a window of that many
    tokens: --dim sets it, or else the prompt does. Any other model sees every token so far.
    Without --backend, weights of over 16 MB are served natively, in f32. The first example reads
    the weights of `presk train --help`'s, and the second a folder from `presk pull`.

    \b
      presk serve serve_gpt.psk --prompt "5 17 42" --tokens 32 --temperature 0.8 \\
          --backend native --realize f32
      presk serve smol/serve.psk --text "The capital of France is" --realize int8
    """
    from presk.running.call.compiler import Compiler
    from presk.running.serve.loop import Request
    from presk.running.serve.protocol import Service
    from presk.running.serve.text import checked_text

    if (prompt is not None) + (text is not None) + stdio != 1:
        raise PreskError(None, "give one of --prompt, --text and --stdio")
    if stops and no_stop:
        raise PreskError(None, "give --stop or --no-stop, not both")
    if stdio and (as_json or verbose):
        raise PreskError(None, "--stdio has its own output: drop --json and --verbose")
    if verbose and not flags.opt:
        options.note("--verbose has no effect without --opt")
    checked = flags.load(file, consts)
    report(*checked.warnings)
    path = _weights_path(checked, file, weights)
    chosen = _for_size(flags, path).options()
    tokenizer = _tokenizer(tokenizer_path, file, needed=text is not None)
    if text is not None and tokenizer:
        prompt = tokenizer.encode(checked_text(text, "--text"))
    stop = [_stop_token(word, tokenizer) for word in stops] if stops or no_stop else None
    request = Request(weights=path, prompt=prompt, stop=stop, cache=not no_cache, **settings)
    if stdio:
        service = Service(Compiler(checked), request, chosen, tokenizer, cache(options.note))
        service.answer(sys.stdin.buffer, lambda x: click.echo(json_line(x, sort_keys=False)))
    else:
        _answer(checked, request, chosen, tokenizer, as_json=as_json, verbose=verbose)


def _weights_path(checked: Checked, file: str, given: str | None) -> str | Path:
    if checked.serving is None:
        raise PreskError(None, f"{file} has no `inference serve` block")
    path = checked.serving.weights if given is None else given
    if path is None:
        raise PreskError(None, "no weights: give --weights, or `weights` in the block")
    options.require_file(path, "no weights")
    return path


def _for_size(flags: options.BackendFlags, weights: str | Path) -> options.BackendFlags:
    source = click.get_current_context().get_parameter_source("backend")
    asks_for_backend = source is not ParameterSource.DEFAULT or flags.bits
    if asks_for_backend or os.path.getsize(weights) <= _LARGE_BYTES:
        return flags
    if flags.plan is not None:
        options.note("too large for the exact reference; using --backend native")
        return replace(flags, backend="native")
    realize = flags.realize or "f32"
    options.note(f"too large for the exact reference; using --backend native --realize {realize}")
    return replace(flags, backend="native", realize=realize)


def _tokenizer(path: str | None, program: str, *, needed: bool) -> Tokenizer | None:
    from presk.running.serve.text import read_tokenizer

    if path is None and needed:
        path = str(Path(program).with_name("tokenizer.json"))
        options.require_file(path, "--text needs --tokenizer")
    elif path is not None:
        options.require_file(path, "no tokenizer")
    return None if path is None else read_tokenizer(path)


def _stop_token(word: str, tokenizer: Tokenizer | None) -> int:
    from presk.running.serve.text import checked_text

    if _NUMBER.fullmatch(word):
        return int(word)
    if tokenizer is None:
        raise PreskError(None, f"--stop {word!r} is no token's number, and there is no --tokenizer")
    if (token := tokenizer.token(checked_text(word, "--stop"))) is None:
        raise PreskError(None, f"--stop {word!r} is not one token of the tokenizer")
    return token


def _answer(
    checked: Checked,
    request: Request,
    chosen: Options,
    tokenizer: Tokenizer | None,
    *,
    as_json: bool,
    verbose: bool,
) -> None:
    from presk.running.call.compiler import Compiler
    from presk.running.serve.loop import Server
    from presk.running.serve.protocol import result_record
    from presk.running.serve.text import TextStream

    # Text that appears on a terminal is its own progress, and a bar would write over it.
    is_watched = bool(tokenizer) and not as_json and sys.stdout.isatty()
    done = 0

    def advance(fraction: float) -> None:
        if not is_watched:
            progress((done + fraction) / request.tokens)

    def show(piece: str) -> None:
        if not as_json:
            safe = re.sub(r"[^\n\t]+", lambda run: printable(run[0]), piece)
            click.echo(safe if is_watched else piece, nl=False, color=True)

    def on_token(token: int) -> None:
        nonlocal done
        done += 1
        advance(0)
        if stream:
            show(stream.push(token))

    with progress_bar("Generating") as progress:
        server = Server(Compiler(checked, advance), request, chosen, options.note)
        stream = tokenizer and TextStream(tokenizer, request.prompt, server.stop)
        announce([server.compiled.pipeline], server.typical_dims, request.tokens, verbose=verbose)
        generation = server.run(on_token)
    show(stream.finish() if stream else " ".join(map(str, generation.generated)))
    if as_json:
        record = result_record(generation, request, stream.text if stream else None)
        click.echo(json_line(record))
    else:
        click.echo()
        options.note(_summary(generation, str(request.weights)))


def _summary(g: Generation, weights: str) -> str:
    context = "whole context" if g.window is None else f"context window {g.window}"
    prepared = f"{counted(g.compilations, 'length')}, {counted(g.compiled_kernels, 'kernel')}"
    return (
        f"{g.model} from {weights}, prompt of {len(g.prompt)} tokens, "
        f"{len(g.generated)} generated, {'greedy' if g.greedy else 'sampled'}, {context}; "
        f"compiled in {g.compile_s:.3f} s ({prepared}), computed in {g.compute_s:.3f} s"
    )
