"""Many random programs as the hosts of one C export, built once and called in this process.

The seed picks the form of the host, its threads, and whether its blocks are tiny. There is no
OpenMP, whose threads would not survive the suite's forks, so one worker takes every block.
"""

import ctypes
import random
import tempfile
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np

from presk.backends.cpu import blocking
from presk.backends.cpu.program import HostProgram
from presk.backends.memory import aligned
from presk.interop.export.c.hosts import Form, HostPrinter
from presk.interop.export.c.project import runtime_files
from presk.interop.export.c.unit import Unit
from tests.support.c_export import Setting, build

SHARED = ("-O1", "-fPIC", "-shared")


@dataclass
class Exported:
    """A `Runner`."""

    program: HostProgram
    bytes: int
    function: object

    def prepare(self, dims):
        return None

    def growth(self, prepared):
        return 0

    def run(self, prepared, scalars, leaves, interruptible):
        memory = aligned((self.bytes,), np.dtype(np.uint8))
        memory[:] = 0xFF
        addresses = [x.ctypes.data if isinstance(x, np.ndarray) else 0 for x in leaves]
        table = np.array(addresses, np.uintp)
        self.function(*(ctypes.c_void_p(x.ctypes.data) for x in (memory, scalars, table)))


def exported_together(trials, tiny_blocks):
    """A runner for each seed."""
    unit, hosts = Unit(1), {}
    for seed, trial in trials.items():
        rng, program = random.Random(f"export {seed}"), trial.hosts["merged"]
        unit.threads = rng.choice((1, 3))
        with mock.patch.multiple(blocking, **tiny_blocks) if rng.random() < 0.5 else nullcontext():
            form = rng.choice(list(Form))
            hosts[seed] = HostPrinter(unit, program, trial.case.dims, form=form).host(f"host{seed}")
    texts = [host.text.removeprefix("static ") for host in hosts.values()]
    source = "\n".join(['#include "presk_rt.h"', unit.text(), *texts, ""])
    with tempfile.TemporaryDirectory(prefix="presk-export-") as folder:
        for name, text in (runtime_files() | {"hosts.c": source}).items():
            Path(folder, name).write_text(text, "utf-8")
        built = build(Path(folder), Setting(openmp=False), ["hosts.c"], "hosts.so", SHARED)
        library = ctypes.CDLL(str(built))
    return {
        seed: Exported(trials[seed].hosts["merged"], host.bytes, library[f"host{seed}"])
        for seed, host in hosts.items()
    }
