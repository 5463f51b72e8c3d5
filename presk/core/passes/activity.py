"""Which functions are differentiated, with respect to which parameters, and through what."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from presk.core import ops
from presk.core.ir import Call, Core, Fold, Function, Var, callees
from presk.core.varying import active_variables, with_calls
from presk.core.work import Work, work_of


@dataclass(frozen=True)
class Activity:
    """`function` has each application of its own lambdas turned into a call.

    `wanted` lists the parameters whose cotangents some caller reads, and `active` the variables on
    a path from one of them to the result. The `guarded` ones may lie in a branch of a `where`, so
    their cotangent may be 0 where they hold a NaN.
    """

    function: Function
    wanted: tuple[int, ...]
    active: frozenset[Var]
    guarded: frozenset[Var]


def analyse(core: Core, requests: Mapping[str, Collection[int]]) -> dict[str, Activity]:
    """The activity of the requested functions and of all that they need, callees first."""
    wanted = {name: set(positions) for name, positions in requests.items()}
    callees_first = core.reachable(requests)
    choosing: set[str] = set()
    for fn in callees_first:
        chooses = any(isinstance(let.op, ops.Where) for let in fn.body)
        if chooses or not choosing.isdisjoint(callees(fn)):
            choosing.add(fn.name)
    in_branch: set[str] = set()
    activities: dict[str, Activity] = {}
    for fn in reversed(callees_first):
        if fn.name in wanted:
            fn, positions = with_calls(core, fn), tuple(sorted(wanted[fn.name]))
            guarded = _guarded(fn, choosing, in_branch)
            activities[fn.name] = Activity(fn, positions, active_variables(fn, positions), guarded)
            for callee, needed in _needs(activities[fn.name]):
                wanted.setdefault(callee, set()).update(needed)
    return dict(reversed(activities.items()))


def _guarded(fn: Function, choosing: set[str], in_branch: set[str]) -> frozenset[Var]:
    """`choosing` functions hold a `where`. Callees whose result a branch reads join `in_branch`.

    A contraction ends a branch, since it has spread a NaN over its operands' cotangents anyway.
    """
    guarded = {fn.result} if fn.name in in_branch else set()
    for let in reversed(fn.body):
        callee = let.op.callee if isinstance(let.op, Call | Fold) else None
        # A fold's callee reads its own result.
        repeats = isinstance(let.op, Fold) and callee in choosing
        if repeats or (let.var in guarded and work_of(let.op) is not Work.CONTRACTION):
            guarded.update(let.args)
            in_branch.update([callee] if callee else [])
        elif isinstance(let.op, ops.Where) or callee in choosing:
            guarded.update(let.args)
    return frozenset(guarded)


def _needs(activity: Activity) -> Iterator[tuple[str, set[int]]]:
    for let in activity.function.body:
        if let.var in activity.active and isinstance(let.op, Call | Fold):
            positions = {k for k, arg in enumerate(let.args) if arg in activity.active}
            # From the second layer on, the accumulator varies with whatever the first one read.
            yield let.op.callee, positions | {1} if isinstance(let.op, Fold) else positions
