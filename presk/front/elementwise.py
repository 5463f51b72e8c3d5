"""`iterate` with `until` runs element by element, so its lambdas may do nothing else."""

from __future__ import annotations

from presk.core import ir, ops
from presk.diag import Code, Label
from presk.front.report import Report, fault


def check_elementwise(core: ir.Core, report: Report) -> None:
    for let in (let for fn in core.functions.values() for let in fn.body):
        if not (isinstance(let.op, ir.Fold) and let.op.until and let.span):
            continue
        inside = (each for fn in core.reachable(ir.functions_of(let.op)) for each in fn.body)
        if culprit := next((each for each in inside if not _is_elementwise(each)), None):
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


def _is_elementwise(let: ir.Let) -> bool:
    match op := let.op:
        case ops.Elementwise():
            return not any(_transposes(align, let) for align in op.align)
        case ops.Broadcast():
            return not _transposes(op.align, let)
        case ops.Primitive():
            return isinstance(
                op, ops.Real | ops.Pi | ops.Zeros | ops.StopGrad | ops.HyperArithmetic
            )
    return not isinstance(op, ir.Fold)


def _transposes(align: ops.Align, let: ir.Let) -> bool:
    return len(align) == len(ops.base.tensor(let.var.type).axes) and list(align) != sorted(align)
