"""Answers to prompts and to conversations, with weights that are loaded once."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, BinaryIO

from presk.data.listeners import Note
from presk.diag import Code, PreskError, counted
from presk.diag.spelling import option, spelled
from presk.running.call.compiler import Compiler
from presk.running.call.settings import check_keywords
from presk.running.pipeline import Options
from presk.running.serve.batch import Batch, reason_apart
from presk.running.serve.chat import Messages, Template
from presk.running.serve.compiling import generator_of
from presk.running.serve.decoder import Decoder
from presk.running.serve.loop import Server, Text
from presk.running.serve.request import SETTINGS, Request, stop_tokens
from presk.running.serve.session import Session
from presk.running.serve.text import TextStream, Tokenizer, checked_text
from presk.types import TensorType

# Hears each new token, and the text that it adds if there is a tokenizer.
OnToken = Callable[[int, str | None], None]
Record = dict[str, Any]

# The most texts of a list that take a step together, unless the block's `batching` says.
TOGETHER = 32
REPLY_TOKENS = 512
# NumPy's most axes, which also ends the descent into a list that holds itself.
DEEPEST = 64


class Answer:
    """A text that is being generated, as its caller sees it."""

    def __init__(self, text: Text, tokenizer: Tokenizer | None) -> None:
        self.text, self._start = text, text.tokens.tolist()
        # A decoder's first tokens only say what to do, and no word of the answer follows them.
        before = [] if text.server.generator.source else self._start
        self._stream = tokenizer and TextStream(tokenizer, before, text.server.stop)

    def piece(self, token: int) -> str | None:
        """The text that a new token adds, if there is a tokenizer."""
        return self._stream.push(token) if self._stream else None

    def finish(self) -> str:
        """The text that still waits for the end of a character."""
        return self._stream.finish() if self._stream else ""

    def record(self) -> Record:
        server = self.text.server
        record, weights = asdict(server.generation(self.text)), server.request.weights
        record["weights"] = None if isinstance(weights, Mapping) else str(weights)
        if server.generator.source:
            record["start"] = self._start
        if self._stream:
            self.finish()
            record["text"] = self._stream.text
        return record


@dataclass(frozen=True)
class Service:
    """`defaults` has the settings that a request leaves out."""

    compiler: Compiler
    defaults: Request
    options: Options
    tokenizer: Tokenizer | None
    note: Note
    template: Template | None = None
    # The most tokens of a reply.
    reply_tokens: int = REPLY_TOKENS
    # By the window, which weights may be made for.
    _loaded: dict[int | None, Any] = field(default_factory=dict, repr=False)
    # The decoder of the last conversation, whose cache the next turn may continue.
    _idle: list[Decoder] = field(default_factory=list, repr=False)

    def generate(self, prompt: Any, on_token: Any = None, **settings: Any) -> Any:
        """The object of `presk serve --json`. The settings replace the service's own.

        Several prompts give a list of objects, and `on_token` then hears a prompt's number first.
        """
        if self.is_several(prompt):
            return self.run_all(self.servers(prompt, **settings), on_token)
        return self.run(self.server(prompt, **settings), on_token)

    def stream(self, prompt: Any, **settings: Any) -> Iterator[Any]:
        """Each new token as it is made, or with a tokenizer each piece of text."""
        return self.streamed(self.server(prompt, **settings))

    def chat(
        self,
        messages: Messages,
        on_token: OnToken | None = None,
        variables: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Record:
        """As `generate`, of the assistant's reply. The template also sees the `variables`."""
        return self.run(self.chat_server(messages, variables, **settings), on_token)

    def chat_stream(
        self, messages: Messages, variables: Mapping[str, Any] | None = None, **settings: Any
    ) -> Iterator[str]:
        return self.streamed(self.chat_server(messages, variables, **settings))

    def session(self, prompt: Any, **settings: Any) -> Session:
        check_keywords("session", settings, [name for name in SETTINGS if name != "tokens"])
        server = self._server(prompt, settings, tokens=1, shows_logits=True)
        return Session(server, self.loaded(server))

    def answer(self, stream: BinaryIO, send: Callable[[Record], None]) -> None:
        """Answer each JSON line of the stream."""
        from presk.running.serve.protocol import answer_lines

        answer_lines(self, stream, send)

    def server(self, prompt: Any, **settings: Any) -> Server:
        """The request, checked in full. Nothing is compiled or loaded yet."""
        check_keywords("generate", settings, SETTINGS)
        return self._server(prompt, settings)

    def servers(self, prompts: Any, seed: Any = None, **settings: Any) -> list[Server]:
        seeds = list(seed) if _depth(seed) else [seed] * len(prompts)
        if len(seeds) != len(prompts):
            message = (
                f"there are {counted(len(prompts), 'prompt')} and {counted(len(seeds), 'seed')}"
            )
            raise PreskError(None, message, help="give one seed for all, or one for each")
        servers = []
        for number, (prompt, own) in enumerate(zip(prompts, seeds, strict=True)):
            try:
                servers.append(self.server(prompt, seed=own, **settings))
            except PreskError as error:
                raise _of_prompt(number, error) from None
        return servers

    def chat_server(
        self, messages: Messages, variables: Mapping[str, Any] | None = None, **settings: Any
    ) -> Server:
        check_keywords("chat", settings, SETTINGS)
        if self.template is None or self.tokenizer is None:
            needed = spelled(shell="--chat", python="`chat=True`")
            raise PreskError(Code.E7001, f"a request with `messages` needs {needed}")
        text = checked_text(self.template.prompt(messages, variables), "a message")
        tokens = self.tokenizer.encode(text, add_specials=False)
        return self._server(tokens, settings, tokens=self.reply_tokens, is_reply=True)

    def _server(self, prompt: Any, settings: Mapping[str, Any], **own: Any) -> Server:
        if isinstance(prompt, str):
            if self.tokenizer is None:
                raise PreskError(Code.E7001, f"a request with `text` needs {option('tokenizer')}")
            prompt = self.tokenizer.encode(checked_text(prompt, "the text"))
        stated = own | {name: value for name, value in settings.items() if value is not None}
        if "stop" in stated:
            stated["stop"] = stop_tokens(stated["stop"])
        request = replace(self.defaults, prompt=prompt, **stated)
        return Server(self.compiler, request, self.options, self.note)

    def is_several(self, prompt: Any) -> bool:
        source = generator_of(self.compiler, self.defaults.entry).source
        rank = len(source.type.axes) if source and isinstance(source.type, TensorType) else 2
        return _depth(prompt) == rank and len(prompt) > 0

    def loaded(self, server: Server) -> Any:
        if server.window not in self._loaded:
            self._loaded[server.window] = server.load()
        return self._loaded[server.window]

    def run(self, server: Server, on_token: OnToken | None = None) -> Record:
        answer, tokens = self._begin(server)
        for token in tokens:
            piece = answer.piece(token)
            if on_token:
                on_token(token, piece)
        return answer.record()

    def run_all(
        self,
        servers: Sequence[Server],
        on_token: Callable[[int, int, str | None], None] | None = None,
    ) -> list[Record]:
        """Each has the tokens that it has alone."""
        block, first = self.compiler.checked.serving, servers[0]
        size = min(len(servers), block.batching.size if block and block.batching else TOGETHER)
        hear = on_token or (lambda *_: None)
        batch = Batch(self.loaded(first), size, max(server.length for server in servers))
        if size == 1 or not batch.takes(first):
            if size > 1 and (reason := reason_apart(first)):
                self.note(f"the prompts are answered one at a time: {reason}")
            return [self.run(x, partial(hear, number)) for number, x in enumerate(servers)]
        waiting, records = deque(enumerate(servers)), {}
        answers: dict[Text, tuple[int, Answer]] = {}
        while waiting or batch.texts:
            while waiting and len(batch.texts) < size:
                number, server = waiting.popleft()
                text = batch.add(server)
                answers[text] = number, Answer(text, self.tokenizer)
            for text, outcome in batch.advance():
                number, answer = answers[text]
                if isinstance(outcome, PreskError):
                    raise _of_prompt(number, outcome)
                hear(number, outcome, answer.piece(outcome))
                if text.has_ended:
                    records[number] = answer.record()
        return [records[number] for number in range(len(servers))]

    def _begin(self, server: Server) -> tuple[Answer, Iterator[int]]:
        request = server.request
        is_kept = request.is_reply and request.beams == 1
        decoder = self._idle.pop() if is_kept and self._idle else None
        if not (decoder and server.suits(decoder)):
            capacity = min(2 * server.length, server.longest) if is_kept else None
            decoder = server.decoder(self.loaded(server), request.beams, capacity)
        text = server.begin(decoder)

        def tokens() -> Iterator[int]:
            yield from server.stream(decoder, text)
            self._idle[:] = [decoder] if is_kept else self._idle

        return Answer(text, self.tokenizer), tokens()

    def streamed(self, server: Server) -> Iterator[Any]:
        answer, tokens = self._begin(server)
        if self.tokenizer is None:
            yield from tokens
            return
        yield from filter(None, map(answer.piece, tokens))
        if rest := answer.finish():
            yield rest


def _depth(value: Any) -> int:
    """The axes of an array, or of lists by their first items. A text has one."""
    depth = 0
    while isinstance(value, list | tuple | range) and len(value) and depth < DEEPEST:
        value, depth = value[0], depth + 1
    return depth + (1 if isinstance(value, str | list | tuple) else getattr(value, "ndim", 0))


def _of_prompt(number: int, error: PreskError) -> PreskError:
    first = error.found[0]
    return PreskError.of([replace(first, message=f"prompt {number}: {first.message}")])
