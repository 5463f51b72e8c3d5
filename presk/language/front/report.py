"""Collects the diagnostics of one check, so that a phase can go on after an error."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NoReturn

from presk.diag import Code, Diagnostic, Label, PreskError, Span, limits


class AlreadyReported(Exception):
    """What is being checked depends on something whose error has been reported."""


class CheckFailed(Exception):
    """Ends the check. The report holds the reasons."""


def fault(
    code: Code,
    message: str,
    span: Span,
    label: str,
    *,
    also: Sequence[Label] = (),
    help: str | None = None,
) -> PreskError:
    return PreskError(code, message, labels=[Label(span, label), *also], help=help)


class Report:
    def __init__(self) -> None:
        # A default is typed again at each call, and its errors are reported once.
        self._found: dict[Diagnostic, None] = {}
        self.errors = 0
        self._origin: Span | None = None

    @property
    def found(self) -> tuple[Diagnostic, ...]:
        return tuple(self._found)

    def add(self, error: PreskError) -> None:
        made = (Label(self._origin, "with these arguments"),) if self._origin else ()
        self._found.update({replace(x, labels=x.labels + made): None for x in error.found})
        self.errors += sum(diagnostic.is_error for diagnostic in error.found)
        if self.errors >= limits.DIAGNOSTICS:
            raise CheckFailed

    @contextmanager
    def recovering(self) -> Iterator[None]:
        """An error abandons the block, and is recorded."""
        try:
            yield
        except PreskError as error:
            self.add(error)
        except AlreadyReported:
            pass

    @contextmanager
    def made_at(self, origin: Span | None) -> Iterator[None]:
        """In the block, errors also point to the use of a template that they lie in."""
        outer, self._origin = self._origin, origin
        try:
            yield
        finally:
            self._origin = outer

    def stop(self, error: PreskError) -> NoReturn:
        self.add(error)
        raise CheckFailed

    def end_phase(self) -> None:
        if self.errors:
            raise CheckFailed
