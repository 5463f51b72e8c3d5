"""Diagnostics as text and as JSON."""

from typing import Any

from presk.diag.diagnostic import Diagnostic


def as_text(diagnostic: Diagnostic, *, color: bool = False) -> str:
    severity = "Error" if diagnostic.is_error else "Warning"
    code = f"[{diagnostic.code}] " if diagnostic.code else ""
    return f"{code}{severity}: {diagnostic.message}"


def as_json(diagnostic: Diagnostic) -> dict[str, Any]:
    return {"code": diagnostic.code, "message": diagnostic.message}
