"""The C compiler, and building generated C into a shared library."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cython_kernels
from cython_kernels import host
from presk.backends.cpu.folders import build_folder, zig_folder
from presk.diag import PreskError
from presk.diag.spelling import option

INCLUDE = Path(cython_kernels.__file__).with_name("include")
# The specified bits need these: no contraction, no reassociation and no call into libm for sqrt.
STRICT = ("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math")
FLAGS = ("-O3", "-pipe", "-fPIC", "-w", "-fno-strict-aliasing", "-fvisibility=hidden", *STRICT)
# gcc would copy what follows a clamp into each of its cases, and then vectorise all the copies.
GCC_FLAGS = ("-fno-thread-jumps",)
_PROBE = Path(__file__).with_name("probe.c")
# The words by which the probe refuses flags, with the message and the advice for each.
_REFUSALS = {
    "excess precision": (
        "the C compiler computes in excess precision, which changes results",
        "add `-msse2 -mfpmath=sse` to `PRESK_CFLAGS`",
    ),
    "fast math": (
        "the C compiler's flags allow fast math, which changes results",
        "take it out of `CC`, `PRESK_CLANG` or `PRESK_CFLAGS`",
    ),
}
_X86 = {
    "baseline": ("-march=x86-64",),
    "avx2": ("-march=x86-64-v3",),
    "avx512": ("-march=x86-64-v4", "-mprefer-vector-width=512"),
}


@dataclass(frozen=True)
class Toolchain:
    """`identity` covers all that decides what a kernel's text is built into."""

    compiler: tuple[str, ...]
    flags: tuple[str, ...]
    identity: str

    @property
    def command(self) -> tuple[str, ...]:
        return (*self.compiler, *self.flags)

    def version(self) -> str:
        return _compile(self.compiler, ["--version"], None).partition("\n")[0]

    def build(self, sources: Sequence[Path]) -> Path:
        """Compiles the C files of one folder at the same time, and links them beside the first."""
        folder, module = sources[0].parent, sources[0].with_suffix(".so")
        flags, names = [*self.flags, f"-I{INCLUDE}"], [source.name for source in sources]
        objects = [source.with_suffix(".o").name for source in sources]
        with ExitStack() as stack:
            compiling = [
                stack.enter_context(_compiling(self.compiler, [*flags, "-c", x, "-o", y], folder))
                for x, y in zip(names, objects, strict=True)
            ]
            _require_strict_arithmetic(self)
            for finish in compiling:
                finish()
        _compile(self.compiler, [*flags, "-shared", *objects, "-o", module.name, "-lm"], folder)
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
            return (os.path.abspath(found), *named[1:])
        message = f"`{setting}` names the C compiler `{named[0]}`, which was not found"
        raise PreskError(
            None, message, help=f"correct or unset `{setting}`, or {_how_to_install()}"
        )
    # A notebook's kernel may run in a conda environment that was never activated.
    for path in (None, os.path.dirname(sys.executable)):
        for name in ["clang"] if clang else ["cc", "gcc", "clang"]:
            if found := shutil.which(name, path=path):
                return (os.path.abspath(found),)
    if (package := importlib.util.find_spec("ziglang")) and package.origin:
        return (str(Path(package.origin).with_name("zig")), "cc")
    if clang:
        message = f"{option('backend', 'llvm')} needs clang, and none was found"
        raise PreskError(None, message, help="`apt install clang`, or name one in `PRESK_CLANG`")
    raise PreskError(
        None, "native code needs a C compiler, and none was found", help=_how_to_install()
    )


@cache
def _toolchain(compiler: tuple[str, ...], isa: str, extra: tuple[str, ...]) -> Toolchain:
    target: tuple[str, ...] = ()
    if platform.machine() == "x86_64":
        best = isa == host.VARIANTS[0] != "baseline"
        target = ("-march=native", *_X86[isa][1:]) if best else _X86[isa]
    if _is_zig(compiler):
        # Zig spells a processor's name with underscores, and adds debugging information unasked.
        target = (
            *(flag.replace("x86-64", "x86_64").replace("64-v", "64_v") for flag in target),
            "-g0",
        )
    flags = (*FLAGS, *target, *extra, *STRICT)
    # The predefined macros hold the compiler's version and the features that `native` resolves to.
    macros = _compile(compiler, [*flags, "-dM", "-E", "-x", "c", os.devnull], None)
    if "__clang__" not in macros:
        flags += GCC_FLAGS
    parts = [
        *compiler,
        *flags,
        *sorted(macros.splitlines()),
        *(path.read_text("utf-8") for path in sorted(INCLUDE.glob("*.h"))),
    ]
    return Toolchain(compiler, flags, hashlib.sha256("\0".join(parts).encode()).hexdigest())


@cache
def _require_strict_arithmetic(tools: Toolchain) -> None:
    """Tries the compiler, since neither its macros nor the flags that we see tell all it does."""
    with build_folder() as folder:
        try:
            files = [f"-I{INCLUDE}", str(_PROBE), "-o", "probe"]
            _compile(tools.compiler, [*tools.flags, *files], folder)
            with _running([str(folder / "probe")], folder, {}) as finish:
                finish()
        except PreskError as error:
            output = "\n".join(error.found[0].notes)
            for words, (message, advice) in _REFUSALS.items():
                if words in output:
                    raise PreskError(None, message, help=advice) from None
            raise


def _is_zig(compiler: Sequence[str]) -> bool:
    return any(os.path.basename(word) in ("zig", "ziglang", "python-zig") for word in compiler)


def _compile(compiler: Sequence[str], arguments: Sequence[str], folder: Path | None) -> str:
    with _compiling(compiler, arguments, folder) as finish:
        return finish()


@contextmanager
def _compiling(
    compiler: Sequence[str], arguments: Sequence[str], folder: Path | None
) -> Iterator[Callable[[], str]]:
    with ExitStack() as stack:
        caches = {}
        if _is_zig(compiler):
            # Zig would keep every object for good, and fails where it cannot write its caches.
            caches["ZIG_GLOBAL_CACHE_DIR"] = str(zig_folder())
            caches["ZIG_LOCAL_CACHE_DIR"] = str(stack.enter_context(build_folder()))
        yield stack.enter_context(_running([*compiler, *arguments], folder, caches))


@contextmanager
def _running(
    command: Sequence[str], folder: Path | None, settings: Mapping[str, str]
) -> Iterator[Callable[[], str]]:
    """Gives the function that waits for the command's output.

    The command runs in a group of its own, which is ended whole if the block is left before that.
    """
    try:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, **settings},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        raise PreskError(None, f"cannot run `{command[0]}`: {error.strerror}") from None

    def finish() -> str:
        output = process.communicate()[0].decode(errors="replace")
        if status := process.returncode:
            message = f"`{command[0]}` failed with the status {status} on generated code"
            raise PreskError(None, message, notes=output.splitlines()[-12:], help=_how_to_install())
        return output

    with process:
        try:
            yield finish
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def _how_to_install() -> str:
    return (
        "install a compiler (`apt install gcc`, `xcode-select --install` or "
        f"`pip install 'presk[ziglang]'`), name one in `CC`, or use {option('backend', 'kernel')}"
    )
