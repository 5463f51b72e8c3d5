"""The paths, names and switches that Python callers give as settings."""

from __future__ import annotations

import os
from collections.abc import Collection

from presk.diag import PreskError, did_you_mean
from presk.diag.text import brief


def path_of(value: object, what: str) -> str:
    """`open` would take a number for a file descriptor, and then close that."""
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise PreskError(None, f"{what} must be a path, not {brief(value)}")
    if "\0" in (path := os.fsdecode(value)):
        raise PreskError(None, f"{what} is not a valid path: {path!r}")
    return path


def name_of(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise PreskError(None, f"{what} must be a name in quotes, not {brief(value)}")
    return value


def switch(value: object, what: str) -> bool:
    """By its truth, the text "false" would switch it on."""
    if isinstance(value, bool):
        return value
    # Only now, since commands that need no NumPy check their settings here too.
    import numpy as np

    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise PreskError(None, f"{what} must be True or False, not {brief(value)}")
    return bool(value)


def check_keywords(method: str, keywords: Collection[str], known: Collection[str]) -> None:
    """Python's own message would name the inner function that the keywords are passed to."""
    for name in keywords:
        if name not in known:
            hint = did_you_mean(name, known) or f"it takes {', '.join(known)}"
            raise TypeError(f"{method}() has no option `{name}`; {hint}")
