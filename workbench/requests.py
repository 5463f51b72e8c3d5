"""What a notebook hands to a view: its flags, its arguments, and text from the browser."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sized
from typing import TypeVar

from presk.api.options import Dims
from presk.diag import PreskError, did_you_mean
from workbench.view import View

_View = TypeVar("_View", bound=View)

# Jupyter closes its connection to the browser on a message of 10 MiB.
REQUEST_BYTES = 8 << 20


def check_flags(view: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in sorted(set(given).difference(known)):
        raise PreskError(None, f"`{view}` has no flag `{name}`", help=did_you_mean(name, known))


def check_size(text: str, what: str, advice: str | None = None) -> None:
    if (size := len(text.encode(errors="replace"))) > REQUEST_BYTES:
        limit = f"one request may have {REQUEST_BYTES:,} (8 MiB)"
        raise PreskError(None, f"{what} has {size:,} bytes, and {limit}", help=advice)


def inputs_named(args: Sized) -> str:
    """For a caption."""
    return "the given weights and inputs" if len(args) else "the synthesized `fn.inputs()`"


def at_dims(view: _View, dims: Dims) -> _View:
    """The view, whose `call` now has the dimensions that it was given."""
    if dims is not None:
        sizes = {name: int(size) for name, size in dims.items()}
        view.call = f"{view.call.removesuffix(')')}, dims={sizes})"
    return view
