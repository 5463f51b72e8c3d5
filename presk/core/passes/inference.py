"""The inference reading of a program, in which dropout is the identity.

%3 = dropout_mask %1, %2
%4 = mul %0, %3            becomes            %5 = exp %0
%5 = exp %4
"""

from dataclasses import replace

from presk.core.ir import Core, Function, Let, Var
from presk.core.ops import DropoutMask


def without_dropout(core: Core) -> Core:
    return Core({name: _without_masks(fn) for name, fn in core.functions.items()})


def _without_masks(fn: Function) -> Function:
    masks = {let.var for let in fn.body if isinstance(let.op, DropoutMask)}
    if not masks:
        return fn
    stands_for: dict[Var, Var] = {}
    body: list[Let] = []
    for let in fn.body:
        args = tuple(stands_for.get(arg, arg) for arg in let.args)
        if not masks.isdisjoint(args):
            (stands_for[let.var],) = (arg for arg in args if arg not in masks)
        elif let.var not in masks:
            body.append(replace(let, args=args))
    return replace(fn, body=tuple(body), result=stands_for.get(fn.result, fn.result))
