"""A copy of a generation function that stops before its last choice, and gives the logits.

    sample(k, z)    →    z

The loop can then change the logits, or choose for several texts. Functions and sites keep their
names, so that a realization means the same for the copy.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from presk.core import ops
from presk.core.algebra import Algebra, Tensor
from presk.core.entry import Entry
from presk.core.ir import Call, Core, Function, Let, Var, callees, functions_of
from presk.core.ops.base import Jump, Use
from presk.types import Type


class _Scores(Jump):
    """Its last operand, as a choice reads it."""

    name = "scores"

    def infer(self, *operands: Type) -> Type:
        return operands[-1]

    def value(self, m: Algebra, at: Use, *operands: Tensor) -> Tensor:
        return operands[-1]


@dataclass(frozen=True)
class Scoring:
    core: Core
    entry: Entry
    # Whether the choice was a `sample`, and not an `argmax`.
    draws: bool


def scoring_copy(core: Core, entry: Entry, *, takes_key: bool) -> Scoring | None:
    """If the function's result is an `argmax`, or a `sample` with the function's own key."""
    functions = core.reachable([entry.function])
    callers = Counter(name for fn in functions for name in callees(fn))
    fn = core[entry.function]
    keys, path = set(fn.params[1:2] if takes_key else ()), []
    while let := _last(fn):
        path.append((fn, let))
        if not isinstance(let.op, Call) or let.op.backward or callers[let.op.callee] > 1:
            break
        fn = core[let.op.callee]
        keys = {own for own, arg in zip(fn.params, let.args, strict=True) if arg in keys}
    draws = let is not None and isinstance(let.op, ops.Sample) and let.args[0] in keys
    if let is None or not (draws or isinstance(let.op, ops.Argmax)):
        return None
    ty, copies = let.args[-1].type, []
    for fn, old in reversed(path):
        ty = old.op.binding.type(ty) if isinstance(old.op, Call) else ty
        op = old.op if isinstance(old.op, Call) else _Scores()
        new = replace(old, op=op, var=Var(old.var.id, ty, old.var.name))
        body = tuple(new if x is old else x for x in fn.body)
        copies.append(replace(fn, body=body, result=new.var))
    # Any other caller of a changed function would expect its tokens.
    changed = {fn.name for fn in copies}
    stale = core.reaching(lambda op: not changed.isdisjoint(functions_of(op))) - changed
    others = Core({name: fn for name, fn in core.functions.items() if name not in stale})
    return Scoring(others.including(copies), replace(entry, result=entry.binding.type(ty)), draws)


def _last(fn: Function) -> Let | None:
    """The binding of the result, if nothing else reads that."""
    if any(fn.result in let.args for let in fn.body):
        return None
    return next((let for let in fn.body if let.var == fn.result), None)
