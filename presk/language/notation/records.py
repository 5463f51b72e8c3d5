"""Records as one line of JSON, for a terminal, a pipe or a page."""

from __future__ import annotations

import json
import math
import re

# JSON allows these controls, and the bytes of a path that are not UTF-8 arrive as surrogates.
_UNSAFE = re.compile("[\x7f-\x9f\ud800-\udfff]")


def json_line(record: object, *, sort_keys: bool = True, compact: bool = False) -> str:
    """Valid JSON, which has no numbers that are not finite: those become strings."""
    separators = (",", ":") if compact else None
    text = json.dumps(
        _finite(record), sort_keys=sort_keys, separators=separators, ensure_ascii=False
    )
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def embedded(record: object) -> str:
    """The same, in a form that can stand inside a page's `<script>`."""
    return json_line(record, sort_keys=False, compact=True).replace("<", r"\u003c")


def _finite(value: object) -> object:
    match value:
        case float() if not math.isfinite(value):
            return str(value)
        case dict():
            return {key: _finite(item) for key, item in value.items()}
        case list() | tuple():
            return [_finite(item) for item in value]
    return value
