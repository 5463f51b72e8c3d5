"""Opening users' files, and writing files whole or not at all, and never over an input."""

from __future__ import annotations

import fcntl
import io
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO, NamedTuple

from presk.data.inputs import spare_input
from presk.diag import Code, PreskError
from presk.diag.reads import record_read

StrPath = str | os.PathLike[str]


class _Group(NamedTuple):
    """Inside `together`: the new file that waits for each place, and what a failure must undo."""

    waiting: dict[Path, Path]
    undo: ExitStack


_group: ContextVar[_Group | None] = ContextVar("group", default=None)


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
        record_read(path)
        try:
            yield file
        except OSError as error:
            raise PreskError(Code.E9003, f"cannot read {path}: {reason(error)}") from None


def size_of(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


@contextmanager
def writing(path: StrPath) -> Iterator[None]:
    """A block in which a refusal by the system is E9003, and names this path."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise PreskError(Code.E9003, f"cannot write {path}: {reason(error)}") from None


@contextmanager
def atomic_write(path: StrPath) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` only if the block ends well and its bytes are on disk.

    Missing folders are made, a symbolic link is written through, and a device or pipe such as
    /dev/stdout is written directly. A failure is E9003, and so is replacing an input.
    """
    if not os.path.basename(path) or "\0" in os.fspath(path):
        raise PreskError(Code.E9003, f"cannot write `{path}`: it is not the name of a file")
    with writing(path):
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as file:
                yield file
        else:
            with _replacing(Path(os.path.realpath(path))) as file:
                yield file


@contextmanager
def together(name: StrPath, gone: Iterable[Path] = ()) -> Iterator[None]:
    """What `atomic_write` writes in the block waits for its end, when `swap` puts it in place.

    `name` stands for all the files in a message. The files in `gone` leave at the same time.
    """
    with ExitStack() as undo:
        token = _group.set(group := _Group({}, undo))
        try:
            yield
        finally:
            _group.reset(token)
        with writing(name):
            swap(group.waiting, gone)
        undo.pop_all()


def swap(new: Mapping[Path, Path], gone: Iterable[Path] = ()) -> None:
    """Move to each place its new file, and remove those that are `gone`. A failure undoes all.

    Old and new files never stand side by side, even if the process is killed: all the old ones
    leave before the first place gets its new one, and that place is never empty.
    """
    if not new:
        return
    gone = list(gone)
    for place in (*new, *gone):
        spare_input(place, new.get(place), copies=True)
    first, *others = new
    aside = []
    with ExitStack() as undo:
        for place in (*gone, *reversed(others), first):
            if os.path.lexists(place):
                aside.append(old := temporary_in(place.parent))
                undo.callback(_quietly, _put_back, old, place)
                if place != first or not linked(place, old):
                    os.replace(place, old)
        for place, temporary in new.items():
            if not os.path.lexists(place):
                undo.callback(_quietly, os.unlink, place)
            os.replace(temporary, place)
        undo.pop_all()
    for old in aside:
        _quietly(os.unlink, old)
    for folder in dict.fromkeys(place.parent for place in new):
        sync_folder(folder)


def make_folder(folder: Path, undo: ExitStack) -> None:
    """With those above it. `undo` removes each one that is new, if it is still empty."""
    for missing in reversed(list(takewhile(lambda x: not x.exists(), (folder, *folder.parents)))):
        missing.mkdir(exist_ok=True)
        undo.callback(_quietly, os.rmdir, missing)


def lock(path: Path, undo: ExitStack) -> bool:
    """Whether nobody else holds this lock file. If so, it is ours until `undo` removes it.

    The system lets go when a process ends, so the file of one that was killed holds nothing.
    """
    while True:
        with ExitStack() as attempt:
            file = attempt.enter_context(open(path, "ab"))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            except OSError:
                pass  # This file system has no locks.
            # The last holder may have removed the file in the meantime.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    undo.push(attempt.pop_all())
                    undo.callback(_quietly, os.unlink, path)
                    return True


def temporary_in(folder: Path) -> Path:
    """The name leaves out the target's, which may already be as long as a name can be."""
    return folder / f".presk-{os.urandom(8).hex()}.tmp"


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """A file under a name that nobody reads yet, whose bytes are on disk when the block ends."""
    with open(path, "xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    with ExitStack() as undo:
        make_folder(target.parent, undo)
        undo.callback(_quietly, os.unlink, temporary := temporary_in(target.parent))
        with new_file(temporary) as file:
            _quietly(shutil.copymode, target, temporary)
            yield file
        if (group := _group.get()) is None:
            spare_input(target, temporary)
            os.replace(temporary, target)
            sync_folder(target.parent)
            undo.pop_all()
        else:
            if group.waiting.setdefault(target, temporary) != temporary:
                os.replace(temporary, group.waiting[target])
            group.undo.push(undo.pop_all())


def linked(path: Path, name: Path) -> bool:
    """Some file systems have no hard links."""
    _quietly(os.link, path, name)
    return os.path.lexists(name)


def _put_back(old: Path, place: Path) -> None:
    os.replace(old, place)
    # Renaming a file to another of its own names does nothing.
    old.unlink(missing_ok=True)


def _quietly(action: Callable[..., object], *paths: Path) -> None:
    with suppress(OSError):
        action(*paths)


def sync_folder(folder: Path) -> None:
    """Make the rename durable. Some file systems cannot, and the file is whole either way."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
