"""A program's reading in one mode. Neither keeps an `update`, and inference keeps no dropout.

%3 = dropout_mask %1, %2
%4 = mul %0, %3            becomes            %5 = exp %0
%5 = exp %4
"""

from dataclasses import replace

from presk.core.ir import Core, Function, Let, Var
from presk.core.ops import ByMode, DropoutMask, Update
from presk.core.prune import prune


def in_one_mode(core: Core, *, training: bool) -> Core:
    return Core({name: _in_mode(fn, training) for name, fn in core.functions.items()})


def _in_mode(fn: Function, training: bool) -> Function:
    masks = {let.var for let in fn.body if isinstance(let.op, DropoutMask) and not training}
    has_modes = any(isinstance(let.op, ByMode | Update) for let in fn.body)
    if not masks and not has_modes:
        return fn
    stands_for: dict[Var, Var] = {}
    body: list[Let] = []
    for let in fn.body:
        args = tuple(stands_for.get(arg, arg) for arg in let.args)
        if isinstance(let.op, ByMode):
            stands_for[let.var] = args[0 if training else 1]
        elif not masks.isdisjoint(args):
            (stands_for[let.var],) = (arg for arg in args if arg not in masks)
        elif let.var not in masks:
            body.append(replace(let, args=args))
    result = replace(fn, body=tuple(body), result=stands_for.get(fn.result, fn.result))
    # The reference computes every binding, and what only the other mode needs may have no value.
    return prune(result) if has_modes else result
