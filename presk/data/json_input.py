"""Users' JSON files: realizations, vocabularies, weight maps and the headers of safetensors."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from typing import Any, TypeVar

import msgspec

from presk.data.files import StrPath
from presk.diag import Code, PreskError
from presk.diag.text import read_text
from presk.syntax.lexer import LOOKALIKES

MAX_JSON_BYTES = 256 << 20

# What editors put in place of a space or a minus sign. Inside a string it is itself.
_ASCII = {"\N{MINUS SIGN}": "-", **dict.fromkeys("\u00a0\u2007\u202f", " ")}
_TYPESET = re.compile(f"[{''.join(_ASCII)}]")
_STRING_OR_TYPESET = re.compile(rf'"(?:[^"\\]++|\\.?)*+"?|{_TYPESET.pattern}', re.DOTALL)

T = TypeVar("T")


def read_json(path: StrPath, code: Code | None) -> Any:
    """The value in a file. Bad contents get `code`, and an unreadable file is a usage error."""
    if os.path.isfile(path) and (size := os.path.getsize(path)) > MAX_JSON_BYTES:
        raise PreskError(code, f"{path} has {size} bytes, and JSON may have {MAX_JSON_BYTES}")
    return parse_json(read_text(path, code=code), str(path), code)


def parse_json(text: str, name: str, code: Code | None) -> Any:
    """The value of a JSON text. A repeated key is refused, since either value could be meant."""

    def unique(members: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(members)
        if len(found) < len(members):
            [(key, _)] = Counter(key for key, _ in members).most_common(1)
            raise PreskError(code, f"{name} has the key {json.dumps(key)} twice")
        return found

    if _TYPESET.search(text):
        text = _STRING_OR_TYPESET.sub(lambda found: _ASCII.get(found[0], found[0]), text)
    try:
        return json.loads(text, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        fault = _fault(error)
    except RecursionError:
        fault = "it is nested too deeply"
    except ValueError:
        fault = "a number has too many digits"
    raise PreskError(code, f"{name} is not valid JSON: {fault}")


def _fault(error: json.JSONDecodeError) -> str:
    what = error.msg.removesuffix(" at").lower()
    fault = f"{what} at line {error.lineno}, column {error.colno}"
    found = error.doc[error.pos : error.pos + 1]
    if not found:
        return f"{fault}, where the text ends"
    if found in LOOKALIKES and LOOKALIKES[found] in '-"':
        return f"{fault}, where U+{ord(found):04X} should be `{LOOKALIKES[found]}`"
    return f"{fault}, where it has `{found}`"


def validate(value: Any, schema: type[T], what: str, code: Code | None) -> T:
    """A JSON value as an instance of a msgspec schema."""
    try:
        return msgspec.convert(value, schema)
    except (msgspec.ValidationError, UnicodeError) as error:
        fault = str(error).replace("`$.", "`").replace(" - at ", ", at ")
        raise PreskError(code, f"{what}: {fault[:1].lower()}{fault[1:]}") from None
