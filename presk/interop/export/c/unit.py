"""The kernels and launches that the host programs of one C file share."""

from __future__ import annotations

from presk.backends.cpu.layout.ir import Loops
from presk.backends.cpu.listing import show_kernel
from presk.backends.cpu.native import usable_cores
from presk.backends.cpu.program import Pack, Product, Routine, Touch
from presk.backends.printer.c import kernel_text
from presk.core.ir import Core, site_name
from presk.interop.export.c.text import comment
from presk.lowering.schedule.ir import Kernel


class Unit:
    """Equal kernels are one C function, and so are equal launches. `core` gives buffers names."""

    def __init__(self, threads: int | None, core: Core | None = None) -> None:
        self.threads = threads or usable_cores()
        self.threaded = False
        self.kernels: dict[Kernel | Loops, str] = {}
        self.launches: dict[str, str] = {}
        self.let_names = {
            site_name(fn.name, let.var.id): let.var.name or f"t{let.var.id}"
            for fn in (core.functions.values() if core else ())
            for let in fn.body
        }

    def routine(self, routine: Routine) -> str:
        """The name of its C function."""
        if isinstance(routine, Product | Pack):
            return f"presk_{type(routine).__name__.lower()}_{routine.dtypes[0]}"
        assert not isinstance(routine, Touch), "no export steps several texts"
        return self.kernels.setdefault(routine, f"k{len(self.kernels)}")

    def kernel_source(self, routine: Kernel | Loops) -> str:
        name = self.kernels[routine]
        return f"{comment(show_kernel(name, routine), wrap=False)}\n{kernel_text(routine, name)}"

    def text(self) -> str:
        kernels = "The kernels. Operand k is at pk. The extents n and the strides s are a launch's."
        tables = (
            "The launches. Each runs its steps on one block of rows after another. The words of a "
            "table are explained in presk_rt.h, above presk_repeat."
        )
        parts = [
            comment(kernels),
            *map(self.kernel_source, self.kernels),
            comment(tables),
            *(f"PRESK_APART void {name}{text}" for text, name in self.launches.items()),
        ]
        return "\n\n".join(parts) + "\n"
