"""Refusing work that cannot fit in memory, before any of it is allocated."""

import os

from presk.diag import Code, PreskError


def require_bytes(needed: int, what: str, help: str) -> None:
    """`what` is a plural, such as "the arguments of `f`"."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > memory:
        message = f"{what} need {needed:,} bytes, and this machine has {memory:,}"
        raise PreskError(Code.E7001, message, help=help)
