"""Writing an export's files, all of them or none."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from presk.data.files import StrPath, atomic_write, reason
from presk.diag import Code, PreskError

# Text, bytes, a file to copy, or a function that writes the file at the path that it is given.
Content = str | bytes | Path | Callable[[Path], object]
Files = Mapping[str, Content]


def write_directory(path: StrPath, files: Files) -> Path:
    """Other files in the folder stay. Text that starts with `#!` can be executed.

    The files are first written aside, so a failure leaves all as it was. It is E9003.
    """
    if not os.fspath(path) or "\0" in os.fspath(path):
        raise PreskError(Code.E9003, f"cannot write `{path}`: it is not the name of a folder")
    target = Path(os.path.realpath(path))
    try:
        existing = next(each for each in (target, *target.parents) if each.exists())
        aside = existing / f".presk-{os.urandom(8).hex()}.tmp"
        aside.mkdir()
        try:
            for name, content in files.items():
                _write(aside / "new" / name, content)
            _move_in(aside, target, list(files))
        finally:
            shutil.rmtree(aside, ignore_errors=True)
    except OSError as error:
        raise PreskError(Code.E9003, f"cannot write {path}: {reason(error)}") from None
    return Path(path)


def _write(path: Path, content: Content) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if callable(content):
        content(path)
        return
    with atomic_write(path) as file:
        if isinstance(content, Path):
            with content.open("rb") as source:
                shutil.copyfileobj(source, file)
        else:
            file.write(content if isinstance(content, bytes) else _encoded(content))
    if isinstance(content, str) and content.startswith("#!"):
        mode = path.stat().st_mode
        path.chmod(mode | (mode & 0o444) >> 2)


def _encoded(text: str) -> bytes:
    """A path that is not UTF-8 keeps its bytes."""
    return text.encode(errors="surrogateescape")


def _move_in(aside: Path, target: Path, names: list[str]) -> None:
    def quietly(action: Callable[..., object], *paths: Path) -> None:
        with suppress(OSError):
            action(*paths)

    with ExitStack() as undo:

        def make(folder: Path) -> None:
            if not folder.is_dir():
                make(folder.parent)
                folder.mkdir()
                undo.callback(quietly, os.rmdir, folder)

        if names and not target.exists():
            make(target.parent)
            os.replace(aside / "new", target)
            names = []
        for number, name in enumerate(names):
            place, old = target / name, aside / f"old{number}"
            make(place.parent)
            if place.is_dir() and not place.is_symlink():
                raise OSError(f"its `{name}` is a folder")
            if os.path.lexists(place):
                undo.callback(quietly, os.replace, old, place)
                os.replace(place, old)
            else:
                undo.callback(quietly, os.unlink, place)
            os.replace(aside / "new" / name, place)
        undo.pop_all()
