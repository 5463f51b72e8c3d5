"""Opening users' files, and writing files whole or not at all."""

from __future__ import annotations

import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from presk.diag import Code, PreskError

StrPath = str | os.PathLike[str]


def reason(error: Exception) -> str:
    """Why the system refused, without the path and number that `str` adds."""
    text = getattr(error, "strerror", None) or str(error)
    return text[:1].lower() + text[1:]


@contextmanager
def reading(path: StrPath) -> Iterator[io.BufferedReader]:
    """A binary file that can be read at any position. Failures are E9002 and E9003."""
    try:
        if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
            raise PreskError(Code.E9002, f"cannot open {path}: it is not a regular file")
        file = open(path, "rb")  # noqa: SIM115
    except (OSError, ValueError) as error:
        raise PreskError(Code.E9002, f"cannot open {path}: {reason(error)}") from None
    with file:
        try:
            yield file
        except OSError as error:
            raise PreskError(Code.E9003, f"cannot read {path}: {reason(error)}") from None


def size_of(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


@contextmanager
def atomic_write(path: StrPath) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` only if the block ends well and its bytes are on disk.

    Missing folders are made, a symbolic link is written through, and a device or pipe such as
    /dev/stdout is written directly. A failure is E9003.
    """
    if not os.path.basename(path) or "\0" in os.fspath(path):
        raise PreskError(Code.E9003, f"cannot write `{path}`: it is not the name of a file")
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as file:
                yield file
        else:
            with _replacing(Path(os.path.realpath(path))) as file:
                yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise PreskError(Code.E9003, f"cannot write {path}: {reason(error)}") from None


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    if not target.parent.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
    # The name leaves out the target's, which may already be as long as a name can be.
    temporary = target.with_name(f".presk-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            with suppress(OSError):
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise
    _sync_folder(target.parent)


def _sync_folder(folder: Path) -> None:
    """Make the rename durable. Some file systems cannot, and the file is whole either way."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
