"""An option as its caller writes it: `--dim B=2` at the shell, and `dims={"B": 2}` in Python.

Code below `presk.cli` names an option by its keyword, and messages pass that through `option`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

# The flag of each keyword that is not the keyword itself with hyphens. `None` outside a command.
_flags: ContextVar[Mapping[str, str] | None] = ContextVar("flags", default=None)


@contextmanager
def at_the_shell(flags: Mapping[str, str]) -> Iterator[None]:
    """Spell options as flags. `flags` has those whose names differ from their keywords."""
    token = _flags.set(flags)
    try:
        yield
    finally:
        _flags.reset(token)


def as_keys(keywords: Iterable[str]) -> AbstractContextManager[None]:
    """Spell these options as they stand in a request's JSON, and the others as before."""
    if (flags := _flags.get()) is None:
        return nullcontext()
    return at_the_shell({**flags, **{name: f"`{name}`" for name in keywords}})


def spelled(*, shell: str, python: str) -> str:
    """For advice that differs by more than the name of an option."""
    return python if _flags.get() is None else shell


def option(keyword: str, value: object = None) -> str:
    """The option, with its value if one is given. All but a flag by itself is in backquotes.

    The value of a switch is a `bool`, and that of a repeatable `NAME=N` is a mapping.
    """
    flags = _flags.get()
    if flags is None:
        return f"`{keyword}`" if value is None else f"`{keyword}={_literal(value)}`"
    flag = flags.get(keyword) or f"--{keyword.replace('_', '-')}"
    if value is None or value is True:
        return flag
    if value is False:
        return f"--no-{flag.removeprefix('--')}"
    if isinstance(value, Mapping):
        return f"`{' '.join(f'{flag} {name}={number}' for name, number in value.items())}`"
    return f"`{flag} {value}`"


def _literal(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f'"{name}": {number}' for name, number in value.items()) + "}"
    return f'"{value}"' if isinstance(value, str) else str(value)


# A constant's value, as a flag or a record spells it.
CONSTANT = r"[0-9]{1,20}|-?[0-9]+(?:\.[0-9]+(?:[eE][+-]?[0-9]+)?|[eE][+-]?[0-9]+)"


def constant_of(text: str) -> float:
    """An `int` unless it has decimals."""
    return int(text) if text.isdigit() else float(text)
