"""Where built things are kept, also for a user whose home cannot be written."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import platformdirs


def kernel_folder() -> Path:
    return _first_writable(wanted_kernel_folder()) or _temporary_folder()


def wanted_kernel_folder() -> Path | None:
    return _wanted("kernels")


def not_kept() -> str:
    """What to tell a user whose kernels are in a temporary folder."""
    wanted = wanted_kernel_folder()
    cause = f"`{wanted}` cannot be written" if wanted else "there is no home folder"
    return f"{cause}, so each process builds its kernels again; set `PRESK_CACHE` to keep them"


def zig_folder() -> Path:
    """For the C library's stubs, which Zig takes some seconds to build and then keeps."""
    own = os.environ.get("ZIG_GLOBAL_CACHE_DIR")
    wanted = Path(own).absolute() if own else _users_cache("zig")
    return _first_writable(wanted, _wanted("zig")) or _temporary_folder() / "zig"


def _wanted(name: str) -> Path | None:
    named = os.environ.get("PRESK_CACHE")
    root = Path(named).absolute() if named else _users_cache("presk")
    return root and root / name


def _users_cache(program: str) -> Path | None:
    """A container's user may have no home at all."""
    try:
        found = platformdirs.user_cache_path(program)
    except RuntimeError:
        return None
    return found if found.is_absolute() else None


def _first_writable(*folders: Path | None) -> Path | None:
    for folder in filter(None, folders):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError:
            continue
        return folder
    return None


@cache
def _temporary_folder() -> Path:
    made, owner = Path(tempfile.mkdtemp(prefix="presk-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # A forked child leaves its parent's folder alone.
            shutil.rmtree(made, ignore_errors=True)

    return made


@contextmanager
def build_folder() -> Iterator[Path]:
    """Unlike a `TemporaryDirectory`, it is not removed when a child forked meanwhile exits."""
    folder = Path(tempfile.mkdtemp(prefix="presk-build-"))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
