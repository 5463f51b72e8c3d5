"""The C compiler, and building generated Cython into an extension module."""

from __future__ import annotations

import hashlib
import importlib.metadata
import importlib.util
import os
import platform
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cython_kernels
from cython_kernels import host
from presk.diag import PreskError
from presk.emit.cython import PRELUDE

INCLUDE = Path(cython_kernels.__file__).with_name("include")
# The specified bits need these: no contraction, no reassociation and no call into libm for sqrt.
STRICT = ("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math")
FLAGS = ("-O3", "-fPIC", "-w", "-fno-strict-aliasing", "-fvisibility=hidden", *STRICT)
# gcc would copy what follows a clamp into each of its cases, and then vectorise all the copies.
GCC_FLAGS = ("-fno-thread-jumps",)
_FAST_MATH = ("__FAST_MATH__", "__ASSOCIATIVE_MATH__", "__FINITE_MATH_ONLY__ 1")
# These change results too, and clang defines no macro for them.
_UNSAFE = frozenset(
    f"-f{name}"
    for name in (
        "associative-math",
        "reciprocal-math",
        "no-signed-zeros",
        "unsafe-math-optimizations",
    )
)
_X86 = {
    "baseline": ("-march=x86-64",),
    "avx2": ("-march=x86-64-v3",),
    "avx512": ("-march=x86-64-v4", "-mprefer-vector-width=512"),
}
_INSTALL = (
    "install one (`apt install gcc`, `xcode-select --install`, or "
    "`conda install -c conda-forge c-compiler`), name one in `CC`, or use `--backend kernel`"
)


@dataclass(frozen=True)
class Toolchain:
    """`identity` covers all that decides what a kernel's text is built into."""

    command: tuple[str, ...]
    identity: str

    def build(self, source: Path) -> Path:
        """Builds a `.pyx` file into a module beside it."""
        generated, module = source.with_suffix(".c"), source.with_suffix(".so")
        cython = [sys.executable, "-P", "-m", "cython", source.name, "-o", generated.name]
        _run(cython, source.parent)
        headers = Path(sysconfig.get_paths()["include"])
        if not (headers / "Python.h").exists():
            message = f"native code needs Python's C headers, and `{headers}` has none"
            raise PreskError(None, message, help="install them (`apt install python3-dev`)")
        linking = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
        files = [f"-I{headers}", f"-I{INCLUDE}", generated.name, "-o", module.name, "-lm"]
        _run([*self.command, "-shared", *linking, *files], source.parent)
        return module


def variant() -> str:
    """The instruction set to use: the best that the machine has, unless `PRESK_ISA` names one."""
    chosen = os.environ.get("PRESK_ISA") or host.VARIANTS[0]
    if chosen not in host.VARIANTS:
        message = f"`PRESK_ISA` is `{chosen}`, and this machine runs {', '.join(host.VARIANTS)}"
        raise PreskError(None, message)
    return chosen


def vector_bytes() -> int:
    return {"avx512": 64, "avx2": 32}.get(variant(), 16)


def toolchain(*, clang: bool) -> Toolchain:
    return _toolchain(_compiler(clang), variant(), _words("PRESK_CFLAGS"))


def _words(setting: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(os.environ.get(setting, "")))
    except ValueError as error:
        raise PreskError(None, f"`{setting}` cannot be split into words: {error}") from None


def _compiler(clang: bool) -> tuple[str, ...]:
    setting = "PRESK_CLANG" if clang else "CC"
    if named := _words(setting):
        if found := shutil.which(named[0]):
            return (found, *named[1:])
        message = f"`{setting}` names the C compiler `{named[0]}`, which was not found"
        raise PreskError(None, message, help=f"correct or unset `{setting}`, or {_INSTALL}")
    for name in ["clang"] if clang else ["cc", "gcc", "clang"]:
        if found := shutil.which(name):
            return (found,)
    if importlib.util.find_spec("ziglang"):
        return (sys.executable, "-m", "ziglang", "cc")
    if clang:
        message = "`--backend llvm` needs clang, and none was found"
        raise PreskError(None, message, help="`apt install clang`, or name one in `PRESK_CLANG`")
    raise PreskError(None, "native code needs a C compiler, and none was found", help=_INSTALL)


@cache
def _toolchain(compiler: tuple[str, ...], isa: str, extra: tuple[str, ...]) -> Toolchain:
    target: tuple[str, ...] = ()
    if platform.machine() == "x86_64":
        best = isa == host.VARIANTS[0] != "baseline"
        target = ("-march=native", *_X86[isa][1:]) if best else _X86[isa]
    command = (*compiler, *FLAGS, *target, *extra, *STRICT)
    # The predefined macros hold the compiler's version and the features that `native` resolves to.
    macros = _run([*command, "-dM", "-E", "-x", "c", os.devnull], None)
    if not _UNSAFE.isdisjoint(extra) or any(macro in macros for macro in _FAST_MATH):
        raise PreskError(None, "the C compiler's flags allow fast math, which changes results")
    if "__clang__" not in macros:
        command += GCC_FLAGS
    parts = [
        *command,
        *sorted(macros.splitlines()),
        sysconfig.get_config_var("EXT_SUFFIX"),
        importlib.metadata.version("Cython"),
        *(path.read_text("utf-8") for path in (PRELUDE, *sorted(INCLUDE.glob("*.h")))),
    ]
    return Toolchain(command, hashlib.sha256("\0".join(parts).encode()).hexdigest())


def _run(command: Sequence[str], folder: Path | None) -> str:
    """The command's output. It runs in a group of its own, for an interrupt to end it whole."""
    try:
        process = subprocess.Popen(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        raise PreskError(None, f"cannot run `{command[0]}`: {error.strerror}") from None
    with process:
        try:
            output = process.communicate()[0].decode(errors="replace")
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            raise
    if process.returncode:
        message = f"`{command[0]}` failed with the status {process.returncode} on generated code"
        raise PreskError(None, message, notes=output.splitlines()[-12:], help=_INSTALL)
    return output
