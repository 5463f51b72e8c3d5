"""The learning rate's schedules, written once, as PSK-Core.

A folded update takes its rate from the host, and an export has source of its own. Both follow the
same Core, operation by operation.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from presk.core import ops
from presk.core.builder import Builder
from presk.core.ir import Call, Constant, Function
from presk.core.value import Value
from presk.language.front.blocks.groups import Curve
from presk.language.front.blocks.optimizers import Schedule
from presk.types import REAL, ScalarType

ARGUMENTS = ("t", "total", "lr")
RESULT = "rate"
# The operations that C and Python spell alike.
INFIX = {"add": "({} + {})", "sub": "({} - {})", "mul": "({} * {})", "div": "({} / {})"}


def functions(name: str, curve: Curve) -> list[Function]:
    """Last, the rate of the `ARGUMENTS` and the curve's numbers. First, all that it calls."""
    b, own = Builder(), [field for field, _ in curve.labels]
    time = [b.param(ScalarType.NAT, x) for x in ARGUMENTS[:2]]
    given = dict(zip(ARGUMENTS, time, strict=False))
    given |= {x: b.param(ScalarType.F64, x) for x in (*ARGUMENTS[2:], *own)}
    if (written := curve.function) is None:
        return [b.finish(name, build(b, curve.kind, given)[RESULT])]
    pairs = zip(written.entry.parameters, time, strict=False)
    args = [x.then(ops.Real()) if parameter.type == REAL else x for parameter, x in pairs]
    share = b.bind(Call(written.entry.function, label=written.entry.name), REAL, *args)
    return [*written.core.functions.values(), b.finish(name, given["lr"].then(ops.Real()) * share)]


def build(b: Builder, schedule: str, given: Mapping[str, Value]) -> dict[str, Value]:
    """The `RESULT`, after the parts that printed source gives a name."""
    x = {name: number.then(ops.Real()) for name, number in given.items()}
    t, lr = x["t"], x["lr"]
    if "warmup" not in x:
        return {RESULT: lr * x["factor"] if "factor" in x else lr}
    # Steps count from 1, so a warm-up of one step is the same as none.
    warm = (t / x["warmup"].then(ops.Max(), 1)).then(ops.Min(), 1)
    parts = {"warm": warm}
    if schedule == "constant":
        return parts | {RESULT: lr * warm}
    if schedule == "step":
        drops = ((t - 1) / x["every"]).then(ops.Floor())
        share = (drops * x["factor"].then(ops.Log())).then(ops.Exp())
        return parts | {RESULT: lr * (warm * share.then(ops.Max(), x.get("floor", 0)))}
    parts["span"] = span = (x["total"] - x["warmup"]).then(ops.Max(), 1)
    # The steps that are left are counted, since 1 less the share that is done would cancel.
    parts["left"] = share = (span - (t - x["warmup"]).then(ops.Relu())).then(ops.Relu()) / span
    if schedule == "cosine":
        parts["sine"] = sine = ((b.apply(ops.Pi()) * 0.5) * share).then(ops.Sin())
        share = sine * sine
    if "floor" in x:
        share = x["floor"] + (1 - x["floor"]) * share
    return parts | {RESULT: lr * (warm * share)}


@dataclass(frozen=True)
class Formula:
    """A schedule's Core. A value goes by its name, or else by its number."""

    constants: Mapping[str, float]
    # In their order: the value, its primitive's name, and the operands.
    operations: tuple[tuple[str, str, tuple[str, ...]], ...]

    @staticmethod
    def of(schedule: Schedule) -> Formula:
        b = Builder()
        arguments = {name: b.param(ScalarType.F64) for name in (*ARGUMENTS, *schedule.numbers)}
        named = arguments | build(b, schedule.kind, arguments)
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
