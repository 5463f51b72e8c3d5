"""Builds a function binding by binding."""

from __future__ import annotations

from collections.abc import Sequence

from presk.core import ops
from presk.core.ir import (
    Constant,
    Derivation,
    Field,
    Function,
    FunctionRole,
    Let,
    MakeTuple,
    Number,
    Op,
    Project,
    Var,
)
from presk.core.value import Value
from presk.diag import Span
from presk.types import DimVar, ScalarType, TreeType, TupleType, Type

_OPERATORS = {op.name: op for op in (ops.Add(), ops.Sub(), ops.Mul(), ops.Div(), ops.Neg())}


class Builder:
    """Numbers variables from `first`. New bindings take the current `span` and `origin`."""

    def __init__(self, first: int = 0) -> None:
        self.params: list[Var] = []
        self.body: list[Let] = []
        self.span: Span | None = None
        self.derivation: Derivation | None = None
        self._next = first

    @staticmethod
    def after(fn: Function) -> Builder:
        """One whose numbers the function does not use."""
        variables = (*fn.params, *(let.var for let in fn.body))
        return Builder(1 + max(var.id for var in variables))

    def fresh(self, ty: Type, name: str | None = None) -> Var:
        self._next += 1
        return Var(self._next - 1, ty, name)

    def value(self, var: Var) -> Value:
        return Value(self, var)

    def param(self, ty: Type, name: str | None = None) -> Value:
        self.params.append(self.fresh(ty, name))
        return self.value(self.params[-1])

    def bind(self, op: Op, ty: Type, *args: Value, name: str | None = None) -> Value:
        """A binding whose type the caller knows."""
        var = self.fresh(ty, name)
        self.body.append(Let(var, op, tuple(arg.var for arg in args), self.span, self.derivation))
        return self.value(var)

    def apply(self, op: ops.Primitive, *operands: Value | Number) -> Value:
        args = [x if isinstance(x, Value) else self.real(x) for x in operands]
        return self.bind(op, op.infer(*(arg.type for arg in args)), *args)

    def arithmetic(self, operator: str, *operands: Value | Number) -> Value:
        return self.apply(_OPERATORS[operator], *operands)

    def constant(self, value: Number) -> Value:
        natural = ScalarType.NAT if value >= 0 else ScalarType.INT
        kinds = {int: natural, float: ScalarType.F64}
        return self.bind(Constant(value), kinds.get(type(value), ScalarType.RAT))

    def real(self, value: Number) -> Value:
        return self.apply(ops.Real(), self.constant(value))

    def zeros(self, ty: Type) -> Value:
        return self.apply(ops.Zeros(ty))

    def tuple(self, *items: Value) -> Value:
        return self.bind(MakeTuple(), TupleType(tuple(item.type for item in items)), *items)

    def project(self, whole: Value, index: int) -> Value:
        assert isinstance(whole.type, TupleType)
        return self.bind(Project(index), whole.type.items[index], whole)

    def unpack(self, whole: Value) -> list[Value]:
        assert isinstance(whole.type, TupleType)
        return [self.project(whole, index) for index in range(len(whole.type.items))]

    def field(self, tree: Value, name: str) -> Value:
        assert isinstance(tree.type, TreeType)
        return self.bind(Field(name), dict(tree.type.fields)[name], tree)

    def finish(
        self,
        name: str,
        result: Value,
        dims: Sequence[DimVar] = (),
        span: Span | None = None,
        source: str | None = None,
        role: FunctionRole | None = None,
    ) -> Function:
        params, body = tuple(self.params), tuple(self.body)
        return Function(name, tuple(dims), params, body, result.var, span, source, role)

    def derived(self, fn: Function, role: FunctionRole, result: Value, name: str = "") -> Function:
        """The function that has this role for `fn`."""
        return self.finish(name or role.of(fn.name), result, fn.dims, fn.span, fn.name, role)
