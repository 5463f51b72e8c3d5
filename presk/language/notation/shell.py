"""Users' text as words of a POSIX shell."""

from __future__ import annotations

import shlex
from itertools import groupby


def quoted(text: str) -> str:
    """One word, which is safe to show: `printf` spells its control characters."""
    parts = []
    # A substitution would lose a line's end, so that stays between the quotes.
    for is_shown, characters in groupby(text, lambda char: char.isprintable() or char == "\n"):
        run = "".join(characters)
        octal = "".join(f"\\{byte:03o}" for byte in run.encode(errors="surrogateescape"))
        parts.append(shlex.quote(run) if is_shown else f"\"$(printf '{octal}')\"")
    return "".join(parts) or "''"
