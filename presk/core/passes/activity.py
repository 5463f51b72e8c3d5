"""Which functions are differentiated, with respect to which parameters, and through what."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from presk.core import ops
from presk.core.dependence import Has, anywhere, either
from presk.core.ir import Call, Core, Fold, Function, Let, Var, callees
from presk.core.varying import Varying, multiples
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
    multiples: Mapping[Var, tuple[int, Var]]


def analyse(core: Core, requests: Mapping[str, Collection[int]]) -> dict[str, Activity]:
    """The activity of the requested functions and of all that they need, callees first."""
    varying = Varying(core)
    # For each function, the parts of its parameters and of its result that some caller needs.
    given: dict[str, dict[int, Has]] = {x: dict.fromkeys(ks, True) for x, ks in requests.items()}
    wanted: dict[str, Has] = dict.fromkeys(requests, True)
    callees_first = core.reachable(requests)
    choosing: set[str] = set()
    for fn in callees_first:
        chooses = any(isinstance(let.op, ops.Where) for let in fn.body)
        if chooses or not choosing.isdisjoint(callees(fn)):
            choosing.add(fn.name)
    in_branch: set[str] = set()
    activities: dict[str, Activity] = {}
    for fn in reversed(callees_first):
        if (name := fn.name) not in wanted:
            continue
        fn, own = varying.function(name), given[name]
        active = varying.active(
            name, [own.get(k, False) for k in range(len(fn.params))], wanted[name]
        )
        products = multiples(core, fn)
        guarded = _guarded(fn, choosing, in_branch, products)
        activities[name] = Activity(fn, tuple(sorted(own)), frozenset(active), guarded, products)
        for let, op, read in _needs(varying, fn, active, wanted[name]):
            wanted[op.callee] = either(wanted.get(op.callee, False), read)
            parts = given.setdefault(op.callee, {})
            for k, has in enumerate(varying.passed(name, let, active)):
                if anywhere(has) or (k == 1 and isinstance(op, Fold)):
                    parts[k] = either(parts.get(k, False), has)
    return dict(reversed(activities.items()))


def _guarded(
    fn: Function, choosing: set[str], in_branch: set[str], products: Collection[Var]
) -> frozenset[Var]:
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
        elif isinstance(let.op, ops.Where) or callee in choosing or let.var in products:
            guarded.update(let.args)
    return frozenset(guarded)


def _needs(
    varying: Varying, fn: Function, active: Collection[Var], wanted: Has
) -> Iterator[tuple[Let, Call | Fold, Has]]:
    """The calls and folds to go back through, each with what is read of its callee's result."""
    read, apart = varying.paths.backward(fn.name, wanted), varying.paths.apart(fn)
    for let in fn.body:
        if let.var in active and isinstance(op := let.op, Fold):
            yield let, op, not apart or varying.paths.of_a_step(op, read[let.var])
        elif let.var in active and isinstance(op := let.op, Call) and not op.backward:
            yield let, op, not apart or read[let.var]
