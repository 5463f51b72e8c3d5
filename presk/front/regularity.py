"""Each function's regularity in each parameter, and whether each `grad` has a meaning."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from presk.core import ir
from presk.core.ops import Primitive, Regularity
from presk.diag import Code, Label
from presk.front.report import Report, fault
from presk.types import Element, TensorType, leaves


class Worst(NamedTuple):
    """The worst class on the paths from a value to the result, and an operation of that class."""

    regularity: Regularity
    culprit: ir.Let | None = None


# For each parameter. `None` says that the result does not depend on it.
Classes = Sequence[Worst | None]

_SMOOTH = Worst(Regularity.SMOOTH)


def regularity(core: ir.Core, report: Report) -> dict[str, tuple[Regularity, ...]]:
    known: dict[str, Classes] = {}
    lets = (let for function in core.functions.values() for let in function.body)
    lifted = {let.op.callee for let in lets if isinstance(let.op, ir.Closure)}
    for function in core.reachable(core.functions):
        if function.name not in lifted:
            known[function.name] = _classes(core, function, {}, known, report)
    return {
        name: tuple((each or _SMOOTH).regularity for each in classes)
        for name, classes in known.items()
    }


def _classes(
    core: ir.Core,
    fn: ir.Function,
    lambdas: dict[ir.Var, str],
    known: dict[str, Classes],
    report: Report,
) -> Classes:
    """`lambdas` names the lambda that a variable holds, and starts with the captured ones."""
    for let in fn.body:
        if isinstance(let.op, ir.Closure):
            lifted = core[let.op.callee]
            pairs = zip(lifted.params, let.args, strict=False)
            captured = {param: lambdas[arg] for param, arg in pairs if arg in lambdas}
            known[lifted.name] = _classes(core, lifted, captured, known, report)
            lambdas[let.var] = lifted.name
        elif isinstance(let.op, ir.Grad) and let.args[0] in lambdas:
            lambdas[let.var] = callee = lambdas[let.args[0]]
            _check_gradient(let, core[callee].params[-1], known[callee][-1], report)

    onward = {fn.result: _SMOOTH}
    for let in reversed(fn.body):
        if let.var in onward:
            for arg, own in zip(let.args, _steps(let, known, lambdas), strict=False):
                if own is not None:
                    paths = own, onward[let.var], onward.get(arg, _SMOOTH)
                    onward[arg] = max(paths, key=lambda path: path.regularity)
    return [onward.get(param) for param in fn.params]


def _steps(let: ir.Let, known: dict[str, Classes], lambdas: dict[ir.Var, str]) -> Classes:
    """The class of one binding in each of its operands."""
    match op := let.op:
        case Primitive():
            return [Worst(op.regularity(position), let) for position in range(len(let.args))]
        case ir.Fold(count=0):
            return [None, _SMOOTH]
        case ir.Call() | ir.Fold() | ir.Closure():
            return known[op.callee]
        case ir.Apply() if let.args[0] in lambdas:
            classes = known[lambdas[let.args[0]]]
            return [_SMOOTH, *classes[len(classes) - len(let.args) + 1 :]]
    # That includes applying a lambda out of a tuple or a call, which differentiation refuses.
    return [_SMOOTH] * len(let.args)


def _check_gradient(grad: ir.Let, variable: ir.Var, worst: Worst | None, report: Report) -> None:
    assert grad.span
    if worst and worst.regularity is Regularity.DISCRETE:
        assert worst.culprit and worst.culprit.span and isinstance(worst.culprit.op, Primitive)
        cause = Label(worst.culprit.span, f"`{worst.culprit.op.name}` is discrete in it")
        message = f"this lambda has no derivative with respect to `{variable.name}`"
        help = "keep indices and masks out of the value that is differentiated, tuples included"
        report.add(
            fault(Code.E3001, message, grad.span, "differentiated here", also=[cause], help=help)
        )
    elif not all(
        isinstance(leaf.type, TensorType) and leaf.type.element is Element.REAL
        for leaf in leaves(variable.type)
    ):
        message = "`grad` differentiates by a real tensor, a parameter tree or a tuple of those"
        label = f"`{variable.name}` has type `{variable.type}`"
        report.add(fault(Code.E2002, message, grad.span, label))
