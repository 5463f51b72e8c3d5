"""What the page asks about a file or a cell."""

from __future__ import annotations

from typing import Literal

import msgspec

# After so long the process that answers is ended, and the next question starts another.
PATIENCE_SECONDS = 20


class Question(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    ask: Literal["lexicon", "problems", "hover", "definition", "completions", "formatted"]
    # Of the file or the notebook, from the server's root.
    path: str = ""
    text: str = ""
    # In code points.
    offset: int = 0
    # For a cell, the `%%presk` cells above it. A file has none.
    above: tuple[str, ...] | None = None
