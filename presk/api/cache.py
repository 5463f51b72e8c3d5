"""The folder in which built kernels are kept."""

from __future__ import annotations

from presk.backends.cpu import eviction, folders
from presk.backends.cpu.eviction import Usage
from presk.diag import counted
from presk.diag.quantities import amount
from presk.diag.warning import warn


def usage() -> Usage:
    """Where the kernels are, how many, and their bytes beside the limit."""
    used = eviction.usage(folders.kernel_folder())
    if used.temporary:
        warn(folders.not_kept())
    return used


def clear() -> None:
    """Remove every built kernel. That is safe while other processes run."""
    eviction.clear(folders.kernel_folder())


def summary(used: Usage) -> str:
    room = f"{amount(used.bytes)} of {amount(used.limit)}"
    return f"{used.folder}: {counted(used.kernels, 'kernel')}, {room}"
