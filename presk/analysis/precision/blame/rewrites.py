"""Expressions that lose digits or range, and equal ones that do not."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from presk.analysis.precision.blame.report import Edit
from presk.core import ops
from presk.core.builder import Builder
from presk.core.ir import Constant, Core, Function, Let, Var
from presk.core.ops.base import around
from presk.core.ops.broadcasting import broadcast
from presk.core.prune import prune
from presk.core.value import Value
from presk.types import TensorType

Op = TypeVar("Op", bound=ops.Primitive)
_SPREADING = (ops.Broadcast, ops.Rename, ops.Repeat)


@dataclass(frozen=True)
class Form:
    """A function of one tensor. `text` has `{x}` for it, and `{axis}` for the axis, if any."""

    name: str
    text: str
    build: Callable[[Value, int], Value]


def _centred(x: Value, axis: int) -> Value:
    mean = broadcast(x.then(ops.Mean(axis)), x.tensor.shape, around(x.tensor, axis))
    return (x - mean).then(ops.Pow(2)).then(ops.Mean(axis))


LOG1P = Form("log1p", "log1p({x})", lambda x, _: x.then(ops.Log1p()))
LOG1M = Form("log1p", "log1p(-{x})", lambda x, _: (-x).then(ops.Log1p()))
EXPM1 = Form("expm1", "expm1({x})", lambda x, _: x.then(ops.Expm1()))
MINUS_EXPM1 = Form("expm1", "(-expm1({x}))", lambda x, _: -x.then(ops.Expm1()))
SOFTPLUS = Form("softplus", "softplus({x})", lambda x, _: x.then(ops.Softplus()))
LOG_SIGMOID = Form("softplus", "(-softplus(-{x}))", lambda x, _: -(-x).then(ops.Softplus()))
VARIANCE = Form("a centred variance", "mean({axis}({x} - mean({axis}{x}))^2)", _centred)
SOFTMAX = Form("a shifted softmax", "softmax({axis}{x})", lambda x, k: x.then(ops.Softmax(k)))
LOGSUMEXP = Form("logsumexp", "logsumexp({axis}{x})", lambda x, k: x.then(ops.LogSumExp(k)))
LOG_SOFTMAX = Form(
    "log_softmax", "log_softmax({axis}{x})", lambda x, k: x.then(ops.LogSoftmax((k,)))
)


@dataclass(frozen=True)
class Match:
    """The binding is the form of `x`. `parts` numbers the bindings between the two."""

    function: Function
    let: Let
    form: Form
    x: Var
    axis: int
    parts: frozenset[int]

    @property
    def edit(self) -> Edit | None:
        """There is none if the source has no way to name the operand or its axis."""
        lets = {let.var: let for let in self.function.body}
        span = lets[self.x].span if self.x in lets else None
        assert isinstance(self.x.type, TensorType)
        axes = self.x.type.axes
        name = axes[self.axis].name if axes else None
        needs_axis = "{axis}" in self.form.text and not (self.form is VARIANCE and self.is_whole)
        if not self.let.span or not (self.x.name or span) or (needs_axis and not name):
            return None
        x = self.x.name or (span.text if span else "")
        is_alone = "({x})" in self.form.text or self.form.text.endswith("{axis}{x})")
        x = x if is_alone or x.replace(".", "_").isidentifier() else f"({x})"
        axis = f"axis {name}, " if needs_axis else ""
        return Edit(self.let.span, self.form.text.format(x=x, axis=axis))

    @property
    def is_whole(self) -> bool:
        """Whether it reduces a vector, whose one axis needs no name."""
        ty = self.x.type
        return isinstance(ty, TensorType) and len(ty.axes) == 1 and not ty.shape.open


def matches(fn: Function) -> Iterator[Match]:
    reader = _Reader(fn)
    for let in fn.body:
        for form, x, axis in reader.forms(let):
            b = Builder.after(fn)
            if isinstance(x.type, TensorType) and _fits(form.build(b.value(x), axis).var, let.var):
                yield Match(fn, let, form, x, axis, reader.between(let.var, x))
                break


def rewritten(core: Core, chosen: Sequence[Match]) -> Core:
    """Every other binding keeps its number, so the realization still fits."""
    for match in chosen:
        fn = core[match.function.name]
        b = Builder.after(fn)
        b.span = match.let.span
        match.form.build(b.value(match.x), match.axis)
        new = [*b.body[:-1], replace(b.body[-1], var=match.let.var)]
        body = (x for let in fn.body for x in (new if let.var == match.let.var else [let]))
        core = core.including([replace(fn, body=tuple(body))])
    return core.including(prune(core[match.function.name]) for match in chosen)


def _fits(new: Var, old: Var) -> bool:
    a, b = new.type, old.type
    assert isinstance(a, TensorType)
    return isinstance(b, TensorType) and (a.shape.open, a.lengths) == (b.shape.open, b.lengths)


class _Reader:
    """Reads a function's expressions, through the broadcasts in them."""

    def __init__(self, fn: Function) -> None:
        self._lets = {let.var: let for let in fn.body}

    def forms(self, let: Let) -> Iterator[tuple[Form, Var, int]]:
        args = let.args
        match let.op:
            case ops.Log():
                yield from self._logarithms(args[0])
            case ops.Sub():
                yield from self._differences(*args)
            case ops.Add():
                for a, b in (args, args[::-1]):
                    if self._is(b, -1) and (x := self._operand(a, ops.Exp)):
                        yield EXPM1, x, -1
            case ops.Div():
                x, total = self._operand(args[0], ops.Exp), self._reduced(args[1], ops.Sum)
                if x and total and self._same(args[0], total[0]):
                    yield SOFTMAX, x, total[1]

    def between(self, var: Var, x: Var) -> frozenset[int]:
        let = self._lets.get(var)
        if let is None or self._same(var, x):
            return frozenset()
        return frozenset({var.id}).union(*(self.between(arg, x) for arg in let.args))

    def _logarithms(self, inner: Var) -> Iterator[tuple[Form, Var, int]]:
        if added := self._made(inner, ops.Add):
            for a, b in (added[1], added[1][::-1]):
                if self._is(b, 1):
                    x = self._operand(a, ops.Exp)
                    yield from [(SOFTPLUS, x, -1)] if x else []
                    yield LOG1P, a, -1
        if (less := self._made(inner, ops.Sub)) and self._is(less[1][0], 1):
            yield LOG1M, less[1][1], -1
        if (total := self._reduced(inner, ops.Sum)) and (x := self._operand(total[0], ops.Exp)):
            yield LOGSUMEXP, x, total[1]
        if (shares := self._made(inner, ops.Softmax)) and shares[0].mask is None:
            yield LOG_SOFTMAX, shares[1][0], shares[0].axis
        if x := self._operand(inner, ops.Sigmoid):
            yield LOG_SIGMOID, x, -1

    def _differences(self, a: Var, b: Var) -> Iterator[tuple[Form, Var, int]]:
        if self._is(b, 1) and (x := self._operand(a, ops.Exp)):
            yield EXPM1, x, -1
        if self._is(a, 1) and (x := self._operand(b, ops.Exp)):
            yield MINUS_EXPM1, x, -1
        squares, squared = self._reduced(a, ops.Mean), self._squared(b)
        mean = squared and self._reduced(squared, ops.Mean)
        x = squares and self._squared(squares[0])
        if x and squares and mean and mean[1] == squares[1] and self._same(x, mean[0]):
            yield VARIANCE, x, mean[1]

    def _made(self, var: Var, kind: type[Op]) -> tuple[Op, tuple[Var, ...]] | None:
        let = self._lets.get(var)
        if let and isinstance(let.op, _SPREADING):
            return self._made(let.args[0], kind)
        return (let.op, let.args) if let and type(let.op) is kind else None

    def _operand(self, var: Var, kind: type[ops.Primitive]) -> Var | None:
        made = self._made(var, kind)
        return made[1][0] if made else None

    def _reduced(self, var: Var, kind: type[ops.Sum]) -> tuple[Var, int] | None:
        """Along one axis."""
        if not (made := self._made(var, kind)):
            return None
        op, (x,) = made
        is_vector = isinstance(x.type, TensorType) and len(x.type.axes) == 1
        return (x, op.axis) if op.axis is not None else (x, -1) if is_vector else None

    def _squared(self, var: Var) -> Var | None:
        if (power := self._made(var, ops.Pow)) and power[0].exponent == 2:
            return power[1][0]
        product = self._made(var, ops.Mul)
        return product[1][0] if product and self._same(*product[1]) else None

    def _is(self, var: Var, number: int) -> bool:
        if negated := self._operand(var, ops.Neg):
            return self._is(negated, -number)
        literal = self._operand(var, ops.Real)
        return literal in self._lets and self._lets[literal].op == Constant(number)

    def _same(self, a: Var, b: Var) -> bool:
        """Whether the two are one expression, perhaps written twice."""
        first, second = self._lets.get(a), self._lets.get(b)
        if a == b or not (first and second) or len(first.args) != len(second.args):
            return a == b
        return first.op == second.op and all(map(self._same, first.args, second.args))
