"""Warnings that reach a Python caller, which a command prints as it does its other diagnostics."""

from __future__ import annotations

import warnings
from inspect import currentframe

from presk.diag.diagnostic import Diagnostic
from presk.diag.render import as_text


class Remark(UserWarning):
    """What Presk tells its caller beside a result."""


class DiagnosticWarning(Remark):
    def __init__(self, diagnostic: Diagnostic) -> None:
        super().__init__(diagnostic)
        self.diagnostic = diagnostic

    def __str__(self) -> str:
        return as_text(self.diagnostic)


def warn(*messages: str | Diagnostic) -> None:
    """At the caller's own line."""
    frame, level = currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("presk.", "contextlib")):
        frame, level = frame.f_back, level + 1
    for message in messages:
        warning = Remark(message) if isinstance(message, str) else DiagnosticWarning(message)
        warnings.warn(warning, stacklevel=level)
