"""A function that returns `(loss, aux…)`, rewritten so that no derivative passes through `aux`.

%2 = sqrt %1                  becomes       %4 = stop_grad %1
%3 = tuple %1, %2                           %2 = sqrt %4 …

A cotangent of zero would not do: it turns an infinite slope into a NaN, and it costs a sweep.
Functions keep their names and bindings their numbers.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TypeAlias

from presk.core import ops
from presk.core.builder import Builder
from presk.core.ir import Call, Closure, Core, Function, Let, MakeTuple, Project, Var, functions_of
from presk.core.value import Value
from presk.core.varying import NOTHING, cotangent_type
from presk.types import REAL, Binding, TupleType, Type

# Whether the loss reads a value. A tuple may have an answer for each component.
Need: TypeAlias = "bool | tuple[Need, ...]"


def has_aux(result: Type) -> bool:
    return isinstance(result, TupleType) and len(result.items) > 1 and result.items[0] == REAL


def with_still_aux(core: Core, name: str) -> Core:
    """A function that several call has a derivative wherever the loss reads it through any."""
    result = core[name].result.type
    if not isinstance(result, TupleType):
        return core
    needed = {name: _only(0, True, result)}
    callers_first = reversed(core.reachable([name]))
    return core.including([_stilled(fn, _needs(fn, needed)) for fn in callers_first])


def loss_cotangent(b: Builder, result: Type, seed: Value | None = None) -> Value:
    """That of a result which is a loss, or a tuple that starts with such a result.

    The loss has the cotangent `seed`, or else 1.
    """

    def zero(ty: Type) -> Value:
        return b.tuple(*map(zero, ty.items)) if isinstance(ty, TupleType) else b.zeros(ty)

    ty = cotangent_type(result)
    if not isinstance(ty, TupleType):
        return seed or b.real(1)
    return b.tuple(loss_cotangent(b, ty.items[0], seed), *map(zero, ty.items[1:]))


def seeded(value_vjp: Function) -> Function:
    """The function that passes the `loss_cotangent` as the last argument."""
    b, (*params, seed) = Builder(), value_vjp.params
    args = [b.param(param.type, param.name) for param in params]
    call = Call(value_vjp.name, Binding.identity(value_vjp.dims))
    result = b.bind(call, value_vjp.result.type, *args, loss_cotangent(b, seed.type))
    return b.finish(f"{value_vjp.name}.seeded", result, value_vjp.dims)


def _only(index: int, need: Need, ty: Type) -> Need:
    assert isinstance(ty, TupleType)
    return need and tuple(k == index and need for k in range(len(ty.items)))


def _part(need: Need, index: int) -> Need:
    return need[index] if isinstance(need, tuple) else need


def _either(a: Need, b: Need) -> Need:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return tuple(map(_either, a, b))
    return True if True in (a, b) else a or b


def _of_operands(let: Let, need: Need) -> list[Need]:
    if isinstance(let.op, MakeTuple):
        return [_part(need, k) for k in range(len(let.args))]
    if isinstance(let.op, Project):
        return [_only(let.op.index, need, let.args[0].type)]
    return [bool(need)] * len(let.args)


def _of_callee(let: Let, need: Need) -> Need:
    if isinstance(let.op, Call) and not let.op.backward:
        return need
    # `aux` itself may take a lambda's gradient, which must then be whole.
    return bool(need) or isinstance(let.op, Closure)


def _needs(fn: Function, results: dict[str, Need]) -> dict[Var, Need]:
    """Of each variable. What this function needs of its callees is added to `results`."""
    needs = {fn.result: results.get(fn.name, False)}
    for let in reversed(fn.body):
        need = needs.setdefault(let.var, False)
        for arg, own in zip(let.args, _of_operands(let, need), strict=True):
            needs[arg] = _either(needs.get(arg, False), own)
        for callee in functions_of(let.op):
            results[callee] = _either(results.get(callee, False), _of_callee(let, need))
    return needs


def _stilled(fn: Function, needs: dict[Var, Need]) -> Function:
    """What only `aux` reads is cut off where it starts."""
    if not needs[fn.result]:
        return fn
    b = Builder(1 + max(var.id for var in (*fn.params, *needs)))
    moving = {*fn.params, *(var for var, need in needs.items() if need)}
    for let in fn.body:
        b.span, args = let.span, []
        for arg, need in zip(let.args, _of_operands(let, needs[let.var]), strict=True):
            is_cut = not need and arg in moving and cotangent_type(arg.type) != NOTHING
            args.append(b.value(arg).then(ops.StopGrad()).var if is_cut else arg)
        b.body.append(replace(let, args=tuple(args)))
    return replace(fn, body=tuple(b.body))
