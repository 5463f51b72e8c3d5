"""origin.json: the configuration that a pulled program was made from, for other runtimes."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec

ORIGIN = "origin.json"


class Origin(msgspec.Struct):
    # The program's digest. The configuration does not describe one that has been edited since.
    program: str
    config: dict[str, Any]


def digest_of(program: str) -> str:
    """Of the decoded text, because Git or an editor may change its mark and its ends of lines."""
    return hashlib.sha256(program.encode()).hexdigest()


def origin_text(program: str, config: Mapping[str, Any]) -> str:
    origin = Origin(digest_of(program), dict(config))
    return msgspec.json.format(msgspec.json.encode(origin), indent=2).decode() + "\n"
