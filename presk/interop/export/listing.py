"""The list of the files that were written into a folder, in the form of `sha256sum`."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

# A comment, which `sha256sum -c` passes over.
_DRAWN = "# drawn from a seed:"


class Listed(NamedTuple):
    digest: str
    # Whether the file holds weights that a seed gives again.
    is_drawn: bool = False


Listing = dict[Path, Listed]


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def listing_text(listing: Listing, home: Path) -> str:
    """The text of the file `home`."""
    named = {os.path.relpath(path, home.parent): listed for path, listed in listing.items()}
    rows = [f"{listed.digest}  {name}\n" for name, listed in named.items()]
    return "".join(rows + [f"{_DRAWN}  {name}\n" for name, x in named.items() if x.is_drawn])


def read_listing(home: Path) -> Listing:
    text = home.read_text("utf-8", "replace") if home.is_file() else ""
    rows = [
        (mark, Path(os.path.normpath(home.parent / name)))
        for mark, _, name in (line.partition("  ") for line in text.splitlines())
    ]
    drawn = {path for mark, path in rows if mark == _DRAWN}
    return {path: Listed(mark, path in drawn) for mark, path in rows if mark != _DRAWN}
