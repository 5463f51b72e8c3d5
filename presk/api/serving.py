"""Generating as `presk serve` does: from text or tokens, with the block's weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from presk.api.options import KEYWORDS, Dims, compiler_options, require_file
from presk.api.program import Program, checked_of
from presk.data.files import StrPath
from presk.data.listeners import Progress
from presk.diag import PreskError
from presk.diag.spelling import option, spelled
from presk.diag.text import brief
from presk.diag.warning import warn
from presk.running.call.compiler import Compiler
from presk.running.call.numbers import natural
from presk.running.call.options import with_target
from presk.running.call.settings import check_keywords, path_of
from presk.running.call.weights import Weights
from presk.running.serve.loop import Request
from presk.running.serve.protocol import Service as Service
from presk.running.serve.text import Tokenizer, checked_text, read_tokenizer


def service(
    program: Program,
    params: Weights | None = None,
    *,
    tokenizer: StrPath | bool = False,
    tokens: int = 16,
    temperature: float | None = None,
    seed: int = 0,
    stop: Sequence[int | str] | None = None,
    entry: str | None = None,
    dims: Dims = None,
    cache: bool = True,
    progress: Progress | None = None,
    **options: Any,
) -> Service:
    """What answers prompts. The settings and the options are those of `Program.generate`.

    `tokenizer` is a tokenizer.json or a character vocabulary, or `True` for the tokenizer.json
    beside the program. With one, a prompt and the tokens in `stop` may be text.
    `progress` hears which fraction of each call of the reference is done.
    """
    check_keywords("service", options, KEYWORDS)
    weights, reader = weights_of(program, params), _tokenizer(program, tokenizer)
    if not isinstance(stop, list | tuple | None):
        raise PreskError(None, f"`stop` is a list of tokens, not {brief(stop)}")
    defaults = Request(
        weights=weights,
        prompt=None,
        tokens=tokens,
        temperature=temperature,
        seed=seed,
        entry=entry,
        dims=dims,
        stop=None if stop is None else [_stop_token(token, reader) for token in stop],
        cache=cache,
    )
    compiler = program.compiler if progress is None else Compiler(program.checked, progress)
    resolved = compiler_options(options | {"device": device_of(program, **options)}, dims)
    return Service(compiler, defaults, resolved, reader, warn)


def device_of(program: Program, **options: Any) -> Any:
    """The device that the options name, or else the one that the block's `target` chooses."""
    block = checked_of(program).serving
    return with_target(block.targets if block else (), options).get("device", "cpu")


def weights_of(program: Program, params: Weights | None = None) -> Weights:
    """Those that are given, or else the file that the `inference serve` names."""
    checked = checked_of(program)
    if checked.serving is None:
        raise PreskError(None, f"{checked.source.name} has no `inference serve` block")
    weights = checked.serving.weights if params is None else params
    if weights is None:
        raise PreskError(None, f"no weights: give {option('params')}, or `weights` in the block")
    if not isinstance(weights, Mapping):
        require_file(path_of(weights, option("params")), "no weights")
    return weights


def _tokenizer(program: Program, tokenizer: StrPath | bool) -> Tokenizer | None:
    if tokenizer is False:
        return None
    if tokenizer is True:
        path = str(Path(program.checked.base) / "tokenizer.json")
        require_file(path, spelled(shell="--text needs --tokenizer", python="no tokenizer"))
    else:
        require_file(path := path_of(tokenizer, option("tokenizer")), "no tokenizer")
    return read_tokenizer(path)


def _stop_token(word: int | str, tokenizer: Tokenizer | None) -> int:
    if not isinstance(word, str):
        return natural(word, f"a token of {option('stop')}", most=10**30)
    subject = f"{option('stop')} {word!r}"
    if tokenizer is None:
        message = f"{subject} is no token's number, and there is no {option('tokenizer')}"
        raise PreskError(None, message)
    if (token := tokenizer.token(checked_text(word, option("stop")))) is None:
        raise PreskError(None, f"{subject} is not one token of the tokenizer")
    return token
