"""A word for whoever waits while a call compiles. Only a notebook listens."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

# Shows a title for as long as its context is open.
Listener = Callable[[str], AbstractContextManager[object]]

_listener: Listener = nullcontext


def listen(listener: Listener) -> None:
    global _listener
    _listener = listener


def compiling(name: str) -> AbstractContextManager[object]:
    return _listener(f"Compiling {name}")
