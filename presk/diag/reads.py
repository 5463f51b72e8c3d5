"""Which files have been read, so that `presk.data.inputs` can keep writers from replacing them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Reads:
    """The files that one task has read, or else that the process has, outside of any task."""

    is_task: bool
    # The name under which each was read, by its absolute path without links.
    names: dict[str, str] = field(default_factory=dict)


_OF_THE_PROCESS = Reads(is_task=False)
_current: ContextVar[Reads] = ContextVar("reads", default=_OF_THE_PROCESS)


def current_reads() -> Reads:
    return _current.get()


def record_read(path: str | os.PathLike[str]) -> None:
    current_reads().names[os.path.realpath(path)] = os.fspath(path)


@contextmanager
def task() -> Iterator[None]:
    """A command, or a function that reads and writes. All that it reads is its input."""
    outer = current_reads()
    token = _current.set(Reads(True, dict(outer.names) if outer.is_task else {}))
    try:
        yield
    finally:
        _current.reset(token)
