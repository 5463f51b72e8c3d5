"""`iterate` with `until` runs element by element, so its lambdas may do nothing else."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from presk.core import ir, ops
from presk.diag import Code, Label
from presk.language.front.report import Report, fault

_HARMLESS = (ops.Real, ops.Pi, ops.Zeros, ops.StopGrad, ops.Rename, ops.HyperArithmetic)


def check_elementwise(core: ir.Core, report: Report) -> None:
    for let in (let for fn in core.functions.values() for let in fn.body):
        if not (isinstance(let.op, ir.Fold) and let.op.until and let.span):
            continue
        if culprit := next(_culprits(core, [(let.op.until, (0,)), (let.op.callee, (1,))]), None):
            name = f"`{culprit.op.name}`" if isinstance(culprit.op, ops.Primitive) else "this"
            report.add(
                fault(
                    Code.E2012,
                    "with `until`, the lambdas of `iterate` must work element by element",
                    culprit.span or let.span,
                    f"{name} does not",
                    also=[Label(let.span, "iterated here")],
                    help="compute what does not depend on the state before the `iterate`",
                )
            )


def _culprits(core: ir.Core, pending: list[tuple[str, tuple[int, ...]]]) -> Iterator[ir.Let]:
    """`pending` has functions, each with the positions of the parameters that hold state."""
    seen = set(pending)
    while pending:
        name, positions = pending.pop()
        state = {core[name].params[position] for position in positions}
        for let in core[name].body:
            if not _is_elementwise(let, state):
                yield let
            held = tuple(k for k, arg in enumerate(let.args) if arg in state)
            if isinstance(let.op, ir.Closure):
                held += tuple(range(len(let.args), len(core[let.op.callee].params)))
            if held:
                state.add(let.var)
            if isinstance(let.op, ir.Call | ir.Closure) and (let.op.callee, held) not in seen:
                seen.add((let.op.callee, held))
                pending.append((let.op.callee, held))


def _is_elementwise(let: ir.Let, state: Collection[ir.Var]) -> bool:
    """Broadcasting by name may transpose an operand, which is fine unless it is state."""
    match op := let.op:
        case ops.Elementwise() | ops.Broadcast():
            aligns = [op.align] if isinstance(op, ops.Broadcast) else op.align
            pairs = zip(let.args, aligns, strict=False)
            return all(list(align) == sorted(align) for arg, align in pairs if arg in state)
        case ops.Primitive():
            return isinstance(op, _HARMLESS)
    return not isinstance(op, ir.Fold)
