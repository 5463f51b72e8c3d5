"""The CUDA driver of a simulated device, which holds its callers to the documented rules.

NVIDIA's own bindings call it, so Presk's code is the same as on a GPU. Only the building differs:
a module is the same source, compiled for the host.
"""

import ctypes
import hashlib
import os
import re
import subprocess
import tempfile
import time
from ctypes import c_char_p, c_int, c_int64, c_uint, c_void_p
from functools import cache, partial
from graphlib import TopologicalSorter
from pathlib import Path

from presk.backends.cpu.toolchain import INCLUDE
from presk.backends.cuda.modules import OWN_INCLUDE

HERE = Path(__file__).parent
# CUresult
INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, NO_DEVICE = 1, 2, 3, 100
INVALID_DEVICE, INVALID_CONTEXT, NOT_FOUND, LAUNCH_FAILED = 101, 201, 500, 719
ILLEGAL_STATE, UNKNOWN, CAPTURE_UNSUPPORTED, CAPTURE_UNJOINED = 401, 999, 900, 904
PEER_ACCESS_ALREADY_ENABLED = 704
MOST_REGISTERS, MAJOR, MINOR, MOST_SHARED_OF_BLOCK = 12, 75, 76, 97  # CUdevice_attribute
LARGEST_ARGUMENT, MOST_THREADS, MOST_BLOCKS = 32_764, 1024, 2**31 - 1
MOST_DYNAMIC_SHARED = 8  # CUfunction_attribute
# What a block has without asking, and the most that a device of `sm_86` gives.
USUAL_SHARED, MOST_SHARED = 48 << 10, 99 << 10
CHECKED = ["-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0"]


def _library(source, compiling, linking=(), include=OWN_INCLUDE):
    """It is kept beside the cached kernels, under a name that covers all it is made from."""
    folders = [HERE, include, INCLUDE]
    headers = [path.read_bytes() for folder in folders for path in sorted(folder.glob("*.h"))]
    key = hashlib.sha256(repr([source, compiling, headers]).encode()).hexdigest()[:24]
    (home := Path(os.environ["PRESK_CACHE"]) / "simulated").mkdir(parents=True, exist_ok=True)
    if not (kept := home / f"{key}.so").exists():
        with tempfile.TemporaryDirectory(dir=home) as aside:
            Path(aside, "source.cpp").write_text(source, "utf-8")
            flags = ["-std=c++17", "-fPIC", "-w", "-ffp-contract=off", *(f"-I{x}" for x in folders)]
            subprocess.run(["g++", *flags, *compiling, "-c", "source.cpp"], cwd=aside, check=True)
            linked = ["g++", "-shared", *linking, "source.o", "-o", "made.so"]
            subprocess.run(linked, cwd=aside, check=True)
            Path(aside, "made.so").replace(kept)
    return kept


def image_of(source, architecture, include=OWN_INCLUDE):
    """Stands in for the cubin: the path of the source as a library for the host."""
    names = re.findall(r"PRESK_GLOBAL\S* (\w+)", source)
    head = f'#define PRESK_ARCHITECTURE {architecture}\n#include "threads.h"'
    text = "\n".join([head, source, *(f"SIMULATE({name})" for name in names)])
    return os.fsencode(_library(text, ["-Og", *CHECKED], ["-Wl,-Bsymbolic"], include)) + b"\0"


class KernelNode(ctypes.Structure):
    _fields_ = (
        ("function", c_void_p),
        ("sizes", c_uint * 7),
        ("arguments", c_void_p),
        ("extra", c_void_p),
    )


class Refusal(Exception):
    pass


def _require(holds, code):
    if not holds:
        raise Refusal(code)


def _put(pointer, value, kind=c_int64):
    kind.from_address(pointer).value = value


def answers(*types, context=True, captures=False):
    """Marks a function of the driver: whether it needs a context, and may run during a capture."""

    def mark(method):
        method.rules = types, context, captures
        return method

    return mark


