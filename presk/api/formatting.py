"""Laying out source, as `presk fmt` does. It loads neither NumPy nor a compiler."""

from __future__ import annotations

import os
from codecs import BOM_UTF16_BE, BOM_UTF32_BE
from collections.abc import Iterator
from pathlib import Path

from presk.data.files import StrPath, atomic_write, reason
from presk.data.inputs import release
from presk.diag import Code, PreskError, Source
from presk.diag.limits import SOURCE_BYTES
from presk.diag.reads import task
from presk.diag.text import read_bytes
from presk.language import formatting
from presk.language.front.loading import decoded_source, text_source
from presk.running.call.settings import name_of, path_of, switch


def formatted(text: str, name: str = "<text>") -> str:
    """The text in the standard layout. One with a syntax error is refused, under this name."""
    if not isinstance(text, str):
        raise PreskError(None, f"`formatted` takes a program's text, not a `{type(text).__name__}`")
    mark = "\ufeff" * text.startswith("\ufeff")
    return mark + _laid_out(text_source(text, name_of(name, "`name`")))


def formatted_bytes(data: bytes, name: str = "<text>") -> bytes:
    """The same for a file's bytes, in their own encoding."""
    source = decoded_source(data, name)
    text = _laid_out(source)
    if data.startswith((BOM_UTF16_BE, BOM_UTF32_BE)):
        return f"\ufeff{text}".encode(f"{source.encoding}-be")
    return text.encode(source.encoding)


@task()
def format_file(path: StrPath, *, check: bool = False) -> bool:
    """Whether the layout changes the file, which is then replaced whole, unless `check` is set."""
    file, is_dry = path_of(path, "`path`"), switch(check, "`check`")
    if os.path.exists(file) and not os.path.isfile(file):
        raise PreskError(None, f"cannot format `{file}`: it is not a regular file")
    old = read_bytes(file, limit=SOURCE_BYTES + 1)
    new = formatted_bytes(old, file)
    release(file)
    if new != old and not is_dry:
        # Replacing a file asks only its folder for permission.
        if not os.access(file, os.W_OK):
            raise PreskError(Code.E9003, f"cannot write {file}: it is read-only")
        with atomic_write(file) as written:
            written.write(new)
    return new != old


def sources_in(path: StrPath) -> Iterator[Path]:
    """A file itself, or a folder's `.psk` files, without what is hidden or behind a link."""

    def refuse(error: OSError) -> None:
        raise PreskError(None, f"cannot read `{error.filename}`: {reason(error)}")

    root = Path(path_of(path, "`path`"))
    if not os.path.isdir(root):
        yield root
        return
    for folder, inner, names in os.walk(root, onerror=refuse):
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        files = (Path(folder, x) for x in sorted(names) if x.endswith(".psk") and x[0] != ".")
        yield from (file for file in files if not file.is_symlink())


def _laid_out(source: Source) -> str:
    """What could not be read again is refused."""
    return text_source(formatting.formatted(source), f"{source.name}, laid out").text
