"""Numbers and plain tables, which look the same on a terminal, in a pipe and in a document."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from presk.diag import counted
from presk.diag.text import printable
from presk.language.notation.records import json_line as json_line

if TYPE_CHECKING:
    from presk.analysis.precision.envelope import Envelope
    from presk.lowering.realize.realization import Realization

BACKEND_NAMES = {
    "interp": "the reference interpreter",
    "kernel": "the kernel interpreter",
    "native": "the native backend",
    "llvm": "the llvm backend",
}


def sci(x: float, digits: int = 4) -> str:
    """As in 4.0000e0."""
    if not math.isfinite(x):
        return str(x)
    mantissa, exponent = f"{x:.{digits}e}".split("e")
    return f"{mantissa}e{int(exponent)}"


def with_relative(x: float, magnitude: float) -> str:
    return f"{sci(x)}  ({sci(x / magnitude, 2)} relative)" if magnitude else sci(x)


def titled(title: str, rows: Iterable[tuple[str, str]]) -> str:
    lines = [title, *(f"  {label:<11} {text}" for label, text in rows)]
    return "".join(f"{printable(line)}\n" for line in lines)


def columns(rows: Sequence[Sequence[str]], alignments: str) -> str:
    """An empty line and then the rows. `alignments` has `<` or `>` for each column."""
    from rich.cells import cell_len

    shown = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*shown, strict=True)]
    text = "\n"
    for row in shown:
        cells = []
        for cell, width, alignment in zip(row, widths, alignments, strict=True):
            padding = " " * (width - cell_len(cell))
            cells.append(cell + padding if alignment == "<" else padding + cell)
        text += "  ".join(cells).rstrip() + "\n"
    return text


def realization_name(realization: Realization, spelled: str) -> str:
    return (
        spelled if spelled == realization.default else f"{spelled} (default {realization.default})"
    )


def envelope_summary(envelope: Envelope) -> str:
    weights = f"weights {envelope.weights}" if envelope.weights else "initial weights"
    sizes = f"{counted(envelope.samples, 'sample')}, {counted(len(envelope.sites), 'site')}"
    return f"over {sizes}, {weights}, {envelope.reference} reference"
