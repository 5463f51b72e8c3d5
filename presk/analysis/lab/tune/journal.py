"""The log of a sweep that is not finished, to which each point is added as soon as it is measured.

Its first line identifies the sweep. A process that is killed leaves at most a torn last line.
"""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec import Struct

from presk.analysis.lab.tune.sweeps import (
    JOURNAL,
    PLAN,
    SWEEP,
    Line,
    Recorded,
    has_own_plan,
    nest_files,
    read_sweep,
    spare_other_plan,
)
from presk.data.files import reason, writing
from presk.diag import Code, PreskError
from presk.diag.spelling import option


class _Entry(Struct):
    """`totals` are the sweep's times and counts up to this line."""

    line: Line
    totals: dict[str, float]


class Journal:
    """`lines` and `totals` are those of earlier runs too. A sweep that is `finished` has no log."""

    def __init__(self, file: BinaryIO | None = None, finished: Recorded | None = None) -> None:
        self._file, self.finished = file, finished
        self.lines: list[Line] = []
        self.totals: dict[str, float] = {}

    def add(self, lines: Iterable[Line], totals: Mapping[str, float]) -> None:
        self.totals = dict(totals)
        for line in lines:
            self.lines.append(line)
            if self._file:
                _append(self._file, msgspec.json.encode(_Entry(line, self.totals)) + b"\n")

    def _take_up(self) -> None:
        assert self._file is not None
        end = self._file.tell()
        for text in self._file:
            try:
                entry = msgspec.json.decode(text if text.endswith(b"\n") else b"", type=_Entry)
            except (msgspec.DecodeError, UnicodeError):
                break
            self.lines.append(entry.line)
            self.totals, end = entry.totals, end + len(text)
        self._file.truncate(end)


@contextmanager
def journal_in(
    folder: Path, identity: str, *, fresh: bool, makes_plan: bool = False
) -> Iterator[Journal]:
    """The log goes when the block ends well. Another sweep's files go only if `fresh` is set."""
    path, header = folder / JOURNAL, f"{identity}\n".encode()
    if (folder / SWEEP).exists() and not path.exists() and not fresh:
        finished = read_sweep(folder)
        if finished.sweep.identity != identity:
            raise _occupied(folder)
        yield Journal(finished=finished)
        return
    if not fresh and not path.exists() and nest_files(folder):
        raise _occupied(folder)
    if makes_plan:
        spare_other_plan(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = open(path, "a+b")  # noqa: SIM115
    except (OSError, ValueError) as error:
        raise PreskError(Code.E9003, f"cannot write in {folder}: {reason(error)}") from None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PreskError(None, f"another process is sweeping into {folder}") from None
        file.seek(0)
        journal, first = Journal(file), file.readline()
        if first == header and not fresh:
            journal._take_up()
        elif fresh or not file.read(1):  # A log without a point has nothing to lose.
            with writing(path):
                if first or nest_files(folder) or (folder / SWEEP).exists():
                    _clear(folder)
                file.truncate(0)
            _append(file, header)
        else:
            raise _occupied(folder)
        yield journal
        with writing(path):
            os.unlink(path)


def _append(file: BinaryIO, data: bytes) -> None:
    """Past the file's buffer, which would try a failed write again as it closes."""
    with writing(file.name):
        while data:
            data = data[os.write(file.fileno(), data) :]


def _clear(folder: Path) -> None:
    """Removes a sweep's own files, and nothing else."""
    plans = [folder / PLAN] * has_own_plan(folder)
    for path in (*nest_files(folder), *plans, folder / SWEEP):
        path.unlink(missing_ok=True)


def _occupied(folder: Path) -> PreskError:
    message = f"{folder} holds a sweep of another program, size, profile or setting"
    advice = (
        f"give each sweep a folder of its own inside the day, or replace it with {option('fresh')}"
    )
    return PreskError(None, message, help=advice)
