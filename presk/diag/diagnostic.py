"""A diagnostic is data: text, JSON and the workbench render the same value."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from heapq import nsmallest
from typing import Any

from presk.diag.span import Span

_MOST_COMPARED = 64


class Code(StrEnum):
    """The stable codes. `docs/diagnostics.md` explains each."""

    E0001 = "E0001"
    E0002 = "E0002"
    E0010 = "E0010"
    E0011 = "E0011"
    E1001 = "E1001"
    E1002 = "E1002"
    E1003 = "E1003"
    E1004 = "E1004"
    E1005 = "E1005"
    E1006 = "E1006"
    E1007 = "E1007"
    E1008 = "E1008"
    E1009 = "E1009"
    E1010 = "E1010"
    E1011 = "E1011"
    E2001 = "E2001"
    E2002 = "E2002"
    E2003 = "E2003"
    E2004 = "E2004"
    E2005 = "E2005"
    E2006 = "E2006"
    E2007 = "E2007"
    E2008 = "E2008"
    E2009 = "E2009"
    E2010 = "E2010"
    E2011 = "E2011"
    E2012 = "E2012"
    E2013 = "E2013"
    E2014 = "E2014"
    E2015 = "E2015"
    E2016 = "E2016"
    E3001 = "E3001"
    E4001 = "E4001"
    E4002 = "E4002"
    E5001 = "E5001"
    E5002 = "E5002"
    E6001 = "E6001"
    E7001 = "E7001"
    E7002 = "E7002"
    E7003 = "E7003"
    E8001 = "E8001"
    E8003 = "E8003"
    E8004 = "E8004"
    E8006 = "E8006"
    E8007 = "E8007"
    E8008 = "E8008"
    E8009 = "E8009"
    E8010 = "E8010"
    E9001 = "E9001"
    E9002 = "E9002"
    E9003 = "E9003"
    E9004 = "E9004"
    E9005 = "E9005"
    E9006 = "E9006"
    W0001 = "W0001"
    W0002 = "W0002"
    W0003 = "W0003"
    W0004 = "W0004"
    W0005 = "W0005"
    W0006 = "W0006"
    W0007 = "W0007"
    W0008 = "W0008"


@dataclass(frozen=True)
class Label:
    span: Span
    text: str


@dataclass(frozen=True)
class Diagnostic:
    """The first label is the primary one. A usage error has no code."""

    code: Code | None
    message: str
    labels: tuple[Label, ...] = ()
    notes: tuple[str, ...] = ()
    help: str | None = None

    @property
    def is_error(self) -> bool:
        return self.code is None or self.code.startswith("E")


class PreskError(Exception):
    """Every refusal: a bad program, flag, array or file. `code` is `None` for a usage error."""

    def __init__(
        self,
        code: Code | None,
        message: str,
        *,
        labels: Iterable[Label] = (),
        notes: Iterable[str] = (),
        help: str | None = None,
    ) -> None:
        super().__init__(message)
        self.found: tuple[Diagnostic, ...] = (
            Diagnostic(code, message, tuple(labels), tuple(notes), help),
        )

    @classmethod
    def of(cls, found: Sequence[Diagnostic]) -> PreskError:
        """The refusal that reports all these diagnostics, of which at least one is an error."""
        first = next(each for each in found if each.is_error)
        error = cls(first.code, first.message)
        error.found = tuple(found)
        return error

    @property
    def code(self) -> Code | None:
        return next(each.code for each in self.found if each.is_error)

    @property
    def exit_code(self) -> int:
        """With which a command ends on it."""
        return 2 if self.code is None else 1

    @property
    def diagnostics(self) -> list[dict[str, Any]]:
        """The dicts of `presk check --json`."""
        from presk.diag.render import as_json

        return [as_json(each) for each in self.found]

    def __str__(self) -> str:
        from presk.diag.render import as_text

        return "\n".join(as_text(each) for each in self.found)

    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of a traceback."""
        from presk.diag.notebooks import without_traceback
        from presk.diag.render import as_text

        return without_traceback(self, "\n".join(as_text(each, color=True) for each in self.found))

    def __reduce__(self) -> tuple[Any, ...]:
        return PreskError.of, (self.found,)


def did_you_mean(name: str, known: Iterable[str]) -> str | None:
    """A help line with the nearest known name, if one is near."""
    from difflib import get_close_matches

    def distance(other: str) -> int:
        return len(letters.symmetric_difference(other)) + abs(len(other) - len(name))

    # Matching is slow, and a long program can misspell hundreds of its thousands of names.
    letters = set(name)
    nearest = get_close_matches(name, nsmallest(_MOST_COMPARED, known, key=distance), n=1)
    return f"did you mean `{nearest[0]}`?" if nearest else None


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count} {noun if count == 1 else plural or noun + 's'}"


class NoDeviceError(PreskError):
    """The device that was asked for is absent, or cannot be used. The CPU never stands in."""

    exit_code = 3

    def __init__(self, message: str, help: str | None = None) -> None:
        super().__init__(None, message, help=help)

    def __reduce__(self) -> tuple[Any, ...]:
        return NoDeviceError, (self.found[0].message, self.found[0].help)
