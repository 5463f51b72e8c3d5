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
from itertools import repeat
from typing import Any, TypeVar

import msgspec

from presk.data.files import StrPath
from presk.data.foreign import looks_like
from presk.diag import Code, PreskError
from presk.diag.limits import NESTING
from presk.diag.text import decode, read_bytes
from presk.language.syntax.lexer import LOOKALIKES

MAX_JSON_BYTES = 256 << 20

# What editors put in place of a space or a minus sign. Inside a string it is itself.
_ASCII = {"\N{MINUS SIGN}": "-", **dict.fromkeys("\u00a0\u2007\u202f", " ")}
_TYPESET = re.compile(f"[{''.join(_ASCII)}]")
_STRING_OR_TYPESET = re.compile(rf'"(?:[^"\\]++|\\.?)*+"?|{_TYPESET.pattern}', re.DOTALL)
_SURROGATE = re.compile("[\ud800-\udfff]")
_LARGEST = sys.float_info.max
_TOO_DEEP = f"it is nested too deeply: the limit is {NESTING} levels"

T = TypeVar("T")


def read_json(path: StrPath, code: Code | None) -> Any:
    """The value in a file. Bad contents get `code`, and an unreadable file is a usage error."""
    return parse_json(read_json_text(path, code), str(path), code)


def read_json_text(path: StrPath, code: Code | None) -> str:
    """The text of a JSON file, for a library that parses it by itself."""
    is_regular = os.path.isfile(path)
    if is_regular and (size := os.path.getsize(path)) > MAX_JSON_BYTES:
        raise PreskError(code, f"{path} has {size} bytes, and JSON may have {MAX_JSON_BYTES}")
    data = read_bytes(path, limit=-1 if is_regular else MAX_JSON_BYTES + 1)
    if len(data) > MAX_JSON_BYTES:
        raise PreskError(
            code, f"{path} goes on after the {MAX_JSON_BYTES} bytes that JSON may have"
        )
    if other := looks_like(data[:64]):
        raise PreskError(code, f"{path} is not JSON: it is {other.what}", help=other.help)
    return _plain(decode(data, str(path), code=code))


def parse_json(text: str, name: str, code: Code | None) -> Any:
    """The value of a JSON text. A repeated key is refused, since either value could be meant."""

    def unique(members: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(members)
        if len(found) < len(members):
            [(key, _)] = Counter(key for key, _ in members).most_common(1)
            raise PreskError(code, f"{name} has the key {json.dumps(key)} twice")
        return found

    try:
        value = json.loads(_plain(text), object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        fault = _syntax_fault(error)
    except RecursionError:
        fault = _TOO_DEEP
    except ValueError:
        fault = "a number has too many digits"
    else:
        if not (fault := _value_fault([value], "", 0)):
            return value
    raise PreskError(code, f"{name} is not valid JSON: {fault}")


def _plain(text: str) -> str:
    if text.isascii() or not _TYPESET.search(text):
        return text
    return _STRING_OR_TYPESET.sub(lambda found: _ASCII.get(found[0], found[0]), text)


def _syntax_fault(error: json.JSONDecodeError) -> str:
    place = f"line {error.lineno}, column {error.colno}"
    before, found = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 1]
    if not before and not found:
        return "a value should start where the text ends: it is empty"
    if "\0" in error.doc[:2]:
        return "it may be UTF-16 without a byte-order mark; save it as UTF-8"
    if before.endswith(",") and found in ("]", "}"):
        return f"the `{found}` at {place} follows a comma, which JSON does not allow"
    if found in ("/", "#"):
        return f"{place} has `{found}`, and JSON has no comments"
    fault = f"{error.msg.removesuffix(' at').lower()} at {place}"
    if not found:
        return f"{fault}, where the text ends"
    if found in LOOKALIKES and LOOKALIKES[found] in '-"':
        return f"{fault}, where U+{ord(found):04X} should be `{LOOKALIKES[found]}`"
    point = "" if found.isascii() else f" (U+{ord(found):04X})"
    return f"{fault}, where it has `{found}`{point}"


def _value_fault(items: list[Any] | dict[str, Any], key: str, depth: int) -> str:
    """What Python's parser lets through, or nothing. `key` is that of the nearest member."""
    if depth > NESTING:
        return _TOO_DEEP
    members = items.items() if isinstance(items, dict) else zip(repeat(key), items)
    for name, item in members:
        for text in (name, item):
            if isinstance(text, str) and not text.isascii() and (half := _SURROGATE.search(text)):
                return f"a string has \\u{ord(half[0]):04x}, which is half of a character"
        if isinstance(item, (list, dict)):
            if fault := _value_fault(item, name, depth + 1):
                return fault
        elif isinstance(item, (int, float)) and not abs(item) <= _LARGEST:
            return f"{f'`{name}`' if name else 'it'} has a number that is not a finite binary64"
    return ""


def validate(value: Any, schema: type[T], what: str, code: Code | None) -> T:
    """A JSON value as an instance of a msgspec schema."""
    try:
        return msgspec.convert(value, schema)
    except (msgspec.ValidationError, UnicodeError) as error:
        fault = str(error).replace("`$.", "`").replace(" - at ", ", at ")
        raise PreskError(code, f"{what}: {fault[:1].lower()}{fault[1:]}") from None
