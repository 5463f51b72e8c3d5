"""A run's records in a `.csv` or `.jsonl` file or a TensorBoard folder, written step by step.

A run that resumes keeps the records up to its state, and drops those of the steps that it repeats.
Any other run first moves an earlier log aside.
"""

from __future__ import annotations

import csv
import io
import json
import os
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from presk.backends.interrupts import uninterrupted
from presk.data.files import StrPath, atomic_write, writing
from presk.data.listeners import Note
from presk.diag import Code, PreskError
from presk.diag.extras import import_extra
from presk.diag.spelling import option
from presk.language.notation.records import json_line
from presk.running.call.settings import path_of
from presk.running.train.folder import check_writable

Record = Mapping[str, Any]
EVENTS = "events.out.tfevents"


class LogError(PreskError):
    """A record cannot be written."""


def open_log(path: StrPath, columns: Sequence[str], done: int | None, note: Note) -> Log:
    """It changes nothing before its first record. `done` counts the steps of a resumed state."""
    name = os.fspath(path_of(path, option("log")))
    suffix = "" if name.endswith(os.sep) or os.path.isdir(name) else Path(name).suffix.lower()
    if suffix not in _TABLES and suffix[1:].isalpha():
        message = f"{option('log')} is a .csv or .jsonl file or a TensorBoard folder, not {name}"
        raise PreskError(None, message, help=f"end a folder's name with `{os.sep}`")
    return _TABLES.get(suffix, _Board)(Path(name), columns, done, note)


class Log(ABC):
    def __init__(self, path: Path, columns: Sequence[str], done: int | None, note: Note) -> None:
        self.path, self._columns, self._done, self._note = path, list(columns), done, note
        self._file: io.FileIO | None = None
        # The last record, where it starts in the file, and where it ends.
        self._last: Record = {}
        self._start = self._end = 0
        self._check()

    def write(self, record: Record) -> None:
        """The last record may come again, with what it has gained since."""
        try:
            with writing(self.path), uninterrupted():
                if record != self._last:
                    self._append(record)
        except PreskError as error:
            raise LogError.of(error.found) from None

    def _append(self, record: Record) -> None:
        if self._file is None or self._file.closed:
            self._file = open(self._begin(), "r+b", buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            self._end = self._file.seek(0, os.SEEK_END)
        start, data = self._placed(record)
        self._file.seek(start)
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError:
            self._file.truncate(start)
            raise
        self._last, self._start, self._end = dict(record), start, start + len(data)

    def close(self) -> None:
        """A later record goes on after the last."""
        if self._file and not self._file.closed:
            self._file.close()
            self._done = self._last.get("step", self._done)

    @abstractmethod
    def _check(self) -> None:
        """Refuse now what would stop the first record."""

    @abstractmethod
    def _begin(self) -> Path:
        """Make the file to which records are added."""

    @abstractmethod
    def _placed(self, record: Record) -> tuple[int, bytes]:
        """A record's place in the file, and its bytes."""

    def _move_aside(self, files: Sequence[Path], places: Iterator[Path]) -> None:
        """To the first place that is free, which is a folder if the log is one."""
        aside = next(place for place in places if not os.path.lexists(place))
        if is_folder := self.path.is_dir():
            aside.mkdir()
        for file in files:
            file.rename(aside / file.name if is_folder else aside)
        self._note(f"moved the log of an earlier run to {aside}")


class _Table(Log):
    """A line for each record."""

    @abstractmethod
    def _records(self, lines: Sequence[str]) -> Iterator[Record]: ...

    @abstractmethod
    def _line(self, record: Record) -> str: ...

    def _heading(self) -> str:
        return ""

    def _check(self) -> None:
        check_writable(self.path.parent, "a log")
        self._earlier()

    def _earlier(self) -> list[Record]:
        """Without a last line that was cut short, when its run was killed."""
        if not os.path.exists(self.path):
            return []
        with writing(self.path), suppress(ValueError, LookupError, TypeError, csv.Error):
            if self.path.is_file():
                *lines, rest = self.path.read_text("utf-8").split("\n")
                records = list(self._records(lines))
                if (lines or not rest) and all(
                    int(x["step"]) and x["grad_norm"] != "" for x in records
                ):
                    return records
        message = f"{self.path} is not the log of a run, and would be replaced"
        raise PreskError(Code.E9003, message, help=f"give another {option('log')}")

    def _begin(self) -> Path:
        earlier, path = self._earlier(), self.path
        if earlier and self._done is None:
            self._move_aside([path], (path.with_stem(f"{path.stem}.earlier-{n}") for n in count(1)))
        kept = [record for record in earlier if int(record["step"]) <= (self._done or 0)]
        self._columns = list(dict.fromkeys([*self._columns, *(x for row in kept for x in row)]))
        with atomic_write(path) as file:
            file.write((self._heading() + "".join(map(self._line, kept))).encode())
        return path

    def _placed(self, record: Record) -> tuple[int, bytes]:
        is_again = record["step"] == self._last.get("step")
        return self._start if is_again else self._end, self._line(record).encode()


class _Csv(_Table):
    def _records(self, lines: Sequence[str]) -> Iterator[Record]:
        rows = csv.DictReader(lines)
        if lines and "grad_norm" not in (rows.fieldnames or ()):
            raise csv.Error
        return rows

    def _heading(self) -> str:
        return self._line({name: name for name in self._columns})

    def _line(self, record: Record) -> str:
        csv.DictWriter(text := io.StringIO(), self._columns, lineterminator="\n").writerow(record)
        return text.getvalue()


class _JsonLines(_Table):
    def _records(self, lines: Sequence[str]) -> Iterator[Record]:
        return map(json.loads, lines)

    def _line(self, record: Record) -> str:
        ordered = {name: record[name] for name in self._columns if name in record}
        return json_line(ordered, sort_keys=False) + "\n"


class _Board(Log):
    """Each start adds a file, whose first event tells readers to drop the steps that it repeats."""

    def _check(self) -> None:
        purpose = "a TensorBoard log"
        self._events = import_extra("tensorboard.compat.proto.event_pb2", "tensorboard", purpose)
        self._records = import_extra(
            "tensorboard.summary.writer.record_writer", "tensorboard", purpose
        )
        check_writable(self.path, "a log")

    def _begin(self) -> Path:
        earlier, session = sorted(self.path.glob(f"{EVENTS}.*.presk-*")), self._events.SessionLog
        if earlier and self._done is None:
            self._move_aside(earlier, (self.path / f"earlier-{n}" for n in count(1)))
            earlier = []
        # Readers take the files in the order of their names, whatever the hosts' clocks say.
        began = earlier[-1].name.split(".")[3] if earlier else int(time.time())
        path = self.path / f"{EVENTS}.{began}.presk-{len(earlier):06}"
        with atomic_write(path) as file:
            file.write(self._event(file_version="brain.Event:2"))
            step = (self._done or 0) + 1
            file.write(self._event(step=step, session_log=session(status=session.START)))
        return path

    def _placed(self, record: Record) -> tuple[int, bytes]:
        written = self._last if record["step"] == self._last.get("step") else ["step"]
        values = [{"tag": x, "simple_value": y} for x, y in record.items() if x not in written]
        return self._end, self._event(step=record["step"], summary={"value": values})

    def _event(self, **fields: Any) -> bytes:
        event = self._events.Event(wall_time=time.time(), **fields)
        self._records.RecordWriter(framed := io.BytesIO()).write(event.SerializeToString())
        return framed.getvalue()


_TABLES: dict[str, type[Log]] = {".csv": _Csv, ".jsonl": _JsonLines}
