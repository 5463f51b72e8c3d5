"""One step as CUDA C++. The scalar values are the shared printer's, and only the loops differ."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from presk.backends.cuda.loops import BY_ROWS, in_lanes, kept_axes, summed_axes
from presk.backends.cuda.passes import LANES
from presk.backends.cuda.source import Routine, arguments, routine
from presk.backends.printer.c import C
from presk.backends.printer.printer import Printer
from presk.lowering.graph.expressions import Compute, Load, Recurrence
from presk.lowering.schedule.ir import SCATTERS, Effect, Kernel


class Space(Enum):
    """Where an operand's elements are."""

    CONSTANT = auto()  # In the device's memory, and nothing in the kernel writes them.
    GLOBAL = auto()
    SHARED = auto()  # Its address counts from the start of the block's shared memory.
    REGISTERS = auto()  # And nowhere else.


@dataclass(frozen=True)
class Use:
    space: Space
    # The variable that hands it from step to step, such as `r0`, or `r1[k]` for a part of a row.
    register: str | None = None
    # Of packed weights, the fields of their `presk_weights`.
    header: tuple[int, ...] = ()


@dataclass(frozen=True)
class Member:
    """All that the text of a step depends on."""

    kernel: Kernel
    uses: tuple[Use, ...]
    # Whether its sum may be cut into pieces.
    is_cut: bool = False
    # The length of its last loop, if it holds a part of a row in registers.
    length: int | None = None

    @property
    def arguments(self) -> str:
        return arguments(len(self.uses), len(self.kernel.summed))


def mask(axes: Sequence[int]) -> str:
    return bin(sum(1 << axis for axis in axes))


class StepPrinter(Printer):
    """Prints into a scope of its own, which sees the positions of the first `common` loops.

    `filled` has the registers that earlier steps have set.
    """

    out: C

    def __init__(self, member: Member, number: int, common: int, filled: set[str]) -> None:
        super().__init__(member.kernel, C())
        self.member, self.step, self.filled = member, f"step{number}", filled
        self.out.declare("const int64_t *", f"n = {self.step}.n")
        self.out.declare("const int64_t *", f"s = {self.step}.s")
        for k, (operand, use) in enumerate(zip(self.kernel.operands, member.uses, strict=True)):
            start = f"{self.step}.p[{k}]"
            start = f"(presk_shared + {start})" if use.space is Space.SHARED else start
            ty = f"{'const ' * bool(k)}{operand.dtype.c_type} *" if operand.dtype else "int64_t"
            self.out.declare(ty, f"p{k} = ({ty}){start}")
            if use.header:
                self.out.declare("const presk_weights", f"header{k} = {{{str(use.header)[1:-1]}}}")
        self.declare_loops(common)
        self.declare_values()

    def lines(self) -> list[str]:
        return textwrap.dedent("\n".join(self.out.body([]))).split("\n")

    def load(self, operand: int, position: str) -> str:
        use, element = self.member.uses[operand], f"p{operand}[{position}]"
        if use.register in self.filled:
            return str(use.register)
        element = f"__ldg(&{element})" if use.space is Space.CONSTANT else element
        if use.register is None:
            return element
        self.filled.add(use.register)
        return f"{use.register} = {element}"

    def weight(self, operand: int, element: str) -> str:
        body = f"(const presk_weights *)p{operand} + 1"
        return f"presk_weight_in(&header{operand}, {body}, {element})"

    def store(self, operand: int, value: str, condition: str = "") -> None:
        use = self.member.uses[operand]
        if use.register:
            self.line(f"{use.register} = {value}")
            self.filled.add(use.register)
        if use.space is not Space.REGISTERS:
            self.line(f"{condition}{self.element(operand)} = {value}")

    def place(self, axes: Sequence[int], number: str, *, is_whole: bool = False) -> None:
        """Leaves in `rest` what lies above these axes, unless the number `is_whole` in them."""
        self.out.declare("int64_t", "rest")
        self.line(f"rest = {number}")
        for axis in reversed(axes):
            is_first = is_whole and axis == axes[0]
            self.line(f"i{axis} = " + ("rest" if is_first else f"presk_peel(&rest, n{axis})"))

    def count(self, axes: Sequence[int]) -> str:
        return f"presk_count_of<{mask(axes)}>({self.step})"

    def output(self, piece: str) -> str:
        """The place of a sum, or of one piece's."""
        further = f" + {piece} * s[{self.rank}]" * self.member.is_cut
        return f"p0[{self.position(0)}{further}]"

    def start_total(self) -> None:
        self.out.declare(self.dtype.c_type, "total")
        is_maximum = self.kernel.effect is Effect.MAXIMUM
        start = "-INFINITY" if is_maximum else self.element(0) if self.kernel.resumes else "0"
        self.line(f"total = {start}")

    def take_term(self) -> None:
        if self.kernel.effect is Effect.MAXIMUM:
            self.line(f"total = presk_larger(total, {self.values()[0]})")
        else:
            self._add(["total"])

    def fold_lanes(self) -> None:
        adds = str(self.kernel.effect is Effect.TREE_SUM).lower()
        self.line(f"total = presk_fold_lanes<{adds}>(total)")


