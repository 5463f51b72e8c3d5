"""A host program's scalars as C, in `double` and in the native backend's order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from presk.core.ir import Number
from presk.interop.export.c.text import double, expression, listed, substituted
from presk.lowering.graph.scalars import Computed, Given, HostScalar, to_float
from presk.types.polynomial import Polynomial

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}


def scalar_code(
    scalars: Sequence[HostScalar],
    inputs: Mapping[int, str | Number],
    dims: Mapping[str, int],
    free: Mapping[str, str] | None = None,
) -> list[str]:
    """Lines that define `const double scalars[]`.

    `inputs` has a C expression or a number for each hyperparameter leaf, and `free` the C names of
    the dimensions that have no value. All that numbers alone decide is computed here, exactly.
    """
    lines: list[str] = []
    known: dict[Computed, str | Number] = {}

    def value(x: HostScalar) -> str | Number:
        match x:
            case Computed():
                return known[x]
            case Given(leaf):
                return inputs[leaf]
            case Polynomial():
                size = substituted(x, dims)
                return (
                    size if isinstance(size, int) else f"(double)({expression(size, free or {})})"
                )
        return x

    # Without recursion, since a chain of operators can be long.
    pending = [x for x in reversed(scalars) if isinstance(x, Computed)]
    while pending:
        top = pending[-1]
        if waiting := [x for x in top.operands if isinstance(x, Computed) and x not in known]:
            pending += waiting
        elif pending.pop() not in known:
            operands = list(map(value, top.operands))
            if any(isinstance(x, str) for x in operands):
                known[top] = f"h{len(lines)}"
                lines.append(f"    const double {known[top]} = {_operation(top, operands)};")
            else:
                known[top] = top.op.compute(*operands)
    items = [_text(value(x)) for x in scalars] or ["0"]
    return [*lines, listed(items, "    const double scalars[] = {", "};")]


def _text(x: str | Number) -> str:
    return x if isinstance(x, str) else double(to_float(x))


def _operation(scalar: Computed, operands: Sequence[str | Number]) -> str:
    first, *others = map(_text, operands)
    match scalar.op.operator:
        case "neg":
            return f"-({first})"
        case "pow":
            return f"presk_power({first}, (int64_t){others[0]})"
    return f"{first} {_OPERATORS[scalar.op.operator]} {others[0]}"
