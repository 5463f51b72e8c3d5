"""The learning rate's schedules, written once, as PSK-Core.

A folded update takes its rate from the host, and an export has source of its own. Both follow the
same Core, operation by operation.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from presk.core import ops
from presk.core.builder import Builder
from presk.core.ir import Constant
from presk.core.value import Value
from presk.types import ScalarType

SCHEDULES = ("constant", "linear", "cosine")
ARGUMENTS = ("t", "total", "lr", "warmup")
RESULT = "rate"
# The operations that C and Python spell alike.
INFIX = {"sub": "({} - {})", "mul": "({} * {})", "div": "({} / {})"}


def build(b: Builder, schedule: str, *numbers: Value) -> dict[str, Value]:
    """The `RESULT` from the `ARGUMENTS`, after the parts that printed source gives a name."""
    t, total, lr, warmup = (number.then(ops.Real()) for number in numbers)
    if schedule == "constant":
        return {RESULT: lr}
    # Steps count from 1, so a warm-up of one step is the same as none.
    warm = (t / warmup.then(ops.Max(), 1)).then(ops.Min(), 1)
    span = (total - warmup).then(ops.Max(), 1)
    # The steps that are left are counted, since 1 less the share that is done would cancel.
    left = (span - (t - warmup).then(ops.Relu())).then(ops.Relu()) / span
    parts = {"warm": warm, "span": span, "left": left}
    if schedule == "linear":
        return parts | {RESULT: lr * (warm * left)}
    sine = ((b.apply(ops.Pi()) * 0.5) * left).then(ops.Sin())
    return parts | {"sine": sine, RESULT: lr * (warm * (sine * sine))}


@dataclass(frozen=True)
class Formula:
    """A schedule's Core. A value goes by its name, or else by its number."""

    constants: Mapping[str, float]
    # In their order: the value, its primitive's name, and the operands.
    operations: tuple[tuple[str, str, tuple[str, ...]], ...]

    @staticmethod
    def of(schedule: str) -> Formula:
        b = Builder()
        arguments = {name: b.param(ScalarType.F64) for name in ARGUMENTS}
        named = arguments | build(b, schedule, *arguments.values())
        names = {let.var: str(let.var.id) for let in b.body}
        names |= {value.var: name for name, value in named.items()}
        constants, operations = {}, []
        for let in b.body:
            if isinstance(let.op, Constant):
                constants[names[let.var]] = float(let.op.value)
            else:
                assert isinstance(let.op, ops.Primitive)
                operations.append((names[let.var], let.op.name, tuple(names[x] for x in let.args)))
        return Formula(constants, tuple(operations))

    def printed(self, spellings: Mapping[str, str], arguments: Mapping[str, str]) -> dict[str, str]:
        """The expression of each named part, with the `RESULT` last."""
        texts = {name: f"{x:.17g}" for name, x in self.constants.items()} | dict(arguments)
        parts = {}
        for name, op, operands in self.operations:
            texts[name] = spellings[op].format(*(texts[operand] for operand in operands))
            if name.isidentifier():
                parts[name], texts[name] = texts[name], name
        return parts
