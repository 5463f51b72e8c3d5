"""The programs that ship with the package."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from presk.data.files import StrPath, atomic_write, together
from presk.diag import PreskError
from presk.diag.spelling import option
from presk.running.call.settings import path_of, switch

FOLDER = Path(__file__).parents[1] / "examples"


def copy(folder: StrPath, *, force: bool = False) -> list[Path]:
    """Copy them into a folder. Only `force` replaces a copy that has been changed."""
    target = Path(path_of(folder, "`folder`"))
    sources = (path for path in sorted(FOLDER.rglob("*")) if path.is_file())
    texts = {target / path.relative_to(FOLDER): path.read_bytes() for path in sources}
    if not switch(force, "`force`"):
        refuse_to_replace(texts)
    with together(target):
        write_texts(texts)
    return list(texts)


def refuse_to_replace(texts: Mapping[Path, bytes], others: Sequence[Path] = ()) -> None:
    """`others` are files that would be replaced or removed, whatever they hold."""
    changed = [path for path, text in texts.items() if path.exists() and path.read_bytes() != text]
    if lost := [*changed, *others]:
        fate = "replaced or removed" if others else "replaced"
        advice = f"choose another folder, or give {option('force', True)}"
        message = f"these files would be {fate}: {', '.join(map(str, lost))}"
        raise PreskError(None, message, help=advice)


def write_texts(texts: Mapping[Path, bytes]) -> None:
    for path, text in texts.items():
        with atomic_write(path) as file:
            file.write(text)
