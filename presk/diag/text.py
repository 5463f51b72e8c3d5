"""Users' text files: decoding them, and showing their text safely."""

from __future__ import annotations

import codecs
import reprlib
import unicodedata
from os import PathLike

from presk.diag.diagnostic import Code, PreskError
from presk.diag.reads import record_read
from presk.diag.span import Source

# One mark of UTF-32 begins as one of UTF-16 does.
_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
    ((codecs.BOM_UTF8,), "utf-8-sig"),
)
UNMARKED = "a binary file, or UTF-16 without a byte-order mark"
# What word processors and other languages put where Presk reads these.
LOOKALIKES = {
    **dict.fromkeys("‐‑‒–—―", "-"),
    **dict.fromkeys("“”„‟‘’«»'", '"'),
    **dict.fromkeys("×∗", "*"),
    **dict.fromkeys("⋅∙•", "@"),
    **dict.fromkeys("#", "--"),
    "÷": "/",
    "→": "->",
    "≤": "<=",
    "≥": ">=",
    "…": "...",
    "²": "^2",
    "³": "^3",
}


def read_bytes(path: str | PathLike[str], *, code: Code | None = None, limit: int = -1) -> bytes:
    """A file's bytes, or the first `limit` of them."""
    try:
        with open(path, "rb") as file:
            record_read(path)
            return file.read(limit)
    except OSError as error:
        raise PreskError(code, f"cannot read `{path}`: {error.strerror}") from None
    except ValueError:
        raise PreskError(code, f"cannot read `{path}`: it is not a valid path") from None


def read_text(path: str | PathLike[str], *, code: Code | None = None) -> str:
    """The decoded text of a file. A file that cannot be opened is a usage error."""
    return decode(read_bytes(path), str(path), code=code)


def decode(data: bytes, name: str, *, code: Code | None = None) -> str:
    """UTF-8, or what a byte order mark says, without the mark and with `\\n` ending lines."""
    return decode_source(data, name, code=code).text.replace("\r\n", "\n").replace("\r", "\n")


def encoding_of(data: bytes) -> str:
    """What the byte-order mark says, or else UTF-8."""
    return next((name for marks, name in _MARKS if data.startswith(marks)), "utf-8")


def decode_source(data: bytes, name: str, *, code: Code | None = None) -> Source:
    """The text with its line ends as they are, so that spans can be turned into byte offsets."""
    encoding = encoding_of(data)
    try:
        return Source(name, data.decode(encoding), encoding)
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, "replace")
        line = before.count("\n") + before.count("\r") - before.count("\r\n") + 1
        title = encoding.removesuffix("-sig").upper()
        is_binary = title == "UTF-8" and b"\0" in data
        raise PreskError(
            code,
            f"`{name}` is not {title} text: line {line} holds the byte "
            f"0x{error.object[error.start]:02X}",
            help=f"it is {UNMARKED}" if is_binary else "save the file as UTF-8",
        ) from None


def printable(text: str) -> str:
    """The text with its control characters escaped, so that it cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() or unicodedata.category(char) == "Zs" else ascii(char)[1:-1]
        for char in text
    )


class _Brief(reprlib.Repr):
    def repr_int(self, x: int, level: int) -> str:
        try:
            return super().repr_int(x, level)
        except ValueError:  # Python refuses to write thousands of digits.
            return f"a {'negative ' * (x < 0)}number of {x.bit_length():,} bits"


def brief(value: object) -> str:
    """Whatever a caller gave, short enough for a message."""
    return _Brief().repr(value)
