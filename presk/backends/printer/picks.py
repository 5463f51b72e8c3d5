"""The loops of a kernel that picks single elements at places that it computes, as in resampling.

                                        for each 64 of the i:
    for i: y[i] = f(t[g(i)])   becomes      for j: rows[j] = g(i + j)
                                            for j: picked[j] = t[rows[j]]
                                            for j: y[i + j] = f(picked[j])

A C compiler would take each index out of its vector and put each element into one, which costs
more than all the rest. Here only the middle loop is scalar, and it does nothing but load and store.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from presk.backends.printer.dialect import Dialect
from presk.backends.printer.printer import Printer
from presk.lowering.graph.expressions import Load, Value
from presk.lowering.schedule.ir import Effect, Kernel, Stride
from presk.types.formats import Format

# Enough for the stores of one loop to have ended when the next one loads them.
TOGETHER = 64
_REALS = (Format.F32, Format.F64)


def picks_of(kernel: Kernel) -> list[int]:
    """The loads whose index comes from reals along the last loop, and from no other pick.

    An index that lies in memory gains nothing, since it need never be in a vector.
    """
    if kernel.form or kernel.effect is not Effect.STORE or not kernel.summed:
        return []

    def moves(value: Value) -> bool:
        return (
            isinstance(value, Load) and kernel.operands[value.operand].steps[-1] is not Stride.ZERO
        )

    picks = []
    for number, load in enumerate(kernel.values):
        if not isinstance(load, Load) or load.row is None or load.guard is not None:
            continue
        index = [kernel.values[k] for k in kernel.beneath(load.row)]
        is_plain = not any(isinstance(x, Load) and x.row is not None for x in index)
        is_computed = any(x.dtype in _REALS for x in index) and any(map(moves, index))
        if load.dtype in _REALS and is_plain and is_computed:
            picks.append(number)
    return picks


class PickPrinter(Printer):
    def __init__(self, kernel: Kernel, out: Dialect) -> None:
        super().__init__(kernel, out)
        self.picks = picks_of(kernel)

    @contextmanager
    def _each(self) -> Iterator[None]:
        with self.out.loop("j", "count"):
            self.line(f"i{self.rank - 1} = start + j")
            yield

    def _compute(self, wanted: list[int], given: list[int]) -> None:
        for k in given:
            self.line(f"v{k} = picked{k}[j]")
        for k in sorted({k for number in wanted for k in self.kernel.beneath(number, given)}):
            self.line(f"v{k} = {self.value(self.kernel.values[k])}")

    def effect(self) -> None:
        kernel, out, length = self.kernel, self.out, f"n{self.rank - 1}"
        loads = {k: x for k in self.picks if isinstance(x := kernel.values[k], Load)}
        rows = list(dict.fromkeys(x.row for x in loads.values() if x.row is not None))
        out.declare("int64_t", "start", "count", "j")
        for row in rows:
            out.declare("_Alignas(64) int64_t", f"rows{row}[{TOGETHER}]")
        for k, load in loads.items():
            out.declare(f"_Alignas(64) {load.dtype.c_type}", f"picked{k}[{TOGETHER}]")
        head = f"for (start = 0; start < {length}; start += {TOGETHER}) {{"
        with self.loops(range(self.rank - 1)), out.indented(head, "}"):
            left = f"{length} - start"
            self.line(f"count = {out.choice(f'{left} < {TOGETHER}', left, str(TOGETHER))}")
            with self._each():
                self._compute(rows, [])
                for row in rows:
                    self.line(f"rows{row}[j] = v{row}")
            with self._each():
                for row in rows:
                    self.line(f"v{row} = rows{row}[j]")
                for k, load in loads.items():
                    self.line(f"v{k} = {self.value(load)}")
                    self.line(f"PRESK_ONE_LANE(v{k})")
                    self.line(f"picked{k}[j] = v{k}")
            with self._each():
                self._compute(list(kernel.results), self.picks)
                for k, output in enumerate(kernel.outputs):
                    self.store(k, f"v{output.results[0]}")
