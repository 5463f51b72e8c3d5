"""Requests and responses as JSON lines, for a caller that should not reload the weights."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

from msgspec import Struct

from presk.call.compiler import Compiler
from presk.compile import Options
from presk.data.json_input import parse_json, validate
from presk.data.listeners import Note
from presk.diag import Code, PreskError
from presk.diag.text import decode
from presk.serve.loop import Generation, Request, Server, longest_server
from presk.serve.text import TextStream, Tokenizer, checked_text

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

    def answer(self, lines: Iterable[bytes], send: Send) -> None:
        first = longest_server(self.compiler, self.defaults, self.options, self.note, length=1)
        weights = first.load()
        send(
            {"ready": True, "model": first.model, "vocab": first.vocabulary, "window": first.window}
        )
        for data in filter(bytes.strip, lines):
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
        stream = self.tokenizer and TextStream(self.tokenizer, request.prompt, request.stop)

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


def _parse(data: bytes) -> _Line:
    what = "the request"
    line = validate(parse_json(decode(data, what), what, Code.E7001), _Line, what, Code.E7001)
    if (line.prompt is None) == (line.text is None):
        raise PreskError(Code.E7001, f"{what} needs either `prompt` or `text`")
    return line
