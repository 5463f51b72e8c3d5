"""Requests and responses as JSON lines, for a caller that should not reload the weights."""

from __future__ import annotations

import codecs
import io
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, BinaryIO

from msgspec import Struct

from presk.data.json_input import MAX_JSON_BYTES, parse_json, validate
from presk.data.listeners import Note
from presk.diag import Code, PreskError
from presk.diag.text import decode
from presk.running.call.compiler import Compiler
from presk.running.pipeline import Options
from presk.running.serve.loop import Generation, Request, Server, longest_server
from presk.running.serve.text import TextStream, Tokenizer, checked_text

Send = Callable[[dict[str, Any]], None]


class _Line(Struct, forbid_unknown_fields=True):
    id: str | int | None = None
    prompt: list[int] | None = None
    text: str | None = None
    tokens: int | None = None
    temperature: float | None = None
    seed: int | None = None
    stop: list[int] | None = None


def result_record(generation: Generation, request: Request, text: str | None) -> dict[str, Any]:
    """The object of `--json`."""
    record = asdict(generation) | {"weights": str(request.weights)}
    return record if text is None else record | {"text": text}


@dataclass(frozen=True)
class Service:
    """`defaults` has the settings that a request leaves out."""

    compiler: Compiler
    defaults: Request
    options: Options
    tokenizer: Tokenizer | None
    note: Note

    def answer(self, stream: BinaryIO, send: Send) -> None:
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
        given = {key: getattr(line, key) for key in ("tokens", "temperature", "seed", "stop")}
        stated = {key: value for key, value in given.items() if value is not None}
        request = replace(self.defaults, prompt=self._prompt(line), **stated)
        server = Server(self.compiler, request, self.options, self.note)
        stream = self.tokenizer and TextStream(self.tokenizer, request.prompt, server.stop)

        def on_token(token: int) -> None:
            send({"id": line.id, "token": token} | ({"text": stream.push(token)} if stream else {}))

        generation = server.run(on_token, weights)
        if stream:
            stream.finish()
        return result_record(generation, request, stream.text if stream else None)

    def _prompt(self, line: _Line) -> list[int]:
        if line.text is None:
            assert line.prompt is not None
            return line.prompt
        if self.tokenizer is None:
            raise PreskError(Code.E7001, "a request with `text` needs --tokenizer")
        return self.tokenizer.encode(checked_text(line.text, "`text`"))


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
