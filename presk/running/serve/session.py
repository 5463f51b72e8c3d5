"""A text that its caller continues a token at a time, and may fork."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from presk.data.keys import seed_key
from presk.diag import Code, PreskError
from presk.diag.spelling import option
from presk.running.call.arrays import Array
from presk.running.call.caller import check_range
from presk.running.call.numbers import natural, seed_of
from presk.running.serve.loop import Server
from presk.running.serve.request import checked_tokens

# The room for new tokens at first. A cache that is full is made twice as long, and filled again.
FIRST_ROOM = 256


class Session:
    """Steps with the same seed give the tokens of `generate`. Nothing is computed twice."""

    def __init__(self, server: Server, loaded: Any) -> None:
        if server.request.beams > 1:
            raise PreskError(None, f"a session has one text: leave out {option('beams')}")
        self.server, self._loaded = server, loaded
        self._decoder = server.decoder(loaded, 1, min(server.length + FIRST_ROOM, server.longest))
        self._text = server.begin(self._decoder)
        self._logits: Array | None = None

    def __repr__(self) -> str:
        return f"<Session of {self.server.model}: {len(self._text.tokens)} tokens>"

    @property
    def tokens(self) -> list[int]:
        """The whole text."""
        return list(self._text.tokens.tolist())

    @property
    def has_stopped(self) -> bool:
        """Whether the last token is a new one that ends a text. Steps go on all the same."""
        return self._text.has_stopped

    @property
    def logits(self) -> Array:
        """Those of the next token, as the function gives them to its `sample` or `argmax`."""
        return self._next_logits().copy()

    def step(self, token: int | None = None) -> int:
        """Adds this token, or else the one that the settings choose, and gives it."""
        if token is not None:
            self.extend([natural(token, "a token")])
            return int(token)
        chosen = self._text.accept(self._next_logits(), self._text.ask())
        self._logits = None
        return chosen

    def extend(self, tokens: Any) -> None:
        """Adds several tokens, which the next step reads at once."""
        added = checked_tokens(tokens, "continuation")
        check_range(added, self.server.vocabulary, "the continuation")
        text = self._text
        text.tokens, text.steps = np.concatenate([text.tokens, added]), text.steps + len(added)
        self._logits = None

    def rewind(self, count: int = 1) -> None:
        """Takes back so many of the tokens that were added."""
        text, count = self._text, natural(count, "`count`", most=self._text.steps)
        text.tokens, text.steps = text.tokens[: len(text.tokens) - count], text.steps - count
        self._logits = None

    def fork(self, seed: int | None = None) -> Session:
        """A session with a copy of the text and its cache. It draws alike, but for another seed."""
        key = self._text.key if seed is None else seed_key(seed_of(seed))
        if len(self._text.tokens) <= self.server.longest:
            self._next_logits()
        other = copy(self)
        other._text = replace(self._text, key=key)
        other._decoder = self.server.decoder(self._loaded, 1, self._decoder.capacity)
        other._decoder.take(0, self._decoder, 0)
        # A function that draws before its last choice has other logits under another key.
        other._logits = self._logits if seed is None else None
        return other

    def _next_logits(self) -> Array:
        server, length = self.server, len(self._text.tokens)
        if length > server.longest:
            message = f"the text has {length} tokens, and the model reads at most {server.longest}"
            raise PreskError(Code.E7001, message)
        if not server.window and length > self._decoder.capacity:
            self._decoder = server.decoder(self._loaded, 1, min(2 * length, server.longest))
        if self._logits is None:
            self._logits = self._decoder.read(0, self._text.ask())
        return self._logits