@lru_cache(maxsize=1024)
def lone_routine(member: Member) -> Routine:
    printer = _Lone(member, 0, 0, set())
    printer.effect()
    return routine(member.kernel.effect, [member.arguments], printer.lines())


class _Lone(StepPrinter):
    """An item is one position of the kept loops, in one piece of a sum or one class of rows."""

    @contextmanager
    def loops(self, axes: Sequence[int], lanes: int = 1) -> Iterator[None]:
        self.out.declare("int64_t", "item", f"items = step0.pieces.count * {self.count(axes)}")
        each = f" / {lanes}" * (lanes > 1)
        head = f"for (item = team.thread(){each}; item < items; item += team.threads(){each}) {{"
        with self.out.indented(head, "}"):
            has_parts = self.member.is_cut or self.kernel.effect in SCATTERS
            self.place(axes, "item", is_whole=not has_parts)
            yield

    def effect(self) -> None:
        kernel = self.kernel
        if kernel.effect in BY_ROWS:
            super().effect()
            return
        with self.loops(kept_axes(kernel), LANES if in_lanes(kernel) else 1):
            if kernel.recurrence:
                self._iterate(kernel.recurrence)
            elif kernel.effect in SCATTERS:
                self._scatter_class()
            elif kernel.effect is Effect.UNIFORM:
                key, draw = self.out.cast("const uint8_t *", "p1"), f"p2 + {self.position(2)}"
                self.line(f"presk_uniform({key}, {draw}, 1, &{self.element(0)})")
            else:
                self._reduce()

    def _reduce(self) -> None:
        summed, has_lanes = summed_axes(self.kernel), in_lanes(self.kernel)
        self.out.declare("int64_t", "piece", "term", "first = 0", f"end = {self.count(summed)}")
        self.out.declare("int", f"lane = threadIdx.x % {LANES}")
        if self.member.is_cut:
            self.line("piece = rest")
            self.line(f"presk_terms_of(step0.pieces, piece, {self.count(summed)}, &first, &end)")
        self.start_total()
        start, step = ("first + lane", LANES) if has_lanes else ("first", 1)
        self.out.write("#pragma unroll 8")
        with self.out.indented(f"for (term = {start}; term < end; term += {step}) {{", "}"):
            self.place(summed, "term", is_whole=True)
            self.take_term()
        if has_lanes:
            self.fold_lanes()
        # Adding 0 drops a zero's sign, as the lanes do.
        total = "total + 0" if self.kernel.effect is Effect.MAXIMUM else "total"
        self.line(f"{'if (lane == 0) ' * has_lanes}{self.output('piece')} = {total}")

    def _scatter_class(self) -> None:
        """A thread owns the rows of one class, and passes over all the terms in their order."""
        rank, classes, summed = self.rank, "step0.pieces.count", summed_axes(self.kernel)
        element = f"p0[{self.position(0)} + row * s0_{rank}]"
        self.out.declare("int64_t", "own", "row", "term")
        self.line("own = rest")
        with self.out.indented(f"for (row = own; row < n[{rank}]; row += {classes}) {{", "}"):
            self.line(f"{element} = {self.nothing}")
        with self.out.loop("term", self.count(summed)):
            self.place(summed, "term", is_whole=True)
            value, row = self.values()
            self.line(f"row = {row}")
            with self.out.when(f"(row & ({classes} - 1)) == own"):
                self.line(f"{element} = {self.scattered(element, value)}")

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
