"""The loops of a kernel that has a `Form`: it computes on chunks of 16 lanes along any loop.

    for i, j < 3: y[i] += x[i, j]                for i in steps of 16:
                                   becomes           t[j][lane] = x[i + lane, j]
                                                     for j < 3, lane: total[lane] += t[j][lane]

The routines of `chunks.h` bring the operands into the lanes and leave out those past the end, so
one loop of 16 steps without a remainder is all that the C compiler has to vectorise.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

from presk.backends.printer.dialect import Dialect
from presk.backends.printer.printer import Printer, suffix
from presk.core.algebra import CUMSUM_BLOCK, Scalar
from presk.lowering.graph.expressions import Compute, Load, Value
from presk.lowering.schedule.ir import Effect, Kernel, Move, Stride
from presk.types.formats import Format

LANES = 16
TURNED = (Move.ROWS, Move.TILE)
# A reduction over rows that lie far apart asks for the one so many further on.
ROWS_AHEAD = 2
EXISTS = "((j >= lo) & (j < hi))"


class ChunkPrinter(Printer):
    """The position on the vector axis is that of lane 0. The lanes from `lo` up to `hi` exist."""

    def __init__(self, kernel: Kernel, out: Dialect) -> None:
        super().__init__(kernel, out)
        assert kernel.form is not None
        self.form, self.axis = kernel.form, kernel.form.axis
        self.is_wide = self.form.span > LANES
        # Where the lane's reduction lies among those that advance together.
        self.place = "at + j" if self.is_wide else "j"
        others = [k for k in range(self.rank) if k != self.axis]
        self.kept = [k for k in others if not kernel.summed[k]]
        self.summed = [k for k in others if kernel.summed[k]]
        self.reductions = [k for k, x in enumerate(kernel.outputs) if x.effect is not Effect.STORE]
        # A routine has no values, and reads the operand after its output.
        self.loads = [x for x in kernel.values if isinstance(x, Load)]
        self.loads += [] if kernel.values else [Load(self.type_at(1), 1)]
        # Each reduction's vector and array, while the vector has the lanes.
        self.held: list[tuple[str, str]] = []
        self.guards = [load.guard for load in self.loads if load.guard is not None]
        # Whether all the lanes exist here, and lie inside every padded tensor.
        self.is_whole = False
        self.stored = self.having({Effect.STORE, Effect.CUMSUM})

    def length(self, axis: int) -> str:
        return str(self.form.lengths[axis] or super().length(axis))

    def stride(self, operand: int, axis: int) -> str:
        gap = self.form.gaps[operand] if axis == self.axis else None
        return super().stride(operand, axis) if gap is None else str(gap)

    def gap(self, operand: int) -> str:
        step = self.kernel.operands[operand].steps[self.axis]
        return f"s{operand}_{self.axis}" if step is Stride.ANY else step.value

    def type_at(self, operand: int) -> Format:
        return self.kernel.operands[operand].dtype or Format.I64

    def array(self, name: str, ty: str, *shape: int) -> str:
        lengths = "".join(f"[{length}]" for length in shape)
        self.out.declare(f"_Alignas(64) {ty}", name + lengths)
        return name

    def moving(self, routine: str, operand: int, *arguments: object) -> None:
        bits = 8 * self.type_at(operand).size
        self.line(f"presk_{routine}{bits}({', '.join(map(str, arguments))})")

    def steps(
        self, name: str, end: str, step: int, start: str = "0"
    ) -> AbstractContextManager[None]:
        self.out.declare("int64_t", name)
        return self.out.indented(
            f"for ({name} = {start}; {name} < {end}; {name} += {step}) {{", "}"
        )

    def lanes(self) -> AbstractContextManager[None]:
        return self.out.indented("PRESK_EACH_LANE(j) {", "}")

    def enter(self, first: str, *, may_precede: bool = False) -> None:
        self.line(f"i{self.axis} = {first}")
        self.line(f"lo = presk_lanes_in(-i{self.axis})" if may_precede else "lo = 0")
        self.line(f"hi = presk_lanes_in(n{self.axis} - i{self.axis})")

    @contextmanager
    def spans(self) -> Iterator[None]:
        with self.steps("first", f"n{self.axis}", self.form.span):
            if not self.is_wide:
                self.enter("first")
            yield

    @contextmanager
    def chunks(self) -> Iterator[None]:
        """Those of the span."""
        end = f"{self.form.span} && first + at < n{self.axis}"
        with self.steps("at", end, LANES) if self.is_wide else nullcontext():
            if self.is_wide:
                self.enter("first + at")
            yield

    @contextmanager
    def inner(self, axes: Sequence[int]) -> Iterator[None]:
        """These loops, with the turned one last."""
        turned = self.form.turned
        with (
            self.loops([axis for axis in axes if axis != turned]),
            nullcontext() if turned is None else self._turning(turned),
        ):
            yield

    @contextmanager
    def _turning(self, axis: int) -> Iterator[None]:
        known, moves = self.form.lengths[axis], self.form.moves
        corner, width = ("0", str(known)) if known else ("corner", "width")
        self.out.declare("int", "width", "column")
        with nullcontext() if known else self.steps(corner, f"n{axis}", LANES):
            if not known:
                self.line(f"width = presk_lanes_in(n{axis} - corner)")
            self.line(f"i{axis} = {corner}")
            for k in dict.fromkeys(x.operand for x in self.loads if moves[x.operand] in TURNED):
                tile = self.array(f"tile{k}", self.type_at(k).c_type, known or LANES, LANES)
                start, gap = f"&{self.element(k)}", self.gap(k)
                if moves[k] is Move.ROWS:
                    self.moving("take_rows", k, tile, start, self.form.gaps[k], width, "lo", "hi")
                else:
                    self.moving("transpose", k, tile, LANES, start, gap, "hi", width, 1)
            with self.out.loop("column", width):
                self.line(f"i{axis} = {corner} + column")
                yield
            self.line(f"i{axis} = {corner}")
            for k in (k for k in self.stored if moves[k] in TURNED):
                tile = self.array(f"made{k}", self.type_at(k).c_type, known or LANES, LANES)
                start, gap = f"&{self.element(k)}", self.gap(k)
                if moves[k] is Move.ROWS:
                    self.put_rows(k, start, tile, known, "0", f"{known} * hi")
                else:
                    self.moving("transpose", k, start, gap, tile, LANES, width, "hi", 0)

    def take(self, operand: int, chunk: str, row: str = "", lo: str = "lo", hi: str = "hi") -> None:
        start = f"&p{operand}[{self.position(operand)}{row}]"
        match self.form.moves[operand]:
            case Move.RUN:
                self.moving("take_rows", operand, chunk, start, self.form.gaps[operand], 1, lo, hi)
            case Move.REVERSED:
                self.moving("take_reversed", operand, chunk, start, lo, hi)
            case _:
                self.moving("take_apart", operand, chunk, start, self.gap(operand), lo, hi)

    def put_rows(self, operand: int, *arguments: object) -> None:
        self.moving("put_rows", operand, *arguments, int(operand in self.form.streamed))

    def put(self, operand: int, chunk: str, row: str = "") -> None:
        start = f"&p{operand}[{self.position(operand)}{row}]"
        if self.form.moves[operand] is Move.RUN:
            self.put_rows(operand, start, chunk, 1, "lo", "hi")
        else:
            self.moving("put_apart", operand, start, chunk, self.gap(operand), "lo", "hi")

    def _bounds(self, guard: int) -> list[tuple[str, str]]:
        """A padded tensor exists where each `first + j * gap` is at least 0."""
        bounds = []
        for mask in (self.kernel.values[k] for k in self.kernel.beneath(guard)):
            if isinstance(mask, Compute) and mask.op is not Scalar.AND:
                counter = self.kernel.values[mask.args[mask.op is Scalar.LE]]
                assert isinstance(counter, Load)
                first, gap = super().value(counter), self.gap(counter.operand)
                is_lower = mask.op is Scalar.LE
                bounds.append((first, gap) if is_lower else (f"-1 - ({first})", f"-({gap})"))
        return bounds

    def _compute(self, number: int) -> None:
        """This value alone, after those that it needs."""
        for k in self.kernel.beneath(number):
            self.line(f"v{k} = {self.value(self.kernel.values[k])}")

    def _bring(self, load: Load, chunk: str) -> None:
        k = load.operand
        if load.guard is not None and not self.is_whole:
            self.line("from = lo")
            self.line("to = hi")
            for first, gap in self._bounds(load.guard):
                self.line(f"presk_keep(&from, &to, {first}, {gap})")
            self.take(k, chunk, "", "from", "to")
        elif load.row is None:
            self.take(k, chunk)
            if self.is_wide and self.summed and self.gap(k) == "1":
                self._foresee_row(k, self.summed[-1])
            elif self.form.streamed and self.is_whole and self.gap(k) == "1":
                self.line(f"presk_foresee(&{self.element(k)}, PRESK_BYTES_AHEAD)")
        elif self.form.moves[k] is Move.PICKED:
            with self.lanes():
                self._compute(load.row)
                self.line(f"{self.array('rows', 'int64_t', LANES)}[j] = v{load.row}")
            stride = "1" if self.kernel.operands[k].picked is Stride.ONE else f"s{k}_{self.rank}"
            table = f"&{self.element(k)}", self.gap(k), "rows", stride
            self.moving("take_picked", k, chunk, *table, "lo", "hi")
        else:
            self.foresee_picked(load, self.axis, LANES)
            self._compute(load.row)
            self.take(k, chunk, f" + v{load.row} * s{k}_{self.rank}")

    def _foresee_row(self, operand: int, axis: int) -> None:
        if self.kernel.operands[operand].steps[axis] is Stride.ANY:
            ahead = ROWS_AHEAD * self.type_at(operand).size
            self.line(f"presk_foresee(&{self.element(operand)}, {ahead} * s{operand}_{axis})")

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Around the loops through which the reductions of one chunk run."""
        for k in self.reductions if not self.is_wide else ():
            effect = self.kernel.outputs[k].effect
            has_one_row = effect is not Effect.TREE_SUM or self.kernel.summed[self.axis]
            if has_one_row and self.type_at(1 if effect is Effect.ARGMAX else k) is Format.F32:
                self.out.declare("presk_f32x16", f"held{k}")
                self.held.append((f"held{k}", f"total{k}"))
                self.line(f"PRESK_HAND(held{k}, total{k})")
        yield
        while self.held:
            vector, array = self.held.pop()
            self.line(f"PRESK_HAND({array}, {vector})")

    def point(self, use: Callable[[list[str]], None] = lambda results: None) -> None:
        """The loop over the lanes at one position of the other loops, which `use`s the results."""
        if not self.form.has_body:
            self._point(use)
            return
        bounds = dict.fromkeys(x for guard in self.guards for x in self._bounds(guard))
        inside = [f"presk_keeps_all({first}, {gap})" for first, gap in bounds]
        with self.out.when(" && ".join([f"hi - lo == {LANES}", *inside])):
            self.line("lo = 0")
            self.line(f"hi = {LANES}")
            self.is_whole = True
            self._point(use)
            self.is_whole = False
        with self.out.otherwise():
            self._point(use)

    def _point(self, use: Callable[[list[str]], None]) -> None:
        moves = self.form.moves
        for number, load in enumerate(self.loads):
            if moves[load.operand] not in (Move.NONE, *TURNED):
                self._bring(load, self.array(f"taken{number}", load.dtype.c_type, LANES))
        for vector, array in self.held:
            self.line(f"PRESK_HAND({array}, {vector})")
        with self.lanes():
            use(self.values() if self.kernel.values else [self.value(self.loads[0])])
        for vector, array in self.held:
            self.line(f"PRESK_HAND({vector}, {array})")
        for k in (k for k in self.stored if moves[k] not in TURNED):
            self.put(k, self.array(f"made{k}", self.type_at(k).c_type, LANES))

    def value(self, value: Value) -> str:
        if self.is_whole and any(value is self.kernel.values[k] for k in self.guards):
            return "1"
        if not isinstance(value, Load):
            return super().value(value)
        k, move = value.operand, self.form.moves[value.operand]
        if self.kernel.operands[k].dtype is None and self.gap(k) != "0":
            return f"{super().value(value)} + (int64_t)j * {self.gap(k)}"
        if move is Move.NONE:
            return super().value(value)
        return f"tile{k}[column][j]" if move in TURNED else f"taken{self.loads.index(value)}[j]"

    def store(self, operand: int, value: str) -> None:
        column = "[column]" * (self.form.moves[operand] in TURNED)
        self.line(f"made{operand}{column}[j] = {value}")

    def effect(self) -> None:
        self.out.declare("int", "j", "lo", "hi", "from", "to")
        if self.form.window:
            (self._window_along if self.kernel.summed[self.axis] else self._window_across)()
        elif self.kernel.effect is Effect.STORE:
            self._stores()
        elif self.kernel.effect is Effect.CUMSUM:
            self._prefix_sums()
        elif self.kernel.summed[self.axis]:
            self._along()
        else:
            self._across()
        if self.form.streamed:
            self.line("presk_end_streams()")

    def _stores(self) -> None:
        """The chunks of a streamed row start where its cache lines do."""
        outer = [k for k in self.kept if k < self.axis and k != self.form.turned]
        inner = [k for k in self.kept if k not in outer]
        start = "0"
        for k in self.form.streamed[:1] if not inner else ():
            row = f"(uintptr_t)&p{k}[{self.position(k, self.axis)}]"
            start = f"-(int64_t)({row} / {self.type_at(k).size} % {LANES})"
        with self.loops(outer), self.steps("first", f"n{self.axis}", LANES, start):
            self.enter("first", may_precede=start != "0")
            with self.inner(inner):
                self.point()

    def _begin(self, k: int, lanes: int = 1) -> None:
        """`total{k}` has a row for each lane of a sum in lanes. An `argmax` also has `places`."""
        effect = self.kernel.outputs[k].effect
        dtype = self.type_at(1 if effect is Effect.ARGMAX else k)
        self.array(f"total{k}", dtype.c_type, lanes, self.form.span)
        self.out.declare("int", "lane")
        nothing = "-INFINITY" if effect in (Effect.MAXIMUM, Effect.ARGMAX) else "0"
        with self.out.loop("lane", str(lanes)) if lanes > 1 else nullcontext(), self.lanes():
            self.line(f"total{k}[{'lane' if lanes > 1 else 0}][{self.place}] = {nothing}")
            if effect is Effect.ARGMAX:
                self.line(f"{self.array('places', 'int64_t', self.form.span)}[{self.place}] = 0")

    def _advance(self, results: Sequence[str], lane: str = "0", exists: str = "") -> None:
        """Each reduction takes its term, in the lanes that exist."""
        for k, term in zip(self.reductions, results, strict=False):
            effect, dtype = self.kernel.outputs[k].effect, self.type_at(k)
            total = f"total{k}[{0 if effect is Effect.MAXIMUM else lane}][{self.place}]"
            also = f" & {exists}" * bool(exists)
            if effect is Effect.ARGMAX:
                self.out.declare(self.type_at(1).c_type, "term")
                self.out.declare("int", "wins")
                self.line(f"term = {term} == {term} ? {term} : -INFINITY")
                self.line(f"wins = (term >= {total}){also}")
                here = f"i{self.rank - 1}" + " + j" * bool(exists)
                self.line(f"places[{self.place}] = wins ? {here} : places[{self.place}]")
                self.line(f"{total} = wins ? term : {total}")
            elif effect is Effect.MAXIMUM:
                wins = f"(({term} > {total}) | ({term} != {term})){also}"
                self.line(f"{total} = {wins} ? {term} : {total}")
            elif effect is Effect.DOT:
                self.line(f"{total} = presk_fma{suffix(dtype)}({', '.join(results)}, {total})")
            else:
                self.line(
                    f"{total} = {total} + " + (f"({exists} ? {term} : 0)" if exists else term)
                )

    def _across(self) -> None:
        """Each lane has an output of its own."""
        terms: int | None = 1
        for axis in self.summed:
            terms = terms and (length := self.form.lengths[axis]) and terms * length
        in_lanes = self.having({Effect.TREE_SUM})
        used, at = min(terms or LANES, LANES), "at" if self.is_wide else "0"
        with self.loops(self.kept), self.spans():
            with self.chunks():
                for k in self.reductions:
                    self._begin(k, used if k in in_lanes else 1)
                    if self.kernel.resumes:
                        self.take(k, f"&total{k}[0][{at}]")
            if in_lanes:
                self.line("lane = 0")
            with self.holding(), self.inner(self.summed):
                with self.chunks():
                    self.point(partial(self._advance, lane="lane" if in_lanes else "0"))
                if in_lanes:
                    self.line(f"lane = (lane + 1) & {LANES - 1}")
            with self.chunks():
                for k in self.reductions:
                    chunk, effect = f"&total{k}[0][{at}]", self.kernel.outputs[k].effect
                    if k in in_lanes:
                        name = f"presk_sum{suffix(self.type_at(k))}_fold"
                        self.line(f"{name}({chunk}, {self.form.span}, {used})")
                    elif effect is Effect.MAXIMUM:
                        with self.lanes():  # Adding 0 drops a zero's sign.
                            self.line(f"total{k}[0][{self.place}] += 0")
                    self.put(k, f"&places[{at}]" if effect is Effect.ARGMAX else chunk)

    def _along(self) -> None:
        """The lanes are those of one output. A row starts in the lane after the last row's end."""
        self.out.declare("int64_t", "phase")
        with self.loops(self.kept):
            for k in self.reductions:
                self._begin(k)
            if self.summed:
                self.line("phase = 0")
            with self.holding(), self.loops(self.summed):
                with self.steps("first", f"n{self.axis}", LANES, "-phase" if self.summed else "0"):
                    self.enter("first", may_precede=bool(self.summed))
                    self.point(partial(self._advance, exists=EXISTS))
                if self.summed:
                    self.line(f"phase = (phase + n{self.axis}) & {LANES - 1}")
            for k in self.reductions:
                if self.kernel.effect is Effect.ARGMAX:
                    name = f"presk_argmax{suffix(self.type_at(1))}"
                    self.line(f"{self.element(k)} = {name}_end(total{k}[0], places)")
                    continue
                name = self.declare_lanes(k)
                self.line(f"{name}_start(&lanes{k or ''})")
                self.line(f"{name}_round(&lanes{k or ''}, total{k}[0])")
                self.line(f"{self.element(k)} = {name}_end(&lanes{k or ''})")

    def _prefix_sums(self) -> None:
        """Of at most a block of blocks, whose totals need only one running sum."""
        total, before = (f"total0[{row}][{self.place}]" for row in range(2))

        def advance(results: list[str]) -> None:
            self._advance(results)
            self.store(0, f"{total} + {before}")

        with self.loops(self.kept), self.spans():
            with self.chunks():
                self._begin(0, 2)
            with self.inner(self.summed), self.chunks():
                with self.out.when(f"i{self.rank - 1} % {CUMSUM_BLOCK} == 0"), self.lanes():
                    self.line(f"{before} = {before} + {total}")
                    self.line(f"{total} = 0")
                self.point(advance)

    @contextmanager
    def _offsets(self) -> Iterator[str]:
        """The offsets in a window. Of those that meet, the last belongs to the earliest window."""
        _, *inner = (axis for axis in range(self.rank) if self.kernel.summed[axis])
        if not inner:
            yield "0"
            return
        offset = f"i{inner[0]}"
        with self.out.indented(
            f"for ({offset} = n{inner[0]} - 1; {offset} >= 0; {offset}--) {{", "}"
        ):
            yield f"{self.form.window[1]} * {offset}"

    def _window_across(self) -> None:
        """Each row of the output collects from the windows that cover it."""
        start, stride = self.summed[0], self.form.window[0]
        self.out.declare("int64_t", "row", "rest")
        with self.loops(self.kept), self.out.loop("row", f"n[{self.rank}]"), self.spans():
            self._begin(0)
            with self.holding(), self._offsets() as offset:
                self.line(f"rest = row - {offset}")
                self.line(f"i{start} = rest / {stride}")
                covers = f"rest >= 0 && rest % {stride} == 0 && i{start} < n{start}"
                with self.out.when(covers):
                    self.point(self._advance)
            self.put(0, "total0[0]", f" + row * s0_{self.rank}")

    def _window_along(self) -> None:
        """The lanes are windows. Each has the outputs up to the next one's start, a stride long."""
        stride, reach = self.form.window[0], f"n[{self.rank}]"
        starts = f"({reach} + {stride - 1}) / {stride}"
        self.out.declare("int64_t", "rest")
        with self.loops(self.kept), self.steps("first", starts, LANES):
            self._begin(0, stride)
            with self._offsets() as offset:
                self.enter(f"first - {offset} / {stride}", may_precede=True)
                self.point(partial(self._advance, lane=f"{offset} % {stride}", exists=EXISTS))
            self.line(f"rest = {reach} - {stride} * first")
            count = f"rest < {LANES * stride} ? (int)rest : {LANES * stride}"
            start = f"&p0[{self.position(0)} + {stride} * first]"
            self.put_rows(0, start, "total0", stride, "0", count)
