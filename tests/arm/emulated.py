"""The native backend on an emulated AArch64, while Python stays on this machine.

The prebuilt routines, the pool of threads and the generated kernels are the usual sources, built by
a cross compiler. They run under qemu-user, behind `runner.c`.
"""

import ctypes
import hashlib
import os
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

from cython_kernels import host
from presk.backends.cpu import cache, native, toolchain
from presk.backends.cpu.folders import kernel_folder
from presk.backends.memory import PAGE

COMPILER = "aarch64-linux-gnu-gcc"
CLANG = "clang --target=aarch64-linux-gnu"
# The oldest kind of Armv8, so that an instruction beyond the baseline is a fault.
EMULATOR = ("qemu-aarch64", "-cpu", "cortex-a53", "-L", "/usr/aarch64-linux-gnu")
KERNELS = toolchain.INCLUDE.parent
ROUTINES = list(host.routines("baseline"))
LOAD, LOOK_UP, RUN = range(3)


def built_runner():
    """It is kept beside the cache of kernels, under the digest of all that it is made of."""
    sources = [Path(__file__).with_name("runner.c"), *sorted(KERNELS.glob("host/*.c"))]
    routines = "".join(f"X({name})" for name in ROUTINES)
    places = [f"-I{KERNELS}", f"-I{toolchain.INCLUDE}"]
    flags = ["-O3", *toolchain.STRICT, "-pthread", f"-DEACH_ROUTINE={routines}"]
    texts = b"".join(x.read_bytes() for x in (*sources, *sorted(KERNELS.glob("*/*.h"))))
    digest = hashlib.sha256(texts + repr(flags).encode()).hexdigest()
    if not (path := kernel_folder().parent / f"arm-{digest}").exists():
        part = path.with_suffix(f".{os.getpid()}")
        subprocess.run([COMPILER, *flags, *places, *sources, "-o", part, "-lm"], check=True)
        part.replace(path)
    return path


def disassembled(path):
    command = ["aarch64-linux-gnu-objdump", "--disassemble", "--no-show-raw-insn", path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


class Arm:
    """Has the functions of `cython_kernels.host` that a call uses."""

    WORKSPACE = host.WORKSPACE
    VARIANTS = ("baseline",)

    def __init__(self, process):
        self._process, self.runs, self.modules = process, 0, []
        self._routines = {name: self._word() for name in ROUTINES}

    def _read(self, count):
        self._process.stdin.flush()
        data = self._process.stdout.read(count)
        assert len(data) == count, f"the emulated process ended with {self._process.wait()}"
        return data

    def _word(self):
        return int.from_bytes(self._read(8), "little")

    def _send(self, *words):
        self._process.stdin.write(np.array(words, np.int64).tobytes())

    def _ask(self, request, module, text):
        self._send(request, module, len(data := os.fsencode(text)))
        self._process.stdin.write(data)
        return self._word()

    def load(self, path):
        self.modules.append(path)
        return self._ask(LOAD, 0, path)

    def look_up(self, module, name):
        return SimpleNamespace(value=self._ask(LOOK_UP, module, name))

    def routines(self, variant):
        return self._routines

    def run(self, table, bases, workers, each, interruptible, clock, step_clock, watched):
        assert clock is step_clock is None, "an emulator's times mean nothing"
        arrays = [x for x in bases if isinstance(x, np.ndarray)]
        image, offsets = _image(arrays)
        self._send(RUN, table.size, len(bases), len(image), workers.size, each, watched)
        self._send(*table, *(offsets.get(id(x), -1) for x in bases))
        self._process.stdin.write(image)
        after = self._read(len(image))
        for x in arrays:
            part = slice(offsets[id(x)], offsets[id(x)] + x.nbytes)
            if after[part] != image[part]:
                assert x.flags.writeable
                ctypes.memmove(x.ctypes.data, after[part], x.nbytes)
        self.runs += 1


def _image(arrays):
    """The arrays' bytes, overlapping and aligned as they are, and the offset of each by its id."""
    image, offsets, shift, end = bytearray(), {}, 0, 0
    for x in sorted(arrays, key=lambda x: x.ctypes.data):
        start = x.ctypes.data
        if start >= end:
            image += bytes((start - len(image)) % PAGE)
            shift, end = len(image) - start, start
        image += ctypes.string_at(end, max(0, start + x.nbytes - end))
        offsets[id(x)], end = start + shift, max(end, start + x.nbytes)
    return image, offsets


@contextmanager
def on_arm():
    """Inside it, `backend="native"` builds for AArch64 and runs there."""
    running = toolchain._running

    def emulating(command, folder, settings):
        is_probe = Path(command[0]).name == "probe"
        return running([*EMULATOR, *command] if is_probe else command, folder, settings)

    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        arm = Arm(stack.enter_context(subprocess.Popen([*EMULATOR, built_runner()], **pipes)))
        loader = SimpleNamespace(CDLL=arm.load, c_void_p=SimpleNamespace(in_dll=arm.look_up))
        processor = SimpleNamespace(machine=lambda: "aarch64")
        for patch in (
            mock.patch.dict(os.environ, CC=COMPILER, PRESK_CLANG=CLANG, PRESK_ISA="baseline"),
            mock.patch.multiple(toolchain, host=arm, platform=processor, _running=emulating),
            mock.patch.multiple(cache, ctypes=loader, _loaded={}),
            mock.patch.object(native, "host", arm),
        ):
            stack.enter_context(patch)
        yield arm
