"""The build cache. Kernels are found by their text, and only the missing ones are built, together.

`KEY.kernel` holds the name of a module, the SHA-256 of its file, and the kernel's place in it. An
entry that is cut short or whose module does not match is a miss.
"""

from __future__ import annotations

import hashlib
import importlib.machinery
import importlib.util
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from presk.backends.cpu.eviction import trim
from presk.backends.cpu.folders import build_folder, kernel_folder
from presk.backends.cpu.toolchain import Toolchain
from presk.backends.printer.cython import module_text
from presk.data.files import atomic_write
from presk.diag import PreskError

# The addresses of the kernels of each module that this process has loaded, by the module's digest.
_loaded: dict[str, list[int]] = {}


def addresses(tools: Toolchain, texts: Iterable[str]) -> dict[str, int]:
    """The address of each kernel's function."""
    keys = {text: _key(tools, text) for text in texts}
    home = kernel_folder()
    found = {text: _look_up(home, key) for text, key in keys.items()}
    if lacking := [text for text, address in found.items() if address is None]:
        built = _build(tools, home, lacking, [keys[text] for text in lacking])
        found |= zip(lacking, built, strict=True)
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
        name, digest, place, _ = (home / f"{key}.kernel").read_text("ascii").split("\n")
        return _load(home / f"{digest}.so", name, digest)[int(place)]
    except (OSError, ValueError, IndexError, ImportError):
        return None


def _load(path: Path, name: str, digest: str) -> list[int]:
    if digest not in _loaded:
        if _digest(path.read_bytes()) != digest:
            raise ValueError("the module is damaged")
        loader = importlib.machinery.ExtensionFileLoader(name, str(path))
        module = importlib.util.module_from_spec(
            importlib.machinery.ModuleSpec(name, loader, origin=str(path))
        )
        loader.exec_module(module)
        _loaded[digest] = module.ADDRESSES
        with suppress(OSError):
            os.utime(path)  # The time of its last use decides when it is evicted.
    return _loaded[digest]


def _build(tools: Toolchain, home: Path, texts: Sequence[str], keys: Sequence[str]) -> list[int]:
    name = f"presk_{_digest(''.join(keys).encode())[:24]}"
    try:
        with build_folder() as scratch:
            source = scratch / f"{name}.pyx"
            source.write_text(module_text(texts), "utf-8")
            built = tools.build(source)
            module = built.read_bytes()
            digest = _digest(module)
            try:
                loaded = _load(_store(home, name, digest, module, keys), name, digest)
            except (OSError, ImportError, PreskError):
                # The cache's disk is full, or another process has just emptied the cache.
                loaded = _load(built, name, digest)
    except (OSError, ImportError) as error:
        message = f"cannot build or load a module: {error}"
        advice = "set `TMPDIR` and `PRESK_CACHE` to folders that have room and may hold programs"
        raise PreskError(None, message, help=advice) from None
    with suppress(OSError):
        trim(home, home / f"{digest}.so")
    return loaded


def _store(home: Path, name: str, digest: str, module: bytes, keys: Sequence[str]) -> Path:
    """Every file is named by its contents and renamed into place, so processes need no lock."""
    with atomic_write(path := home / f"{digest}.so") as file:
        file.write(module)
    for place, key in enumerate(keys):
        # Not synchronised: an entry that a crash cuts short is only a miss.
        entry = home / f"{key}.{os.urandom(8).hex()}.part"
        try:
            entry.write_text(f"{name}\n{digest}\n{place}\n", "ascii")
            entry.replace(home / f"{key}.kernel")
        finally:
            entry.unlink(missing_ok=True)
    return path
