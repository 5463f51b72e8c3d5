"""A copy of a generation function whose token shows whether its logits were usable.

Logits are unusable if one is NaN or +∞, or if all are −∞. Of V such logits, `sample` and `argmax`
of the copy give V, which is no token:

    sample(k, z)    →    if usable(z) then sample(k, z) else V

What computes reals from a chosen index gives NaN for a V, so a later choice is unusable in turn.
Every other value keeps its bits. Functions and sites keep their names, so that a realization means
the same for the copy.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count

from presk.core import ops
from presk.core.algebra import Algebra, Scalar, Tensor
from presk.core.entry import Entry
from presk.core.ir import Apply, Closure, Core, Fold, Function, Let, Var, functions_of
from presk.core.ops.base import Copying, Cotangents, Jump, Regularity, Role, Use, tensor
from presk.core.value import Value
from presk.types import Element, TensorType, Type, leaves


def _marked(m: Algebra, choice: Tensor, scores: Tensor) -> Tensor:
    wide, classes = m.widest, scores.shape[-1]
    # −∞ masks a class. Either other kind of non-number leaves a maximum that is not finite.
    ordered = wide.select(wide.apply(Scalar.EQ, scores, scores), scores, math.inf)
    top = wide.maximum(ordered, len(scores.shape) - 1)
    is_usable = wide.apply(Scalar.EQ, top - top, 0)
    exact = m.binary64
    number = exact.select(is_usable, exact.cast(choice), exact.count((classes,)))
    return exact.index(number, classes + 1)


class _GuardedArgmax(ops.Argmax):
    def value(self, m: Algebra, at: Use, scores: Tensor) -> Tensor:
        return _marked(m, super().value(m, at, scores), scores)


class _GuardedSample(ops.Sample):
    def value(self, m: Algebra, at: Use, key: Tensor, scores: Tensor) -> Tensor:
        return _marked(m, super().value(m, at, key, scores), scores)


_GUARDED: dict[type, ops.Choice] = {ops.Argmax: _GuardedArgmax(), ops.Sample: _GuardedSample()}


@dataclass(frozen=True)
class _InRange(Jump):
    """An index that is safe to look up with."""

    name = "in_range"

    @property
    def role(self) -> Role:
        return Role.CARRIED

    def regularity(self, position: int) -> Regularity:
        return Regularity.DISCRETE

    def infer(self, index: Type) -> Type:
        return index

    def value(self, m: Algebra, at: Use, index: Tensor) -> Tensor:
        bound = tensor(at.result).bound
        assert bound is not None
        return m.binary64.index(m.binary64.cast(index), bound)


@dataclass(frozen=True)
class _NanIfMarked(Copying):
    """Of reals, and of the index that they were made from, whose axes are their first."""

    name = "nan_if_marked"

    @property
    def role(self) -> Role:
        return Role.CARRIED

    def regularity(self, position: int) -> Regularity:
        return Regularity.DISCRETE if position else Regularity.SMOOTH

    def infer(self, x: Type, index: Type) -> Type:
        return x

    def value(self, m: Algebra, at: Use, x: Tensor, index: Tensor) -> Tensor:
        bound = tensor(at.operands[1]).bound
        assert bound is not None
        is_class = m.binary64.cast(index) < m.binary64.count((bound,))
        return m.widest.select(m.broadcast(is_class, x.shape, range(len(index.shape))), x, math.nan)

    def vjp(self, dy: Value, y: Value, x: Value, index: Value) -> Cotangents:
        return dy, None


def guarded_copy(core: Core, entry: Entry) -> Core:
    functions = core.reachable([entry.function])
    chosen = _chosen(core, functions)
    return core.including(_guarded(fn, chosen[fn.name]) for fn in functions)


def _chosen(core: Core, functions: Sequence[Function]) -> dict[str, set[Var]]:
    """The variables of each function that may hold the result of a choice. More do no harm."""
    chosen: dict[str, set[Var]] = {fn.name: set() for fn in functions}
    lets = [(chosen[fn.name], let) for fn in functions for let in fn.body]
    lambdas = [let.op.callee for _, let in lets if isinstance(let.op, Closure)]
    before = -1
    while before < (size := sum(map(len, chosen.values()))):
        before = size
        for own, let in lets:
            callees = lambdas if isinstance(let.op, Apply) else functions_of(let.op)
            is_passed = not own.isdisjoint(let.args)
            is_returned = any(core[name].result in chosen[name] for name in callees)
            if is_passed or (is_returned and isinstance(let.op, Fold)):
                for name in callees:
                    chosen[name].update(x for x in core[name].params if _has_indices(x.type))
            is_source = is_passed or is_returned or isinstance(let.op, ops.Choice)
            if is_source and _has_indices(let.var.type):
                own.add(let.var)
    return chosen


def _is_index(ty: Type) -> bool:
    return isinstance(ty, TensorType) and ty.element is Element.INDEX


def _has_indices(ty: Type) -> bool:
    return any(_is_index(leaf.type) for leaf in leaves(ty))


def _guarded(fn: Function, chosen: set[Var]) -> Function:
    numbers = count(1 + max(x.id for x in (*fn.params, *(let.var for let in fn.body))))
    renamed: dict[Var, Var] = {}
    body: list[Let] = []
    for let in fn.body:
        args = tuple(renamed.get(x, x) for x in let.args)
        makes_reals = isinstance(let.op, ops.Primitive) and not _has_indices(let.var.type)
        indices = [x for x in args if makes_reals and x in chosen and _is_index(x.type)]
        safe = {index: Var(next(numbers), index.type) for index in indices}
        body += [Let(var, _InRange(), (index,), let.span) for index, var in safe.items()]
        op = _GUARDED.get(type(let.op), let.op)
        body.append(replace(let, op=op, args=tuple(safe.get(x, x) for x in args)))
        for index in safe:
            operands = renamed.get(let.var, let.var), index
            renamed[let.var] = Var(next(numbers), let.var.type)
            body.append(Let(renamed[let.var], _NanIfMarked(), operands, let.span))
    return replace(fn, body=tuple(body), result=renamed.get(fn.result, fn.result))
