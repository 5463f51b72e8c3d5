"""What an installation can do on this machine, found by trying it."""

from __future__ import annotations

import os
import platform
import re
import shlex
import shutil
import sys
from dataclasses import dataclass
from importlib import metadata
from typing import Literal

import numpy as np

import presk
from cython_kernels.host import VARIANTS
from presk.analysis.lab.versus.compiling import own_cache
from presk.api import loads
from presk.backends.cpu import eviction, folders, toolchain
from presk.backends.cpu.native import usable_cores
from presk.backends.cuda import driver
from presk.backends.devices import ClangDevice, NativeDevice
from presk.diag import PreskError

# A product, an elementary function, a sum, and a multiply-add that must not be fused.
TRIAL = "fn f(x : ℝ[19, 37], w : ℝ[37, 21]) = (tanh(x · w), sum(exp(x) * x + x))"
_FOR_DEVELOPERS = ("dev", "bench")
_REQUIREMENT = re.compile(r"""([\w.-]+)(?:.*\bextra == ["']([\w-]+)["'])?""")


@dataclass(frozen=True)
class Problem:
    """After an error, native code cannot run. A warning costs time or one feature."""

    severity: Literal["error", "warning"]
    message: str
    notes: tuple[str, ...] = ()
    help: str | None = None


@dataclass(frozen=True)
class Compiler:
    """It `works` if it has just built a kernel that gave the kernel interpreter's bits."""

    backend: str
    command: str | None
    version: str | None
    works: bool


@dataclass(frozen=True)
class Report:
    """`packages` and each extra map a package to its version, or to `None` if it is absent."""

    version: str
    folder: str
    python: str
    executable: str
    platform: str
    instruction_set: str | None
    instruction_sets: tuple[str, ...]
    cores: int
    # A line for each GPU, or one that says why there is none.
    gpus: tuple[str, ...]
    compilers: tuple[Compiler, ...]
    cache: eviction.Usage | None
    packages: dict[str, str | None]
    extras: dict[str, dict[str, str | None]]
    problems: tuple[Problem, ...]

    @property
    def healthy(self) -> bool:
        return all(problem.severity != "error" for problem in self.problems)


def examine() -> Report:
    problems: list[Problem] = []
    instruction_set = _instruction_set(problems)
    cache = _cache(problems)
    compilers = (
        _compiler(NativeDevice(), "error", problems),
        _compiler(ClangDevice(), "warning", problems),
    )
    extras = _requirements()
    packages = extras.pop("", {})
    if not shutil.which("make"):
        message = "C exports are built by `make`, which was not found"
        problems.append(Problem("warning", message, help="`apt install make`"))
    if _version("workbench"):
        message = "the unrelated project `workbench` is installed, under the name of Presk's views"
        problems.append(Problem("warning", message, help="give Presk an environment of its own"))
    # A bad setting stops both compilers in the same way.
    distinct = {problem.message: problem for problem in reversed(problems)}
    return Report(
        version=presk.__version__,
        folder=os.path.dirname(presk.__file__),
        python=platform.python_version(),
        executable=sys.executable,
        platform=f"{platform.system()} {platform.machine()}",
        instruction_set=instruction_set,
        instruction_sets=tuple(VARIANTS),
        cores=usable_cores(),
        gpus=_gpus(),
        compilers=compilers,
        cache=cache,
        packages=packages,
        extras=extras,
        problems=tuple(problem for problem in problems if distinct[problem.message] is problem),
    )


def _problem(error: PreskError, severity: Literal["error", "warning"] = "error") -> Problem:
    fault = error.found[0]
    return Problem(severity, fault.message, tuple(fault.notes), fault.help)


def _gpus() -> tuple[str, ...]:
    try:
        return tuple(map(driver.describe, range(driver.count())))
    except PreskError as error:
        return (error.found[0].message,)


def _instruction_set(problems: list[Problem]) -> str | None:
    try:
        return toolchain.variant()
    except PreskError as error:
        problems.append(_problem(error))
        return None


def _cache(problems: list[Problem]) -> eviction.Usage | None:
    try:
        used = eviction.usage(folders.kernel_folder())
    except PreskError as error:
        problems.append(_problem(error))
        return None
    if used.temporary:
        problems.append(Problem("warning", folders.not_kept()))
    return used


def _compiler(
    device: NativeDevice, severity: Literal["error", "warning"], problems: list[Problem]
) -> Compiler:
    backend, command, version = device.name, None, None
    try:
        tools = device.toolchain
        command = shlex.join(tools.compiler)
        version = tools.version()
        with own_cache():
            if _trial(backend) != _trial("kernel"):
                message = f"a kernel built by `{command}` gave other bits than it must"
                advice = "unset `PRESK_CFLAGS`, or name another compiler in `CC` or `PRESK_CLANG`"
                raise PreskError(None, message, help=advice)
    except PreskError as error:
        problems.append(_problem(error, severity))
        return Compiler(backend, command, version, works=False)
    return Compiler(backend, command, version, works=True)


def _trial(backend: str) -> list[bytes]:
    fn = loads(TRIAL).compile("f", realize="f32", backend=backend)
    return [np.asarray(part).tobytes() for part in fn(**fn.inputs())]


def _requirements() -> dict[str, dict[str, str | None]]:
    """By extra, and under "" those of every install. An extra lists no other's packages."""
    by_extra: dict[str, dict[str, str | None]] = {}
    for line in (metadata.requires("presk") or []) if _version("presk") else []:
        if (parts := _REQUIREMENT.match(line)) and parts[1] != "presk":
            by_extra.setdefault(parts[2] or "", {})[parts[1]] = _version(parts[1])
    return {extra: packages for extra, packages in by_extra.items() if extra not in _FOR_DEVELOPERS}


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
