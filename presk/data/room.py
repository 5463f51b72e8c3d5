"""The memory and the cores that this process may use, and refusing work that cannot fit."""

from __future__ import annotations

import os
import resource
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from presk.diag import Code, PreskError
from presk.diag.quantities import amount

# Asking the system takes longer than a small call, and Python alone has taken more than this.
UNCHECKED_BYTES = 1 << 24

MEMBERSHIP = Path("/proc/self/cgroup")
GROUPS = Path("/sys/fs/cgroup")
_QUOTA_FILES = {1: ("cpu.cfs_quota_us", "cpu.cfs_period_us"), 2: ("cpu.max",)}
# By a group's version: the limit, the usage, and the cached pages that count in the usage.
_MEMORY_FILES = {
    2: ("memory.max", "memory.current", ("inactive_file", "active_file")),
    1: (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_inactive_file", "total_active_file"),
    ),
}


def require_bytes(needed: int, what: str, help: str) -> None:
    """`what` is a plural, such as "the arguments of `f`"."""
    require_parts({what: needed}, what, help)


def require_parts(parts: Mapping[str, int], what: str, help: str) -> None:
    """The same for a need that has several named parts, which the refusal lists."""
    needed = sum(parts.values())
    if needed <= UNCHECKED_BYTES or needed <= (free := free_bytes()):
        return
    message = f"{what} need {needed:,} bytes ({amount(needed)}), and {amount(free)} are free"
    ranked = sorted(parts, key=parts.__getitem__, reverse=True)
    notes = [f"{name}: {amount(parts[name])}" for name in ranked if parts[name] and name != what]
    raise PreskError(Code.E7001, message, notes=notes, help=help)


def free_bytes() -> int:
    """What this process can still take without swapping, within its own and its groups' limits."""
    import psutil

    room = [int(psutil.virtual_memory().available), *_room_in_groups()]
    used = psutil.Process().memory_info()
    # Only Linux tells the size of the data, and only there does its limit cover all allocations.
    limits = {resource.RLIMIT_AS: used.vms, resource.RLIMIT_DATA: getattr(used, "data", None)}
    for limit, taken in limits.items():
        most, _ = resource.getrlimit(limit)
        if most != resource.RLIM_INFINITY and taken is not None:
            room.append(most - taken)
    return max(0, min(room))


def allowed_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def core_quota() -> int:
    """The processor time that the tightest control group allows, in cores, rounded up."""
    cores = sys.maxsize
    for version, folder in _groups("cpu"):
        try:
            text = " ".join((folder / name).read_text() for name in _QUOTA_FILES[version])
            quota, period = map(int, text.split())
        except (OSError, ValueError):
            continue  # The group is hidden from a container, or its quota is `max`.
        if quota > 0:
            cores = min(cores, -(-quota // period))
    return cores


def _room_in_groups() -> Iterator[int]:
    for version, folder in _groups("memory"):
        limit, usage, cached = _MEMORY_FILES[version]
        try:
            most, used = (int((folder / name).read_text()) for name in (limit, usage))
            counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
        except (OSError, ValueError):
            continue  # The group is hidden from a container, or its limit is `max`.
        yield most - used + sum(int(counts.get(name, 0)) for name in cached)


def _groups(controller: str) -> Iterator[tuple[int, Path]]:
    """The version and folder of each of Linux's control groups, from the process's to the root."""
    lines = MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []
    for _, controllers, own in (line.split(":", 2) for line in lines):
        if not controllers or controller in controllers.split(","):
            version, root = (1, GROUPS / controller) if controllers else (2, GROUPS)
            inner = Path(own.lstrip("/"))
            yield from ((version, root / group) for group in (inner, *inner.parents))
