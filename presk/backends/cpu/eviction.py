"""The size of the build cache: modules that have gone longest unused make way for new ones."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from presk.backends.cpu.folders import wanted_kernel_folder
from presk.diag import PreskError

DEFAULT_MEGABYTES = 1000
# Trimming reads every entry, so it frees enough not to be needed again soon.
TRIMMED_SHARE = 0.8
# Only these are ever removed, whatever else the folder holds.
_OURS = re.compile(r"[0-9a-f]{64}\.(so|cubin|kernel|[0-9a-f]{16}\.part)|\.presk-[0-9a-f]{16}\.tmp")


@dataclass(frozen=True)
class Usage:
    """`bytes` and `limit` count the modules. A kernel's own entry is one short line."""

    folder: str
    temporary: bool
    kernels: int
    modules: int
    bytes: int
    limit: int


def limit() -> int:
    given = os.environ.get("PRESK_CACHE_MB") or str(DEFAULT_MEGABYTES)
    if not re.fullmatch(r"[0-9]{1,12}", given):
        message = f"`PRESK_CACHE_MB` is `{given}`, and must be a whole number of megabytes"
        raise PreskError(None, message)
    return int(given) * 10**6


def usage(home: Path) -> Usage:
    modules = _modules(home)
    size = sum(status.st_size for status in modules.values())
    temporary = home != wanted_kernel_folder()
    return Usage(str(home), temporary, len(_files(home, ".kernel")), len(modules), size, limit())


def trim(home: Path, newest: Path) -> None:
    """A process that has loaded a module keeps it, and for any other its kernels are a miss."""
    modules, most = _modules(home), limit()
    size = sum(status.st_size for status in modules.values())
    if size <= most:
        return
    gone = set()
    for path in sorted(modules, key=lambda path: modules[path].st_mtime_ns):
        if size > TRIMMED_SHARE * most and path != newest:
            path.unlink(missing_ok=True)
            size -= modules[path].st_size
            gone.add(path.stem.encode())
    for entry in _files(home, ".kernel"):
        with suppress(FileNotFoundError):
            if gone.intersection(entry.read_bytes().split()):
                entry.unlink()


def clear(home: Path) -> None:
    for path in _files(home, ""):
        path.unlink(missing_ok=True)


def _files(home: Path, ending: str | tuple[str, ...]) -> list[Path]:
    names = (name for name in os.listdir(home) if name.endswith(ending))
    return [home / name for name in names if _OURS.fullmatch(name)]


def _modules(home: Path) -> dict[Path, os.stat_result]:
    found = {}
    for path in _files(home, (".so", ".cubin")):
        with suppress(FileNotFoundError):  # Another process may be trimming.
            found[path] = path.stat()
    return found
