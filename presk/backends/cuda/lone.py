"""The routine of a step that runs alone: a sum, a scatter, a draw or an iteration."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

from presk.backends.cuda.loops import BY_ROWS, kept_axes, scatters_whole_rows, summed_axes
from presk.backends.cuda.passes import LANES, WARP
from presk.backends.cuda.source import Routine, routine
from presk.backends.cuda.steps import Member, Pace, Scope, StepPrinter
from presk.lowering.graph.expressions import Compute, Load, Recurrence
from presk.lowering.schedule.ir import SCATTERS, Effect, Stride

# A sum of constant length is unrolled if that makes no more than so many values.
UNROLLED = 512


@dataclass(frozen=True)
class Walk:
    """How the threads of a sum or a scatter pass over its terms."""

    pace: Pace
    # Of the summed loops, if they are constants and few terms.
    lengths: tuple[int, ...] = ()
    # Whether it finds its place anew only where the last summed loop starts again.
    by_lines: bool = False
    # Whether a thread takes one row of a scatter of windows, and finds the terms that go there.
    gathers: bool = False


@lru_cache(maxsize=1024)
def lone_routine(member: Member, walk: Walk) -> Routine:
    printer = _Lone(member, walk)
    printer.print(walk)
    # Left to itself the compiler keeps so few registers that the loads would not be ahead.
    resident = 2 if walk.pace.ahead >= 8 and not walk.lengths else 0
    return routine(member.kernel.effect, [member.arguments], printer.lines(), resident=resident)


class _Lone(StepPrinter):
    """An item is one position of the kept loops, in one piece of a sum or one class of rows."""

    def __init__(self, member: Member, walk: Walk) -> None:
        self._lengths = dict(zip(summed_axes(member.kernel), walk.lengths, strict=False))
        super().__init__(member, 0, 0, Scope())

    def length(self, axis: int) -> str:
        return str(self._lengths.get(axis, super().length(axis)))

    @contextmanager
    def loops(self, axes: Sequence[int], width: int = 1) -> Iterator[None]:
        self.out.declare("int64_t", "item", f"items = step0.pieces.count * {self.count(axes)}")
        each = f" / {width}" * (width > 1)
        head = f"for (item = team.thread(){each}; item < items; item += team.threads(){each}) {{"
        with self.out.indented(head, "}"):
            has_parts = self.member.is_cut or self.kernel.effect in SCATTERS
            self.place(axes, "item", is_whole=not has_parts)
            yield

    def print(self, walk: Walk) -> None:
        kernel, pace = self.kernel, walk.pace
        if walk.gathers:
            self._gather()
            return
        if kernel.effect in BY_ROWS:
            self.effect()
            return
        if scatters_whole_rows(kernel):
            self._scatter_in_warps()
            return
        with self.loops(kept_axes(kernel), pace.width):
            if kernel.recurrence:
                self._iterate(kernel.recurrence)
            elif kernel.effect in SCATTERS:
                self._scatter_class()
            elif kernel.effect is Effect.UNIFORM:
                key, draw = self.out.cast("const uint8_t *", "p1"), f"p2 + {self.position(2)}"
                self.line(f"presk_uniform({key}, {draw}, 1, &{self.element(0)})")
            else:
                self._reduce(walk)

    def _reduce(self, walk: Walk) -> None:
        kernel, summed, width = self.kernel, summed_axes(self.kernel), walk.pace.width
        count = math.prod(walk.lengths) if walk.lengths else self.count(summed)
        self.out.declare("int64_t", "piece", "term", "first = 0", f"end = {count}")
        self.line(f"const int lane = {f'presk_lane<{width}>()' if width > 1 else 0}")
        if self.member.is_cut:
            self.line("piece = rest")
            self.line(f"presk_terms_of(step0.pieces, piece, {count}, &first, &end)")
        self.start_total()
        has_all_lanes = width == 1 and kernel.effect is Effect.TREE_SUM
        if has_all_lanes:
            self.line(f"{self.dtype.c_type} lanes[{LANES}] = {{}}")

        def take() -> None:
            further = f"turn.number * {width}"
            if walk.by_lines:
                self.line(f"i{summed[-1]} = start + lane + {further}")
            else:
                self.place(summed, f"term + lane + {further}", is_whole=True)
            if not has_all_lanes:
                self.take_term(width, f"{further} < taken - lane")
                return
            with self.out.when(f"{further} < taken"):
                self.line(f"{self.late}lanes[turn.number] += {self.values()[0]}")

        self.scope.early, most = [], str(width * walk.pace.ahead)
        if isinstance(count, int) and count * len(kernel.values) <= UNROLLED:
            self.out.write("#pragma unroll")
        head = f"for (term = first; term < end;{f' term += {most}' * (not walk.by_lines)}) {{"
        with self.out.indented(head, "}"):
            if walk.by_lines:
                self.place(summed, "term", is_whole=True)
                self.line(f"const int64_t start = i{summed[-1]}")
                most = f"presk_least(n{summed[-1]} - start, {most})"
            self.line(f"const int taken = presk_least(end - term, {most})")
            self.write(self.scope.turns(walk.pace.ahead, self.aside(take)))
            self.write(["term += taken;"] * walk.by_lines)
        if has_all_lanes:
            self.line("total = presk_fold_own_lanes(lanes)")
        elif width > 1:
            self.fold_lanes(width)
        # Adding 0 drops a zero's sign, as the lanes do.
        total = "total + 0" if kernel.effect is Effect.MAXIMUM else "total"
        self.line(f"{'if (lane == 0) ' * (width > 1)}{self.output('piece')} = {total}")

    def _gather(self) -> None:
        """The row of a term is `start + outer * a + inner * b`, and both strides are positive."""
        kernel, rank, out = self.kernel, self.rank, self.out
        row = kernel.values[kernel.results[1]]
        assert isinstance(row, Load)
        counter, kept, (outer, inner) = row.operand, kept_axes(kernel), summed_axes(kernel)
        a, b = (f"s[{counter * (rank + 1) + axis}]" for axis in (outer, inner))
        # Neighbouring threads write neighbours.
        before = kept if kernel.operands[0].picked is Stride.ONE else kept[:-1]
        self.line(f"const int64_t items = {self.count(kept)} * n[{rank}]")
        head = "for (int64_t item = team.thread(); item < items; item += team.threads()) {"
        with out.indented(head, "}"):
            self.place(kept[len(before) :], "item")
            self.line(f"const int64_t row = presk_peel(&rest, n[{rank}]), reach = row - p{counter}")
            self.place(before, "rest", is_whole=True)
            self.line(f"{self.dtype.c_type} total = {self.nothing}")
            self.line(f"int64_t first = -presk_least(0, (n{inner} - 1) * {b} - reach) + {a} - 1")
            self.line(f"presk_peel(&first, {a})")
            more = f"i{outer} < n{outer} && i{outer} * {a} <= reach"
            with out.indented(f"for (i{outer} = first; {more}; i{outer}++) {{", "}"):
                self.line(f"i{inner} = reach - i{outer} * {a}")
                self.line(f"if (presk_peel(&i{inner}, {b})) continue")
                self.line(f"total = {self.scattered('total', self.values()[0])}")
            self.line(f"{self._scattered_to} = total")

    @property
    def _scattered_to(self) -> str:
        return f"p0[{self.position(0)} + row * s0_{self.rank}]"

    def _clear_class(self) -> None:
        self.out.declare("int64_t", "own", "row", "term")
        head = f"for (row = own; row < n[{self.rank}]; row += step0.pieces.count) {{"
        with self.out.indented(head, "}"):
            self.line(f"{self._scattered_to} = {self.nothing}")

    def _scatter_in_warps(self) -> None:
        """As `_scatter_class`, but the threads of a warp share a class and the search for it."""
        kept, summed, out = kept_axes(self.kernel), summed_axes(self.kernel), self.out
        self.line(f"const int64_t outputs = {self.count(kept)}, classes = step0.pieces.count")
        self.line(f"const int64_t padded = (outputs + {WARP - 1}) / {WARP} * {WARP}")
        head = "for (int64_t item = team.thread(); item < classes * padded; item += team.threads())"
        with out.indented(f"{head} {{", "}"):
            self.line("own = item")
            self.line("const int64_t output = presk_peel(&own, padded)")
            self.place(kept, "output", is_whole=True)
            with out.when("output < outputs"):
                self._clear_class()
            with out.indented("auto row_of = [&](int64_t at) {", "};"):
                self.place(summed, "at", is_whole=True)
                self.returning(self.kernel.results[1])
            terms = f"own, classes, {self.count(summed)}, row_of"
            with out.indented(f"presk_terms_of_class({terms}, [&](int64_t at) {{", "});"):
                self.line("if (output >= outputs) return")
                self.place(summed, "at", is_whole=True)
                value, row = self.values()
                self.line(f"row = {row}")
                self.line(f"{self._scattered_to} = {self.scattered(self._scattered_to, value)}")

    def _scatter_class(self) -> None:
        """A thread owns the rows of one class, and passes over all the terms in their order."""
        classes, summed = "step0.pieces.count", summed_axes(self.kernel)
        element = self._scattered_to
        self.line("own = rest")
        self._clear_class()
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
