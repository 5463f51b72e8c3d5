"""`presk serve`: the tokens or the text that follow a prompt."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import click

from presk.api.reports.figures import json_line
from presk.cli.shared import options
from presk.cli.shared.announce import announce
from presk.cli.shared.progress import progress_bar
from presk.diag import PreskError, counted
from presk.diag.text import printable

if TYPE_CHECKING:
    from presk.api.serving import Server, Service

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
@click.option("--input", "input_path", metavar="FILE", help="An encoder's prompt, as a .npy file.")
@click.option(
    "--chat",
    is_flag=True,
    help="Reply, through the model's chat template, to --text or else to each line that is read.",
)
@click.option("--system", metavar="TEXT", help="The system's message of a --chat.")
@click.option("--stdio", is_flag=True, help="Answer JSON lines on standard input instead.")
@click.option(
    "--tokenizer",
    "tokenizer_path",
    metavar="FILE",
    help="A tokenizer.json or a character vocabulary, which also makes the output text.  "
    "[default: with --text, the tokenizer.json beside the program]",
)
@options.number("--tokens", options.COUNT, "How many to generate; for --chat, 512.", default=16)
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
@options.number("--top-k", options.POSITIVE, "Draw from so many of the likeliest tokens.")
@options.number("--top-p", float, "Draw from the likeliest that have this probability.", "X")
@options.number("--repetition-penalty", float, "Above 1, avoid the tokens so far.", "X")
@options.number("--beams", options.POSITIVE, "Search so many texts at once, and draw nothing.")
@options.number("--length-penalty", float, "Favour longer beams by this power.  [default: 1]", "X")
@click.option(
    "--start",
    metavar='"T1 T2 …"',
    callback=_tokens,
    help="The first tokens of a decoder that follows an encoder.  [default: the block's]",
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
    input_path: str | None,
    chat: bool,
    system: str | None,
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
    Without --backend, weights of over 16 MB are served natively, in f32. Compressed ones count as
    their reals, and run with int8 activations. The first example reads the weights of
    `presk train --help`'s, and the others a folder from `presk pull`, which may stand for its
    serve.psk.

    \b
      presk serve serve_gpt.psk --prompt "5 17 42" --tokens 32 --temperature 0.8 \\
          --backend native --realize f32
      presk serve smol/serve.psk --text "The capital of France is" --realize int8
      presk serve smol/serve.psk --chat --top-p 0.9
    """
    from presk.api import serving

    ways = sum(x is not None for x in (prompt, text, input_path)) + stdio
    if ways > 1 or not (ways or chat):
        raise PreskError(None, "give one of --prompt, --text, --input and --stdio")
    if chat and (prompt is not None or input_path is not None):
        raise PreskError(None, "--chat takes text: give --text, --stdio or neither")
    if system is not None and (stdio or not chat):
        raise PreskError(None, "--system needs --chat, and on --stdio belongs in `messages`")
    if stops and no_stop:
        raise PreskError(None, "give --stop or --no-stop, not both")
    if stdio and (as_json or verbose):
        raise PreskError(None, "--stdio has its own output: drop --json and --verbose")
    if verbose and not flags.opt:
        options.note("--verbose has no effect without --opt")
    program = flags.program(serving.served_file(file), consts)
    path = str(serving.weights_of(program, weights))
    if not {"device", "backend", "bits"}.intersection(options.given_names()):
        device = serving.device_of(program, threads=flags.threads, plan=flags.plan)
        flags = flags if device == "cpu" else replace(flags, device=device, backend="native")
    flags = _for_size(flags, path)
    stop = [int(word) if _NUMBER.fullmatch(word) else word for word in stops]
    if chat and "tokens" not in options.given_names():
        del settings["tokens"]
    tokenizer = tokenizer_path or chat or text is not None
    # An encoder's input is no text, but its decoder's output may be.
    tokenizer = tokenizer or (input_path is not None and serving.has_tokenizer(program))
    # Text that appears on a terminal is its own progress, and a bar would write over it.
    answer = _Answer(bool(tokenizer) and not as_json and sys.stdout.isatty(), as_json)
    service = serving.service(
        program,
        path,
        tokenizer=tokenizer if tokenizer_path is None else tokenizer_path,
        chat=chat,
        stop=stop if stops or no_stop else None,
        cache=not no_cache,
        progress=None if stdio else answer.advance,
        **settings,
        **flags.keywords,
    )
    flags.point_out_idle(service.options)
    if stdio:
        # A thread that still waits in a buffer of Python's own would keep Python from ending.
        stream = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
        service.answer(stream, lambda x: click.echo(json_line(x, sort_keys=False)))
    elif chat:
        messages = [] if system is None else [{"role": "system", "content": system}]
        for line in _typed_lines() if text is None else [text]:
            messages.append({"role": "user", "content": line})
            record = answer.to(service, service.chat_server(messages), verbose=verbose)
            messages.append({"role": "assistant", "content": record["text"]})
            answer.finish(record, summary=text is not None)
    else:
        given = serving.read_prompt(input_path) if input_path is not None else prompt
        server = service.server(given if text is None else text)
        answer.finish(answer.to(service, server, verbose=verbose), summary=True)


def _typed_lines() -> Iterator[str]:
    """Those that are not blank, until the input ends."""
    while True:
        if sys.stdin.isatty():
            click.echo("> ", nl=False, err=True)
        if not (data := sys.stdin.buffer.readline()):
            return
        if line := data.decode("utf-8-sig", "surrogateescape").strip():
            yield line


def _for_size(flags: options.BackendFlags, weights: str) -> options.BackendFlags:
    from presk.api.serving import expanded_bytes, fastest_realization

    asks_for_backend = "backend" in options.given_names() or flags.bits or flags.device != "cpu"
    if asks_for_backend or expanded_bytes(weights) <= _LARGE_BYTES:
        return flags
    if flags.plan is not None:
        options.note("too large for the exact reference; using --backend native")
        return replace(flags, backend="native")
    realize = flags.realize or fastest_realization(weights)
    options.note(f"too large for the exact reference; using --backend native --realize {realize}")
    return replace(flags, backend="native", realize=realize)


@dataclass
class _Answer:
    """Shows each generation as it arrives."""

    # Whether its text goes to a terminal.
    is_watched: bool
    as_json: bool
    progress: Callable[[float], None] = lambda _: None
    tokens: int = 1
    done: int = 0
    # The characters of the text that have been shown.
    shown: int = 0

    def to(self, service: Service, server: Server, *, verbose: bool) -> dict[str, Any]:
        self.tokens, self.done, self.shown = server.tokens, 0, 0
        with progress_bar("Generating") as self.progress:
            dims = server.typical_dims
            announce([server.compiled.pipeline], dims, server.tokens, verbose=verbose)
            return service.run(server, self.on_token)

    def advance(self, fraction: float) -> None:
        if not self.is_watched:
            self.progress((self.done + fraction) / self.tokens)

    def on_token(self, token: int, piece: str | None) -> None:
        self.done += 1
        self.advance(0)
        if piece and not self.as_json:
            self._show(piece)

    def finish(self, record: dict[str, Any], *, summary: bool) -> None:
        if self.as_json:
            click.echo(json_line(record))
            return
        self._show(record.get("text", " ".join(map(str, record["generated"])))[self.shown :])
        click.echo()
        if summary:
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
