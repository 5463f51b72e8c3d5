"""Writing an export's files, all of them or none."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from presk.data.files import (
    StrPath,
    make_folder,
    new_file,
    swap,
    sync_folder,
    temporary_in,
    writing,
)
from presk.diag import Code, PreskError

# Text, bytes, a file to copy, or a function that writes the file at the path that it is given.
Content = str | bytes | Path | Callable[[Path], object]
Files = Mapping[str, Content]

# What an export wrote, in the form of `sha256sum`.
SUMS = ".presk-files"


def write_export(path: StrPath, files: Files, inputs: Iterable[object] = ()) -> Path:
    """Also removes what only an earlier export wrote there, unless it is one of `inputs`."""
    return write_directory(path, files, SUMS, inputs)


def write_directory(
    path: StrPath, files: Files, sums: str | None = None, inputs: Iterable[object] = ()
) -> Path:
    """Other files in the folder stay. Text that starts with `#!` can be executed.

    The files are first written aside, so a failure leaves all as it was. It is E9003.
    `sums` names one more file, which lists the others. Files of its earlier list that are not
    written again are removed, unless they have been edited or their paths are among `inputs`.
    A file that the list lacks is someone else's, and replacing it is refused.
    """
    if not os.fspath(path) or "\0" in os.fspath(path):
        raise PreskError(Code.E9003, f"cannot write `{path}`: it is not the name of a folder")
    target = Path(os.path.realpath(path))
    with writing(path):
        aside = temporary_in(next(each for each in (target, *target.parents) if each.exists()))
        try:
            aside.mkdir()
            for name, content in files.items():
                _write(aside / name, content)
            names, stale = list(files), []
            if sums is not None:
                # A user's file that is copied onto itself stays the user's.
                own = [name for name in names if not _is_at(files[name], target / name)]
                listed = _listed(target / sums)
                _spare_others(aside, target, own, listed)
                _write(aside / sums, _listing(aside, own, sums))
                names.insert(0, sums)
                kept = [*(target / name for name in names), *inputs]
                stale = _stale(target, listed, kept)
            _move_in(aside, target, names, stale)
        except PreskError as error:
            named = (x.message.replace(str(aside), os.fspath(path)) for x in error.found)
            found = [replace(x, message=text) for x, text in zip(error.found, named, strict=True)]
            raise PreskError.of(found) from None
        finally:
            shutil.rmtree(aside, ignore_errors=True)
    return Path(path)


def _write(path: Path, content: Content) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if callable(content):
        content(path)
        return
    with new_file(path) as file:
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


def _is_at(content: Content, place: Path) -> bool:
    return isinstance(content, Path) and content.resolve() == place


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _listing(root: Path, names: Iterable[str], sums: str) -> str:
    beside = (root / sums).parent
    return "".join(f"{_digest(root / x)}  {os.path.relpath(root / x, beside)}\n" for x in names)


def _listed(listing: Path) -> dict[Path, str]:
    """The digest that the list records for each path."""
    text = listing.read_text("utf-8", "replace") if listing.is_file() else ""
    rows = (line.partition("  ") for line in text.splitlines())
    return {Path(os.path.normpath(listing.parent / name)): digest for digest, _, name in rows}


def _spare_others(aside: Path, target: Path, names: list[str], listed: Mapping[Path, str]) -> None:
    for name in names:
        place = target / name
        if place not in listed and place.is_file() and _digest(place) != _digest(aside / name):
            raise OSError(f"it has its own `{name}`; move that, or choose another folder")


def _stale(root: Path, listed: Mapping[Path, str], kept: Iterable[object]) -> list[Path]:
    """The listed files that nobody has edited. The list cannot lead out of the folder."""
    found = []
    needed = {os.path.realpath(each) for each in kept if isinstance(each, str | os.PathLike)}
    for path, recorded in listed.items():
        is_inside = os.path.isfile(path) and path.is_relative_to(root) and path.resolve() == path
        with suppress(OSError):
            if is_inside and str(path) not in needed and _digest(path) == recorded:
                found.append(path)
    return found


def _move_in(aside: Path, target: Path, names: list[str], stale: list[Path]) -> None:
    with ExitStack() as undo:
        if target.exists():
            for name in names:
                make_folder((place := target / name).parent, undo)
                if place.is_dir() and not place.is_symlink():
                    raise OSError(f"its `{name}` is a folder")
            swap({target / name: aside / name for name in names}, stale)
        elif names:
            make_folder(target.parent, undo)
            os.replace(aside, target)
            sync_folder(target.parent)
        undo.pop_all()
    for path in stale:
        for folder in path.relative_to(target).parents[:-1]:
            with suppress(OSError):
                (target / folder).rmdir()
