"""A nest's stages as one C function with literal bounds, affine subscripts and no branch.

The scalar operations are the kernel printer's. Only the loops differ from a kernel's, whose lanes,
chunks and routines a polyhedral tool could not see through.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from presk.backends.printer.c import C, in_c_names
from presk.backends.printer.printer import Printer, suffix
from presk.core.algebra import CUMSUM_BLOCK
from presk.interop.export.c.text import listed
from presk.interop.export.scop.arrays import Staged
from presk.lowering.graph.expressions import Compute, Load, Value
from presk.lowering.graph.summation import Pieces
from presk.lowering.schedule.ir import SCATTERS, Effect, Kernel, Operand, Output
from presk.lowering.schedule.stages import Stage
from presk.types.polynomial import evaluate

LANES = 16
# A value that is read once is written where it is read, unless it is longer than this.
LONGEST_INLINED = 70
# Elements of a local array.
LONGEST_ON_STACK = 1 << 16
_REFERENCE = re.compile(r"§(\d+)")


@dataclass(frozen=True)
class Printed:
    """`loops` counts those of two iterations or more. `why_not` says what is not static."""

    signature: str
    body: str
    loops: int
    why_not: str | None


def print_nest(name: str, nest: Staged) -> Printed:
    out, trips, obstacles = C(), list[int](), list[str]()
    for number, stage in enumerate(nest.stages):
        _StagePrinter(nest, stage, out, f"_{number}" * bool(number), trips, obstacles).effect()
    arrays = nest.arrays.values()
    lines = out.body([x.name for x in arrays])
    first = len(lines) - len(out.lines)
    body = "\n".join([*lines[:first], "#pragma scop", *lines[first:], "#pragma endscop"])
    signature = listed((x.parameter for x in arrays), f"void {name}(", ")")
    why_not = "; ".join(dict.fromkeys(obstacles)) or None
    return Printed(signature, in_c_names(body), sum(n > 1 for n in trips), why_not)


class _StagePrinter:
    def __init__(
        self, nest: Staged, stage: Stage, out: C, tag: str, trips: list[int], obstacles: list[str]
    ) -> None:
        self.nest, self.stage, self.out, self.tag = nest, stage, out, tag
        self.trips, self.obstacles, self.line = trips, obstacles, out.statement
        self.extents = [evaluate(n, {}) for n in stage.extents]
        self.picked, self.dtype = len(self.extents), stage.written.dtype
        self.kept = [axis for axis in stage.order if axis not in stage.summed]
        self.summed = [axis for axis in stage.order if axis in stage.summed]
        self.positions: dict[int, str] = {}
        self.starts: dict[int, str] = {}  # What a piece of a long sum adds to a position.
        kernel = Kernel((Output(stage.effect, ()),), (), (Operand(self.dtype, ()),), ())
        self.printer = Printer(kernel, out)

    def variable(self, ty: str, name: str, length: str = "") -> str:
        self.out.declare(ty, f"{name}{self.tag}{length}")
        return f"{name}{self.tag}"

    @contextmanager
    def loop(self, name: str, count: int) -> Iterator[str]:
        self.trips.append(count)
        self.out.declare("int64_t", name)
        with self.out.loop(name, str(count)):
            yield name

    @contextmanager
    def loops(self, axes: Sequence[int]) -> Iterator[None]:
        with ExitStack() as stack:
            for axis in axes:
                self.positions[axis] = stack.enter_context(
                    self.loop(f"i{axis}", self.extents[axis])
                )
            yield
        for axis in axes:
            del self.positions[axis]

    def at(self, operand: int, row: str | None = None) -> str:
        positions = {axis: self.starts.get(axis, "") + at for axis, at in self.positions.items()}
        positions |= {} if row is None else {self.picked: row}
        return self.nest.element(self.stage.accesses[operand], positions)

    def load(self, value: Load) -> str:
        if value.row is not None:
            self.obstacles.append("it reads at an index that it loads or computes (a gather)")
        element = self.at(value.operand, None if value.row is None else f"§{value.row}")
        return element if value.guard is None else self.out.choice(f"§{value.guard}", element, "0")

    def terms(self) -> list[str]:
        """An expression for each result, after the assignments that they need."""
        values, results = self.stage.values, self.stage.results

        def text(value: Value) -> str:
            if isinstance(value, Load):
                return self.load(value)
            if isinstance(value, Compute):
                return self.printer.operation(value, values, "§")
            return self.printer.value(value)

        texts, reads = list(map(text, values)), Counter(results)
        for number in reversed(range(len(values))):
            reads.update(map(int, _REFERENCE.findall(texts[number])) if reads[number] else ())
        for number in (k for k in range(len(values)) if reads[k]):
            texts[number] = _REFERENCE.sub(lambda x: _operand(x, texts[int(x[1])]), texts[number])
            is_shared = reads[number] > 1 and isinstance(values[number], Compute)
            if is_shared or len(texts[number]) > LONGEST_INLINED:
                name = self.variable(self.printer.type_of(values[number]), f"v{number}")
                self.line(f"{name} = {texts[number]}")
                texts[number] = name
        return [texts[number] for number in results]

    def effect(self) -> None:
        effect = self.stage.effect
        if effect in SCATTERS:
            self._scatter()
        elif effect is Effect.NORMAL:
            self._routine(f"presk_normal({self._key()}, {math.prod(self.extents)}, &{self.at(0)})")
        else:
            with self.loops(self.kept):
                self._element(self.at(0))

    def _element(self, output: str) -> None:
        match self.stage.effect:
            case Effect.STORE:
                self.line(f"{output} = {self.terms()[0]}")
            case Effect.SUM | Effect.DOT | Effect.TREE_SUM if self.stage.piece:
                self._long_sum(output, self.stage.piece)
            case Effect.SUM | Effect.DOT | Effect.TREE_SUM:
                self._sum(output, self.summed)
            case Effect.MAXIMUM:
                term = self.variable(self.dtype.c_type, "term")
                self.line(f"{output} = -INFINITY")
                with self.loops(self.summed):
                    self.line(f"{term} = {_bracketed(self.terms()[0])} + 0")
                    wins = f"(({term} > {output}) | ({term} != {term}))"
                    self.line(f"{output} = {wins} ? {term} : {output}")
            case Effect.ARGMAX | Effect.PICK:
                self._choose(output)
            case Effect.RANK:
                (axis,), (places, keys) = self.summed, self.stage.accesses
                row = f"&{self.at(1)}, {keys.stride(axis)}, {self.extents[axis]}"
                kept = f"&{output}, {places.stride(self.picked)}, {places.reach}"
                self._routine(f"presk_order({row}, {kept})")
            case Effect.CUMSUM:
                self._prefix_sums()
            case Effect.UNIFORM:
                self._routine(f"presk_uniform({self._key()}, {self.at(2)}, 1, &{output})")
            case Effect.SPLIT_KEY:
                self._routine(f"presk_key_split({self._key()}, {self.at(2)}, (uint8_t *)&{output})")
            case effect:
                raise AssertionError(f"no primitive makes a stage that does `{effect}`")

    def _sum(self, output: str, axes: Sequence[int]) -> None:
        if self.stage.effect is Effect.TREE_SUM:
            self._tree_sum(output, axes)
            return
        self.line(f"{output} = 0")
        with self.loops(axes):
            self._add(output)

    def _long_sum(self, output: str, limit: int) -> None:
        """Each piece into an element of its own, and then those in pairs."""
        lengths = [self.extents[axis] for axis in self.summed]
        pieces = Pieces.of(lengths, limit)
        cut = max(k for k in range(len(lengths)) if math.prod(lengths[k:]) > limit)
        axis, run = self.summed[cut], pieces.piece // math.prod(lengths[cut + 1 :])
        storage = "static " * (pieces.count > LONGEST_ON_STACK)
        part = self.variable(storage + self.dtype.c_type, "part", f"[{pieces.count}]")
        before = "".join(
            f"{math.prod(lengths[k + 1 : cut]) * pieces.per_line} * i{self.summed[k]} + "
            for k in range(cut)
        )
        whole, rest = divmod(lengths[cut], run)
        with self.loops(self.summed[:cut]):
            with self.loop("b", whole):
                self.extents[axis], self.starts[axis] = run, f"{run} * b + "
                self._sum(f"{part}[{before}b]", self.summed[cut:])
            if rest:
                self.extents[axis], self.starts[axis] = rest, f"{run * whole} + "
                self._sum(f"{part}[{before}{whole}]", self.summed[cut:])
        for apart in (1 << level for level in range((pieces.count - 1).bit_length())):
            with self.loop("b", (pieces.count + apart - 1) // (2 * apart)):
                left = f"{part}[{2 * apart} * b]"
                self.line(f"{left} = {left} + {part}[{2 * apart} * b + {apart}]")
        self.line(f"{output} = {part}[0]")

    def _add(self, total: str) -> None:
        terms = self.terms()
        if self.stage.effect is Effect.DOT:
            self.line(f"{total} = presk_fma{suffix(self.dtype)}({', '.join(terms)}, {total})")
        else:
            self.line(f"{total} = {total} + {_bracketed(terms[0])}")

    def _scatter(self) -> None:
        self.obstacles.append("it writes at an index that it loads or computes (a scatter)")
        with self.loop("row", evaluate(self.stage.accesses[0].reach, {})), self.loops(self.kept):
            self.line(f"{self.at(0, 'row')} = {self.printer.nothing}")
        with self.loops(self.stage.order):
            term, row = self.terms()
            total = self.at(0, row)
            self.line(f"{total} = {self.printer.scattered(total, _bracketed(term))}")

    def _tree_sum(self, output: str, axes: Sequence[int]) -> None:
        lane = self.variable(self.dtype.c_type, "lane", f"[{LANES}]")
        *outer, last = axes
        rounds, rest = divmod(self.extents[last], LANES)
        with self.loop("j", LANES):
            self.line(f"{lane}[j] = 0")
        with self.loops(outer):
            # The lane of a row's first term. It is 0 unless the rows before end within a round.
            before = [
                f"{math.prod(self.extents[x] for x in axes[k + 1 :])} * i{axis}"
                for k, axis in enumerate(outer)
            ]
            own = (
                f"{lane}[({' + '.join(before)} + j) % {LANES}]" if outer and rest else f"{lane}[j]"
            )
            if rounds:
                with self.loop("r", rounds), self.loop("j", LANES):
                    self.positions[last] = f"{LANES} * r + j"
                    self._add(own)
            if rest:
                with self.loop("j", rest):
                    self.positions[last] = f"j + {LANES * rounds}" if rounds else "j"
                    self._add(own)
            self.positions.pop(last, None)
        for half in (8, 4, 2):
            with self.loop("j", half):
                self.line(f"{lane}[j] = {lane}[j] + {lane}[j + {half}]")
        self.line(f"{output} = {lane}[0] + {lane}[1]")

    def _choose(self, output: str) -> None:
        """As `presk_argmax` and `presk_pick`, with selections for their branches."""
        top, (axis,) = self.variable("double", "top"), self.summed
        is_argmax = self.stage.effect is Effect.ARGMAX
        self.line(f"{top} = -INFINITY")
        self.line(f"{output} = {0 if is_argmax else self.extents[axis] - 1}")
        with self.loops([axis]):
            x = self.at(1)
            if is_argmax:
                self.line(
                    f"{output} = (({x} >= {top}) | ({top} == -INFINITY)) ? i{axis} : {output}"
                )
            self.line(f"{top} = {x} > {top} ? {x} : {top}")
        if is_argmax:
            return
        total, passed = self.variable("double", "total"), self.variable("double", "passed")
        self.line(f"{total} = 0")
        self.line(f"{passed} = 0")
        with self.loops([axis]):
            self.line(f"{total} = {total} + presk_exp({x} - {top})")
        with self.loops([axis]):
            self.line(f"{passed} = {passed} + presk_exp({x} - {top}) / {total}")
            is_first = f"({self.at(2)} < {passed}) & (i{axis} < {output})"
            self.line(f"{output} = ({is_first}) ? i{axis} : {output}")

    def _prefix_sums(self) -> None:
        (axis,) = self.summed
        if self.extents[axis] > CUMSUM_BLOCK:
            x, y = (f"&{self.at(k)}, {self.stage.accesses[k].stride(axis)}" for k in (1, 0))
            self._routine(f"presk_cumsum{suffix(self.dtype)}({x}, {y}, {self.extents[axis]})")
            return
        total = self.variable(self.dtype.c_type, "total")
        self.line(f"{total} = 0")
        with self.loops([axis]):
            self.line(f"{total} = {total} + {self.at(1)}")
            self.line(f"{self.at(0)} = {total}")

    def _key(self) -> str:
        return f"(const uint8_t *)&{self.at(1)}"

    def _routine(self, call: str) -> None:
        self.obstacles.append(f"it calls `{call.partition('(')[0]}`, which writes memory")
        self.line(call)


def _bracketed(text: str) -> str:
    """In brackets, if it has an operator outside all brackets."""
    depth = 0
    for char in text:
        depth += (char in "([") - (char in ")]")
        if not depth and char in " -":
            return f"({text})"
    return text


def _operand(reference: re.Match[str], text: str) -> str:
    around = reference.string[reference.start() - 1 :][:1] + reference.string[reference.end() :][:1]
    return text if reference.start() and around in ("()", "[]") else _bracketed(text)
