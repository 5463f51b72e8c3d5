"""Users' JSON files: realizations, vocabularies, weight maps and the headers of safetensors."""

from __future__ import annotations

import json
import os
from collections import Counter
from typing import Any, TypeVar

import msgspec

from presk.data.files import StrPath
from presk.diag import Code, PreskError
from presk.diag.text import read_text

MAX_JSON_BYTES = 256 << 20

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

    try:
        return json.loads(text, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        fault = (
            f"{error.msg.removesuffix(' at').lower()} at line {error.lineno}, column {error.colno}"
        )
    except RecursionError:
        fault = "it is nested too deeply"
    except ValueError:
        fault = "a number has too many digits"
    raise PreskError(code, f"{name} is not valid JSON: {fault}")


def validate(value: Any, schema: type[T], what: str, code: Code | None) -> T:
    """A JSON value as an instance of a msgspec schema."""
    try:
        return msgspec.convert(value, schema)
    except (msgspec.ValidationError, UnicodeError) as error:
        fault = str(error).replace("`$.", "`").replace(" - at ", ", at ")
        raise PreskError(code, f"{what}: {fault[:1].lower()}{fault[1:]}") from None
