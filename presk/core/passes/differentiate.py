"""Reverse-mode differentiation: every `grad` becomes a closure over generated functions.

%2 = closure f.lambda0(%1)
%3 = grad %2                  becomes       %3 = closure f.lambda0.grad(%1)
%4 = apply %3, %0                           %4 = apply %3, %0
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from presk.core import ops
from presk.core.builder import Builder
from presk.core.ir import Call, Closure, Core, Function, FunctionRole, Grad, Let, Var
from presk.core.passes.activity import analyse
from presk.core.passes.residuals import recomputing, storing, whole
from presk.core.passes.sweep import Derivative, Sweep, fold_bodies, sweep
from presk.core.prune import prune
from presk.core.value import Value
from presk.core.varying import cotangent_type, refusal
from presk.types import Binding

Remat = Literal["store", "recompute"]


def differentiate(core: Core, remat: Remat = "store") -> Core:
    """The program without `grad`."""
    return _derive(core, remat, {})[0]


def with_value_vjp(
    core: Core, name: str, wrt: Sequence[int], remat: Remat, only: Sequence[str] | None = None
) -> tuple[Core, Function]:
    """The differentiated program, with `name.value_vjp(*params, ct) -> (value, cotangents)`.

    With `only`, the first cotangent is the flat tree of the leaves with those paths.
    """
    core, derivatives, sweeps = _derive(core, remat, {name: wrt})
    derivative, swept, fn = derivatives[name], sweeps[name], core[name]
    if remat == "store":
        b = Builder()
        params = [b.param(param.type, param.name) for param in fn.params]
        seed = b.param(cotangent_type(fn.result.type), "ct")
        value, parts = _both_ways(b, derivative, params, seed)
    else:
        # One copy of the body serves the value and the sweep.
        b = Builder(swept.next_id)
        copy = whole(swept, FunctionRole.VALUE_VJP)
        b.params, b.body = list(copy.params), list(copy.body)
        value = b.value(fn.result)
        parts = dict(zip(derivative.wanted, b.unpack(b.value(copy.result)), strict=True))
    cotangents = [parts[position] for position in wrt]
    if only is not None:
        cotangents[0] = cotangents[0].then(ops.SelectLeaves(tuple(only)))
    result = b.tuple(value, b.tuple(*cotangents))
    made = prune(b.derived(fn, FunctionRole.VALUE_VJP, result))
    return core.including([made]), made


def _derive(
    core: Core, remat: Remat, requests: Mapping[str, Collection[int]]
) -> tuple[Core, dict[str, Derivative], dict[str, Sweep]]:
    lambdas: list[str] = []
    rewritten = [_without_grad(fn, lambdas) for fn in core.functions.values()]
    wanted = {name: [len(core[name].params) - 1] for name in lambdas} | dict(requests)

    derivatives: dict[str, Derivative] = {}
    sweeps: dict[str, Sweep] = {}
    made: list[Function] = []
    for name, activity in analyse(core, wanted).items():
        sweeps[name] = swept = sweep(activity, derivatives)
        policy = storing if remat == "store" else recomputing
        derivatives[name] = derivative = policy(swept, activity.wanted)
        made += [fn for op in swept.folded for fn in fold_bodies(op, derivatives[op.callee])]
        made += filter(None, (derivative.forward, derivative.backward))
    made += [_gradient(derivatives[name]) for name in lambdas]
    return core.including([*rewritten, *made]), derivatives, sweeps


def _without_grad(fn: Function, lambdas: list[str]) -> Function:
    if not any(isinstance(let.op, Grad) for let in fn.body):
        return fn
    closures: dict[Var, tuple[str, tuple[Var, ...]]] = {}
    body: list[Let] = []
    for let in fn.body:
        if isinstance(let.op, Closure):
            closures[let.var] = let.op.callee, let.args
        elif isinstance(let.op, Grad):
            if let.args[0] not in closures:
                raise refusal("`grad` needs a lambda that is written in the same body", let)
            callee, captured = closures[let.args[0]]
            lambdas.append(callee)
            let = replace(let, op=Closure(FunctionRole.GRAD.of(callee)), args=captured)
        body.append(let)
    read = {fn.result, *(arg for let in body for arg in let.args)}
    kept = [let for let in body if let.var in read or let.var not in closures]
    return replace(fn, body=tuple(kept))


def _both_ways(
    b: Builder, derivative: Derivative, params: list[Value], seed: Value
) -> tuple[Value, dict[int, Value]]:
    call = Call(derivative.primal.name, Binding.identity(derivative.primal.dims))
    value, kept = derivative.call_forward(b, params, call.binding)
    return value, derivative.call_backward(b, params, kept, seed, call)


def _gradient(derivative: Derivative) -> Function:
    fn = derivative.primal
    b = Builder()
    b.span = fn.span
    params = [b.param(param.type, param.name) for param in fn.params]
    _, parts = _both_ways(b, derivative, params, b.real(1))
    return prune(b.derived(fn, FunctionRole.GRAD, parts[len(params) - 1]))
