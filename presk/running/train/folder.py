"""A run's checkpoint folder: one live run holds it, and no run loses another's files.

The standalone trainer's `folder.c` keeps the same rules, with the same lock.
"""

from __future__ import annotations

import gc
import os
import re
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from presk.data.files import StrPath, linked, lock, make_folder, together, writing
from presk.data.listeners import Note
from presk.diag import Code, PreskError, counted

LOCK = ".presk-lock.tmp"
AVERAGED = ".ema.psk.d"
SUFFIXES = (".psk.s", ".psk.d", AVERAGED)
_CHECKPOINT = re.compile(r"(final|step-[0-9]+)(\.psk\.[ds]|\.ema\.psk\.d)")

# The folders that this process has held, by their real paths.
_holders: weakref.WeakValueDictionary[str, RunFolder] = weakref.WeakValueDictionary()


class RunFolder:
    """A run that resumes from a state in the folder goes on among its own earlier files."""

    def __init__(self, path: Path, resume: StrPath | None, note: Note) -> None:
        check_writable(path, "checkpoints")
        self.path, self._note, self._resumes = path, note, resume is not None
        self._real_path = os.path.realpath(path)
        source = resume and os.path.dirname(os.path.realpath(resume))
        self._is_cleared = source == self._real_path
        self._written: dict[str, tuple[int, int]] = {}
        self._aside: Path | None = None
        self._unlock: Callable[[], object] | None = None

    def hold(self) -> None:
        """Until `release`, or until this object or its process ends."""
        if self._unlock:
            return
        if self._real_path in _holders:
            gc.collect()  # A trainer that nobody can reach takes no further step.
        if self._resumes and (holder := _holders.get(self._real_path)):
            holder.release()
        with writing(self.path), ExitStack() as undo:
            make_folder(self.path, undo)
            if not lock(self.path.absolute() / LOCK, undo):
                message = f"a run that is still going on holds the folder {self.path}"
                advice = "name another folder, or end that run; in Python, `del` its trainer"
                raise PreskError(Code.E9003, message, help=advice)
            self._unlock = weakref.finalize(self, undo.pop_all().close)
        _holders[self._real_path] = self

    def release(self) -> None:
        if unlock := self._unlock:
            self._unlock = None
            unlock()

    def owns(self, stem: StrPath) -> bool:
        """Whether that is the stem of a checkpoint here."""
        folder, name = os.path.split(stem)
        is_inside = os.path.realpath(folder) == self._real_path
        return is_inside and bool(_CHECKPOINT.fullmatch(name + SUFFIXES[0]))

    @contextmanager
    def saving(self, stem: str) -> Iterator[None]:
        """The block writes this stem's files. Only once those are whole do other runs' give way."""
        names = [stem + suffix for suffix in SUFFIXES]
        with ExitStack() as after:
            if not self._unlock:
                self.hold()
                after.callback(self.release)
            with writing(self.path):
                # A new file would be written through a symbolic link, over what it points to.
                self._move_aside(name for name in names if (self.path / name).is_symlink())
            with together(self.path / names[1]):
                yield
                with writing(self.path):
                    listed = names if self._is_cleared else sorted(os.listdir(self.path))
                    self._move_aside(filter(_CHECKPOINT.fullmatch, listed), replaced=names[0])
            self._is_cleared = True
            files = filter(Path.exists, (self.path / name for name in names))
            self._written |= {file.name: _identity(file) for file in files}

    def _move_aside(self, names: Iterable[str], replaced: str | None = None) -> None:
        """A state that is about to be `replaced` keeps its place too, so that is never empty."""
        files = [self.path / name for name in names if (self.path / name).is_file()]
        earlier = [file for file in files if self._written.get(file.name) != _identity(file)]
        if not earlier:
            return
        aside = self._aside
        if aside is None or any(os.path.lexists(aside / file.name) for file in earlier):
            places = (self.path / f"earlier-{n}" for n in count(1))
            aside = self._aside = next(x for x in places if not os.path.lexists(x))
        aside.mkdir(exist_ok=True)
        for file in earlier:
            if file.name != replaced or not linked(file, aside / file.name):
                file.rename(aside / file.name)
        self._note(f"moved {counted(len(earlier), 'file')} of an earlier run to {aside}")


def _identity(file: Path) -> tuple[int, int]:
    status = file.lstat()
    return status.st_ino, status.st_mtime_ns


def check_writable(directory: Path, what: str) -> None:
    """A run must not learn only at its end that it cannot keep its results."""
    nearest = next(
        path for path in (directory, *directory.absolute().parents) if os.path.exists(path)
    )
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        fault = "it is not writable" if nearest.is_dir() else "it is not a folder"
        raise PreskError(Code.E9003, f"cannot write {what} under {nearest}: {fault}")
