"""Texts that take their steps together. One can join or leave between any two steps."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from presk.diag import PreskError
from presk.running.serve.decoder import Decoder
from presk.running.serve.loop import Server, Text

FEWEST_PLACES = 8


def reason_apart(server: Server) -> str | None:
    """Why the request's text cannot share its steps, if it cannot."""
    if server.engine is None:
        return "the reference has no cache"
    if server.generator.source:
        return "each has its own source"
    if server.request.beams > 1:
        return "each has its own beams"
    return server.engine.apart


class Batch:
    """At most `size` texts, over the same weights. `capacity` is the longest, if that is known."""

    def __init__(self, weights: Any, size: int, capacity: int | None = None) -> None:
        self._weights, self.size, self._capacity = weights, size, capacity
        self.texts: list[Text] = []
        self._decoder: Decoder | None = None

    def takes(self, server: Server) -> bool:
        is_alike = all(text.server.engine is server.engine for text in self.texts[:1])
        return is_alike and server.tokens > 0 and not reason_apart(server)

    def add(self, server: Server) -> Text:
        """A decoder that is too small is replaced, and the texts are then read again."""
        decoder, count = self._decoder, len(self.texts) + 1
        if not (decoder and server.suits(decoder) and count <= decoder.places):
            longest = max(x.length for x in (server, *(text.server for text in self.texts)))
            places = self.size if self._capacity else min(self.size, max(FEWEST_PLACES, 2 * count))
            decoder = server.decoder(self._weights, places, self._capacity or longest * 3 // 2)
        self.texts.append(server.begin(decoder))
        self._decoder = decoder
        return self.texts[-1]

    def advance(self) -> Iterator[tuple[Text, int | PreskError]]:
        """Reads the prompts that are new, or else adds a token to every text.

        A text leaves when it has ended, or with an error.
        """
        decoder, texts = self._decoder, list(self.texts)
        assert decoder is not None
        asks = [text.ask() for text in texts]
        behind = [k for k, ask in enumerate(asks) if not decoder.is_due(k, ask)]
        prompts = (decoder.read_sharing(k, asks[k]) for k in behind)
        results = prompts if behind else decoder.step_due(asks)
        leaving = []
        for place, result in zip(behind or range(len(texts)), results, strict=True):
            try:
                outcome: int | PreskError = texts[place].accept(result, asks[place])
            except PreskError as error:
                outcome = error
            yield texts[place], outcome
            if isinstance(outcome, PreskError) or texts[place].has_ended:
                leaving.append(place)
        for place in reversed(leaving):
            last = self.texts.pop()
            if place < len(self.texts):
                decoder.take(place, decoder, len(self.texts))
                self.texts[place] = last
