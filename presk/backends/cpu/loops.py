"""The loop IR in the language of any `Dialect`, and as text to read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack

from presk.backends.cpu.layout.ir import (
    Apply,
    Block,
    For,
    Loops,
    Offsets,
    Read,
    Set,
    Simple,
    Var,
    When,
    Write,
    perfect_nest,
    variables,
    walk,
)
from presk.backends.printer.chunks import ChunkPrinter
from presk.backends.printer.dialect import NAME, Dialect, conversion
from presk.backends.printer.picks import PickPrinter, picks_of
from presk.backends.printer.printer import Printer, parameter_types
from presk.core.algebra import Scalar
from presk.lowering.schedule.ir import Kernel, Stride


def print_routine(routine: Kernel | Loops, out: Dialect) -> str:
    if isinstance(routine, Kernel):
        plain = PickPrinter if picks_of(routine) else Printer
        return (ChunkPrinter if routine.form else plain)(routine, out).text()
    return _Printer(routine, out).text()


def _kind(var: Var) -> str:
    """The suffix of the functions of `vectors.h`."""
    return f"{var.dtype}x{var.lanes}"


def _held(var: Var) -> str:
    """The kind of a variable's vector. Narrow lanes are widened as they are loaded."""
    return _kind(var._replace(dtype=var.dtype.arithmetic))


def _position(loops: Loops, operand: int, offsets: Offsets, steps: Mapping[int, int]) -> str:
    """`steps` has the step of each loop around the access. Other axes stand at 0."""
    terms = []
    for axis, stride in enumerate(loops.operands[operand].steps):
        offset = dict(offsets).get(axis)
        if stride is Stride.ZERO or not (axis in steps or offset):
            continue
        index = f"i{axis}" if steps.get(axis) == 1 else f"{steps.get(axis)} * i{axis}"
        if axis not in steps:
            index = str(offset)
        elif offset:
            index = f"{index} + {offset}" if stride is Stride.ONE else f"({index} + {offset})"
        terms.append(index if stride is Stride.ONE else f"{index} * s{operand}_{axis}")
    return " + ".join(terms) or "0"


def _edge(when: When) -> list[str]:
    return [f"i{k} == {'0' if when.edge == 'first' else f'n{k} - 1'}" for k in when.axes]


