"""Generating as `presk serve` does: from text or tokens, with the block's weights."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from presk.api.options import KEYWORDS, Dims, compiler_options, require_file
from presk.api.program import Program, checked_of
from presk.data.files import StrPath
from presk.data.listeners import Progress
from presk.data.sources.npy import npy_tensor
from presk.data.weights import compressed_leaves
from presk.diag import Code, PreskError
from presk.diag.spelling import option, spelled
from presk.diag.text import brief
from presk.diag.warning import warn
from presk.lowering.realize.file import INT8_ACTIVATIONS
from presk.running.call.compiler import Compiler
from presk.running.call.compressed import compressions, with_compressed
from presk.running.call.numbers import natural
from presk.running.call.options import with_target
from presk.running.call.settings import check_keywords, path_of, switch
from presk.running.call.weights import Weights
from presk.running.serve.chat import SETTINGS_FILE, TEMPLATE_FILE, Template, read_template
from presk.running.serve.loop import Server as Server
from presk.running.serve.request import SETTINGS, Request
from presk.running.serve.service import REPLY_TOKENS
from presk.running.serve.service import Service as Service
from presk.running.serve.session import Session as Session
from presk.running.serve.text import TOKENIZER_FILE, Tokenizer, checked_text, read_tokenizer


def service(
    program: Program,
    params: Weights | None = None,
    *,
    tokenizer: StrPath | bool = False,
    chat: bool = False,
    entry: str | None = None,
    dims: Dims = None,
    cache: bool = True,
    progress: Progress | None = None,
    **keywords: Any,
) -> Service:
    """What answers prompts. The keywords are the settings and options of `Program.generate`.

    `tokenizer` is a tokenizer.json or a character vocabulary, or `True` for the model's own. With
    one, a prompt and the tokens in `stop` may be text. `chat` also reads the chat template that
    lies beside it. `progress` hears which fraction of each call of the reference is done.
    """
    check_keywords("service", keywords, (*SETTINGS, *KEYWORDS))
    settings = {name: x for name in SETTINGS if (x := keywords.pop(name, None)) is not None}
    checked, chat = checked_of(program), switch(chat, "`chat`")
    weights = weights_of(program) if params is None else params
    path = _tokenizer_path(
        program, chat if tokenizer is False else tokenizer, "--chat" if chat else "--text"
    )
    reader = read_tokenizer(path) if path else None
    if not isinstance(stop := settings.get("stop", ()), list | tuple):
        raise PreskError(None, f"`stop` is a list of tokens, not {brief(stop)}")
    if "stop" in settings:
        settings["stop"] = [_stop_token(token, reader) for token in stop]
    request = Request(weights=weights, prompt=None, entry=entry, dims=dims, cache=cache, **settings)
    compiler = program.compiler if progress is None else Compiler(checked, progress)
    resolved = compiler_options(keywords | {"device": device_of(program, **keywords)}, dims)
    resolved = with_compressed(resolved, weights)
    template = _template(Path(path).parent) if path and chat else None
    reply_tokens = settings.get("tokens", REPLY_TOKENS)
    return Service(compiler, request, resolved, reader, warn, template, reply_tokens)


def _template(folder: Path) -> Template:
    if template := read_template(folder):
        return template
    where = f"neither a {TEMPLATE_FILE} nor a `chat_template` in {SETTINGS_FILE}"
    advice = "only models that are tuned to follow instructions have one"
    raise PreskError(Code.E7001, f"no chat template: {folder} has {where}", help=advice)


def device_of(program: Program, **options: Any) -> Any:
    """The device that the options name, or else the one that the block's `target` chooses."""
    block = checked_of(program).serving
    return with_target(block.targets if block else (), options).get("device", "cpu")


def served_file(path: str) -> str:
    """The folder of a pulled or a compressed model stands for its serve.psk."""
    if not os.path.isdir(path):
        return path
    from presk.interop.published.model import SERVING

    return os.path.join(path, SERVING)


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


def fastest_realization(weights: Weights) -> str:
    """Of those that keep the weights as they are, on a CPU."""
    return INT8_ACTIVATIONS if compressions(weights) else "f32"


def expanded_bytes(weights: StrPath) -> int:
    """The size of the file, were its compressed leaves stored as the reals that they denote."""
    leaves = compressed_leaves(weights).values() if compressions(weights) else ()
    return os.path.getsize(weights) + sum(x.size * x.dtype.itemsize - x.nbytes for x in leaves)


def has_tokenizer(program: Program) -> bool:
    return (program.folder / TOKENIZER_FILE).is_file()


def read_prompt(path: StrPath) -> Any:
    """An encoder's input from a .npy file, which may hold a batch of one."""
    array = npy_tensor(path_of(path, option("input"))).load()
    return array[0] if array.ndim > 1 and len(array) == 1 else array


def _tokenizer_path(program: Program, tokenizer: StrPath | bool, flag: str) -> str | None:
    if tokenizer is False:
        return None
    if tokenizer is True:
        path = str(program.folder / TOKENIZER_FILE)
        require_file(path, spelled(shell=f"{flag} needs --tokenizer", python="no tokenizer"))
    else:
        require_file(path := path_of(tokenizer, option("tokenizer")), "no tokenizer")
    return path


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
