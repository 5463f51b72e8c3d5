"""The build cache. Kernels are found by their text, and only the missing ones are built, together.

`KEY.kernel` holds the name of a module, the SHA-256 of its file, and the kernel's place in it. An
entry that is cut short or whose module does not match is a miss.
"""

from __future__ import annotations

import atexit
import hashlib
import importlib.machinery
import importlib.util
import os
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from presk.data.files import atomic_write
from presk.diag import PreskError
from presk.emit.cython import module_text
from presk.runtime.eviction import trim
from presk.runtime.toolchain import Toolchain

# The addresses of the kernels of each module that this process has loaded, by the module's digest.
_loaded: dict[str, list[int]] = {}


def addresses(tools: Toolchain, texts: Iterable[str]) -> dict[str, int]:
    """The address of each kernel's function."""
    keys = {text: _key(tools, text) for text in texts}
    home = folder()
    found = {text: _look_up(home, key) for text, key in keys.items()}
    if lacking := [text for text, address in found.items() if address is None]:
        built = _build(tools, home, lacking, [keys[text] for text in lacking])
        found |= zip(lacking, built, strict=True)
    return {text: address for text, address in found.items() if address is not None}


def missing(tools: Toolchain, texts: Iterable[str]) -> list[str]:
    """The kernels that `addresses` would have to build."""
    home = folder()
    return [text for text in texts if _look_up(home, _key(tools, text)) is None]


def _key(tools: Toolchain, text: str) -> str:
    return _digest(f"{tools.identity}\0{text}".encode())


def folder() -> Path:
    """`PRESK_CACHE`, or the user's cache folder, or if that cannot be written, a temporary one."""
    chosen = Path(os.environ.get("PRESK_CACHE") or platformdirs.user_cache_dir("presk")) / "kernels"
    try:
        chosen.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=chosen).close()
    except OSError:
        return _temporary_folder()
    return chosen.absolute()


@cache
def _temporary_folder() -> Path:
    made, owner = Path(tempfile.mkdtemp(prefix="presk-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # A forked child leaves its parent's folder alone.
            shutil.rmtree(made, ignore_errors=True)

    return made


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _look_up(home: Path, key: str) -> int | None:
    try:
        name, digest, place, _ = (home / f"{key}.kernel").read_text("ascii").split("\n")
        return _load(home, name, digest)[int(place)]
    except (OSError, ValueError, IndexError, ImportError):
        return None


def _load(home: Path, name: str, digest: str) -> list[int]:
    if digest not in _loaded:
        path = home / f"{digest}.so"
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
    """Every file is named by its contents and renamed into place, so processes need no lock."""
    name = f"presk_{_digest(''.join(keys).encode())[:24]}"
    try:
        with tempfile.TemporaryDirectory(prefix="presk-build-") as scratch:
            source = Path(scratch) / f"{name}.pyx"
            source.write_text(module_text(texts), "utf-8")
            module = tools.build(source).read_bytes()
        digest = _digest(module)
        with atomic_write(home / f"{digest}.so") as file:
            file.write(module)
        for place, key in enumerate(keys):
            # Not synchronised: an entry that a crash cuts short is only a miss.
            entry = home / f"{key}.{os.urandom(8).hex()}.part"
            entry.write_text(f"{name}\n{digest}\n{place}\n", "ascii")
            entry.replace(home / f"{key}.kernel")
        loaded = _load(home, name, digest)
        trim(home, home / f"{digest}.so")
        return loaded
    except (OSError, ImportError) as error:
        message = f"cannot store or load a built module in `{home}`: {error}"
        raise PreskError(None, message, help="set `PRESK_CACHE` to another folder") from None
