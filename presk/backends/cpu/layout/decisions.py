"""A layout: the decisions about one nest's loops, as a plan states them and as a key."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, Literal

from presk.diag import Code, PreskError

Form = Literal["tiled", "row-wise", "packed"]


@dataclass(frozen=True)
class Split:
    """Workers share the loop at this depth, 0 being the outermost."""

    depth: int
    workers: int


@dataclass(frozen=True)
class Decisions:
    """Its fields are the decisions, of which those that are not `None` are stated."""

    @property
    def decisions(self) -> dict[str, Any]:
        stated = ((field.name, getattr(self, field.name)) for field in fields(self))
        return {name: value for name, value in stated if value is not None}

    @property
    def key(self) -> str:
        """Such as `form=tiled,tile=2x16,kblock=128,order=JKI,lanes=8,split=(0, 2),pack=no`."""
        return ",".join(f"{name}={_spelled(value)}" for name, value in self.decisions.items())

    def as_json(self) -> dict[str, Any]:
        return {name: _as_json(value) for name, value in self.decisions.items()}


@dataclass(frozen=True)
class Layout(Decisions):
    """`None` leaves a decision to its default. That of `split` is the executor's choice."""

    form: Form | None = None
    tile: tuple[int, int] | None = None
    kblock: int | Literal["none"] | None = None
    order: str | None = None
    lanes: int | None = None
    split: Split | Literal["none"] | None = None
    pack: bool | None = None
    passes: int | None = None
    epilogue: bool | None = None
    blocks: tuple[int, int, int] | None = None

    @property
    def workers(self) -> int:
        return self.split.workers if isinstance(self.split, Split) else 1


def _spelled(value: object) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case tuple():
            return "x".join(map(str, value))
        case Split(depth, workers):
            return f"({depth}, {workers})"
    return str(value)


def _as_json(value: object) -> object:
    if isinstance(value, Split):
        return {"depth": value.depth, "workers": value.workers}
    return list(value) if isinstance(value, tuple) else value


class IllFormedError(Exception):
    """A layout breaks the condition of this number. Whoever knows the nest reports it."""

    def __init__(self, condition: int, reason: str) -> None:
        super().__init__(f"condition {condition}: {reason}")

    def at(self, site: str, layout: Decisions) -> PreskError:
        message = f"the layout of `{site}` breaks {self}"
        return PreskError(Code.E7002, message, notes=[f"the layout is {layout.key or 'empty'}"])


def require(holds: object, condition: int, reason: str) -> None:
    if not holds:
        raise IllFormedError(condition, reason)
