"""Recognising a file that was given in place of another, to say what it is."""

from __future__ import annotations

import re
from dataclasses import dataclass

from presk.diag import Code, PreskError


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
    (rb"\x93NUMPY", Kind("a NumPy .npy file", "`presk data pack` makes a dataset from it")),
    (rb"GGUF", Kind("a GGUF file", "use the model's .safetensors files instead")),
    (rb"\x1f\x8b", Kind("compressed with gzip", "unpack it first")),
)


def looks_like(opening: bytes) -> Kind | None:
    """What kind of file starts with these bytes, if it is a well-known one."""
    return next((kind for start, kind in _OPENINGS if re.match(start, opening, re.DOTALL)), None)


def refuse_foreign(opening: bytes, magic: bytes, name: str, expected: str) -> None:
    """Refuse a file that starts otherwise than with `magic`, and say what it is instead."""
    if magic.startswith(opening[: len(magic)]):
        return
    other = looks_like(opening) or Kind(f"something that starts with {opening[:8]!r}")
    raise PreskError(Code.E9002, f"{name} is not {expected}: it is {other.what}", help=other.help)
