"""Requests and responses as JSON lines, for a caller that should not reload the weights."""

from __future__ import annotations

import codecs
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, BinaryIO

from msgspec import Struct

from presk.data.json_input import MAX_JSON_BYTES, parse_json, validate
from presk.data.listeners import Note
from presk.diag import Code, PreskError
from presk.diag.spelling import option
from presk.diag.text import decode
from presk.running.call.compiler import Compiler
from presk.running.call.settings import check_keywords
from presk.running.pipeline import Options
from presk.running.serve.loop import Request, Server, longest_server, stop_tokens
from presk.running.serve.text import TextStream, Tokenizer, checked_text

Send = Callable[[dict[str, Any]], None]
# Hears each new token, and the text that it adds if there is a tokenizer.
OnToken = Callable[[int, str | None], None]

_SETTINGS = ("tokens", "temperature", "seed", "stop")


class _Line(Struct, forbid_unknown_fields=True):
    id: str | int | None = None
    prompt: list[int] | None = None
    text: str | None = None
    tokens: int | None = None
    temperature: float | None = None
    seed: int | None = None
    stop: list[int] | None = None


@dataclass(frozen=True)
class Service:
    """`defaults` has the settings that a request leaves out."""

    compiler: Compiler
    defaults: Request
    options: Options
    tokenizer: Tokenizer | None
    note: Note

    def generate(
        self, prompt: str | Sequence[int], on_token: OnToken | None = None, **settings: Any
    ) -> dict[str, Any]:
        """The object of `presk serve --json`. The settings replace the service's own."""
        return self.run(self.server(prompt, **settings), on_token)

    def server(self, prompt: str | Sequence[int], **settings: Any) -> Server:
        """The request, checked in full. Nothing is compiled or loaded yet."""
        check_keywords("generate", settings, _SETTINGS)
        if isinstance(prompt, str):
            if self.tokenizer is None:
                raise PreskError(Code.E7001, f"a request with `text` needs {option('tokenizer')}")
            prompt = self.tokenizer.encode(checked_text(prompt, "the text"))
        stated = {name: value for name, value in settings.items() if value is not None}
        if "stop" in stated:
            stated["stop"] = stop_tokens(stated["stop"])
        request = replace(self.defaults, prompt=prompt, **stated)
        return Server(self.compiler, request, self.options, self.note)

    def run(
        self, server: Server, on_token: OnToken | None = None, loaded: Any = None
    ) -> dict[str, Any]:
        stream = self.tokenizer and TextStream(self.tokenizer, server.prompt, server.stop)

        def hear(token: int) -> None:
            piece = stream.push(token) if stream else None
            if on_token:
                on_token(token, piece)

        record = asdict(server.run(hear, loaded))
        weights = self.defaults.weights
        record["weights"] = None if isinstance(weights, Mapping) else str(weights)
        if stream:
            stream.finish()
            record["text"] = stream.text
        return record

    def answer(self, stream: BinaryIO, send: Send) -> None:
        """Answer each JSON line of the stream, with weights that are loaded once."""
        first = longest_server(self.compiler, self.defaults, self.options, self.note, length=1)
        weights = first.load()
        send(
            {"ready": True, "model": first.model, "vocab": first.vocabulary, "window": first.window}
        )
        for data in _lines(stream):
            name = None
            try:
                line = _parse(data)
                name = line.id
                send({"id": name, "result": self._generate(line, weights, send)})
            except PreskError as error:
                fault = {"code": error.code or Code.E7001, "message": error.found[0].message}
                send({"id": name, "error": fault})

    def _generate(self, line: _Line, weights: Any, send: Send) -> dict[str, Any]:
        def on_token(token: int, piece: str | None) -> None:
            send({"id": line.id, "token": token} | ({} if piece is None else {"text": piece}))

        prompt = line.prompt or [] if line.text is None else line.text
        server = self.server(prompt, **{name: getattr(line, name) for name in _SETTINGS})
        return self.run(server, on_token, weights)


def _lines(stream: BinaryIO) -> Iterator[bytes]:
    """The lines that are not blank, in UTF-8. Of one that is too long, only the start is kept."""
    buffered = stream if isinstance(stream, io.BufferedReader) else io.BufferedReader(stream)  # type: ignore[type-var]
    is_wide = buffered.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Latin-1 passes bytes through, so that a line which is not UTF-8 spoils no other.
    source, target = ("utf-16", "utf-8") if is_wide else ("latin-1", "latin-1")
    with io.TextIOWrapper(buffered, source, errors="replace") as text:
        while line := text.readline(MAX_JSON_BYTES + 1):
            rest = line
            while len(line) > MAX_JSON_BYTES and rest and not rest.endswith("\n"):
                rest = text.readline(io.DEFAULT_BUFFER_SIZE)
            data = line.removesuffix("\n").encode(target)
            if len(data) > MAX_JSON_BYTES or data.decode("utf-8-sig", "replace").strip():
                yield data


def _parse(data: bytes) -> _Line:
    what = "the request"
    if len(data) > MAX_JSON_BYTES:
        raise PreskError(Code.E7001, f"{what} is longer than the limit of {MAX_JSON_BYTES:,} bytes")
    text = decode(data, what, code=Code.E7001)
    line = validate(parse_json(text, what, Code.E7001), _Line, what, Code.E7001)
    if (line.prompt is None) == (line.text is None):
        raise PreskError(Code.E7001, f"{what} needs either `prompt` or `text`")
    return line
