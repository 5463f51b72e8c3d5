"""What a derivative does about the forward values that its sweep reads: keep or compute them.

Both policies are cut from one sweep and keep its numbers, so they compute the same bits.
"""

from __future__ import annotations

from dataclasses import replace

from presk.core import ops
from presk.core.builder import Builder
from presk.core.ir import Call, Constant, Fold, Function, FunctionRole, Let, Project, Var
from presk.core.passes.sweep import Derivative, Sweep
from presk.core.prune import prune


def recomputing(sweep: Sweep, wanted: tuple[int, ...]) -> Derivative:
    """`f.vjp(*params, ct)`: a copy of the body, and then the sweep."""
    return Derivative(sweep.function, sweep.stem, wanted, prune(whole(sweep, FunctionRole.VJP)))


def whole(sweep: Sweep, role: FunctionRole) -> Function:
    fn = sweep.function
    return replace(
        fn,
        name=role.of(sweep.stem),
        params=(*fn.params, sweep.seed),
        body=sweep.forward + sweep.backward,
        result=sweep.cotangents,
        source=fn.name,
        role=role,
    )


def storing(sweep: Sweep, wanted: tuple[int, ...]) -> Derivative:
    """`f.fwd(*params)` gives the value and the residuals for `f.bwd(*params, residuals, ct)`."""
    fn = sweep.function
    bwd = prune(replace(whole(sweep, FunctionRole.BACKWARD), body=sweep.backward))
    read = {arg for let in bwd.body for arg in let.args}
    constants = {let.var for let in sweep.forward if isinstance(let.op, Constant)}
    copied: list[Let] = []
    kept: list[Let] = []
    for let in reversed(sweep.forward):
        if let.var not in read:
            continue
        if _is_free(let, constants, sweep):
            read.update(let.args)
            copied.append(let)
        else:
            kept.append(let)
    copied.reverse()
    kept.reverse()
    if not kept:
        return Derivative(fn, sweep.stem, wanted, replace(bwd, body=(*copied, *bwd.body)))

    b = Builder(sweep.next_id)
    b.span = fn.span
    residuals = b.tuple(*(b.value(let.var) for let in kept))
    result = b.tuple(b.value(fn.result), residuals)
    fwd = replace(
        b.derived(fn, FunctionRole.FORWARD, result, FunctionRole.FORWARD.of(sweep.stem)),
        params=fn.params,
        body=(*sweep.forward, *b.body),
    )
    received = replace(residuals.var, name="residuals")
    unpacked = [replace(let, op=Project(k), args=(received,)) for k, let in enumerate(kept)]
    bwd = replace(
        bwd, params=(*fn.params, received, sweep.seed), body=(*unpacked, *copied, *bwd.body)
    )
    return Derivative(fn, sweep.stem, wanted, bwd, fwd)


def _is_free(let: Let, constants: set[Var], sweep: Sweep) -> bool:
    """Whether stating the binding again costs nothing, so that it need not be kept."""
    match op := let.op:
        case ops.Merge() | ops.MergeHeads():
            return False  # Two axes are one only where they were computed next to each other.
        case ops.Primitive():
            return op.role is ops.Role.CARRIED or constants.issuperset(let.args)
        case Call() | Fold():
            return False
        case Project():
            # Of the pair that a callee's `.fwd` returns, keep only the half that is read.
            return let.args[0].id < sweep.seed.id
    return True
