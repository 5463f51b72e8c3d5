"""Importing a package that only an extra installs."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from presk.diag.diagnostic import PreskError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        message = f"{purpose} needs `{module}`: pip install 'presk[{extra}]'"
        raise PreskError(None, message) from None
