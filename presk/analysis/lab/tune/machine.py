"""What the cost model needs to know about a machine, read from the operating system."""

from __future__ import annotations

import os
import platform
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from presk.backends.cpu.native import usable_cores
from presk.backends.cpu.toolchain import variant
from presk.running.call.numbers import MAX_LENGTH, MAX_THREADS

Size = Annotated[int, Meta(ge=1, le=MAX_LENGTH)]
Workers = Annotated[int, Meta(ge=1, le=MAX_THREADS)]

CPUS = Path("/sys/devices/system/cpu")
# The vector registers of each instruction set, and their bytes.
_VECTORS = {"avx512": (32, 64), "avx2": (16, 32)}
_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}


class Machine(Struct, frozen=True, kw_only=True):
    """Sizes are in bytes. `l3_sharing` processors have the third cache in common."""

    workers: Workers
    l1: Size = 32 << 10
    l2: Size = 1 << 20
    l3: Size = 8 << 20
    l3_sharing: Size = 1
    vector_registers: Size = 16
    vector_bytes: Size = 16
    line: Size = 64
    source: str = "defaults"


def this_machine(threads: int | None = None, cpus: Path = CPUS) -> Machine:
    """The caches are those of the first processor that the process may run on."""
    is_arm = platform.machine() in ("arm64", "aarch64")
    registers, width = _VECTORS.get(variant(), (32 if is_arm else 16, 16))
    first = f"cpu{min(os.sched_getaffinity(0)) if hasattr(os, 'sched_getaffinity') else 0}"
    caches = _caches(cpus / first / "cache")
    return Machine(
        workers=threads or usable_cores(),
        vector_registers=registers,
        vector_bytes=width,
        source=first if caches else "defaults",
        **({"l3_sharing": usable_cores()} | caches),
    )


def machine_name() -> str:
    """It leaves out the host's name, so that like machines of a cluster share a profile."""
    model = platform.processor() or "unknown processor"
    with suppress(OSError):
        listed = Path("/proc/cpuinfo").read_text(errors="replace")
        if named := re.search(r"^model name\s*:\s*(.+)$", listed, re.MULTILINE):
            model = named[1].strip()
    return f"{model}, {platform.machine()}, {variant()}, {os.cpu_count()} processors"


def _caches(folder: Path) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for index in sorted(folder.glob("index*")):
        with suppress(OSError, ValueError, KeyError):
            sizes |= _cache(index)
    if "l2" in sizes:
        sizes.setdefault("l3", sizes["l2"])
    return {name: size for name, size in sizes.items() if size > 0}


def _cache(index: Path) -> dict[str, int]:
    def read(name: str) -> str:
        return (index / name).read_text().strip()

    level, size = int(read("level")), read("size")
    if read("type") == "Instruction" or level > 3:
        return {}
    digits = size.rstrip("KMG")
    sizes = {f"l{level}": int(digits) * _UNITS[size.removeprefix(digits)]}
    if level == 1:
        sizes["line"] = int(read("coherency_line_size"))
    if level == 3:
        spans = [[int(x) for x in part.split("-")] for part in read("shared_cpu_list").split(",")]
        sizes["l3_sharing"] = sum(span[-1] - span[0] + 1 for span in spans)
    return sizes
