"""The first line of a `%%presk` cell, for the magic that runs it and the editor that checks it."""

from __future__ import annotations

import keyword
import re

from presk.diag import PreskError
from presk.diag.spelling import CONSTANT, constant_of

USAGE = "the first line is `%%presk NAME`, then any constants, as in `%%presk net D=64 L=$depth`"
# The magic's line, wherever it stands. Its group is what IPython hands to the magic.
MAGIC = re.compile(r"^[ \t]*%%presk(?!\S)(.*)", re.MULTILINE)


def cell_name(line: str) -> str:
    name, *_ = line.split() or [""]
    if not name.isidentifier() or keyword.iskeyword(name):
        raise PreskError(None, USAGE)
    return name


def cell_file(line: str) -> str:
    """What messages call the cell, and later cells import."""
    return f"{cell_name(line)}.psk"


def cell_constants(line: str) -> dict[str, float]:
    constants = {}
    for setting in line.split()[1:]:
        if not (match := re.fullmatch(rf"(\w+)=({CONSTANT})", setting)):
            message = f"`{setting}` does not give a constant a natural number or a decimal"
            raise PreskError(None, message, help=USAGE)
        constants[match[1]] = constant_of(match[2])
    return constants
