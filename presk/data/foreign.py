"""Recognising a file that was given in place of another, to say what it is."""

from __future__ import annotations

import re
from dataclasses import dataclass

from presk.data.files import StrPath
from presk.diag import Code, PreskError
from presk.diag.text import UNMARKED, encoding_of, read_bytes


@dataclass(frozen=True)
class Kind:
    what: str
    help: str | None = None


PICKLE = Kind(
    "a pickle, which Presk never loads because loading one can run any code",
    "save the tensors as .safetensors or .npz, or pass the loaded state dict from Python",
)
SAFETENSORS = Kind("a safetensors file", "`presk data import` makes a weights file from it")

_OPENINGS = (
    (rb"PSKD", Kind("a .psk.d file of samples or weights")),
    (rb"PSKS", Kind("a training state", "the weights are in the .psk.d file beside it")),
    (
        rb"version https://git-lfs",
        Kind("a Git LFS pointer", "`git lfs pull` fetches the file that it points to"),
    ),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)",
        Kind("an HTML page", "download the file itself, and not the page that shows it"),
    ),
    (rb"....\0\0\0\0\{", SAFETENSORS),
    (rb"\x80[\x02-\x05]|PK\x03\x04.*\.pkl", PICKLE),
    (rb"PK\x03\x04", Kind("a zip archive, such as an .npz file or a workbook")),
    (rb"\xd0\xcf\x11\xe0", Kind("an Office document, such as an .xls workbook")),
    (rb"PAR1\x15", Kind("a Parquet file")),
    (rb"\x89HDF", Kind("an HDF5 file")),
    (rb"\x93NUMPY", Kind("a NumPy .npy file", "`presk data pack` makes a dataset from it")),
    (rb"GGUF", Kind("a GGUF file", "use the model's .safetensors files instead")),
    (rb"\x1f\x8b", Kind("compressed with gzip", "unpack it first")),
)


def looks_like(opening: bytes) -> Kind | None:
    """What kind of file starts with these bytes, if it is a well-known one."""
    return next((kind for start, kind in _OPENINGS if re.match(start, opening, re.DOTALL)), None)


def looks_like_text(opening: bytes, help: str | None = None) -> Kind | None:
    """Text, known by its first words, if these bytes are the start of some."""
    words = " ".join(opening.decode(encoding_of(opening), "replace").split())[:24].rstrip()
    is_text = words and words.isprintable() and "\N{REPLACEMENT CHARACTER}" not in words
    return Kind(f"text that starts with `{words}`", help) if is_text else None


def text_bytes(
    path: StrPath, expected: str, code: Code | None, help: str | None = None, limit: int = -1
) -> bytes:
    """The bytes of a text file, unless it is of a well-known other kind."""
    data = read_bytes(path, limit=limit)
    if other := looks_like(data[:64]) or (b"\0" in data[:2] and Kind(UNMARKED)):
        message = f"{path}:1: the file is {other.what}, and not {expected}"
        raise PreskError(code, message, help=help or other.help)
    return data


def refuse_foreign(
    opening: bytes, magic: bytes, name: str, expected: str, *, if_text: str | None = None
) -> None:
    """Refuse a file that starts otherwise than with `magic`, and say what it is instead."""
    if magic.startswith(opening[: len(magic)]):
        return
    other = (
        looks_like(opening)
        or looks_like_text(opening, if_text)
        or Kind(f"something that starts with {opening[:8]!r}")
    )
    raise PreskError(Code.E9002, f"{name} is not {expected}: it is {other.what}", help=other.help)
