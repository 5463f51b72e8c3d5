"""Requests and responses as JSON lines, for a caller that should not reload the weights."""

from __future__ import annotations

import codecs
import io
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from time import monotonic
from typing import Any, BinaryIO

from msgspec import Struct

from presk.data.json_input import MAX_JSON_BYTES, parse_json, validate
from presk.diag import Code, PreskError
from presk.diag.spelling import as_keys
from presk.diag.text import decode
from presk.language.front.blocks import Batching
from presk.running.serve.batch import Batch, reason_apart
from presk.running.serve.loop import Server, Text, longest_server
from presk.running.serve.request import SETTINGS
from presk.running.serve.service import Answer, Record, Service

Send = Callable[[Record], None]
Name = str | int | None


class _Line(Struct, forbid_unknown_fields=True):
    id: Name = None
    prompt: list[int] | None = None
    text: str | None = None
    messages: list[dict[str, Any]] | None = None
    tokens: int | None = None
    temperature: float | None = None
    seed: int | None = None
    stop: list[int] | None = None
    start: list[int] | None = None
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float | None = None
    beams: int | None = None
    length_penalty: float | None = None


def answer_lines(service: Service, stream: BinaryIO, send: Send) -> None:
    compiler, note = service.compiler, service.note
    first = longest_server(compiler, service.defaults, service.options, note, length=1)
    weights, block = service.loaded(first), compiler.checked.serving
    batching = block and block.batching
    if batching and (reason := reason_apart(first)):
        note(f"despite `batching`, requests are answered one at a time: {reason}")
        batching = None
    send({"ready": True, "model": first.model, "vocab": first.vocabulary, "window": first.window})
    desk = _Desk(service, send, Batch(weights, batching.size) if batching else None)
    if batching:
        desk.answer_together(_Arrivals(_lines(stream), batching.size), batching)
    else:
        for data in _lines(stream):
            desk.admit(data)


class _Arrivals:
    """The lines that a thread reads, while the texts take their steps."""

    def __init__(self, lines: Iterator[bytes], ahead: int) -> None:
        self._waiting: queue.Queue[bytes | Exception | None] = queue.Queue(ahead)
        self.has_ended = False
        threading.Thread(target=self._read, args=(lines,), daemon=True).start()

    def _read(self, lines: Iterator[bytes]) -> None:
        try:
            for data in lines:
                self._waiting.put(data)
        except Exception as error:  # The thread that takes it raises it.
            self._waiting.put(error)
        self._waiting.put(None)

    def take(self, deadline: float | None) -> bytes | None:
        """The next line, unless there is none by then."""
        left = deadline and min(max(deadline - monotonic(), 0), threading.TIMEOUT_MAX)
        try:
            data = None if self.has_ended else self._waiting.get(timeout=left)
        except queue.Empty:
            return None
        if isinstance(data, Exception):
            raise data
        self.has_ended = data is None
        return data


class _Desk:
    def __init__(self, service: Service, send: Send, batch: Batch | None) -> None:
        self._service, self._send, self._batch = service, send, batch
        self._open: dict[Text, tuple[Name, Answer]] = {}

    def answer_together(self, arrivals: _Arrivals, batching: Batching) -> None:
        batch = self._batch
        assert batch is not None

        def fill(deadline: float | None) -> None:
            while len(batch.texts) < batch.size and (data := arrivals.take(deadline)):
                self.admit(data)

        while data := arrivals.take(None):
            self.admit(data)
            if batch.texts:
                fill(None if batching.timeout is None else monotonic() + batching.timeout)
            while batch.texts:
                for text, outcome in batch.advance():
                    self._report(text, outcome)
                if batching.timeout is not None:
                    fill(monotonic())

    def admit(self, data: bytes) -> None:
        """A request that cannot join the batch is answered now."""
        with self._refusing(None):
            line = _parse(data)
            with self._refusing(line.id):
                server = self._server(line)
                if self._batch and self._batch.takes(server):
                    text = self._batch.add(server)
                    self._open[text] = line.id, Answer(text, self._service.tokenizer)
                    return
                result = self._service.run(server, partial(self._send_token, line.id))
                self._send({"id": line.id, "result": result})

    def _server(self, line: _Line) -> Server:
        settings = {name: getattr(line, name) for name in SETTINGS}
        with as_keys(name for name, value in settings.items() if value is not None):
            if line.messages is not None:
                return self._service.chat_server(line.messages, **settings)
            return self._service.server(line.prompt if line.text is None else line.text, **settings)

    def _report(self, text: Text, outcome: int | PreskError) -> None:
        name, answer = self._open.pop(text)
        with self._refusing(name):
            if isinstance(outcome, PreskError):
                raise outcome
            self._send_token(name, outcome, answer.piece(outcome))
            if text.has_ended:
                self._send({"id": name, "result": answer.record()})
            else:
                self._open[text] = name, answer
        text.is_dropped = text not in self._open

    def _send_token(self, name: Name, token: int, piece: str | None) -> None:
        self._send({"id": name, "token": token} | ({} if piece is None else {"text": piece}))

    @contextmanager
    def _refusing(self, name: Name) -> Iterator[None]:
        try:
            yield
        except PreskError as error:
            fault = {"code": error.code or Code.E7001, "message": error.found[0].message}
            self._send({"id": name, "error": fault})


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
    if [line.prompt, line.text, line.messages].count(None) != 2:
        raise PreskError(Code.E7001, f"{what} needs either `prompt`, `text` or `messages`")
    return line
