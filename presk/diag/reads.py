"""Which files have been read, so that `presk.data.inputs` can keep writers from replacing them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field

from presk.diag.diagnostic import Code, PreskError


@dataclass(frozen=True)
class Reads:
    """The files that one task has read, or else that the process has, outside of any task."""

    is_task: bool
    # The name under which each was read, by its absolute path without links.
    names: dict[str, str] = field(default_factory=dict)
    # The existing files that the task has said it will replace.
    outputs: list[os.stat_result] = field(default_factory=list)


class _OutputIsRead(Exception):
    """No `PreskError` until the task ends, since a reader would report one as the file's fault."""


_OF_THE_PROCESS = Reads(is_task=False)
_current: ContextVar[Reads] = ContextVar("reads", default=_OF_THE_PROCESS)


def current_reads() -> Reads:
    return _current.get()


def declare_output(path: str) -> None:
    """Have the task refused as soon as it opens this file, and not only after its work."""
    if os.path.isfile(path):
        current_reads().outputs.append(os.stat(path))


def record_read(path: str | os.PathLike[str]) -> None:
    reads = current_reads()
    reads.names[os.path.realpath(path)] = os.fspath(path)
    with suppress(OSError):
        if any(os.path.samestat(os.stat(path), output) for output in reads.outputs):
            raise _OutputIsRead(os.fspath(path))


def input_refusal(name: str, action: str = "write over") -> PreskError:
    advice = "choose another path for the output"
    return PreskError(Code.E9003, f"cannot {action} {name}: it is an input", help=advice)


@contextmanager
def task() -> Iterator[None]:
    """A command, or a function that reads and writes. All that it reads is its input."""
    outer = current_reads()
    token = _current.set(
        Reads(True, dict(outer.names) if outer.is_task else {}, list(outer.outputs))
    )
    try:
        yield
    except _OutputIsRead as read:
        raise input_refusal(str(read)) from None
    finally:
        _current.reset(token)
