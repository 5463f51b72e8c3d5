"""From a text to a language model's dataset: vocabularies, tokens and windows."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from presk.data.dataset import write_dataset
from presk.data.decimals import fault_in, quoted
from presk.data.files import StrPath, atomic_write
from presk.data.foreign import text_bytes
from presk.data.json_input import read_json, validate
from presk.data.listeners import Progress, halves, ignore
from presk.data.sample_types import parse_closed_type
from presk.diag import Code, PreskError, counted
from presk.diag.spelling import option
from presk.diag.text import decode, decode_source, read_bytes

Tokens = NDArray[np.unsignedinteger]

_CODE_POINTS = 0x110000
# Characters handled at a time.
_SLICE = 1 << 20
_SPACE = re.compile(r"\s")
_DIGITS_AND_SPACES = b"0123456789 \t\n"
_TOKENS_HELP = 'tokens are decimal text, as `np.savetxt(path, tokens, fmt="%d")` writes it'


@dataclass(frozen=True)
class Windows:
    count: int
    type_text: str
    tokens: int


def read_corpus(path: StrPath) -> str:
    """A text with its line ends as they are. It loses only a leading byte-order mark."""
    text = decode_source(read_bytes(path), str(path), code=Code.E9004).text
    if not text:
        raise PreskError(Code.E9003, f"{path} is empty")
    return text


def _code_points(text: str, progress: Progress) -> Iterator[tuple[int, NDArray[np.uint32]]]:
    for start in range(0, len(text), _SLICE):
        progress(start / len(text))
        yield start, np.frombuffer(text[start : start + _SLICE].encode("utf-32-le"), "<u4")


def characters(text: str, progress: Progress = ignore) -> list[str]:
    """The distinct code points of a text, in ascending order."""
    seen = np.zeros(_CODE_POINTS, bool)
    for _, points in _code_points(text, progress):
        seen[points] = True
    return [chr(point) for point in np.flatnonzero(seen)]


def write_vocabulary(path: StrPath, vocabulary: Sequence[str]) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(vocabulary, ensure_ascii=False, separators=(",", ":")).encode())


def read_vocabulary(path: StrPath) -> list[str]:
    """Any JSON array of strings. Token i is entry i."""
    what = f"{path} is not a vocabulary, which is an array of strings"
    return validate(read_json(path, Code.E9004), list[str], what, Code.E9004)


def encode_text(
    text: str, vocabulary: Sequence[str], name: str, progress: Progress = ignore
) -> Iterator[Tokens]:
    """The token of each character of the text called `name`, in slices."""
    absent = len(vocabulary)
    table = np.full(_CODE_POINTS, absent, np.uint32)
    for token, entry in enumerate(vocabulary):
        if len(entry) != 1:
            raise PreskError(
                Code.E9004,
                f"entry {token} of the vocabulary is {quoted(entry)}, which is not one character",
            )
        table[ord(entry)] = token
    for start, points in _code_points(text, progress):
        tokens = table[points]
        if tokens.max() == absent:
            at = start + int(tokens.argmax())
            raise PreskError(
                Code.E9004,
                f"{name}:{_line_at(text, at)}: the vocabulary lacks `{text[at]}` "
                f"(U+{ord(text[at]):04X})",
                help="`presk data chars` makes the vocabulary of a text",
            )
        yield tokens


def write_tokens(path: StrPath, slices: Iterator[Tokens], vocabulary_size: int) -> None:
    """Write tokens in decimal, with single spaces between them."""
    # NumPy pads the shorter spellings with NUL.
    spellings = np.array([b" %d" % token for token in range(vocabulary_size)], np.bytes_)
    with atomic_write(path) as file:
        for number, tokens in enumerate(slices):
            spelled = spellings[tokens].tobytes().translate(None, b"\0")
            file.write(spelled if number else spelled[1:])


def read_tokens(path: StrPath, bound: int, progress: Progress = ignore) -> Tokens:
    """The naturals of a text file, between any white space, each checked to be below `bound`."""
    data = text_bytes(path, "a list of tokens", Code.E9004, _TOKENS_HELP)
    text = decode(data, str(path), code=Code.E9004)
    del data  # A corpus may be large.
    dtype = np.min_scalar_type(min(bound, 2**64) - 1)
    slices = [np.empty(0, dtype)]
    start = 0
    while start < len(text):
        progress(start / len(text))
        space = _SPACE.search(text, start + _SLICE)
        end = space.start() if space else len(text)
        tokens = _plain_tokens(text[start:end], bound)
        if tokens is None:
            tokens = np.array(_checked_tokens(text, start, end, bound, str(path)), np.uint64)
        slices.append(tokens.astype(dtype))
        start = end
    return np.concatenate(slices)


def _plain_tokens(text: str, bound: int) -> Tokens | None:
    """The quick way, for bare digits that are all in range."""
    data = text.encode()
    if data.translate(None, _DIGITS_AND_SPACES) or data.isspace():
        return None
    tokens = np.fromstring(data, np.uint64, sep=" ")
    # A number that overflows is read as the largest.
    return tokens if int(tokens.max()) < min(bound, 2**64 - 1) else None


def _checked_tokens(text: str, start: int, end: int, bound: int, name: str) -> list[int]:
    tokens = []
    for word in re.compile(r"\S+").finditer(text, start, end):
        if fault := fault_in(word[0], bound):
            raise PreskError(Code.E9004, f"{name}:{_line_at(text, word.start())}: {fault}")
        tokens.append(int(word[0]))
    return tokens


def _line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def write_windows(
    source: StrPath,
    path: StrPath,
    vocabulary_size: int,
    length: int,
    stride: int | None = None,
    progress: Progress = ignore,
) -> Windows:
    """Cut a file of tokens into samples: `length` tokens, and the same tokens one place later."""
    stride = length if stride is None else stride
    for what, value in (("vocab", vocabulary_size), ("seq", length), ("stride", stride)):
        if value < 1:
            raise PreskError(Code.E9004, f"{option(what)} is {value}, and must be at least 1")
    leaf = f"idx[{vocabulary_size}][seq: {length}]"
    type_text = f"({leaf}, {leaf})"
    parse_closed_type(type_text, "the type of a window")

    reading, writing = halves(progress)
    tokens = read_tokens(source, vocabulary_size, reading)
    if len(tokens) <= length:
        message = f"{source} has {counted(len(tokens), 'token')}, and a window needs {length + 1}"
        raise PreskError(Code.E9003, message)
    windows = sliding_window_view(tokens, length + 1)[::stride]
    blocks = [(windows[:, :-1], windows[:, 1:])]
    write_dataset(path, type_text, len(windows), blocks, progress=writing)
    return Windows(len(windows), type_text, len(tokens))
