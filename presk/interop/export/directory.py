"""Writing an export's files, all of them or none, with a list of what was written."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from presk.data.files import (
    StrPath,
    make_folder,
    new_file,
    swap,
    sync_folder,
    temporary_in,
    writing,
)
from presk.data.inputs import WEIGHTS, is_input, kind_of
from presk.diag import Code, PreskError

# Text, bytes, a file to copy, or a function that writes the file at the path that it is given.
Content = str | bytes | Path | Callable[[Path], object]
Files = Mapping[str, Content]

# What an export wrote, in the form of `sha256sum`.
SUMS = ".presk-files"
# What reads the weights beside it, and so stays for as long as they do.
_LOADERS = ("load_weights.py", "pskd.py")
# A comment in `SUMS`, which `sha256sum -c` passes over.
_DRAWN = "# drawn from a seed:"


class Listed(NamedTuple):
    digest: str
    # Whether the file holds weights that a seed gives again.
    is_drawn: bool = False


Listing = dict[Path, Listed]


@dataclass(frozen=True)
class Export:
    """What any target makes: the files for `write_export`, and a line that describes them."""

    files: Files
    summary: str


def write_export(path: StrPath, files: Files, *, weights_given: bool = False) -> Path:
    """Without `weights_given`, any weights among the files were drawn from a seed."""
    return write_directory(path, files, SUMS, weights_given=weights_given)


def write_directory(
    path: StrPath, files: Files, sums: str | None = None, *, weights_given: bool = False
) -> Path:
    """Other files in the folder stay. Text that starts with `#!` can be executed.

    The files are first written aside, so a failure leaves all as it was. It is E9003.
    `sums` names one more file, which lists the others. Only what its earlier list has, unedited,
    is replaced, or is removed if it is not written again. Inputs stay, and so do weights that
    were given, unless others are given in their place.
    """
    if not os.fspath(path) or "\0" in os.fspath(path):
        raise PreskError(Code.E9003, f"cannot write `{path}`: it is not the name of a folder")
    target = Path(os.path.realpath(path))
    with writing(path):
        aside = temporary_in(next(filter(Path.exists, (target, *target.parents))))
        try:
            aside.mkdir()
            for name, content in files.items():
                _write(aside / name, content)
            names = list(files)
            stale: list[Path] = []
            if sums is not None:
                # A user's file that is copied onto itself stays the user's.
                own = (name for name in names if not _is_at(files[name], target / name))
                digests = {name: _digest_of(aside / name) for name in own}
                listing = _read_listing(target / sums)
                _spare(target, digests, listing, weights_given=weights_given)
                stale, kept = _leftovers(target, listing, {target / name for name in names})
                for name, digest in digests.items():
                    is_drawn = not weights_given and kind_of(aside / name) == WEIGHTS
                    kept[target / name] = Listed(digest, is_drawn)
                _write(aside / sums, _listing_text(kept, target / sums))
                names.insert(0, sums)
            _move_in(aside, target, names, stale)
        except PreskError as error:
            named = (x.message.replace(str(aside), os.fspath(path)) for x in error.found)
            faults = [replace(x, message=text) for x, text in zip(error.found, named, strict=True)]
            raise PreskError.of(faults) from None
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
        elif isinstance(content, str):
            # A path that is not UTF-8 keeps its bytes.
            file.write(content.encode(errors="surrogateescape"))
        else:
            file.write(content)
    if isinstance(content, str) and content.startswith("#!"):
        mode = path.stat().st_mode
        path.chmod(mode | (mode & 0o444) >> 2)


def _is_at(content: Content, place: Path) -> bool:
    return isinstance(content, Path) and content.resolve() == place


def _digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _listing_text(listing: Listing, home: Path) -> str:
    """The text of the file `home`."""
    named = {os.path.relpath(path, home.parent): listed for path, listed in listing.items()}
    rows = [f"{listed.digest}  {name}\n" for name, listed in named.items()]
    return "".join(rows + [f"{_DRAWN}  {name}\n" for name, x in named.items() if x.is_drawn])


def _read_listing(home: Path) -> Listing:
    text = home.read_text("utf-8", "replace") if home.is_file() else ""
    rows = [
        (mark, Path(os.path.normpath(home.parent / name)))
        for mark, _, name in (line.partition("  ") for line in text.splitlines())
    ]
    drawn = {path for mark, path in rows if mark == _DRAWN}
    return {path: Listed(mark, path in drawn) for mark, path in rows if mark != _DRAWN}


def _spare(
    target: Path, digests: Mapping[str, str], listing: Listing, *, weights_given: bool
) -> None:
    """Refuse to replace what is someone else's or was edited, or given weights by drawn ones."""
    for name, new in digests.items():
        place = target / name
        if not place.is_file() or (digest := _digest_of(place)) == new:
            continue
        if place not in listing:
            fault = f"it has its own `{name}`"
        elif digest != listing[place].digest:
            fault = f"its `{name}` has been edited since it was written"
        elif not weights_given and _holds_given_weights(place, listing):
            fault = f"its `{name}` holds exported weights, and no others are given"
        else:
            continue
        raise OSError(f"{fault}; move that, or choose another folder")


def _holds_given_weights(path: Path, listing: Listing) -> bool:
    return not listing[path].is_drawn and kind_of(path) == WEIGHTS


def _leftovers(root: Path, listing: Listing, written: set[Path]) -> tuple[list[Path], Listing]:
    """Of the listed files that are not written again: those to remove, and those that stay listed.

    An edited file or an input becomes the user's. The list cannot lead out of the folder.
    """
    unedited = []
    for path, listed in listing.items():
        is_inside = os.path.isfile(path) and path.is_relative_to(root) and path.resolve() == path
        with suppress(OSError):
            if is_inside and path not in written and _digest_of(path) == listed.digest:
                unedited.append(path)
    weights = [path for path in unedited if _holds_given_weights(path, listing)]
    loaders = [path.with_name(name) for path in weights for name in _LOADERS]
    kept = {path: listing[path] for path in unedited if path in weights + loaders}
    return [path for path in unedited if path not in kept and not is_input(path)], kept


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
