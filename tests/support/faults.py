"""A disk on which the n-th write, sync or rename goes wrong, and what must hold afterwards."""

import builtins
import errno
import io
import os
import re
import shutil
import signal
import stat
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.fuzzing import examples

OUT = Path("out")
FAULTS = ("error", "full", "interrupt", "kill")
CAUSES = {"error": "input/output error", "full": "no space left"}
# A file system may lack these, and the files are whole without them.
OPTIONAL = ("link", "sync folder")


class Disk:
    """`calls` names each call. A full disk takes half of a write, and stays full."""

    def __init__(self, fault=None, at=None):
        self.fault, self.at = fault, at
        self.calls, self.unsynced, self.renamed_unsynced = [], set(), []

    def step(self, name):
        self.calls.append(name)
        is_full = self.fault == "full" and len(self.calls) > self.at and name == "write"
        if len(self.calls) != self.at and not is_full:
            return
        if self.fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault == "interrupt":
            raise KeyboardInterrupt
        number = errno.ENOSPC if self.fault == "full" else errno.EIO
        raise OSError(number, os.strerror(number))

    @contextmanager
    def mounted(self):
        real_open, real_write = io.open, os.write

        def write(descriptor, data):
            status = os.fstat(descriptor)
            if stat.S_ISREG(status.st_mode):
                self.unsynced.add(status.st_ino)
                data = memoryview(data).cast("B")
                if self.fault in ("full", "kill") and len(self.calls) + 1 == self.at:
                    half = real_write(descriptor, data[: len(data) // 2])
                    if self.fault == "full" and half:
                        self.calls.append("write")
                        return half
                self.step("write")
            return real_write(descriptor, data)

        class Raw(io.FileIO):
            def write(self, data):
                return write(self.fileno(), data)

        def opening(path, mode="r", buffering=-1, encoding=None, *rest, **options):
            if "r" in mode or isinstance(path, int) or "opener" in options:
                return real_open(path, mode, buffering, encoding, *rest, **options)
            raw = Raw(os.fspath(path), mode.replace("b", "").replace("t", ""))
            file = (io.BufferedRandom if "+" in mode else io.BufferedWriter)(raw)
            return file if "b" in mode else io.TextIOWrapper(file, encoding, *rest, **options)

        def sync(descriptor):
            status = os.fstat(descriptor)
            self.step("sync folder" if stat.S_ISDIR(status.st_mode) else "sync")
            self.unsynced.discard(status.st_ino)

        def moving(name, real):
            def move(source, target, **options):
                self.step(name)
                if {x.lstat().st_ino for x in (Path(source), *Path(source).rglob("*"))} & (
                    self.unsynced
                ):
                    self.renamed_unsynced.append(target)
                real(source, target, **options)

            return move

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(builtins, "open", opening)
            patch.setattr(io, "open", opening)
            patch.setattr(os, "write", write)
            patch.setattr(os, "fsync", sync)
            for name, kind in (("replace", "rename"), ("rename", "rename"), ("link", "link")):
                patch.setattr(os, name, moving(kind, getattr(os, name)))
            yield self


def is_temporary(path):
    return any(re.fullmatch(r"\.presk-.*\.tmp|.*\.part", part) for part in path.parts)


def litter():
    return [path for path in Path().rglob("*") if is_temporary(path)]


def contents():
    paths = (x for x in OUT.rglob("*") if x.is_file() and not is_temporary(x))
    return {str(path): path.read_bytes() for path in paths}


@dataclass(frozen=True)
class Writer:
    """`write(0)` and `write(1)` put different files into `out`, and give a status and a message.

    `read` gives the files, and `group` the set to which one belongs. A failure leaves each set as
    it was or wholly new, unless the writer is `lossy`. A slow writer is tried at `points` of its
    calls, and at all of them when `PRESK_FUZZ` is large.
    """

    write: Callable
    read: Callable = contents
    group: Callable = lambda name: ""
    lossy: bool = False
    points: int | None = None
    faults: tuple = FAULTS

    def count(self):
        with Disk().mounted() as disk:
            assert self.write(1)[0] == 0
        assert disk.renamed_unsynced == []
        return disk.calls

    def attempt(self, fault, at):
        if fault != "kill":
            with Disk(fault, at).mounted():
                return self.write(1)
        # No other thread holds a lock that a writer needs.
        with warnings.catch_warnings(action="ignore"):
            child = os.fork()
        if child == 0:
            try:
                with Disk(fault, at).mounted():
                    self.write(1)
            finally:
                os._exit(0)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), ""

    def sets(self):
        found = defaultdict(dict)
        for name, content in self.read().items():
            found[self.group(name)][name] = content
        return found


def try_every_fault(writer, *, over_old):
    """In the working directory, from nothing or over the files of another run."""
    if over_old:
        status, message = writer.write(0)
        assert status == 0, message
        shutil.copytree(OUT, "old")

    def start():
        for path in (OUT, *(x for x in Path().iterdir() if is_temporary(x))):
            shutil.rmtree(path, ignore_errors=True)
        if over_old:
            shutil.copytree("old", OUT)

    old = writer.sets()
    status, message = writer.write(1)
    assert status == 0, message
    new = writer.sets()
    assert new and new != old
    start()
    calls, rerun = writer.count(), []
    assert "write" in calls and "rename" in calls
    stride = max(1, len(calls) // examples(writer.points)) if writer.points else 1

    for offset, fault in enumerate(writer.faults):
        # From the end, where the files are put in place, and at other calls for each fault.
        for at in range(len(calls) - offset % stride, 0, -stride):
            start()
            status, message = writer.attempt(fault, at)
            found, where = writer.sets(), f"{fault} at call {at}, a {calls[at - 1]}: {message}"
            if fault == "kill":
                assert status == -signal.SIGKILL, where
            elif fault == "interrupt":
                assert status == 130, where
            elif status == 0:
                assert calls[at - 1] in OPTIONAL and found == new, where
            else:
                assert status == 1 and "cannot write" in message, where
                assert CAUSES[fault] in message.lower() and ".presk-" not in message, where
            assert fault == "kill" or litter() == [], where
            for group in {*old, *new, *found}:
                there, either = found[group], (old[group], new[group])
                assert any(there.items() <= each.items() for each in either), where
                assert writer.lossy or there or not all(either), where
                assert writer.lossy or fault == "kill" or there in either, where
            if (state := (contents(), bool(litter()))) not in rerun:
                rerun.append(state)
                status, message = writer.write(1)
                assert status == 0, f"after {where}\n{message}"
                assert writer.read() == {x: y for z in new.values() for x, y in z.items()}, where
