"""The rule that no output replaces an input. The readers record, and the one writer asks.

In a `task`, such as a command, no file that was read is replaced. Elsewhere in Python nothing tells
an input from a file that a loop loads and saves back, so there a file that was read may be replaced
by one of its own kind: weights by weights, but never a program or samples by them.
"""

from __future__ import annotations

import filecmp
import os
import re
from contextlib import suppress
from pathlib import Path

from presk.diag.reads import current_reads, input_refusal

WEIGHTS, STATE = "weights", "state"

_OPENINGS = {
    WEIGHTS: rb"PSKD.{6}params |....\0\0\0\0\{",
    "samples": rb"PSKD",
    STATE: rb"PSKS",
    "JSON": rb"(\xef\xbb\xbf)?\s*[\[{]",
}


def kind_of(path: str | os.PathLike[str]) -> str | None:
    """Which of Presk's outputs a file is, by its first bytes. This does not make it an input."""
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        opening = file.read(64)
    return next((x for x, start in _OPENINGS.items() if re.match(start, opening, re.DOTALL)), None)


def release(path: str | os.PathLike[str]) -> None:
    """Says that a file was read in order to be updated, and so may be replaced."""
    for recorded in _records_of(path):
        del current_reads().names[recorded]


def is_input(path: str | os.PathLike[str]) -> bool:
    """Whether the running task has read this file, under any of its names."""
    return current_reads().is_task and bool(_records_of(path))


def spare_input(place: Path, new: Path | None, *, copies: bool = False) -> None:
    """Refuse to put the file `new` at `place`, or without one to remove it, if an input is there.

    With `copies`, an input may be replaced by its own bytes.
    """
    reads = current_reads()
    if not place.is_file():
        # What was read here has been moved away, and the new file is nobody's input.
        reads.names.pop(os.path.realpath(place), None)
        return
    if not reads.is_task:
        kind = kind_of(place)
        if not place.stat().st_size or (new and kind and kind == kind_of(new)):
            return
    records = _records_of(place)
    if not records or (copies and new and filecmp.cmp(place, new, shallow=False)):
        return
    raise input_refusal(reads.names[records[0]], "write over" if new else "remove")


def _records_of(path: str | os.PathLike[str]) -> list[str]:
    """Links, and a file system that ignores case, give one file several paths."""
    records = []
    for recorded in list(current_reads().names):
        with suppress(OSError):
            if os.path.samefile(recorded, path):
                records.append(recorded)
    return records
