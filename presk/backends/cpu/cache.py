"""The build cache. Kernels are found by their text, and only the missing ones are built, together.

`KEY.kernel` holds the SHA-256 of a module: a shared library whose `presk_KEY` is the kernel.
An entry that is cut short or whose module does not match is a miss.
"""

from __future__ import annotations

import ctypes
import hashlib
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from presk.backends.cpu.eviction import trim
from presk.backends.cpu.folders import build_folder, kernel_folder
from presk.backends.cpu.toolchain import Toolchain
from presk.backends.printer.dialect import NAME
from presk.data.files import atomic_write
from presk.diag import PreskError

# The modules that this process has loaded, by their digests.
_loaded: dict[str, ctypes.CDLL] = {}
# Text that takes about as long to compile as a compiler takes to start and read the headers.
LEAST_PART = 1500


def addresses(tools: Toolchain, texts: Iterable[str], cores: int = 1) -> dict[str, int]:
    """The address of each kernel's function. Up to `cores` compilers share the missing ones."""
    keys = {text: _key(tools, text) for text in texts}
    home = kernel_folder()
    found = {text: _look_up(home, key) for text, key in keys.items()}
    if lacking := {keys[text]: text for text, address in found.items() if address is None}:
        module = _build(tools, home, lacking, cores)
        found |= {text: _address(module, key) for key, text in lacking.items()}
    return {text: address for text, address in found.items() if address is not None}


def missing(tools: Toolchain, texts: Iterable[str]) -> list[str]:
    """The kernels that `addresses` would have to build."""
    home = kernel_folder()
    return [text for text in texts if _look_up(home, _key(tools, text)) is None]


def _key(tools: Toolchain, text: str) -> str:
    return _digest(f"{tools.identity}\0{text}".encode())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _look_up(home: Path, key: str) -> int | None:
    try:
        digest = (home / f"{key}.kernel").read_text("ascii").strip()
        return _address(_load(home / f"{digest}.so", digest), key)
    except (OSError, ValueError):
        return None


def _address(module: ctypes.CDLL, key: str) -> int | None:
    return ctypes.c_void_p.in_dll(module, f"presk_{key}").value


def _load(path: Path, digest: str) -> ctypes.CDLL:
    if digest not in _loaded:
        if _digest(path.read_bytes()) != digest:
            raise ValueError("the module is damaged")
        _loaded[digest] = ctypes.CDLL(str(path))
        with suppress(OSError):
            os.utime(path)  # The time of its last use decides when it is evicted.
    return _loaded[digest]


def _parts(texts: Mapping[str, str], cores: int) -> list[str]:
    """C files of about equal length."""
    count = min(cores, len(texts), 1 + sum(map(len, texts.values())) // LEAST_PART)
    parts = ['#include "kernel.h"\n'] * count
    for number, key in enumerate(sorted(texts, key=lambda key: -len(texts[key]))):
        exported = f'__attribute__((visibility("default"))) const presk_routine presk_{key}'
        shortest = parts.index(min(parts, key=len))
        parts[shortest] += f"\n{texts[key]}\n{exported} = {NAME};\n".replace(NAME, f"k{number}")
    return parts


def _build(tools: Toolchain, home: Path, texts: Mapping[str, str], cores: int) -> ctypes.CDLL:
    """`texts` has the kernels by their keys."""
    try:
        with build_folder() as scratch:
            sources = {scratch / f"part{k}.c": x for k, x in enumerate(_parts(texts, cores))}
            for source, text in sources.items():
                source.write_text(text, "utf-8")
            built = tools.build(list(sources))
            module = built.read_bytes()
            digest = _digest(module)
            try:
                loaded = _load(_store(home, digest, module, texts), digest)
            except (OSError, PreskError):
                # The cache's disk is full, or another process has just emptied the cache.
                loaded = _load(built, digest)
    except OSError as error:
        message = f"cannot build or load a module: {error}"
        advice = "set `TMPDIR` and `PRESK_CACHE` to folders that have room and may hold programs"
        raise PreskError(None, message, help=advice) from None
    with suppress(OSError):
        trim(home, home / f"{digest}.so")
    return loaded


def _store(home: Path, digest: str, module: bytes, keys: Iterable[str]) -> Path:
    """Every file is named by its contents and renamed into place, so processes need no lock."""
    with atomic_write(path := home / f"{digest}.so") as file:
        file.write(module)
    for key in keys:
        # Not synchronised: an entry that a crash cuts short is only a miss.
        entry = home / f"{key}.{os.urandom(8).hex()}.part"
        try:
            entry.write_text(f"{digest}\n", "ascii")
            entry.replace(home / f"{key}.kernel")
        finally:
            entry.unlink(missing_ok=True)
    return path
