"""A host program and its kernels as text to read, at given dimensions."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from presk.backends.cpu.layout.ir import Loops
from presk.backends.cpu.loops import show_loops
from presk.backends.cpu.program import (
    Emulated,
    HostProgram,
    Launch,
    Pack,
    Product,
    Repeat,
    Slot,
    Step,
)
from presk.lowering.graph.expressions import Compute, Fetch, Literal, Load, Value
from presk.lowering.graph.indexing import Sizes
from presk.lowering.schedule.buffers import Buffer
from presk.lowering.schedule.ir import Effect, Kernel, Stride
from presk.types.polynomial import evaluate


def show_program(program: HostProgram, dims: Mapping[str, int], inputs: Sequence[str]) -> str:
    """`inputs` names the leaves of the arguments."""
    listing = _Listing(dims)
    listing.names |= {b: name for b, name in zip(program.inputs, inputs, strict=True) if b}
    host = ["host", *listing.body(program.body, "  ")]
    kernels = [show_kernel(f"k{number}", kernel) for kernel, number in listing.kernels.items()]
    return "\n\n".join([*kernels, "\n".join(host)]) + "\n"


def show_kernel(name: str, kernel: Kernel | Loops) -> str:
    if isinstance(kernel, Loops):
        return show_loops(name, kernel)

    def element(operand: int, row: int | None = None) -> str:
        steps = kernel.operands[operand].steps
        terms = [
            f"i{k}" + "·s" * (step is Stride.ANY)
            for k, step in enumerate(steps)
            if step is not Stride.ZERO
        ]
        position = " + ".join(terms + ([] if row is None else [f"v{row}·s"])) or "0"
        counts = kernel.operands[operand].dtype is None
        return f"%{operand} + {position}" if counts else f"%{operand}[{position}]"

    def shown(value: Value) -> str:
        match value:
            case Load(_, operand, row, guard):
                return element(operand, row) + ("" if guard is None else f" if v{guard}")
            case Fetch(_, weights, counter):
                return f"%{weights}[{shown(counter)}]"
            case Literal(_, digits):
                return repr(float.fromhex(digits))
            case Compute(_, op, args):
                return f"{op} {', '.join(f'v{arg}' for arg in args)}"

    operands = [f"%{k} : {x.dtype or 'counter'}" for k, x in enumerate(kernel.operands)]
    count = len(kernel.outputs)
    lines = [f"kernel {name} ({', '.join(operands[count:])}) -> {', '.join(operands[:count])}"]
    for axis, summed in enumerate(kernel.summed):
        notes = ["reduced"] * summed + ["in lanes"] * bool(kernel.form and kernel.form.axis == axis)
        remark = f"  -- {', '.join(notes)}" * bool(notes)
        lines.append(f"{'  ' * (axis + 1)}for i{axis} < n{axis}{remark}")
    indent = "  " * (len(kernel.summed) + 1)
    lines += [f"{indent}v{k} : {v.dtype} = {shown(v)}" for k, v in enumerate(kernel.values)]
    if (steps := kernel.recurrence) is not None:
        until = "" if steps.stop is None else f", until w{steps.stop}"
        lines.append(f"{indent}repeat {steps.count}{until}")
        for k, v in enumerate(steps.values):
            text = f"x{v.operand}" if isinstance(v, Load) else re.sub(r"\bv(?=\d)", "w", shown(v))
            lines.append(f"{indent}  w{k} : {v.dtype} = {text}")
        lines += [f"{indent}  x{k} ← w{x}" for k, x in enumerate(steps.following)]
    for k, output in enumerate(kernel.outputs):
        terms = [f"v{x}" for x in output.results] or map(element, range(1, len(operands)))
        effect = "" if output.effect is Effect.STORE else f"{output.effect} "
        lines.append(f"{indent}{element(k)} ← {effect}{', '.join(terms)}")
    return "\n".join(lines)


class _Listing:
    def __init__(self, dims: Mapping[str, int]) -> None:
        self.dims = dims
        self.kernels: dict[Kernel | Loops, int] = {}
        self.names: dict[Buffer, str] = {}

    def shape(self, sizes: Sizes) -> list[int]:
        return [evaluate(size, self.dims) for size in sizes]

    def body(self, items: Sequence[Launch | Repeat], indent: str) -> Iterator[str]:
        for item in items:
            if isinstance(item, Repeat):
                count = evaluate(item.loop.count, self.dims)
                yield f"{indent}repeat {count}{' downwards' * item.loop.reverse}"
                yield from self.body(item.body, indent + "  ")
                continue
            order = ", in order" * bool(item.sequential)
            stated = f"  -- {item.layout.key}" if item.layout else ""
            yield f"{indent}launch over {self.shape((*item.outer, item.rows))}{order}{stated}"
            yield from (f"{indent}  {self.step(step)}" for step in item.prelude + item.steps)

    def step(self, step: Step) -> str:
        match routine := step.routine:
            case Kernel() | Loops():
                name = f"k{self.kernels.setdefault(routine, len(self.kernels))}"
            case Emulated():
                name = f"product<{routine.unit}>"
            case Product() | Pack():
                name = type(routine).__name__.lower()
        operands, count = list(map(self.operand, step.slots)), len(step.written)
        output, inputs = ", ".join(operands[:count]), operands[count:]
        masked = (
            "" if step.clip is None else " past the diagonal" if step.tail else " to the diagonal"
        )
        origin = step.origins[0]
        call = f"{name}{self.shape(step.extents)}({', '.join(inputs)}){masked}"
        source = f"{origin.site} {origin.op} {'.'.join(origin.path)}".rstrip()
        return f"{output} = {call}  -- {source}{f'; {step.layout.key}' if step.layout else ''}"

    def operand(self, slot: Slot) -> str:
        if (buffer := slot.buffer) is None:
            return "counter"
        return self.names.setdefault(buffer, f"{buffer.home.name.lower()}{len(self.names)}")
