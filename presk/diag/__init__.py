"""Diagnostics, the source spans that they point at, and their rendering."""

from presk.diag.diagnostic import (
    Code,
    Diagnostic,
    Label,
    NoDeviceError,
    PreskError,
    counted,
    did_you_mean,
)
from presk.diag.span import Source, Span

__all__ = [
    "Code",
    "Diagnostic",
    "Label",
    "NoDeviceError",
    "PreskError",
    "Source",
    "Span",
    "counted",
    "did_you_mean",
]
