"""One GPU through the CUDA driver. Every return code is checked."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from presk.backends.cuda import modules, source
from presk.backends.cuda.arrangement import SHARED_BYTES
from presk.backends.cuda.tasks import THREADS
from presk.diag import Code, NoDeviceError, PreskError
from presk.diag.quantities import scaled
from presk.lowering.graph.elements import Array

if TYPE_CHECKING:
    from presk.backends.cuda.batch import Batch

# NVRTC 13 builds for these, and a driver runs the cubins of any release with its major number.
OLDEST_DRIVER, OLDEST_ARCHITECTURE = 13_000, 80


@cache
def _started() -> tuple[Any, int]:
    """The driver, and the process that started it."""
    try:
        from cuda.bindings import driver
    except ImportError:
        raise NoDeviceError("CUDA needs NVIDIA's wheels: pip install 'presk[cuda]'") from None
    try:
        _, version = driver.cuDriverGetVersion()
    except RuntimeError:
        # The bindings cannot even ask a driver from before CUDA 12 for its version.
        missing = f"no NVIDIA driver for CUDA {OLDEST_DRIVER // 1000} is installed"
        raise NoDeviceError(f"there is no CUDA device: {missing}") from None
    if version < OLDEST_DRIVER:
        has, needs = (f"{n // 1000}.{n % 1000 // 10}" for n in (version, OLDEST_DRIVER))
        raise NoDeviceError(f"the NVIDIA driver is for CUDA {has}, and Presk needs {needs}")
    (status,) = driver.cuInit(0)
    if status == driver.CUresult.CUDA_ERROR_NOT_INITIALIZED:  # Another library had started it.
        raise _forked()
    if status:
        raise NoDeviceError(f"there is no CUDA device: the driver answers {status.name}")
    return driver, os.getpid()


def _driver() -> Any:
    driver, process = _started()
    if process != os.getpid():
        raise _forked()
    return driver


def _forked() -> NoDeviceError:
    message = "this process was forked after CUDA had started, so it cannot use a GPU"
    return NoDeviceError(message, help='start it with `multiprocessing`\'s "spawn"')


def _call(name: str, *args: Any, harmless: str = "") -> Any:
    status, *results = getattr(_driver(), name)(*args)
    if status and status.name != harmless:
        raise PreskError(Code.E7001, f"the CUDA driver failed: `{name}` answers {status.name}")
    return results[0] if len(results) == 1 else results


def count() -> int:
    return int(_call("cuDeviceGetCount"))


def _architecture(device: Any) -> int:
    attributes = _driver().CUdevice_attribute
    major, minor = (
        _call("cuDeviceGetAttribute", getattr(attributes, name), device)
        for name in (f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{x}" for x in ("MAJOR", "MINOR"))
    )
    return int(10 * major + minor)


def describe(ordinal: int) -> str:
    """It takes none of the device's memory."""
    device = _call("cuDeviceGet", ordinal)
    name = _call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode(errors="replace")
    memory = scaled(_call("cuDeviceTotalMem", device), "B")
    return f"cuda:{ordinal} is {name}, sm_{_architecture(device)}, with {memory}"


class Owned:
    """Something of the driver's, which is given back with the last reference to this."""

    def __init__(self, gpu: Gpu, handle: Any, release: str, size: int = 0) -> None:
        self.handle = handle
        weakref.finalize(self, gpu.garbage.append, (release, handle, size))


@dataclass
class Clock:
    nanoseconds: int = 0


class Node(NamedTuple):
    """A launch in a graph."""

    text: str
    blocks: int
    shared: int
    words: Array
    # The numbers of the earlier nodes that it waits for.
    waits: Sequence[int]


