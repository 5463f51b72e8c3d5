"""Reverse-mode differentiation: every `grad` becomes a closure over generated functions.

%2 = closure f.lambda0(%1)
%3 = grad %2                  becomes       %3 = closure f.lambda0.grad(%1)
%4 = apply %3, %0                           %4 = apply %3, %0

Transformations nest, so they are expanded in rounds, the innermost first: each then meets only
ordinary functions.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Literal

from presk.core import ops
from presk.core.builder import Builder
from presk.core.ir import Call, Closure, Core, Fold, Function, FunctionRole, Grad, Let, Var
from presk.core.passes.activity import analyse
from presk.core.passes.batching import with_batches
from presk.core.passes.residuals import recomputing, storing, whole
from presk.core.passes.sweep import Derivative, Sweep, fold_bodies, sweep
from presk.core.passes.tangents import promise_of, with_tangents
from presk.core.prune import prune
from presk.core.value import Value
from presk.core.varying import check_size, cotangent_type, refusal
from presk.types import Binding

Remat = Literal["store", "recompute"]
Requests = Mapping[str, Collection[int]]


def differentiate(core: Core, remat: Remat = "store") -> Core:
    """The program without `grad`, `jvp` and `map`."""
    return _derive(_outermost_left(core, ()), remat, {})[0]


def with_value_vjp(
    core: Core, name: str, wrt: Sequence[int], remat: Remat, only: Sequence[str] | None = None
) -> tuple[Core, Function]:
    """The differentiated program, with `name.value_vjp(*params, ct) -> (value, cotangents)`.

    With `only`, the first cotangent is the flat tree of the leaves with those paths.
    """
    core, derivatives, sweeps = _derive(_outermost_left(core, [name]), remat, {name: wrt})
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


def _outermost_left(core: Core, differentiated: Collection[str]) -> Core:
    """The program in which only those `grad`s are left that nothing transforms again.

    The others always store their residuals: how a second derivative adds its terms would otherwise
    depend on the policy, which must not decide bits.
    """
    while True:
        core = with_batches(with_tangents(core))
        transformed = [*differentiated, *_transformed(core)]
        inner = {fn.name for fn in core.reachable(transformed)}
        pending = core.reaching(lambda op: isinstance(op, Grad) or _is_map(op))
        ready = [
            callee
            for fn in core.functions.values()
            for callee, is_nested in _gradients(fn)
            if (is_nested or fn.name in inner) and callee not in pending
        ]
        if ready:
            core = _derive(core, "store", {}, ready)[0]
        elif pending.isdisjoint(transformed) and not any(
            _waits(fn) for fn in core.functions.values()
        ):
            return core


def _is_map(op: object) -> bool:
    return isinstance(op, Fold) and op.is_map


def _waits(fn: Function) -> bool:
    return promise_of(fn) is not None or any(_is_map(let.op) for let in fn.body)


def _transformed(core: Core) -> Iterator[str]:
    """The lambdas of all transformations."""
    for fn in core.functions.values():
        yield from (callee for callee, _ in _gradients(fn))
        yield from (let.op.callee for let in fn.body if isinstance(let.op, Fold) and let.op.is_map)
        yield from filter(None, [promise_of(fn)])


def _gradients(fn: Function) -> Iterator[tuple[str, bool]]:
    """The lambda of each `grad`, and whether that is itself the operand of one."""
    lets = {let.var: let for let in fn.body if isinstance(let.op, Closure | Grad)}
    nested = {let.args[0] for let in lets.values() if isinstance(let.op, Grad)}
    for let in lets.values():
        if let.op != Grad():
            continue
        if let.args[0] not in lets:
            raise refusal("`grad` needs a lambda that is written in the same function", let)
        if isinstance(operand := lets[let.args[0]].op, Closure):
            yield operand.callee, let.var in nested


def _derive(
    core: Core, remat: Remat, requests: Requests, lambdas: Sequence[str] | None = None
) -> tuple[Core, dict[str, Derivative], dict[str, Sweep]]:
    """Expands the `grad`s of these lambdas, or all."""
    if lambdas is None:
        lambdas = [callee for fn in core.functions.values() for callee, _ in _gradients(fn)]
    wanted = {name: [len(core[name].params) - 1] for name in lambdas} | dict(requests)

    derivatives: dict[str, Derivative] = {}
    sweeps: dict[str, Sweep] = {}
    made: list[Function] = []
    for name, activity in analyse(core, wanted).items():
        sweeps[name] = swept = sweep(activity, derivatives, _stem(core, name))
        check_size(swept.backward)
        policy = storing if remat == "store" else recomputing
        derivatives[name] = derivative = policy(swept, activity.wanted)
        made += [fn for op in swept.folded for fn in fold_bodies(op, derivatives[op.callee])]
        made += filter(None, (derivative.forward, derivative.backward))
    gradients = {name: _gradient(derivatives[name]) for name in lambdas}
    core = core.including([*made, *gradients.values()])
    rewritten = [_without_grad(fn, gradients) for fn in core.functions.values()]
    return core.including(rewritten), derivatives, sweeps


def _stem(core: Core, name: str) -> str:
    """What a function's derivatives are named after. An earlier round may have made some."""
    stems = (f"{name}.again{n}" if n > 1 else name for n in count(1))
    roles = FunctionRole.BACKWARD, FunctionRole.VJP
    return next(x for x in stems if not any(role.of(x) in core.functions for role in roles))


def _without_grad(fn: Function, gradients: Mapping[str, Function]) -> Function:
    if not any(let.op == Grad() for let in fn.body):
        return fn
    closures: dict[Var, tuple[str, tuple[Var, ...]]] = {}
    body: list[Let] = []
    for let in fn.body:
        if isinstance(let.op, Closure):
            closures[let.var] = let.op.callee, let.args
        elif let.op == Grad() and let.args[0] in closures:
            callee, captured = closures[let.args[0]]
            if callee in gradients:
                let = replace(let, op=Closure(gradients[callee].name), args=captured)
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
    role = FunctionRole.GRAD
    return prune(b.derived(fn, role, parts[len(params) - 1], role.of(derivative.stem)))