class _Printer:
    def __init__(self, loops: Loops, out: Dialect) -> None:
        self.loops, self.out = loops, out

    def text(self) -> str:
        """What lies inside the perfect nest is a function of its own.

        Deep in a nest, C compilers keep the innermost loop's pointers in memory, and which of them
        changes with the order of the loops around it. A tile alone is compiled alike in them all.
        """
        loops, out = self.loops, self.out
        around, types = perfect_nest(loops.body), parameter_types(loops.operands, 1)
        steps, inside = {x.axis: x.step for x in around}, around[-1].body
        edges = {x.edge: x for x in walk(inside) if isinstance(x, When)}
        self.declare_lengths()
        by_type: dict[str, list[str]] = {}
        for var in variables(inside):
            ty = var.dtype.c_type if var.lanes == 1 else f"presk_{_held(var)}"
            by_type.setdefault(ty, []).append(var.name)
        for ty, names in by_type.items():
            out.declare(ty, *names)
        self.block(inside, {})
        tile = out.subroutine(f"{NAME}_tile", types, list(edges))

        self.declare_lengths()
        starts = (f"&p{k}[{_position(loops, k, (), steps)}]" for k in range(len(types)))
        flags = (f" {out.AND} ".join(_edge(when)) for when in edges.values())
        with ExitStack() as stack:
            for loop in around:
                stack.enter_context(self.loop(loop))
            out.statement(f"{NAME}_tile({', '.join([*starts, 'n', 's', *flags])})")
        return f"{tile}\n{out.routine(types)}"

    def declare_lengths(self) -> None:
        rank = len(self.loops.summed)
        for axis in range(rank):
            self.out.declare("int64_t", f"i{axis}", f"n{axis} = n[{axis}]")
        for k, operand in enumerate(self.loops.operands):
            for axis, step in enumerate(operand.steps):
                if step is Stride.ANY:
                    self.out.declare("int64_t", f"s{k}_{axis} = s[{k * (rank + 1) + axis}]")

    def loop(self, loop: For) -> AbstractContextManager[None]:
        trips = f"n{loop.axis}" + f" >> {loop.step.bit_length() - 1}" * (loop.step > 1)
        assert loop.step.bit_count() == 1
        return self.out.loop(f"i{loop.axis}", f"({trips})" if loop.step > 1 else trips)

    def block(self, block: Block, steps: Mapping[int, int]) -> None:
        for statement in block:
            match statement:
                case For(axis, body, step):
                    with self.loop(statement):
                        self.block(body, {**steps, axis: step})
                case When(edge, _, body, otherwise):
                    with self.out.when(edge):
                        self.block(body, steps)
                    if otherwise:
                        with self.out.otherwise():
                            self.block(otherwise, steps)
                case _:
                    self.out.statement(self.simple(statement, steps))

    def apart(self, operand: int) -> str:
        """The distance between an operand's elements in neighbouring lanes."""
        axis = self.loops.vector_axis
        assert axis is not None
        step = self.loops.operands[operand].steps[axis]
        return f"s{operand}_{axis}" if step is Stride.ANY else step.value

    def simple(self, statement: Simple, steps: Mapping[int, int]) -> str:
        var = statement.var
        kind, is_scalar = _kind(var), var.lanes == 1
        match statement:
            case Write(_, offsets):
                element = f"p0[{_position(self.loops, 0, offsets, steps)}]"
                if is_scalar:
                    return f"{element} = {var.name}"
                return f"presk_store_{kind}(&{element}, {self.apart(0)}, {var.name})"
            case Read(_, operand, offsets):
                value = f"p{operand}[{_position(self.loops, operand, offsets, steps)}]"
                if not is_scalar and (apart := self.apart(operand)) != "0":
                    return f"{var.name} = presk_load_{kind}(&{value}, {apart})"
                if not is_scalar and var.dtype.is_narrow:
                    value, kind = f"presk_float_from_{var.dtype}({value})", _held(var)
            case Set(_, number):
                value = self.out.cast(var.dtype.c_type, f"({number!r})")
            case Apply():
                return f"{var.name} = {_operation(statement)}"
        return f"{var.name} = {value if is_scalar else f'presk_spread_{kind}({value})'}"


def _operation(statement: Apply) -> str:
    var, names = statement.var, [arg.name for arg in statement.args]
    if statement.op is Scalar.CAST and var.lanes > 1:
        return names[0]
    if statement.op is Scalar.CAST:
        return f"{conversion(statement.args[0].dtype, var.dtype)}({names[0]})"
    assert statement.op in ("fma", Scalar.ADD)
    if statement.op is Scalar.ADD and var.lanes == 1:
        return " + ".join(names)
    return f"presk_{statement.op}_{_kind(var)}({', '.join(names)})"


def show_loops(name: str, loops: Loops) -> str:
    def typed(var: Var) -> str:
        return f"{var.name} : {var.dtype if var.lanes == 1 else _kind(var)}"

    def lines(block: Block, steps: Mapping[int, int], indent: str) -> Iterator[str]:
        for statement in block:
            match statement:
                case For(axis, body, step):
                    trips = f"n{axis}" + f" / {step}" * (step > 1)
                    yield f"{indent}for i{axis} < {trips}{'  -- reduced' * loops.summed[axis]}"
                    yield from lines(body, {**steps, axis: step}, indent + "  ")
                case When(_, _, body, otherwise):
                    yield f"{indent}if {' and '.join(_edge(statement))}"
                    yield from lines(body, steps, indent + "  ")
                    yield from [f"{indent}else"] * bool(otherwise)
                    yield from lines(otherwise, steps, indent + "  ")
                case Set(var, number):
                    yield f"{indent}{typed(var)} = {number!r}"
                case Read(var, operand, offsets):
                    position = _position(loops, operand, offsets, steps)
                    yield f"{indent}{typed(var)} = %{operand}[{position}]"
                case Write(var, offsets):
                    yield f"{indent}%0[{_position(loops, 0, offsets, steps)}] ← {var.name}"
                case Apply(var, op, args):
                    yield f"{indent}{typed(var)} = {op} {', '.join(arg.name for arg in args)}"

    output, *inputs = (f"%{k} : {x.dtype}" for k, x in enumerate(loops.operands))
    header = f"kernel {name} ({', '.join(inputs)}) -> {output}"
    return "\n".join([header, *lines(loops.body, {}, "  ")])