class Gpu:
    """Its methods are called inside `turn`, and work in order on one stream."""

    def __init__(self, ordinal: int) -> None:
        driver = _driver()
        if ordinal >= count():
            raise NoDeviceError(f"there is no device cuda:{ordinal}: the driver counts {count()}")
        device = _call("cuDeviceGet", ordinal)
        self.ordinal, self.architecture = ordinal, _architecture(device)
        if self.architecture < OLDEST_ARCHITECTURE:
            needs = f"Presk needs sm_{OLDEST_ARCHITECTURE} or later"
            raise NoDeviceError(f"cuda:{ordinal} is sm_{self.architecture}, and {needs}")
        # The collector may run during a capture, when nothing may be freed, so that waits here.
        self.garbage: list[tuple[str, Any, int]] = []
        # By their size, blocks of memory that nothing uses any more.
        self._spare: dict[int, list[int]] = {}
        # What calls join instead of running at once.
        self.batch: Batch | None = None
        self._context, self._lock = _call("cuDevicePrimaryCtxRetain", device), threading.RLock()
        self._functions: dict[str, Any] = {}
        self._loaded: set[str] = set()
        with self.turn():
            self._stream = _call("cuStreamCreate", driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
            self._events = [_call("cuEventCreate", 0) for _ in range(2)]
            self._signal = _call("cuEventCreate", driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
            # It holds whether a training step's update is to be left out.
            self.stop_word = int(_call("cuMemAlloc", 8))
        self.stream = int(self._stream)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """The calling thread has the device to itself, and afterwards its own context again."""
        _driver()
        with self._lock:
            _call("cuCtxPushCurrent", self._context)
            try:
                yield
            finally:
                _call("cuCtxPopCurrent")

    def allocate(self, size: int, what: str) -> Owned:
        """A block of this size is used again if there is one. Otherwise all spare ones go."""
        self._collect()
        if self._spare.get(size := max(size, 1)):
            return Owned(self, self._spare[size].pop(), "cuMemFree", size)
        self.require_room(size, what)
        return Owned(self, int(_call("cuMemAlloc", size)), "cuMemFree", size)

    def require_room(self, size: int, what: str) -> None:
        self._collect()
        while self._spare:
            for address in self._spare.popitem()[1]:
                _call("cuMemFree", address)
        free, _ = _call("cuMemGetInfo")
        if size > free:
            has = f"cuda:{self.ordinal} has {scaled(free, 'B')} free"
            advice = "use smaller arguments or a narrower realization"
            raise PreskError(
                Code.E7001, f"{what} needs {scaled(size, 'B')}, and {has}", help=advice
            )

    def _collect(self) -> None:
        garbage = [self.garbage.pop() for _ in self.garbage[:]]
        if garbage:
            _call("cuCtxSynchronize")  # Another library's stream may still be reading a result.
        for release, handle, held in garbage:
            if held:
                self._spare.setdefault(held, []).append(handle)
            else:
                _call(release, handle)

    def upload(self, address: int, array: Array) -> None:
        if array.nbytes:
            _call("cuMemcpyHtoDAsync", address, array.ctypes.data, array.nbytes, self._stream)

    def download(self, array: Array, address: int) -> None:
        if array.nbytes:
            _call("cuMemcpyDtoHAsync", array.ctypes.data, address, array.nbytes, self._stream)

    def wait(self) -> None:
        _call("cuStreamSynchronize", self._stream)

    def load(self, texts: Iterable[str]) -> None:
        """Builds the kernels that the device lacks, as one module."""
        missing = [text for text in dict.fromkeys(texts) if text not in self._loaded]
        if not missing:
            return
        image = modules.cubin_of(source.module_text(missing), self.architecture)
        module = _call("cuModuleLoadData", image)
        most_shared = _driver().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        for text in missing:
            function = _call("cuModuleGetFunction", module, source.name_of(text).encode())
            _call("cuFuncSetAttribute", function, most_shared, SHARED_BYTES)
            self._functions[text] = function
        self._loaded.update(missing)

    def forget(self) -> None:
        """Kernels are loaded anew from now on. Until then the old ones still run."""
        self._loaded.clear()

    def launch(self, text: str, blocks: int, shared: int, words: Array) -> None:
        """The driver copies the one argument before it returns."""
        arguments = np.array([words.ctypes.data], np.uintp)
        sizes = blocks, 1, 1, THREADS, 1, 1, shared
        _call(
            "cuLaunchKernel", self._functions[text], *sizes, self._stream, arguments.ctypes.data, 0
        )

    @contextmanager
    def timed(self, clock: Clock) -> Iterator[None]:
        """Sets it to the device's own time for what is launched inside."""
        start, end = self._events
        _call("cuEventRecord", start, self._stream)
        yield
        _call("cuEventRecord", end, self._stream)
        _call("cuEventSynchronize", end)
        clock.nanoseconds = round(1e6 * _call("cuEventElapsedTime", start, end))

    def record(self, launch_all: Callable[[], None]) -> Owned:
        """The launches as a graph, without running them."""
        mode = _driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        _call("cuStreamBeginCapture", self._stream, mode)
        try:
            launch_all()
        finally:
            graph = Owned(self, _call("cuStreamEndCapture", self._stream), "cuGraphDestroy")
        return Owned(self, _call("cuGraphInstantiate", graph.handle, 0), "cuGraphExecDestroy")

    def graph_of(self, nodes: Iterable[Node]) -> Owned:
        graph, added = Owned(self, _call("cuGraphCreate", 0), "cuGraphDestroy"), list[Any]()
        launch, arguments = _driver().CUDA_KERNEL_NODE_PARAMS(), np.zeros(1, np.uintp)
        launch.gridDimY = launch.gridDimZ = launch.blockDimY = launch.blockDimZ = 1
        launch.blockDimX, launch.kernelParams = THREADS, arguments.ctypes.data
        for node in nodes:
            launch.func, arguments[0] = self._functions[node.text], node.words.ctypes.data
            launch.gridDimX, launch.sharedMemBytes = node.blocks, node.shared
            waits = [added[number] for number in node.waits]
            added.append(_call("cuGraphAddKernelNode", graph.handle, waits, len(waits), launch))
        return Owned(self, _call("cuGraphInstantiate", graph.handle, 0), "cuGraphExecDestroy")

    def reach(self, other: Gpu) -> None:
        """Lets this device's kernels read and write the other one's memory."""
        devices = [_call("cuDeviceGet", gpu.ordinal) for gpu in (self, other)]
        if not _call("cuDeviceCanAccessPeer", *devices):
            raise PreskError(
                None, f"cuda:{self.ordinal} has no peer access to cuda:{other.ordinal}"
            )
        # All libraries share the devices' primary contexts, so any may have done it.
        done = "CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED"
        _call("cuCtxEnablePeerAccess", other._context, 0, harmless=done)

    def copy(self, target: int, source: int, size: int) -> None:
        _call("cuMemcpyAsync", target, source, size, self._stream)

    def signal(self) -> None:
        """Marks the work so far, for `follow` and `await_signal`."""
        _call("cuEventRecord", self._signal, self._stream)

    def follow(self, other: Gpu) -> None:
        """Later work waits for the other device's last signal."""
        _call("cuStreamWaitEvent", self._stream, other._signal, 0)

    def await_signal(self) -> None:
        _call("cuEventSynchronize", self._signal)

    def replay(self, graph: Owned) -> None:
        _call("cuGraphLaunch", graph.handle, self._stream)


gpu_at = cache(Gpu)
