"""A lambda that captures another takes that one's captures instead, and makes it again.

%2 = closure f.lambda0(%0)                        %3 = closure f.lambda1(%0)
%3 = closure f.lambda1(%2)        becomes

Transformations then find every lambda in the body that applies it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from presk.core.builder import Builder
from presk.core.ir import Closure, Core, Function, FunctionRole, Grad, Let, Var, functions_of


def with_own_lambdas(core: Core) -> Core:
    functions = dict(core.functions)
    # A lambda comes before the body that it is written in, which has to go first.
    for fn in reversed(core.reachable(core.functions)):
        functions[fn.name] = _handed_down(functions[fn.name], functions)
    return Core(functions)


def _handed_down(fn: Function, functions: dict[str, Function]) -> Function:
    recipes: dict[Var, Let] = {}
    handed: set[Var] = set()
    body = []
    for let in fn.body:
        callees = [functions[name] for name in functions_of(let.op)]
        is_lifted = all(x.role in (FunctionRole.LAMBDA, FunctionRole.JVP) for x in callees)
        if callees and is_lifted and any(arg in recipes for arg in let.args):
            for callee in callees:
                # The condition of a fold has no parameter for the layer.
                skipped = callee.name == getattr(let.op, "until", None)
                functions[callee.name] = _remade(callee, let.args[skipped:], recipes)
            handed.update(let.args)
            let = replace(let, args=tuple(x for arg in let.args for x in _captured(arg, recipes)))
        if isinstance(let.op, Closure) or (isinstance(let.op, Grad) and let.args[0] in recipes):
            recipes[let.var] = let
        body.append(let)
    read, kept = {fn.result}, []
    for let in reversed(body):
        if let.var in read or let.var not in handed or let.var not in recipes:
            read.update(let.args)
            kept.append(let)
        else:
            handed.update(let.args)
    return replace(fn, body=tuple(reversed(kept)))


def _captured(var: Var, recipes: Mapping[Var, Let]) -> list[Var]:
    if var not in recipes:
        return [var]
    return list(dict.fromkeys(x for arg in recipes[var].args for x in _captured(arg, recipes)))


def _remade(callee: Function, args: Sequence[Var], recipes: Mapping[Var, Let]) -> Function:
    b = Builder.after(callee)

    def make(var: Var, into: Var, received: Mapping[Var, Var]) -> Var:
        inner = (
            received.get(arg) or make(arg, b.fresh(arg.type), received) for arg in recipes[var].args
        )
        b.body.append(replace(recipes[var], var=into, args=tuple(inner)))
        return into

    for param, arg in zip(callee.params, args, strict=False):
        if arg in recipes:
            make(arg, param, {x: b.param(x.type, x.name).var for x in _captured(arg, recipes)})
        else:
            b.params.append(param)
    params = (*b.params, *callee.params[len(args) :])
    return replace(callee, params=params, body=(*b.body, *callee.body))
