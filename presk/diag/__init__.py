"""Diagnostics, the source spans that they point at, and their rendering."""

from presk.diag.diagnostic import Code, Diagnostic, Label, PreskError, did_you_mean
from presk.diag.span import Source, Span

__all__ = ["Code", "Diagnostic", "Label", "PreskError", "Source", "Span", "did_you_mean"]
