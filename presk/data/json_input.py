"""Users' JSON, as editors save it. Every reader of a JSON file goes through here.

A value that comes out has unique keys, finite numbers, strings that UTF-8 can hold, and a depth
that recursion can follow.
"""

from __future__ import annotations

import json
import os
import re
import sys
from collections import Counter
from typing import Any, TypeVar

import msgspec

from presk.data.files import StrPath
from presk.data.foreign import text_bytes
from presk.diag import Code, PreskError
from presk.diag.limits import NESTING
from presk.diag.text import LOOKALIKES, decode

MAX_JSON_BYTES = 256 << 20

# What editors put in place of a space or a minus sign. Inside a string it is itself.
_ASCII = {"\N{MINUS SIGN}": "-", **dict.fromkeys("\u00a0\u2007\u202f", " ")}
_TYPESET = re.compile(f"[{''.join(_ASCII)}]")
_STRING_OR_TYPESET = re.compile(rf'"(?:[^"\\]++|\\.?)*+"?|{_TYPESET.pattern}', re.DOTALL)
_TOO_DEEP = f"it is nested too deeply: the limit is {NESTING} levels"
_TOO_LARGE = "it has a number that is not a finite binary64"

T = TypeVar("T")


def read_json(path: StrPath, code: Code | None) -> Any:
    """The value in a file. Bad contents get `code`, and an unreadable file is a usage error."""
    return parse_json(read_json_text(path, code), str(path), code)


def read_json_text(path: StrPath, code: Code | None) -> str:
    """The text of a JSON file, for a library that parses it by itself."""
    is_regular = os.path.isfile(path)
    if is_regular and (size := os.path.getsize(path)) > MAX_JSON_BYTES:
        raise PreskError(code, f"{path} has {size} bytes, and JSON may have {MAX_JSON_BYTES}")
    data = text_bytes(path, "JSON", code, limit=-1 if is_regular else MAX_JSON_BYTES + 1)
    if len(data) > MAX_JSON_BYTES:
        raise PreskError(
            code, f"{path} goes on after the {MAX_JSON_BYTES} bytes that JSON may have"
        )
    return _plain(decode(data, str(path), code=code))


def parse_json(text: str, name: str, code: Code | None) -> Any:
    """The value of a JSON text. A repeated key is refused, since either value could be meant."""

    def unique(members: list[tuple[str, Any]]) -> None:
        if len(dict(members)) < len(members):
            [(key, _)] = Counter(key for key, _ in members).most_common(1)
            raise PreskError(code, f"{name} has the key {json.dumps(key)} twice")

    # Without the spaces, msgspec takes a bad word or escape near the end for a text that was cut.
    data = _plain(text).encode(errors="surrogateescape") + b" " * 8
    try:
        value = msgspec.json.decode(data)
    except RecursionError:
        fault = _TOO_DEEP
    except msgspec.ValidationError:
        fault = _TOO_LARGE
    except (msgspec.DecodeError, UnicodeError) as error:
        fault = _placed(str(error), data)
    else:
        if not (fault := _excess(value)):
            json.loads(data, object_pairs_hook=unique)  # msgspec keeps the last of equal keys.
            return value
    raise PreskError(code, f"{name} is not valid JSON: {fault}")


def _plain(text: str) -> str:
    if text.isascii() or not _TYPESET.search(text):
        return text
    return _STRING_OR_TYPESET.sub(lambda piece: _ASCII.get(piece[0], piece[0]), text)


def _placed(message: str, data: bytes) -> str:
    """msgspec's message, with the line and the column where it has a byte."""
    if not (parts := re.fullmatch(r"JSON is malformed: (.*) \(byte (\d+)\)", message)):
        return message.lower() if data.strip() else "it is empty"
    *above, before = data[: int(parts[2])].decode(errors="replace").split("\n")
    char = data[int(parts[2]) :][:4].decode(errors="replace")[:1]
    point = "" if char.isascii() else f" (U+{ord(char):04X})"
    if LOOKALIKES.get(char) in ("-", '"'):
        point = f", where U+{ord(char):04X} should be `{LOOKALIKES[char]}`"
    fault = f"{parts[1]} at line {len(above) + 1}, column {len(before) + 1}, near `{char}`{point}"
    if member := re.search(r'"([^"]*)"\s*:\s*-?$', before[-200:]):
        fault += f", in the value of `{member[1]}`"
    return fault + "; JSON has no comments, NaN or Infinity" * (char in ("/", "#", "N", "I"))


def _excess(value: Any) -> str:
    """What msgspec lets through, or nothing."""
    level = [value]
    for _ in range(NESTING + 1):
        if any(type(item) is int and abs(item) > sys.float_info.max for item in level):
            return _TOO_LARGE
        if not (containers := [item for item in level if type(item) in (list, dict)]):
            return ""
        level = [item for x in containers for item in (x.values() if type(x) is dict else x)]
    return _TOO_DEEP


def validate(value: Any, schema: type[T], what: str, code: Code | None) -> T:
    """A JSON value as an instance of a msgspec schema."""
    try:
        return msgspec.convert(value, schema)
    except (msgspec.ValidationError, UnicodeError) as error:
        fault = str(error).replace("`$.", "`").replace(" - at ", ", at ")
        raise PreskError(code, f"{what}: {fault[:1].lower()}{fault[1:]}") from None
