"""Text in and out of the serving loop: tokenizers, and decoding a token at a time."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from presk.data.corpus import encode_text, read_vocabulary
from presk.data.files import StrPath
from presk.data.json_input import read_json_text
from presk.diag import Code, PreskError
from presk.diag.extras import import_extra

TOKENIZER_FILE = "tokenizer.json"
# What a decoder gives for the first bytes of a character whose last bytes are still to come.
_UNFINISHED = "\N{REPLACEMENT CHARACTER}"


class Tokenizer(Protocol):
    def encode(self, text: str, *, add_specials: bool = True) -> list[int]:
        """With `add_specials`, between the tokens that open and close a text, if it has any."""

    def decode(self, tokens: Sequence[int]) -> str: ...

    def token(self, text: str) -> int | None:
        """The one token that is this text, if there is one."""


@dataclass(frozen=True)
class _Characters:
    vocabulary: list[str]

    def encode(self, text: str, *, add_specials: bool = True) -> list[int]:
        return [int(x) for part in encode_text(text, self.vocabulary, "the text") for x in part]

    def decode(self, tokens: Sequence[int]) -> str:
        for token in tokens:
            if token >= len(self.vocabulary):
                message = f"the vocabulary has {len(self.vocabulary)} entries, and no token {token}"
                raise PreskError(Code.E7001, message, help="use the model's own vocabulary")
        return "".join(self.vocabulary[token] for token in tokens)

    def token(self, text: str) -> int | None:
        return self.vocabulary.index(text) if text in self.vocabulary else None


@dataclass(frozen=True)
class _Pieces:
    inner: Any

    def encode(self, text: str, *, add_specials: bool = True) -> list[int]:
        with _library_fault("the tokenizer refuses the text"):
            return list(self.inner.encode(text, add_special_tokens=add_specials).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        with _library_fault("the tokenizer cannot decode the tokens"):
            return str(self.inner.decode(list(tokens), skip_special_tokens=False))

    def token(self, text: str) -> int | None:
        if (number := self.inner.token_to_id(text)) is not None:
            return int(number)
        tokens = self.encode(text, add_specials=False)
        return int(tokens[0]) if len(tokens) == 1 and self.decode(tokens) == text else None


def read_tokenizer(path: StrPath) -> Tokenizer:
    """A tokenizer.json, or an array of characters as `presk data chars` writes it."""
    if re.match(r"\s*\[", read_json_text(path, Code.E9004)):
        return _Characters(read_vocabulary(path))
    return _Pieces(read_tokenizer_json(path))


def read_tokenizer_json(path: StrPath) -> Any:
    """A `tokenizers.Tokenizer`."""
    library = import_extra("tokenizers", "models", "reading a tokenizer.json")
    text = read_json_text(path, Code.E9004)
    with _library_fault(f"{path} is not a tokenizer.json"):
        tokenizer = library.Tokenizer.from_str(text)
    # A file may ask for one length of text, which would cut or pad a prompt without a word.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


@contextmanager
def _library_fault(what: str) -> Iterator[None]:
    """The library raises a bare `Exception`, or panics with a class that cannot be imported."""
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise PreskError(Code.E9004, f"{what}: {error}") from None


def checked_text(text: str, what: str) -> str:
    """Refuse the surrogates that stand for bytes of another encoding."""
    try:
        text.encode()
    except UnicodeError:
        raise PreskError(Code.E9004, f"{what} is not valid Unicode") from None
    return text


class TextStream:
    """The text that each new token adds, which for a stop token is none.

    A token may end inside a character, and whether it starts with a space may depend on the token
    before it. So each is decoded after its predecessors, and an unfinished character waits.
    """

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int], stop: Collection[int]) -> None:
        self._tokenizer, self._stop = tokenizer, stop
        self.text = ""
        self._shown: list[int] = list(prompt)
        self._waiting: list[int] = []

    def push(self, token: int) -> str:
        if token in self._stop:
            return ""
        self._waiting.append(token)
        added = self._added()
        return self.finish() if added and not added.endswith(_UNFINISHED) else ""

    def finish(self) -> str:
        """What is still waiting."""
        added = self._added()
        self._shown, self._waiting = self._waiting, []
        self.text += added
        return added

    def _added(self) -> str:
        before = self._tokenizer.decode(self._shown)
        after = self._tokenizer.decode(self._shown + self._waiting)
        if after.startswith(before):
            return after[len(before) :]
        return self._tokenizer.decode(self._waiting)
