"""The JSON files that Presk writes and reads again: which kind one is, and of which version.

A file without a `version` is of the first. A release that changes the meaning of a kind raises its
number here, and converts the earlier ones in `opened`.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from presk.data.files import StrPath, atomic_write
from presk.diag import Code, PreskError
from presk.diag.spelling import spelled
from presk.diag.text import brief


@dataclass(frozen=True)
class Kind:
    title: str
    # No other kind has all these members.
    marks: frozenset[str]
    # Where a file of this kind goes, at the shell and in Python.
    use: tuple[str, str]
    version: int = 1


REALIZATION = Kind(
    "a realization", frozenset({"default"}), ("pass it to `--realize`", "pass it as `realize`"), 3
)
PLAN = Kind(
    "a plan", frozenset({"realization", "layout"}), ("pass it to `--plan`", "pass it as `plan`")
)
ENVELOPE = Kind(
    "an envelope",
    frozenset({"program", "bits"}),
    ("pass it to `--precision`", "pass it as `envelope`"),
)
PROFILE = Kind(
    "a machine profile",
    frozenset({"pi", "beta"}),
    ("pass it to `--profile`", "pass it as `profile`"),
)
SWEEP = Kind(
    "the summary of a sweep",
    frozenset({"points", "baselines"}),
    (
        "`presk rank` takes its folder, which also holds the sweep's plan.json",
        "a ranking takes its folder, which also holds the sweep's plan.json",
    ),
)
_KINDS = (REALIZATION, PLAN, ENVELOPE, PROFILE, SWEEP)


def opened(value: Any, kind: Kind, name: str, code: Code | None) -> Any:
    """A JSON value without its `version`. Another kind of file, or a later version, is refused."""
    if not isinstance(value, Mapping):
        return value
    fitting = [other for other in _KINDS if other.marks <= value.keys()]
    if fitting and kind not in fitting:
        message = f"{name} is {fitting[0].title}, not {kind.title}"
        shell, python = fitting[0].use
        raise PreskError(code, message, help=spelled(shell=shell, python=python))
    version = value.get("version", 1)
    if type(version) is not int or version < 1:
        message = f"{name} has the `version` {brief(version)}, which is no whole number from 1"
        raise PreskError(code, message)
    if version > kind.version:
        message = (
            f"{name} has the format version {brief(version)}, "
            f"and this Presk reads {kind.title} up to version {kind.version}"
        )
        raise PreskError(code, message, help="a later release wrote it, so upgrade Presk")
    return {member: each for member, each in value.items() if member != "version"}


def versioned(record: object, kind: Kind) -> dict[str, Any]:
    """The members of a record as its file holds them."""
    return {"version": kind.version, **msgspec.to_builtins(record)}


def write_document(record: object, kind: Kind, path: StrPath) -> None:
    write_json(versioned(record, kind), path)


def json_bytes(value: object) -> bytes:
    # A path that is not UTF-8 holds lone surrogates, which no reader would take.
    return (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode(errors="replace")


def write_json(value: object, path: StrPath) -> None:
    with atomic_write(path) as file:
        file.write(json_bytes(value))
