"""A program's methods that generate: each is one request to a service of its own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from presk.api.options import KEYWORDS
from presk.api.program import Program
from presk.api.serving import Service, Session, service
from presk.data.files import StrPath
from presk.diag import Code, PreskError
from presk.diag.warning import warn
from presk.running.call.settings import check_keywords
from presk.running.call.weights import Weights
from presk.running.serve.chat import Messages
from presk.running.serve.loop import Server
from presk.running.serve.request import SETTINGS

Keywords = Mapping[str, Any]


def generate(program: Program, params: Weights, prompt: Any, keywords: Keywords) -> list[Any]:
    own, settings = _service("generate", program, params, keywords)
    if own.is_several(_not_text(prompt)):
        servers = own.servers(list(map(_not_text, prompt)), **settings)
        _warn_of(program, servers[0])
        return [record["generated"] for record in own.run_all(servers)]
    _warn_of(program, server := own.server(prompt, **settings))
    return list(own.run(server)["generated"])


def stream(program: Program, params: Weights, prompt: Any, keywords: Keywords) -> Iterator[int]:
    own, settings = _service("stream", program, params, keywords)
    _warn_of(program, server := own.server(_not_text(prompt), **settings))
    return own.streamed(server)


def session(program: Program, params: Weights, prompt: Any, keywords: Keywords) -> Session:
    own, settings = _service("session", program, params, keywords)
    made = own.session(_not_text(prompt), **settings)
    _warn_of(program, made.server)
    return made


def chat(
    program: Program,
    params: Weights,
    messages: Messages,
    tokenizer: StrPath | None,
    variables: Keywords | None,
    keywords: Keywords,
) -> Iterator[str]:
    reading = {"tokenizer": True if tokenizer is None else tokenizer, "chat": True}
    own, settings = _service("chat", program, params, keywords, **reading)
    _warn_of(program, server := own.chat_server(messages, variables, **settings))
    return own.streamed(server)


def _service(
    method: str, program: Program, params: Weights, keywords: Keywords, **reading: Any
) -> tuple[Service, dict[str, Any]]:
    """The service, and the keywords that are a request's."""
    check_keywords(method, keywords, (*SETTINGS, "entry", "dims", "cache", *KEYWORDS))
    settings = {name: x for name, x in keywords.items() if name in SETTINGS}
    others = {name: x for name, x in keywords.items() if name not in SETTINGS}
    return service(program, params, **others, **reading), settings


def _not_text(prompt: Any) -> Any:
    if isinstance(prompt, str):
        advice = "encode it first, as in `tokenizer.encode(text).ids`"
        raise PreskError(Code.E7001, "a prompt is a list of tokens, and not text", help=advice)
    return prompt


def _warn_of(program: Program, server: Server) -> None:
    warn(*program.idle_settings(program.checked.serving), *server.compiled.pipeline.warnings)
