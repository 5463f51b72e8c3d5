"""`presk serve`: the tokens or the text that follow a prompt."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import click

from presk.api.reports.figures import json_line
from presk.cli.shared import options
from presk.cli.shared.announce import announce
from presk.cli.shared.progress import progress_bar
from presk.diag import PreskError, counted
from presk.diag.text import printable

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
@options.number("--tokens", options.COUNT, "How many to generate.", default=16)
@click.option(
    "--stop",
    "stops",
    metavar="TOKEN",
    multiple=True,
    help="End after this token too: its number, or with a tokenizer its text.",
)
@click.option("--no-stop", is_flag=True, help="Go on past the block's `stop` tokens.")
@options.number(
    "--temperature",
    float,
    "0 always takes the likeliest token.  [default: the function's own]",
    metavar="X",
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
    consts: dict[str, float],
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
    from presk.api import serving

    if (prompt is not None) + (text is not None) + stdio != 1:
        raise PreskError(None, "give one of --prompt, --text and --stdio")
    if stops and no_stop:
        raise PreskError(None, "give --stop or --no-stop, not both")
    if stdio and (as_json or verbose):
        raise PreskError(None, "--stdio has its own output: drop --json and --verbose")
    if verbose and not flags.opt:
        options.note("--verbose has no effect without --opt")
    program = flags.program(file, consts)
    path = str(serving.weights_of(program, weights))
    if not {"device", "backend", "bits"}.intersection(options.given_names()):
        device = serving.device_of(program, threads=flags.threads, plan=flags.plan)
        flags = flags if device == "cpu" else replace(flags, device=device, backend="native")
    flags = _for_size(flags, path)
    stop = [int(word) if _NUMBER.fullmatch(word) else word for word in stops]
    # Text that appears on a terminal is its own progress, and a bar would write over it.
    is_watched = (text is not None or bool(tokenizer_path)) and not as_json and sys.stdout.isatty()
    with progress_bar("Generating") as progress:
        answer = _Answer(settings["tokens"], progress, is_watched, as_json)
        service = serving.service(
            program,
            path,
            tokenizer=text is not None if tokenizer_path is None else tokenizer_path,
            stop=stop if stops or no_stop else None,
            cache=not no_cache,
            progress=None if stdio else answer.advance,
            **settings,
            **flags.keywords,
        )
        flags.point_out_idle(service.options)
        if stdio:
            service.answer(sys.stdin.buffer, lambda x: click.echo(json_line(x, sort_keys=False)))
            return
        server = service.server(prompt or [] if text is None else text)
        announce([server.compiled.pipeline], server.typical_dims, server.tokens, verbose=verbose)
        record = service.run(server, answer.on_token)
    answer.finish(record)


def _for_size(flags: options.BackendFlags, weights: str) -> options.BackendFlags:
    asks_for_backend = "backend" in options.given_names() or flags.bits or flags.device != "cpu"
    if asks_for_backend or os.path.getsize(weights) <= _LARGE_BYTES:
        return flags
    if flags.plan is not None:
        options.note("too large for the exact reference; using --backend native")
        return replace(flags, backend="native")
    realize = flags.realize or "f32"
    options.note(f"too large for the exact reference; using --backend native --realize {realize}")
    return replace(flags, backend="native", realize=realize)


@dataclass
class _Answer:
    """Shows one generation as it arrives."""

    tokens: int
    progress: Callable[[float], None]
    # Whether its text goes to a terminal.
    is_watched: bool
    as_json: bool
    done: int = 0
    # The characters of the text that have been shown.
    shown: int = 0

    def advance(self, fraction: float) -> None:
        if not self.is_watched:
            self.progress((self.done + fraction) / self.tokens)

    def on_token(self, token: int, piece: str | None) -> None:
        self.done += 1
        self.advance(0)
        if piece and not self.as_json:
            self._show(piece)

    def finish(self, record: dict[str, Any]) -> None:
        if self.as_json:
            click.echo(json_line(record))
            return
        self._show(record.get("text", " ".join(map(str, record["generated"])))[self.shown :])
        click.echo()
        options.note(_summary(**record))

    def _show(self, piece: str) -> None:
        self.shown += len(piece)
        safe = re.sub(r"[^\n\t]+", lambda run: printable(run[0]), piece)
        click.echo(safe if self.is_watched else piece, nl=False, color=True)


def _summary(*, window: int | None, greedy: bool, **record: Any) -> str:
    context = "whole context" if window is None else f"context window {window}"
    lengths = counted(record["compilations"], "length")
    kernels = counted(record["compiled_kernels"], "kernel")
    return (
        f"{record['model']} from {record['weights']}, prompt of {len(record['prompt'])} tokens, "
        f"{len(record['generated'])} generated, {'greedy' if greedy else 'sampled'}, {context}; "
        f"compiled in {record['compile_s']:.3f} s ({lengths}, {kernels}), "
        f"computed in {record['compute_s']:.3f} s"
    )
