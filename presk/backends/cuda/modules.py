"""Kernels' texts as one module, built by NVRTC and kept in the build cache. It needs no GPU."""

from __future__ import annotations

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from presk.backends.cpu.eviction import trim
from presk.backends.cpu.folders import kernel_folder
from presk.backends.cpu.toolchain import INCLUDE
from presk.data.files import atomic_write
from presk.diag import NoDeviceError, PreskError

OWN_INCLUDE = Path(__file__).with_name("include")
# NVRTC would contract a * b + c. Its other defaults are IEEE's, and are stated to be sure of them.
STRICT = ("--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")
FLAGS = ("--std=c++17", "--device-as-default-execution-space", "--device-int128", "-w", *STRICT)
_DIGEST_BYTES = 32
_EMULATING = "#define PRESK_ARCHITECTURE 0\n"
_USAGE = re.compile(r"properties for (\w+)\n.* (\d+) bytes spill stores.*\n.*Used (\d+) registers")


@dataclass(frozen=True)
class Resources:
    """A thread's registers, and the bytes of its stores to memory for want of more."""

    registers: int
    spilled: int


@dataclass(frozen=True)
class Built:
    cubin: bytes
    ptx: str
    # The assembler's count of each kernel's registers and spills.
    log: str

    @cached_property
    def resources(self) -> dict[str, Resources]:
        """By the kernel's name."""
        return {x[1]: Resources(int(x[3]), int(x[2])) for x in _USAGE.finditer(self.log)}


@cache
def _headers() -> dict[str, bytes]:
    files = sorted([*INCLUDE.glob("*.h"), *OWN_INCLUDE.glob("*.h")])
    standard = dict.fromkeys(("stdint.h", "math.h", "string.h"), b'#include "nvrtc.h"\n')
    return {path.name: path.read_bytes() for path in files} | standard


@cache
def _nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError):
        raise NoDeviceError("CUDA needs NVIDIA's wheels: pip install 'presk[cuda]'") from None
    return nvrtc


def _checked(answer: tuple[Any, ...]) -> Any:
    status, *results = answer
    if status:
        raise PreskError(None, f"NVRTC failed with {status.name}")
    return results[0] if results else None


def release() -> int:
    """NVRTC's, as a driver counts its own: 13,020 for 13.2."""
    _, major, minor = _nvrtc().nvrtcVersion()
    return int(1000 * major + 10 * minor)


def _read(program: Any, what: str) -> bytes:
    text = bytearray(_checked(getattr(_nvrtc(), f"nvrtcGet{what}Size")(program)))
    _checked(getattr(_nvrtc(), f"nvrtcGet{what}")(program, text))
    return bytes(text)


def build(source: str, architecture: int) -> Built:
    """`architecture` is such as 90, for `sm_90`."""
    nvrtc, headers = _nvrtc(), _headers()
    names = [name.encode() for name in headers]
    made = nvrtc.nvrtcCreateProgram(
        source.encode(), b"presk.cu", len(names), list(headers.values()), names
    )
    program = _checked(made)
    try:
        # Only the target of exactly that chip has `wgmma`.
        is_exact = architecture == 90 and "PRESK_AS_F8" in source and _EMULATING not in source
        flags = [
            *FLAGS,
            f"--gpu-architecture=sm_{architecture}{'a' * is_exact}",
            "--ptxas-options=-v",
        ]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [x.encode() for x in flags])
        log = _read(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise PreskError(None, f"NVRTC cannot build kernels for sm_{architecture}", notes=[log])
        return Built(_read(program, "CUBIN"), _read(program, "PTX").rstrip(b"\0").decode(), log)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def portable_ptx(source: str, architecture: int, built: Built) -> str:
    """For later chips, which emulate the tensor cores that `built` uses."""
    return build(_EMULATING + source, architecture).ptx if "cores.h" in source else built.ptx


def cubin_of(source: str, architecture: int) -> bytes:
    """A cached file is the cubin's SHA-256 and then the cubin, so a damaged one is a miss."""
    identity = repr([source, architecture, FLAGS, release(), _headers()])
    path = kernel_folder() / f"{hashlib.sha256(identity.encode()).hexdigest()}.cubin"
    with suppress(OSError):
        kept = path.read_bytes()
        if hashlib.sha256(kept[_DIGEST_BYTES:]).digest() == kept[:_DIGEST_BYTES]:
            os.utime(path)  # The time of its last use decides when it is evicted.
            return kept[_DIGEST_BYTES:]
    cubin = build(source, architecture).cubin
    with suppress(OSError, PreskError):
        with atomic_write(path) as file:
            file.write(hashlib.sha256(cubin).digest() + cubin)
        trim(path.parent, path)
    return cubin
