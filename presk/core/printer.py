"""PSK-Core as text."""

from __future__ import annotations

from collections.abc import Iterable
from typing import assert_never

from presk.core.ir import (
    Apply,
    Call,
    Closure,
    Constant,
    Field,
    Fold,
    Function,
    Grad,
    Let,
    MakeRecord,
    MakeTuple,
    Project,
    Var,
)
from presk.core.ops import Primitive
from presk.types import Binding


def show_functions(functions: Iterable[Function]) -> str:
    return "\n\n".join(map(show_function, functions)) + "\n"


def show_function(fn: Function, culprit: Let | None = None) -> str:
    dims = "{" + ", ".join(var.name for var in fn.dims) + "}" if fn.dims else ""
    lines = [f"fn {fn.name}{dims}({', '.join(map(_declared, fn.params))}) -> {fn.result.type}"]
    for let in fn.body:
        lines.append(f"{'>' if let is culprit else ' '} {show_let(let)}")
    return "\n".join([*lines, f"  return {fn.result}"])


def show_let(let: Let) -> str:
    line = f"{_declared(let.var)} = {show_operation(let)}"
    if let.derivation and let.derivation.how != "copy":
        rule = f" ({let.derivation.rule})" if let.derivation.rule else ""
        line += f"  -- {let.derivation.how} of {let.derivation.site}{rule}"
    return line


def show_operation(let: Let) -> str:
    args = ", ".join(map(str, let.args))
    match op := let.op:
        case Primitive():
            return f"{op} {args}".rstrip()
        case Constant(value):
            return str(value)
        case MakeTuple():
            return f"({args})"
        case MakeRecord():
            return f"{{{args}}}"
        case Project(part) | Field(part):
            return f"{args}.{part}"
        case Call(callee, binding):
            backward = f" backward {op.backward}" if op.backward else ""
            return f"call {callee}{_bound(binding)}({args}){backward}"
        case Closure(callee):
            return f"closure {callee}({args})"
        case Grad(forward):
            return f"{'jvp' if forward else 'grad'} {args}"
        case Apply():
            return f"apply {args}"
        case Fold(callee, count, binding):
            until = f" until {op.until}" if op.until else ""
            return f"{op.kind} {count} {callee}{_bound(binding)}({args}){until}"
        case _:
            assert_never(op)


def _declared(var: Var) -> str:
    return f"{var} {var.name} : {var.type}" if var.name else f"{var} : {var.type}"


def _bound(binding: Binding) -> str:
    parts = [f"{var.name} = {value}" for var, value in binding.dims]
    if binding.prefix is not None:
        parts.append(f"... = {binding.prefix}")
    return "{" + ", ".join(parts) + "}" if parts else ""
