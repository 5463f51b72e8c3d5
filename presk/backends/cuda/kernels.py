"""Kernels as CUDA C++. The scalar values are the shared printer's, and only the loops differ.

Each function's text has `NAME` for its name, and takes one `presk_arguments` of `include/grid.h`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

from presk.backends.printer.c import C, in_c_names
from presk.backends.printer.dialect import NAME
from presk.backends.printer.printer import Printer
from presk.lowering.graph.expressions import Compute, Load, Recurrence
from presk.lowering.schedule.ir import Effect, Kernel, Stride
from presk.types.formats import Format

LANES = 16
# These call a routine on their last loop, or on a key.
BY_ROWS = frozenset({Effect.CUMSUM, Effect.ARGMAX, Effect.PICK, Effect.NORMAL, Effect.SPLIT_KEY})


@dataclass(frozen=True)
class Axes:
    """The loops of a product. The first factor has the rows, and the second the columns."""

    batch: tuple[int, ...]
    rows: tuple[int, ...]
    columns: tuple[int, ...]
    depth: tuple[int, ...]


def kept_axes(kernel: Kernel) -> list[int]:
    """The loops whose positions the threads share out."""
    if kernel.effect in BY_ROWS:
        return list(range(len(kernel.summed) - 1))
    return [axis for axis, is_summed in enumerate(kernel.summed) if not is_summed]


def summed_axes(kernel: Kernel) -> list[int]:
    return [axis for axis, is_summed in enumerate(kernel.summed) if is_summed]


def in_lanes(kernel: Kernel) -> bool:
    """Whether 16 threads take each output. Maxima that lie side by side have one each."""
    is_row = kernel.effect is Effect.MAXIMUM and kernel.summed[-1]
    return is_row or kernel.effect is Effect.TREE_SUM


def product_axes(kernel: Kernel) -> Axes | None:
    """If the kernel is a product whose loops are its batch, rows, columns and depth in turn."""
    if kernel.effect is not Effect.DOT or len(kernel.operands) != 3:
        return None
    _, left, right = ([step is not Stride.ZERO for step in x.steps] for x in kernel.operands)
    kept, depth = kept_axes(kernel), summed_axes(kernel)
    batch = [axis for axis in kept if left[axis] and right[axis]]
    rows = [axis for axis in kept if not right[axis]]
    columns = [axis for axis in kept if right[axis] and not left[axis]]
    if not (rows and columns) or batch + rows + columns != kept:
        return None
    return Axes(tuple(batch), tuple(rows), tuple(columns), tuple(depth))


def _function(operands: int, rank: int, body: Sequence[str]) -> str:
    head = f"PRESK_GLOBAL {NAME}(const presk_arguments<{operands}, {rank}> call) {{"
    return "\n".join([head, *body, "}"])


@lru_cache(maxsize=1024)
def product_text(kernel: Kernel, axes: Axes, tile: int) -> str:
    output, *factors = kernel.operands
    assert output.dtype is not None
    groups = (axes.batch, axes.rows, axes.columns, axes.depth)
    words = [output.dtype.c_type, str(tile), *(bin(sum(1 << k for k in x)) for x in groups)]
    for factor in factors:
        along_depth = any(factor.steps[axis] is Stride.ONE for axis in axes.depth)
        words += [f"PRESK_{str(factor.dtype).upper()}", str(along_depth).lower()]
    return _function(3, len(kernel.summed), [f"    presk_product<{', '.join(words)}>(call);"])


def fold_text(dtype: Format) -> str:
    return _function(1, 1, [f"    presk_fold_pieces<{dtype.c_type}>(call);"])


@lru_cache(maxsize=1024)
def kernel_text(kernel: Kernel) -> str:
    return _Printer(kernel, _Cuda(len(kernel.summed))).text()


class _Cuda(C):
    def __init__(self, rank: int) -> None:
        super().__init__()
        self.rank = rank

    def routine(self, types: Sequence[str]) -> str:
        operands = [f"    {ty} p{k} = ({ty})call.p[{k}];" for k, ty in enumerate(types)]
        arrays = "    const int64_t *n = call.n, *s = call.s;"
        return in_c_names(_function(len(types), self.rank, [*operands, arrays, *self.body([])]))


class _Printer(Printer):
    """An item is one position of the kept loops, in one piece of a sum or one class of rows."""

    @contextmanager
    def loops(self, axes: Sequence[int]) -> Iterator[None]:
        self.out.declare("int64_t", "item", "rest")
        head = "for (item = presk_thread(); item < call.items; item += presk_threads()) {"
        with self.out.indented(head, "}"):
            self._positions(axes, "item")
            yield

    def _positions(self, axes: Sequence[int], number: str, *, is_whole: bool = False) -> None:
        """Leaves in `rest` what lies above these axes, unless the number `is_whole` in them."""
        self.line(f"rest = {number}")
        for axis in reversed(axes):
            is_first = is_whole and axis == axes[0]
            self.line(f"i{axis} = " + ("rest" if is_first else f"presk_peel(&rest, n{axis})"))

    def effect(self) -> None:
        kernel, kept = self.kernel, kept_axes(self.kernel)
        if kernel.effect in BY_ROWS or kernel.effect is Effect.STORE:
            super().effect()
        elif in_lanes(kernel):
            self._in_lanes(kept)
        else:
            with self.loops(kept):
                self._item()

    def _item(self) -> None:
        if self.kernel.recurrence:
            self._iterate(self.kernel.recurrence)
        elif self.kernel.effect is Effect.SCATTER:
            self._scatter_class()
        elif self.kernel.effect is Effect.UNIFORM:
            key, draw = self.out.cast("const uint8_t *", "p1"), f"p2 + {self.position(2)}"
            self.line(f"presk_uniform({key}, {draw}, 1, &{self.element(0)})")
        else:
            self._reduce("first", 1)
            self._deliver("total + 0" if self.kernel.effect is Effect.MAXIMUM else "total")

    def _reduce(self, start: str, step: int) -> None:
        """Takes terms of the piece numbered `rest` into `total`."""
        is_maximum = self.kernel.effect is Effect.MAXIMUM
        self.out.declare("int64_t", "term", "first", "end")
        self.out.declare(self.dtype.c_type, "total")
        self.line("presk_terms_of(call.pieces, rest, &first, &end)")
        self.line(f"total = {'-INFINITY' if is_maximum else '0'}")
        with self.out.indented(f"for (term = {start}; term < end; term += {step}) {{", "}"):
            self._positions(summed_axes(self.kernel), "term", is_whole=True)
            if is_maximum:
                self.line(f"total = presk_larger(total, {self.values()[0]})")
            else:
                self._add(["total"])

    def _deliver(self, total: str) -> None:
        partial = f"(({self.dtype.c_type} *)call.pieces.partials)[item]"
        self.line(f"(call.pieces.count > 1 ? {partial} : {self.element(0)}) = {total}")

    def _in_lanes(self, kept: Sequence[int]) -> None:
        """A warp takes two items. If there is only one, its other half shuffles along."""
        self.out.declare("int64_t", "pair", "item", "rest")
        self.out.declare(
            "int", f"lane = threadIdx.x % {LANES}", f"half = threadIdx.x / {LANES} % 2"
        )
        start, step = f"presk_thread() / {2 * LANES} * 2", f"presk_threads() / {LANES}"
        with self.out.indented(f"for (pair = {start}; pair < call.items; pair += {step}) {{", "}"):
            self.line("item = pair + half < call.items ? pair + half : pair")
            self._positions(kept, "item")
            self._reduce("first + lane", LANES)
            adds = str(self.kernel.effect is Effect.TREE_SUM).lower()
            self.line(f"total = presk_fold_lanes<{adds}>(total)")
            with self.out.when("lane == 0 && item == pair + half"):
                self._deliver("total")

    def _scatter_class(self) -> None:
        """A thread owns the rows of one class, and passes over all the terms in their order."""
        rank, classes = self.rank, "call.pieces.count"
        element = f"p0[{self.position(0)} + row * s0_{rank}]"
        self.out.declare("int64_t", "own", "row", "term")
        self.line("own = rest")
        with self.out.indented(f"for (row = own; row < n[{rank}]; row += {classes}) {{", "}"):
            self.line(f"{element} = 0")
        with self.out.loop("term", "call.pieces.line"):
            self._positions(summed_axes(self.kernel), "term", is_whole=True)
            value, row = self.values()
            self.line(f"row = {row}")
            with self.out.when(f"(row & ({classes} - 1)) == own"):
                self.line(f"{element} = {element} + {value}")

    def _iterate(self, recurrence: Recurrence) -> None:
        for k, name in enumerate(self.values()):
            self.out.declare(self.type_of(self.kernel.values[self.kernel.results[k]]), f"x{k}")
            self.line(f"x{k} = {name}")
        self.out.declare("int64_t", "step")
        with self.out.loop("step", str(recurrence.count)):
            for number, value in enumerate(recurrence.values):
                self.out.declare(self.type_of(value), f"w{number}")
                if isinstance(value, Compute):
                    text = self.operation(value, recurrence.values, "w")
                else:
                    text = f"x{value.operand}" if isinstance(value, Load) else self.value(value)
                self.line(f"w{number} = {text}")
            for k, following in enumerate(recurrence.following):
                self.line(f"x{k} = w{following}")
            if recurrence.stop is not None:
                with self.out.when(f"w{recurrence.stop}"):
                    self.line("break")
        for row, k in enumerate(recurrence.kept):
            self.line(f"p0[{self.position(0)} + {row} * s0_{self.rank}] = x{k}")