class Driver:
    """`faults` has what the kernels did wrong, `calls` the functions called, `moved` bytes."""

    def __init__(self):
        self.version, self.devices, self.capability, self.memory = 13_000, 1, (9, 0), 1 << 30
        # Peer access, the device of each stream and allocation, and the streams in a capture.
        self.has_links, self.links, self.homes, self.captured = True, set(), {}, {}
        self.registers, self.shared = 1 << 16, MOST_SHARED
        self.faults, self.calls, self.moved = [], [], 0
        # The graphs that run in another order than they were made in.
        self.overtaken = 0
        self.is_started, self.contexts, self.capture, self.retained = False, [], None, []
        self.allocations, self.handles, self._callbacks, self.process = {}, [None], {}, None
        source = (HERE / "machine.cpp").read_text("utf-8")
        path = _library(source, ["-O2"], ["-Wl,-soname,libcuda.so.1"])
        self.machine = machine = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
        machine.simulated_launch.restype, machine.simulated_allocate.restype = c_char_p, c_void_p
        machine.simulated_on_host.restype = c_void_p
        self._lookup = ctypes.CFUNCTYPE(c_void_p, c_char_p)(self._address)
        lookup = c_void_p.in_dll(machine, "simulated_lookup")
        lookup.value = ctypes.cast(self._lookup, c_void_p).value

    def _address(self, name):
        if (method := getattr(self, name.decode(), None)) is None:
            return None
        types, needs_context, captures = method.rules

        def answer(*args):
            self.calls.append(name.decode())
            try:
                _require(self.contexts or not needs_context, INVALID_CONTEXT)
                _require(self.capture is None or captures, CAPTURE_UNSUPPORTED)
                method(*args)
            except Refusal as refusal:
                return refusal.args[0]
            except Exception as error:  # ctypes would print it and answer with success.
                self.faults.append(repr(error))
                return UNKNOWN
            return 0

        callback = self._callbacks.setdefault(name, ctypes.CFUNCTYPE(c_int, *types)(answer))
        return ctypes.cast(callback, c_void_p).value

    def _new(self, pointer, thing):
        _put(pointer, len(self.handles))
        self.handles.append(thing)

    @answers(c_void_p, context=False)
    def cuDriverGetVersion(self, version):
        _put(version, self.version, c_int)

    @answers(c_uint, context=False)
    def cuInit(self, flags):
        _require(self.process == os.getpid() or not self.is_started, NOT_INITIALIZED)
        _require(self.devices, NO_DEVICE)
        self.is_started, self.process = True, os.getpid()

    @answers(c_void_p, context=False)
    def cuDeviceGetCount(self, count):
        _require(self.is_started, NOT_INITIALIZED)
        _put(count, self.devices, c_int)

    @answers(c_void_p, c_int, context=False)
    def cuDeviceGet(self, device, ordinal):
        _require(0 <= ordinal < self.devices, INVALID_DEVICE)
        _put(device, ordinal, c_int)

    @answers(c_void_p, c_int, c_int, context=False)
    def cuDeviceGetAttribute(self, value, attribute, device):
        known = dict(zip((MAJOR, MINOR), self.capability, strict=True))
        known |= {MOST_REGISTERS: self.registers, MOST_SHARED_OF_BLOCK: self.shared}
        _put(value, known[attribute], c_int)

    @answers(c_void_p, c_int, c_int, context=False)
    def cuDeviceGetName(self, name, room, device):
        ctypes.memmove(name, b"Simulated\0", min(room, 10))

    @answers(c_void_p, c_int, context=False)
    def cuDeviceTotalMem(self, total, device):
        _put(total, self.memory)

    @answers(c_void_p, c_int, context=False)
    def cuDevicePrimaryCtxRetain(self, context, device):
        self._new(context, ("context", device))
        self.retained.append(device)

    @answers(c_void_p, context=False, captures=True)
    def cuCtxPushCurrent(self, context):
        _require(self.handles[context][0] == "context", INVALID_CONTEXT)
        self.contexts.append(self.handles[context][1])

    @answers(c_void_p, captures=True)
    def cuCtxPopCurrent(self, context):
        self.contexts.pop()

    @answers(c_void_p, c_int, c_int, context=False)
    def cuDeviceCanAccessPeer(self, can, device, other):
        _put(can, self.has_links and device != other, c_int)

    @answers(c_void_p, c_uint)
    def cuCtxEnablePeerAccess(self, other, flags):
        link = self.contexts[-1], self.handles[other][1]
        _require(self.has_links, INVALID_VALUE)
        _require(link not in self.links, PEER_ACCESS_ALREADY_ENABLED)
        self.links.add(link)

    @answers(c_void_p, c_uint)
    def cuStreamCreate(self, stream, flags):
        self.homes[len(self.handles)] = self.contexts[-1]
        self._new(stream, "stream")

    @answers(c_void_p)
    def cuStreamSynchronize(self, stream):
        _require(self.handles[stream] == "stream", INVALID_VALUE)

    @answers()
    def cuCtxSynchronize(self):
        pass

    @answers(c_void_p, c_uint)
    def cuEventCreate(self, event, flags):
        self._new(event, {"time": None, "home": self.contexts[-1]})

    @answers(c_void_p, c_void_p, captures=True)
    def cuEventRecord(self, event, stream):
        _require(self.homes[stream] == self.handles[event]["home"], INVALID_VALUE)
        self.handles[event] |= {"time": time.perf_counter(), "captured": self.captured.get(stream)}

    @answers(c_void_p, c_void_p, c_uint, captures=True)
    def cuStreamWaitEvent(self, stream, event, flags):
        """A stream joins a capture through an event, and the first one must see all its work."""
        seen = self.handles[event].get("captured")
        _require(self.capture is None or seen is not None, CAPTURE_UNSUPPORTED)
        if self.capture is not None:
            self.captured[stream] = self.captured.get(stream, set()) | seen

    @answers(c_void_p)
    def cuEventSynchronize(self, event):
        _require("time" in self.handles[event], INVALID_VALUE)

    @answers(c_void_p, c_void_p, c_void_p)
    def cuEventElapsedTime(self, milliseconds, start, end):
        times = [self.handles[event]["time"] for event in (start, end)]
        _require(None not in times, INVALID_VALUE)
        _put(milliseconds, 1e3 * (times[1] - times[0]), ctypes.c_float)

    @answers(c_void_p, c_void_p)
    def cuMemGetInfo(self, free, total):
        _put(free, max(self.memory - sum(self.allocations.values()), 0))
        _put(total, self.memory)

    @answers(c_void_p, c_int64)
    def cuMemAlloc(self, pointer, size):
        _require(size > 0, INVALID_VALUE)
        _require(size + sum(self.allocations.values()) <= self.memory, OUT_OF_MEMORY)
        address = self.machine.simulated_allocate(c_int64(size))
        self.allocations[address], self.homes[address] = size, self.contexts[-1]
        _put(pointer, address)

    @answers(c_void_p)
    def cuMemFree(self, address):
        _require(self.allocations.pop(address, None), INVALID_VALUE)
        self.machine.simulated_free(c_void_p(address))

    def on_host(self, address):
        """Where the host can reach the device's bytes. At their own address it would crash."""
        return self.machine.simulated_on_host(c_void_p(address))

    def _is_on_device(self, address, size):
        return any(at <= address <= at + held - size for at, held in self.allocations.items())

    @answers(c_void_p, c_void_p, c_int64, c_void_p)
    def cuMemcpyHtoDAsync(self, device, host, size, stream):
        _require(
            self._is_on_device(device, size) and not self._is_on_device(host, 1), INVALID_VALUE
        )
        ctypes.memmove(self.on_host(device), host, size)
        self.moved += size

    @answers(c_void_p, c_void_p, c_int64, c_void_p)
    def cuMemcpyDtoHAsync(self, host, device, size, stream):
        _require(
            self._is_on_device(device, size) and not self._is_on_device(host, 1), INVALID_VALUE
        )
        ctypes.memmove(host, self.on_host(device), size)
        self.moved += size

    @answers(c_void_p, c_void_p, c_int64, c_void_p, captures=True)
    def cuMemcpyAsync(self, target, source, size, stream):
        _require(all(self._is_on_device(at, size) for at in (target, source)), INVALID_VALUE)
        self._issue(stream, partial(ctypes.memmove, *map(self.on_host, (target, source)), size))

    def _issue(self, stream, work):
        _require(self.homes[stream] == self.contexts[-1], INVALID_CONTEXT)
        if self.capture is None:
            work()
        else:
            _require(stream in self.captured, CAPTURE_UNSUPPORTED)
            self.captured[stream] = self.captured[stream] | {len(self.capture)}
            self.capture.append(work)

    @answers(c_void_p, c_char_p)
    def cuModuleLoadData(self, module, image):
        self._new(module, ctypes.CDLL(os.fsdecode(image)))

    @answers(c_void_p, c_void_p, c_char_p)
    def cuModuleGetFunction(self, function, module, name):
        _require(hasattr(self.handles[module], f"{name.decode()}_simulated"), NOT_FOUND)
        record = (c_int64 * 2).in_dll(self.handles[module], f"{name.decode()}_simulated")
        self._new(function, {"record": record, "shared": USUAL_SHARED})

    @answers(c_void_p, c_int, c_int)
    def cuFuncSetAttribute(self, function, attribute, value):
        _require(attribute == MOST_DYNAMIC_SHARED and value <= self.shared, INVALID_VALUE)
        self.handles[function]["shared"] = value

    @answers(c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p, captures=True)
    def cuLaunchKernel(self, function, *rest):
        *sizes, stream, arguments, extra = rest
        _require(self.handles[stream] == "stream", INVALID_VALUE)
        self._issue(stream, self._launching(function, *sizes, arguments, extra))

    def _launching(self, function, *rest):
        blocks, down, deep, threads, high, thick, shared, arguments, extra = rest
        record = self.handles[function]["record"]
        _require(shared <= self.handles[function]["shared"], INVALID_VALUE)
        _require(0 < blocks <= MOST_BLOCKS and 0 < threads <= MOST_THREADS, INVALID_VALUE)
        _require(record[1] <= LARGEST_ARGUMENT, INVALID_VALUE)
        assert (down, deep, high, thick, extra) == (1, 1, 1, 1, None), "not simulated"
        argument = ctypes.string_at(c_void_p.from_address(arguments).value, record[1])
        here = self.contexts[-1]
        for word in memoryview(argument).cast("q") if self.devices > 1 else ():
            homes = (self.homes[at] for at, n in self.allocations.items() if at <= word < at + n)
            _require(all(x == here or (here, x) in self.links for x in homes), LAUNCH_FAILED)
        return partial(self._run, record, argument, blocks, threads, shared)

    def _run(self, record, argument, *sizes):
        if fault := self.machine.simulated_launch(record, argument, *map(c_int64, sizes)):
            self.faults.append(fault.decode())
            raise Refusal(LAUNCH_FAILED)

    @answers(c_void_p, c_int)
    def cuStreamBeginCapture(self, stream, mode):
        self.capture, self.captured = [], {stream: set()}

    @answers(c_void_p, c_void_p, captures=True)
    def cuStreamEndCapture(self, stream, graph):
        _require(self.capture is not None, ILLEGAL_STATE)
        nodes, seen, self.capture, self.captured = self.capture, self.captured[stream], None, {}
        _require(len(seen) == len(nodes), CAPTURE_UNJOINED)
        self._new(graph, [(work, [k - 1] * bool(k)) for k, work in enumerate(nodes)])

    @answers(c_void_p, c_uint)
    def cuGraphCreate(self, graph, flags):
        self._new(graph, [])

    @answers(c_void_p, c_void_p, c_void_p, c_int64, c_void_p)
    def cuGraphAddKernelNode(self, node, graph, waits, count, launch):
        """A node's handle is its number from 1."""
        nodes, launch = self.handles[graph], KernelNode.from_address(launch)
        waits = [x - 1 for x in (c_int64 * count).from_address(waits or 0)]
        _require(len(set(waits)) == count and {*waits} <= {*range(len(nodes))}, INVALID_VALUE)
        work = self._launching(launch.function, *launch.sizes, launch.arguments, launch.extra)
        nodes.append((work, waits))
        _put(node, len(nodes))

    @answers(c_void_p, c_void_p, c_int64)
    def cuGraphInstantiateWithFlags(self, executable, graph, flags):
        """Of the nodes that may run, the last one always does, so a missing wait shows."""
        nodes, order, ready = self.handles[graph], [], []
        sorter = TopologicalSorter({k: waits for k, (_, waits) in enumerate(nodes)})
        sorter.prepare()
        while ready := sorted([*ready, *sorter.get_ready()]):
            order.append(ready.pop())
            sorter.done(order[-1])
        self.overtaken += order != sorted(order)
        self._new(executable, tuple(nodes[k][0] for k in order))

    @answers(c_void_p, c_void_p)
    def cuGraphLaunch(self, executable, stream):
        _require(isinstance(self.handles[executable], tuple), INVALID_VALUE)
        for work in self.handles[executable]:
            work()

    @answers(c_void_p)
    def cuGraphDestroy(self, graph):
        _require(isinstance(self.handles[graph], list), INVALID_VALUE)
        self.handles[graph] = None

    @answers(c_void_p)
    def cuGraphExecDestroy(self, executable):
        _require(isinstance(self.handles[executable], tuple), INVALID_VALUE)
        self.handles[executable] = None


@cache
def installed():
    """From now on this process's bindings find no other driver."""
    return Driver()
