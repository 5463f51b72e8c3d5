"""One step as CUDA C++. The scalar values are the shared printer's, and only the loops differ."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from presk.backends.cuda.source import arguments, braced
from presk.backends.printer.c import C
from presk.backends.printer.printer import Printer, suffix
from presk.lowering.schedule.ir import Effect, Kernel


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
class Stairs:
    """A step's `presk_stairs`."""

    height: int
    row: int
    column: int
    # Whether it takes what lies beyond them instead.
    is_tail: bool = False

    def __str__(self) -> str:
        return f"presk_stairs<{self.height}, {self.row}, {self.column}>"


@dataclass(frozen=True)
class Pace:
    """How the threads walk a loop: so many side by side, each loading so many elements `ahead`."""

    width: int = 1
    ahead: int = 1


@dataclass
class Scope:
    """What the steps of a routine have declared so far."""

    # The registers that earlier steps have set.
    filled: set[str] = field(default_factory=set)
    # Where a `presk_turn` is in sight, the type and name of each array that an early one fills.
    early: list[str] | None = None

    def arrays(self, ahead: int) -> list[str]:
        return [f"{array}[{ahead}] = {{}};" for array in self.early or ()]

    def turns(self, ahead: int, body: Iterable[str], *, loads: bool = False) -> list[str]:
        """The loop over a thread's next elements, which is early only if something is loaded."""
        early = ahead if self.early or loads else 0
        head = f"for (int pass = 0; pass < {ahead + early}; pass++)"
        turn = f"const presk_turn turn = presk_turn_of<{early}>(pass);"
        return [*self.arrays(ahead), "#pragma unroll", *braced(head, [turn, *body])]


@dataclass(frozen=True)
class Member:
    """All that the text of a step depends on."""

    kernel: Kernel
    uses: tuple[Use, ...]
    # Whether its sum may be cut into pieces.
    is_cut: bool = False
    # The elements of a row that each thread has, if it holds them in registers.
    held: int = 0
    # The length of that row, if it is a constant.
    length: int | None = None
    stairs: Stairs | None = None

    @property
    def arguments(self) -> str:
        return arguments(len(self.uses), len(self.kernel.summed))


def mask(axes: Sequence[int]) -> str:
    return bin(sum(1 << axis for axis in axes))


class StepPrinter(Printer):
    """Prints into a scope of its own, which sees the positions of the first `common` loops."""

    out: C

    def __init__(self, member: Member, number: int, common: int, scope: Scope) -> None:
        super().__init__(member.kernel, C())
        self.member, self.step, self.scope = member, f"step{number}", scope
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

    def read(self, operand: int, position: str) -> str:
        element = f"p{operand}[{position}]"
        return (
            f"__ldg(&{element})" if self.member.uses[operand].space is Space.CONSTANT else element
        )

    def load(self, operand: int, position: str) -> str:
        use, element = self.member.uses[operand], self.read(operand, position)
        early, dtype = self.scope.early, self.kernel.operands[operand].dtype
        if use.register in self.scope.filled:
            return str(use.register)
        if early is not None and dtype and use.space is not Space.SHARED:
            slot = f"early{len(early)}[turn.slot]"
            early.append(f"{dtype.c_type} early{len(early)}")
            element = f"(turn.is_early ? {slot} = {element} : {slot})"
        if use.register is None:
            return element
        self.scope.filled.add(use.register)
        return f"{use.register} = {element}"

    def weight(self, operand: int, element: str) -> str:
        body = f"(const presk_weights *)p{operand} + 1"
        return f"presk_weight_in(&header{operand}, {body}, {element})"

    def store(self, operand: int, value: str, condition: str = "") -> None:
        use = self.member.uses[operand]
        if use.register:
            self.line(f"{use.register} = {value}")
            self.scope.filled.add(use.register)
        if use.space is not Space.REGISTERS:
            self.line(f"{self.late}{condition}{self.element(operand)} = {value}")

    @property
    def late(self) -> str:
        """Keeps a statement out of the early turns."""
        return "if (!turn.is_early) " * (self.scope.early is not None)

    def aside(self, write: Callable[[], object]) -> list[str]:
        """The lines that it prints, for the caller to put inside a loop."""
        start = len(self.out.lines)
        write()
        lines = textwrap.dedent("\n".join(self.out.lines[start:])).split("\n")
        del self.out.lines[start:]
        return lines

    def write(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.out.write(line)

    def returning(self, result: int, given: Mapping[int, str] | None = None) -> None:
        for number, name in (given or {}).items():
            self.line(f"v{number} = {name}")
        for number in self.kernel.beneath(result, given or ()):
            self.line(f"v{number} = {self.value(self.kernel.values[number])}")
        self.line(f"return v{result}")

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

    def take_term(self, width: int, is_inside: str) -> None:
        """Of this turn, in one of so many threads that share the total."""
        kernel = self.kernel
        if kernel.effect is Effect.TREE_SUM:
            # All the threads shuffle, and a 0 changes no sum but in the sign that the lanes drop.
            self.line(f"{self.dtype.c_type} addend = 0")
            with self.out.when(is_inside):
                self.line(f"addend = {self.values()[0]}")
            self.line(f"{self.late}total = presk_add_in_lanes<{width}>(total, addend)")
            return
        with self.out.when(is_inside):
            results = ", ".join(self.values())
            if kernel.effect is Effect.DOT:
                total = f"presk_fma{suffix(self.dtype)}({results}, total)"
            elif kernel.effect is Effect.MAXIMUM:
                total = f"presk_larger(total, {results})"
            else:
                total = f"total + {results}"
            self.line(f"{self.late}total = {total}")

    def fold_lanes(self, width: int) -> None:
        adds = str(self.kernel.effect is Effect.TREE_SUM).lower()
        self.line(f"total = presk_fold_lanes<{adds}, {width}>(total)")
