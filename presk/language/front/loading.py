"""Reads and parses a main file and all that it imports."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path

from presk.diag import Code, PreskError, Source, did_you_mean, limits
from presk.diag.text import decode_source, read_bytes
from presk.language.front.library import FOLDER, drop_unused, library_names, library_syntax
from presk.language.front.program import File, numbered
from presk.language.front.report import Report, fault
from presk.language.syntax import parse, tree

# A carriage return that ends a line by itself becomes a line feed, which moves no offset.
_LONE_RETURN = re.compile(r"\r(?!\n)")


def read_source(path: str | os.PathLike[str], *, unreadable: Code | None = None) -> Source:
    data = read_bytes(path, code=unreadable, limit=limits.SOURCE_BYTES + 1)
    if len(data) > limits.SOURCE_BYTES:
        size = os.stat(path).st_size
        raise _too_large(os.fspath(path), f"{size:,}" if size else "more", unreadable)
    return decoded_source(data, os.fspath(path), unreadable)


def decoded_source(data: bytes, name: str, unreadable: Code | None = None) -> Source:
    if len(data) > limits.SOURCE_BYTES:
        raise _too_large(name, "more", unreadable)
    source = decode_source(data, name, code=unreadable or Code.E0002)
    if "\0" in source.text[:2]:
        message = f"`{source.name}` starts with a NUL, so it is neither UTF-8 nor marked as UTF-16"
        raise PreskError(unreadable or Code.E0002, message, help="save the file as UTF-8")
    return Source(source.name, _LONE_RETURN.sub("\n", source.text), source.encoding)


def text_source(text: str, name: str) -> Source:
    if (size := len(text.encode("utf-8", "replace"))) > limits.SOURCE_BYTES:
        raise _too_large(name, f"{size:,}", None)
    encoding = "utf-8-sig" if text.startswith("\ufeff") else "utf-8"
    return Source(name, _LONE_RETURN.sub("\n", text.removeprefix("\ufeff")), encoding)


def _too_large(name: str, size: str, code: Code | None) -> PreskError:
    message = f"a source file may have 16 MiB, and `{name}` has {size} bytes"
    return PreskError(code or Code.E0010, message)


def folder_of(path: Path) -> Path:
    """The folder that a file's own paths start from. A link stands for the file it leads to."""
    return path.resolve().parent if path.is_symlink() and path.is_file() else path.parent


class Reader:
    """Where files come from. An editor has texts that are not saved, and do not yet parse."""

    def has(self, path: Path) -> bool:
        return os.path.isfile(path)

    def source(self, path: Path) -> Source:
        return read_source(path, unreadable=Code.E1002)

    def syntax(self, source: Source) -> tree.File:
        return parse(source)


def load_files(
    main: Source, folder: Path, virtual: Mapping[str, str], report: Report, reader: Reader
) -> tuple[File, ...]:
    """The files that parse, each after its imports."""
    loaded: dict[str, File | None] = {}
    importing: list[str] = []
    stems: set[str] = set()

    def load(key: str, source: Source, folder: Path, *, is_library: bool = False) -> File | None:
        file = None
        with report.recovering():
            syntax = library_syntax(key) if is_library else reader.syntax(source)
            file = File(source, syntax, folder, _unique_stem(source.name, stems), is_library)
        if file:
            importing.append(key)
            for node in file.syntax.declarations:
                if isinstance(node, tree.Import):
                    imported = None
                    with report.recovering():
                        imported = follow(node.path, file.folder)
                    file.imports.setdefault(node.name.text, imported)
            importing.pop()
        loaded[key] = file
        return file

    def follow(written: tree.Atom, folder: Path) -> File | None:
        def refusal(message: str, help: str | None = None) -> PreskError:
            return fault(Code.E1002, message, written.span, "imported here", help=help)

        path = folder / written.text
        is_virtual = written.text in virtual
        if not is_virtual and not reader.has(path):
            if (name := written.text) in library_names():
                source = library_syntax(name).span.source
                return loaded.get(name) or load(name, source, FOLDER, is_library=True)
            problem = "is not a file" if os.path.exists(path) else "does not exist"
            help = did_you_mean(name, library_names())
            raise refusal(f"cannot import `{name}`: `{path}` {problem}", help)
        key = written.text if is_virtual else os.path.realpath(path)
        if key in importing:
            cycle = " → ".join(
                Path(name).name for name in [*importing, key][importing.index(key) :]
            )
            raise refusal(f"files import each other in a cycle: {cycle}")
        if key in loaded:
            return loaded[key]
        if len(importing) > limits.IMPORT_DEPTH:
            raise refusal(
                f"imports may go {limits.IMPORT_DEPTH} deep, and this is level {len(importing)}"
            )
        try:
            if is_virtual:
                source = text_source(virtual[key], key)
            else:
                source, folder = reader.source(path), folder_of(path)
        except PreskError as error:
            raise refusal(error.found[0].message) from None
        return load(key, source, folder)

    load(main.name if main.name in virtual else os.path.realpath(main.name), main, folder)
    files = tuple(file for file in loaded.values() if file)
    drop_unused(files)
    return files


def _unique_stem(name: str, taken: set[str]) -> str:
    """The file's name as an identifier, because it can become part of a function's name."""
    stem = numbered(re.sub(r"\W", "_", Path(name).stem).strip("_") or "file", taken)
    taken.add(stem)
    return stem
