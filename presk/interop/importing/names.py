"""Other people's names as Presk's. No character of one can be more than part of a name."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Container

from presk.language.syntax.lexer import RESERVED

_NOT_LETTERS = re.compile(r"[\Wλℝ]+")
_ROLES = (
    (),
    ("batch",),
    ("batch", "feature"),
    ("batch", "seq", "feature"),
    ("batch", "channel", "row", "col"),
    ("batch", "channel", "depth", "row", "col"),
)


def identifier(text: str, taken: Container[str] = ()) -> str:
    name = _NOT_LETTERS.sub("_", unicodedata.normalize("NFKC", text))
    name = "".join(char if f"_{char}".isidentifier() else "_" for char in name)
    name = name if name.isidentifier() and name != "_" else f"_{name}_"[: max(len(name) + 1, 2)]
    return unused(name + "_" * (name in RESERVED), taken)


def unused(name: str, taken: Container[str]) -> str:
    if name not in taken:
        return name
    stem = name.rstrip("0123456789")
    return next(own for n in itertools.count(2) if (own := f"{stem}{n}") not in taken)


def axis_names(rank: int, *, is_real: bool = True, is_stored: bool = False) -> tuple[str, ...]:
    """What a tensor's axes usually stand for. Its first use may name them otherwise."""
    if is_stored and rank <= 2:
        return ("seq", "feature")[2 - rank :]
    if rank == 2 and not is_real:
        return "batch", "seq"
    return _ROLES[rank] if rank < len(_ROLES) else ("batch", *(f"a{k}" for k in range(1, rank)))
