"""The one printer of kernels, in the language of any `Dialect`."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from presk.backends.printer.dialect import Dialect
from presk.backends.printer.recurrence import print_recurrence
from presk.core.algebra import Scalar
from presk.data.nearest import rounding_of
from presk.lowering.graph.elements import COMPARISONS
from presk.lowering.graph.expressions import Compute, Fetch, Literal, Load, Value
from presk.lowering.schedule.ir import IN_LANES, SCATTERS, Effect, Kernel, Operand, Stride
from presk.types.formats import Format

_OPERATORS = {
    Scalar.ADD: "+",
    Scalar.SUB: "-",
    Scalar.MUL: "*",
    Scalar.DIV: "/",
    Scalar.LT: "<",
    Scalar.LE: "<=",
    Scalar.EQ: "==",
    Scalar.AND: "&",
    Scalar.OR: "|",
}
# Terms are computed into a buffer of this length, which the lanes then take in. It is short enough
# to stay in registers, and too long for the C compiler to unroll before it has vectorised.
CHUNK = 32
CACHE_LINE = 64
# A gather or a scatter asks for the row of the index so far ahead, and for so many of its bytes.
INDICES_AHEAD, MOST_FORESEEN = 12, 512


def parameter_types(operands: Sequence[Operand], written: int) -> list[str]:
    return [
        f"{'out' if number < written else 'in'}_{operand.dtype}" if operand.dtype else "int64_t"
        for number, operand in enumerate(operands)
    ]


def suffix(dtype: Format | None) -> str:
    return "f" if dtype is Format.F32 else ""


def literal(value: Literal, out: Dialect) -> str:
    number = float.fromhex(value.hex)
    if value.dtype is Format.I64:
        return str(int(number))
    if math.isfinite(number):
        text = repr(number)
    else:
        text = "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"
    if value.dtype.is_narrow:
        return f"presk_{value.dtype}_from_float({out.cast('float', f'({text})')})"
    return out.cast(value.dtype.c_type, f"({text})")


def _is_rounded(value: Value, values: Sequence[Value], container: Format) -> bool:
    """Whether it has just been rounded to a type that this one holds."""
    if not (isinstance(value, Compute) and value.op is Scalar.NEAREST):
        return False
    code = values[value.args[1]]
    return isinstance(code, Literal) and container.holds(
        rounding_of(int(float.fromhex(code.hex))).format
    )


class Printer:
    def __init__(self, kernel: Kernel, out: Dialect) -> None:
        self.kernel, self.out = kernel, out
        self.rank = len(kernel.summed)
        self.dtype = kernel.operands[0].dtype or Format.I64
        self.line = out.statement

    def text(self) -> str:
        self.declare_loops()
        self.declare_values()
        self.effect()
        return self.out.routine(parameter_types(self.kernel.operands, len(self.kernel.outputs)))

    def declare_loops(self, known: int = 0) -> None:
        """The positions of the first `known` are declared around this."""
        kernel, rank = self.kernel, self.rank
        for axis in range(rank):
            self.out.declare(
                "int64_t", *[f"i{axis}"] * (axis >= known), f"n{axis} = {self.length(axis)}"
            )
        loads = (x.counter if isinstance(x, Fetch) else x for x in kernel.values)
        picking = {x.operand for x in loads if isinstance(x, Load) and x.row is not None}
        picking |= {0} if kernel.effect in (*SCATTERS, Effect.ITERATE) else set()
        for k, operand in enumerate(kernel.operands):
            unknown = [axis for axis, step in enumerate(operand.steps) if step is Stride.ANY]
            for axis in unknown + [rank] * (k in picking):
                self.out.declare("int64_t", f"s{k}_{axis} = {self.stride(k, axis)}")

    def length(self, axis: int) -> str:
        return f"n[{axis}]"

    def stride(self, operand: int, axis: int) -> str:
        return f"s[{operand * (self.rank + 1) + axis}]"

    def declare_values(self) -> None:
        for number, value in enumerate(self.kernel.values):
            self.out.declare(self.type_of(value), f"v{number}")

    def type_of(self, value: Value) -> str:
        compares = isinstance(value, Compute) and value.op in COMPARISONS
        return self.out.BOOLEAN if compares else value.dtype.c_type

    def loops(self, axes: Sequence[int]) -> AbstractContextManager[None]:
        return self.out.nest([(f"i{axis}", f"n{axis}") for axis in axes])

    @contextmanager
    def points(self) -> Iterator[None]:
        """All the loops. Before the last, the rows that later indices name are asked for."""
        kernel, last = self.kernel, self.rank - 1
        picks = [x for x in kernel.values if isinstance(x, Load) and x.row is not None]
        picks += [Load(self.dtype, 0, kernel.results[1])] if kernel.effect in SCATTERS else []
        with self.loops(range(last)):
            for load in picks if self.rank else ():
                self.foresee_picked(load, last, f"n{last}")
            with self.loops(range(self.rank)[-1:]):
                yield

    def foresee_picked(self, load: Load, along: int, length: int | str) -> None:
        """Asks for the row of a later index, if that lies in memory and names a whole row."""
        assert load.row is not None
        index, table = self.kernel.values[load.row], self.kernel.operands[load.operand]
        if not isinstance(index, Load) or (index.row, index.guard) != (None, None):
            return
        indices = self.kernel.operands[index.operand]
        moving = [axis for axis, step in enumerate(indices.steps) if step is not Stride.ZERO]
        is_row = table.steps[along] is Stride.ONE and moving and along not in moving
        if not (is_row and indices.dtype and table.dtype):
            return
        # An inner loop of the indices may be too short to look ahead in.
        axis, distance = (moving[-2], 1) if moving[1:] else (moving[0], INDICES_AHEAD)
        step = "1" if indices.steps[axis] is Stride.ONE else f"s{index.operand}_{axis}"
        later = f"p{index.operand}[{self.position(index.operand)} + {distance} * {step}]"
        k, size = load.operand, table.dtype.size
        start = self.position(k, along if isinstance(length, str) else None)
        self.out.declare("int64_t", "line")
        most = f"line < {length} * {size} && line < {MOST_FORESEEN}"
        with (
            self.out.when(f"i{axis} + {distance} < n{axis}"),
            self.out.indented(f"for (line = 0; {most}; line += {CACHE_LINE}) {{", "}"),
        ):
            self.line(f"presk_foresee(p{k} + {start} + {later} * s{k}_{self.rank}, line)")

    def position(self, operand: int, without: int | None = None) -> str:
        terms = [
            f"i{axis}" if step is Stride.ONE else f"i{axis} * s{operand}_{axis}"
            for axis, step in enumerate(self.kernel.operands[operand].steps)
            if step is not Stride.ZERO and axis != without
        ]
        return " + ".join(terms) or "0"

    def values(self) -> list[str]:
        """Computes the values, makes the stores, and returns the names of the results."""
        for number, value in enumerate(self.kernel.values):
            self.line(f"v{number} = {self.value(value)}")
        for k in self.having({Effect.STORE}):
            self.store(k, f"v{self.kernel.outputs[k].results[0]}")
        return [f"v{result}" for result in self.kernel.results]

    def store(self, operand: int, value: str) -> None:
        self.line(f"{self.element(operand)} = {value}")

    def having(self, effects: Collection[Effect]) -> list[int]:
        return [k for k, output in enumerate(self.kernel.outputs) if output.effect in effects]

    def element(self, operand: int) -> str:
        return f"p{operand}[{self.position(operand)}]"

    def load(self, operand: int, position: str) -> str:
        return f"p{operand}[{position}]"

    def weight(self, operand: int, element: str) -> str:
        return f"presk_weight_at(p{operand}, {element})"

    def value(self, value: Value) -> str:
        match value:
            case Literal():
                return literal(value, self.out)
            case Load(_, operand, row, guard):
                adjoin = self.kernel.operands[operand].picked is Stride.ONE
                stride = "" if adjoin else f" * s{operand}_{self.rank}"
                picked = "" if row is None else f" + v{row}{stride}"
                if self.kernel.operands[operand].dtype is None:
                    return f"p{operand} + {self.position(operand)}{picked}"
                element = self.load(operand, f"{self.position(operand)}{picked}")
                return element if guard is None else self.out.choice(f"v{guard}", element, "0")
            case Fetch(_, weights, counter, is_compressed=True):
                self.out.declare("presk_kept_run", f"kept{weights} = {{0}}")
                return f"presk_compressed_at(&kept{weights}, p{weights}, {self.value(counter)})"
            case Fetch(dtype, weights, counter):
                weight = self.weight(weights, self.value(counter))
                return f"presk_{dtype}_from_float({weight})" if dtype.is_narrow else weight
            case Compute():
                return self.operation(value, self.kernel.values, "v")

    def operation(self, value: Compute, values: Sequence[Value], letter: str) -> str:
        """Its operands are among `values`, which are named by this letter and their numbers."""
        args = [f"{letter}{arg}" for arg in value.args]
        is_reflexive = len(set(args)) < len(args) and values[value.args[0]].dtype is Format.I64
        match value.op:
            case Scalar.LT | Scalar.LE | Scalar.EQ if is_reflexive:
                # C compilers warn of an integer that is compared with itself.
                return str(int(value.op is not Scalar.LT))
            case op if op in _OPERATORS:
                return f" {_OPERATORS[op]} ".join(args)
            case Scalar.NEG:
                return f"-{args[0]}"
            case Scalar.NOT:
                return f"{args[0]} == 0"
            case Scalar.CAST if value.dtype is Format.I64:
                return f"presk_index{suffix(values[value.args[0]].dtype)}({args[0]})"
            case Scalar.SELECT:
                return self.out.choice(*args)
            case Scalar.CAST if value.dtype.is_narrow:
                return f"presk_{value.dtype}_from_float({args[0]})"
            case Scalar.CAST:
                operand = values[value.args[0]]
                source = operand.dtype
                rounded = isinstance(operand, Compute) and operand.op is Scalar.CAST
                if source.is_narrow and rounded and isinstance(operand, Compute):
                    wide = f"{letter}{operand.args[0]}"
                    is_exact = _is_rounded(values[operand.args[0]], values, source)
                    return wide if is_exact else f"presk_rounded_to_{source}({wide})"
                if source.is_narrow:
                    return f"presk_float_from_{source}({args[0]})"
                wide = self.out.cast("double", args[0]) if source is Format.I64 else args[0]
                return self.out.cast(value.dtype.c_type, wide)
        return f"presk_{value.op}{suffix(value.dtype)}({', '.join(args)})"

    def effect(self) -> None:
        kernel, axes = self.kernel, range(self.rank)
        kept = [axis for axis in axes if not kernel.summed[axis]]
        summed = [axis for axis in axes if kernel.summed[axis]]
        output, all_outputs = self.element(0), range(len(kernel.outputs))
        match kernel.effect:
            case Effect.STORE:
                with self.points():
                    self.values()
            case Effect.SUM | Effect.DOT if kept + summed == list(axes):
                self._totals(kept, summed)
            case Effect.MAXIMUM if kept + summed != list(axes):
                self._maxima(kept, output)
            case Effect.ITERATE if kernel.recurrence:
                print_recurrence(self, kernel.recurrence)
            case Effect.SUM | Effect.DOT:
                if not kernel.resumes:
                    with self.loops(kept):
                        for k in all_outputs:
                            self.line(f"{self.element(k)} = 0")
                with self.points():
                    self._add([self.element(k) for k in all_outputs])
            case Effect.SCATTER | Effect.SCATTER_MAX:
                self._scatter(kept)
            case Effect.TREE_SUM | Effect.MAXIMUM:
                self._lanes(kept, summed)
            case _:
                self._routine(output)

    def _totals(self, kept: Sequence[int], summed: Sequence[int]) -> None:
        """Sums in order, each in a variable until its last term."""
        totals = [f"total{k or ''}" for k in range(len(self.kernel.outputs))]
        for total, operand in zip(totals, self.kernel.operands, strict=False):
            self.out.declare((operand.dtype or self.dtype).c_type, total)
        with self.loops(kept):
            for total in totals:
                self.line(f"{total} = 0")
            with self.loops(summed):
                self._add(totals)
            for k, total in enumerate(totals):
                self.line(f"{self.element(k)} = {total}")

    def _add(self, totals: Sequence[str]) -> None:
        results = self.values()
        for total, term in zip(totals, results, strict=False):
            if self.kernel.effect is Effect.DOT:
                self.line(f"{total} = presk_fma{suffix(self.dtype)}({', '.join(results)}, {total})")
            else:
                self.line(f"{total} = {total} + {term}")

    def _scatter(self, kept: Sequence[int]) -> None:
        def element(row: str) -> str:
            return f"p0[{self.position(0)} + {row} * s0_{self.rank}]"

        self.out.declare("int64_t", "row")
        first = self.kernel.summed.index(True) if any(self.kernel.summed) else 0
        before, after = kept[:first], kept[first:]
        with self.loops(before), self.out.loop("row", f"n[{self.rank}]"), self.loops(after):
            self.line(f"{element('row')} = {self.nothing}")
        with self.points():
            term, row = self.values()
            self.line(f"{element(row)} = {self.scattered(element(row), term)}")

    @property
    def nothing(self) -> str:
        """What a scatter leaves where no term goes."""
        return "0" if self.kernel.effect is Effect.SCATTER else "-INFINITY"

    def scattered(self, total: str, term: str) -> str:
        if self.kernel.effect is Effect.SCATTER:
            return f"{total} + {term}"
        return self.out.choice(f"(({term} > {total}) | ({term} != {term}))", f"{term} + 0", total)

    def _maxima(self, kept: Sequence[int], output: str) -> None:
        """Many side by side. Adding 0 drops a zero's sign, as the lanes do."""
        self.out.declare(self.dtype.c_type, "term")
        with self.loops(kept):
            self.line(f"{output} = -INFINITY")
        with self.loops(range(self.rank)):
            self.line(f"term = {self.values()[0]} + 0")
            wins = f"((term > {output}) | (term != term))"
            self.line(f"{output} = {self.out.choice(wins, 'term', output)}")

    def declare_lanes(self, output: int) -> str:
        """Returns the name of the output's reduction in `lanes.h`."""
        ending = suffix(self.kernel.operands[output].dtype)
        self.out.declare(f"presk_lanes{ending}", f"lanes{output or ''}")
        adds = self.kernel.outputs[output].effect is Effect.TREE_SUM
        return f"presk_{'sum' if adds else 'max'}{ending}"

    def _lanes(self, kept: Sequence[int], summed: Sequence[int]) -> None:
        kernel, last = self.kernel, self.rank - 1
        term = kernel.values[kernel.results[0]]
        in_place = (
            len(kernel.outputs) == 1
            and isinstance(term, Load)
            and term.row is None
            and kernel.operands[term.operand].steps[last] is Stride.ONE
        )
        names = []
        for k in self.having(IN_LANES):
            names.append(self.declare_lanes(k))
            if not in_place:
                dtype = kernel.operands[k].dtype or self.dtype
                self.out.declare(dtype.c_type, f"terms{k or ''}[{CHUNK}]")
        if not in_place:
            self.out.declare("int64_t", "start", "j")
        with self.loops(kept):
            for k, name in enumerate(names):
                self.line(f"{name}_start(&lanes{k or ''})")
            with self.loops(summed[:-1]):
                if in_place and isinstance(term, Load):
                    row = f"&p{term.operand}[{self.position(term.operand, last)}]"
                    self.line(f"{names[0]}_take(&lanes, {row}, n{last})")
                else:
                    self.line("start = 0")
                    with self.out.repeat_while(f"start + {CHUNK} <= n{last}"):
                        self._foresee()
                        self._chunk(names, str(CHUNK))
                        self.line(f"start += {CHUNK}")
                    self._chunk(names, f"n{last} - start")
            for k, name in enumerate(names):
                self.line(f"{self.element(k)} = {name}_end(&lanes{k or ''})")

    def _foresee(self) -> None:
        """Asks for the lines of a later chunk. Operands that every row reads are at hand."""
        last = self.rank - 1
        for k in dict.fromkeys(x.operand for x in self.kernel.values if isinstance(x, Load)):
            dtype, (*outer, step) = self.kernel.operands[k].dtype, self.kernel.operands[k].steps
            if dtype and step is Stride.ONE and set(outer) != {Stride.ZERO}:
                for line in range(0, CHUNK * dtype.size, CACHE_LINE):
                    start = f"p{k} + {self.position(k, last)} + start"
                    self.line(f"presk_foresee({start}, PRESK_BYTES_AHEAD + {line})")

    def _chunk(self, reductions: Sequence[str], count: str) -> None:
        with self.out.loop("j", count):
            self.line(f"i{self.rank - 1} = start + j")
            for k, term in enumerate(self.values()[: len(reductions)]):
                self.line(f"terms{k or ''}[j] = {term}")
        for k, name in enumerate(reductions):
            self.line(f"{name}_take(&lanes{k or ''}, terms{k or ''}, {count})")

    def _routine(self, output: str) -> None:
        last = self.rank - 1
        count = f"n{last}" if self.rank else "1"

        def row(operand: int) -> str:
            stride = self.stride(operand, last) if self.rank else "1"
            start = f"p{operand} + {self.position(operand, last)}"
            return f"{start}, {stride}"

        key = self.out.cast("const uint8_t *", "p1")
        with self.loops(range(last)):
            match self.kernel.effect:
                case Effect.CUMSUM:
                    self.line(f"presk_cumsum{suffix(self.dtype)}({row(1)}, {row(0)}, {count})")
                case Effect.ARGMAX:
                    scores = suffix(self.kernel.operands[1].dtype)
                    self.line(f"{output} = presk_argmax{scores}({row(1)}, {count})")
                case Effect.RANK:
                    places = f"p0 + {self.position(0)}, s[{self.rank}], n[{self.rank}]"
                    self.line(f"presk_order({row(1)}, {count}, {places})")
                case Effect.PICK:
                    self.line(f"{output} = presk_pick({row(1)}, {count}, p2[{self.position(2)}])")
                case Effect.UNIFORM:
                    self.line(f"presk_uniform_row({key}, {row(2)}, {row(0)}, {count})")
                case Effect.NORMAL:
                    self.line(f"presk_normal({key}, {count}, p0)")
                case Effect.SPLIT_KEY:
                    self.line(f"presk_key_split({key}, p2, {self.out.cast('uint8_t *', 'p0')})")
