"""The work so far, in a folder from which an interrupted compression goes on."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from presk.data.files import atomic_write, lock, make_folder, writing
from presk.diag import Code, PreskError
from presk.diag.warning import warn

# A sum that grows is saved so seldom that saving takes this share of the time.
SAVING_SHARE = 0.04

_JOB = re.compile(r"job-[0-9a-f]{32}")


def digest(parts: Iterable[Any]) -> str:
    """Of arrays, and of values whose `repr` says all."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            total.update(repr((part.dtype, part.shape)).encode())
            total.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            total.update(repr(part).encode())
    return total.hexdigest()[:32]


def _forms(arrays: Iterable[Any]) -> str:
    """An archive has a checksum for each array, and none that shows a lost one."""
    return repr([(x.dtype.str, x.shape) for x in map(np.asarray, arrays)])


class Saved:
    """Lists of arrays, by name. Without a folder nothing is kept."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder, self._due = folder, 0.0

    def load(self, name: str) -> list[NDArray[Any]] | None:
        if self._folder is None or not (path := self._folder / f"{name}.npz").exists():
            return None
        with suppress(OSError, ValueError, EOFError, RuntimeError, BadZipFile, zlib.error):
            with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
                *arrays, forms = (archive[key] for key in archive.files)
            if str(forms) == _forms(arrays):
                return arrays
        warn(f"{path} is damaged, so its work is done again")
        return None

    def restore(self, name: str, state: Sequence[NDArray[Any]]) -> None:
        """Overwrites the arrays with those that were saved, if any were."""
        if (arrays := self.load(name)) is not None:
            for array in reversed(state):
                array[...] = arrays.pop()

    def save(self, name: str, arrays: Sequence[Any]) -> None:
        if self._folder is not None:
            with atomic_write(self._folder / f"{name}.npz") as file:
                np.savez(file, *arrays, _forms(arrays))

    def checkpoint(self, name: str, arrays: Sequence[Any], *, is_last: bool) -> None:
        """Saves the last state of some work, and the others now and then."""
        if (started := time.monotonic()) >= self._due or is_last:
            self.save(name, arrays)
            self._due = 0 if is_last else started + (time.monotonic() - started) / SAVING_SHARE


@contextmanager
def saved_in(folder: Path, job: str, *, keep: bool) -> Iterator[Saved]:
    """`job` is a digest of all that the work depends on. Without `keep`, success removes it."""
    with ExitStack() as undo:
        with writing(folder):
            make_folder(folder, undo)
            is_ours = lock(folder / "lock", undo)
        if not is_ours:
            raise PreskError(Code.E9003, f"another compression is working in {folder}")
        yield Saved(folder / f"job-{job}")
        if not keep:
            for path in folder.iterdir():
                if _JOB.fullmatch(path.name):
                    shutil.rmtree(path, ignore_errors=True)
    if not keep:
        with suppress(OSError):
            os.rmdir(folder)
