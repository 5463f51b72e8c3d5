"""Which functions are differentiated, with respect to which parameters, and through what."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from presk.core import ops
from presk.core.ir import Apply, Call, Closure, Core, Fold, Function, Grad, Let, Var
from presk.diag import Code, Label, PreskError
from presk.passes.cotangent import NOTHING, cotangent_type
from presk.types import Binding, FunctionType, Type, leaves


@dataclass(frozen=True)
class Activity:
    """`function` has each application of its own lambdas turned into a call.

    `wanted` lists the parameters whose cotangents some caller reads, and `active` the variables on
    a path from one of them to the result.
    """

    function: Function
    wanted: tuple[int, ...]
    active: frozenset[Var]


def analyse(core: Core, requests: Mapping[str, Collection[int]]) -> dict[str, Activity]:
    """The activity of the requested functions and of all that they need, callees first."""
    wanted = {name: set(positions) for name, positions in requests.items()}
    found: dict[str, Activity] = {}
    for fn in reversed(core.reachable(requests)):
        if fn.name in wanted:
            found[fn.name] = activity = _activity(core, fn, tuple(sorted(wanted[fn.name])))
            for callee, positions in _needs(activity):
                wanted.setdefault(callee, set()).update(positions)
    return dict(reversed(found.items()))


def refusal(message: str, let: Let, code: Code = Code.E6001) -> PreskError:
    return PreskError(code, message, labels=[Label(let.span, "here")] if let.span else [])


def _carries_reals(ty: Type) -> bool:
    """A function counts, since it may capture reals."""
    if cotangent_type(ty) != NOTHING:
        return True
    return any(isinstance(leaf.type, FunctionType) for leaf in leaves(ty))


def _activity(core: Core, fn: Function, wanted: tuple[int, ...]) -> Activity:
    fn = replace(fn, body=tuple(_with_calls(core, fn)))
    varying = {fn.params[position] for position in wanted}
    for let in fn.body:
        flat = isinstance(let.op, ops.Flat)
        if not flat and not varying.isdisjoint(let.args) and _carries_reals(let.var.type):
            varying.add(let.var)
    active = {fn.result} & varying
    for let in reversed(fn.body):
        if let.var in active:
            active.update(arg for arg in let.args if arg in varying)
            if isinstance(let.op, ops.Adjoint):
                message = f"`{let.op.name}` belongs to a derivative and has none of its own"
                raise refusal(message, let, Code.E6002)
    return Activity(fn, wanted, frozenset(active))


def _with_calls(core: Core, fn: Function) -> Iterator[Let]:
    closures: dict[Var, tuple[Function, tuple[Var, ...]]] = {}
    for let in fn.body:
        match let.op:
            case Closure(callee):
                closures[let.var] = core[callee], let.args
            case Grad():
                raise refusal(f"`grad` stands inside `{fn.name}`, which is differentiated", let)
            case Apply() if let.args[0] not in closures:
                message = f"`{fn.name}` is differentiated, and applies a lambda of another body"
                raise refusal(message, let)
            case Apply():
                target, captured = closures[let.args[0]]
                call = Call(target.name, Binding.identity(target.dims))
                let = replace(let, op=call, args=captured + let.args[1:])
        yield let


def _needs(activity: Activity) -> Iterator[tuple[str, set[int]]]:
    for let in activity.function.body:
        if let.var in activity.active and isinstance(let.op, Call | Fold):
            positions = {k for k, arg in enumerate(let.args) if arg in activity.active}
            # From the second layer on, the accumulator varies with whatever the first one read.
            yield let.op.callee, positions | {1} if isinstance(let.op, Fold) else positions
