"""Each function's regularity in each parameter, and whether each derivative has a meaning."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from presk.core import ir
from presk.core.ops import Primitive, Regularity, Unstack
from presk.core.varying import NOTHING, cotangent_type
from presk.diag import Code, Label, Span
from presk.front.report import Report, fault
from presk.types import Element, TensorType, leaves


class Path(NamedTuple):
    """The class of a path from a value to the result, and an operation of that class.

    What reads the end of a `closed` path does not change its class.
    """

    regularity: Regularity
    culprit: ir.Let | None = None
    closed: bool = False

    def then(self, onward: Path) -> Path:
        if self.closed:
            return self
        return max(self, onward, key=_class)._replace(closed=onward.closed)


# The worst open and the worst closed path. There is none if the result ignores the value.
Paths = tuple[Path, ...]
Classes = Sequence[Paths]

_SMOOTH = (Path(Regularity.SMOOTH),)


def _class(path: Path) -> Regularity:
    return path.regularity


def _worst(paths: Iterable[Path]) -> Paths:
    ordered = sorted(paths, key=_class, reverse=True)
    return tuple({path.closed: path for path in reversed(ordered)}.values())


def _joined(first: Paths, onward: Paths) -> list[Path]:
    return [path.then(rest) for path in first for rest in onward]


def regularity(
    core: ir.Core, pushed: Mapping[str, Span], report: Report
) -> dict[str, tuple[Regularity, ...]]:
    """`pushed` holds the place of the `jvp` of each lambda that has one."""
    known: dict[str, Classes] = {}
    operations = [let.op for function in core.functions.values() for let in function.body]
    lifted = {op.callee for op in operations if isinstance(op, ir.Closure)}
    steps = {op.callee for op in operations if isinstance(op, ir.Fold) and not op.has_layers}
    for fn in core.functions.values():  # A tangent function comes after its source.
        steps.update([fn.name] if fn.source in steps else [])
    for fn in core.reachable(core.functions):
        if fn.name not in lifted:
            known[fn.name] = _classes(core, fn, {}, known, report, is_step=fn.name in steps)
    for name, span in pushed.items():
        _is_continuous(span, core[name].params[-1], known[name][-1], report)
    return {
        name: tuple(max(map(_class, paths), default=Regularity.SMOOTH) for paths in classes)
        for name, classes in known.items()
    }


def _classes(
    core: ir.Core,
    fn: ir.Function,
    lambdas: dict[ir.Var, str],
    known: dict[str, Classes],
    report: Report,
    *,
    is_step: bool = False,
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

    onward: dict[ir.Var, Paths] = {fn.result: _SMOOTH}
    for let in reversed(fn.body):
        if let.var in onward:
            owns = _steps(let, known, lambdas)
            if is_step and isinstance(let.op, ir.Project) and not _holds_reals(let.var):
                # Indices and masks among the inputs of a `scan` do not make its reals discrete.
                owns = [(Path(Regularity.SMOOTH, closed=True),)]
            for arg, own in zip(let.args, owns, strict=False):
                if paths := _joined(own, onward[let.var]):
                    onward[arg] = _worst([*paths, *onward.get(arg, ())])
    return [onward.get(param, ()) for param in fn.params]


def _holds_reals(var: ir.Var) -> bool:
    return cotangent_type(var.type) != NOTHING


def _steps(let: ir.Let, known: dict[str, Classes], lambdas: dict[ir.Var, str]) -> Classes:
    """The class of one binding in each of its operands."""
    match op := let.op:
        case Unstack() if not _holds_reals(let.var):
            return [(Path(Regularity.DISCRETE, let),)]
        case Primitive():
            owns = map(op.regularity, range(len(let.args)))
            return [
                () if own is None else (Path(own, let, own is Regularity.PIECEWISE),)
                for own in owns
            ]
        case ir.Fold(count=0):
            return [(), _SMOOTH]
        case ir.Fold(until=str()):
            return [(Path(Regularity.DISCRETE, let),)] * len(let.args)
        case ir.Fold(has_layers=False):
            # What one step reads reaches the later ones as their state.
            classes = known[op.callee]
            return [_worst([*paths, *_joined(paths, classes[1])]) for paths in classes]
        case ir.Call() | ir.Fold() | ir.Closure():
            return known[op.callee]
        case ir.Apply() if let.args[0] in lambdas:
            classes = known[lambdas[let.args[0]]]
            return [_SMOOTH, *classes[len(classes) - len(let.args) + 1 :]]
    # That includes applying a lambda out of a tuple or a call, which differentiation refuses.
    return [_SMOOTH] * len(let.args)


def _is_continuous(span: Span, variable: ir.Var, paths: Paths, report: Report) -> bool:
    """Whether no path from the variable is discrete. One that is gets reported."""
    culprit = next((x.culprit for x in paths if x.regularity is Regularity.DISCRETE), None)
    if culprit is None:
        return True
    assert culprit.span
    help = "keep indices and masks out of the value that is differentiated, tuples included"
    if isinstance(culprit.op, Primitive):
        cause = Label(culprit.span, f"`{culprit.op.name}` is discrete in it")
    else:
        cause = Label(culprit.span, "`iterate` with `until` is discrete in it")
        help = "leave `until` out, or put the result under `stop_grad`"
    message = f"this lambda has no derivative with respect to `{variable.name}`"
    report.add(fault(Code.E3001, message, span, "differentiated here", also=[cause], help=help))
    return False


def _check_gradient(grad: ir.Let, variable: ir.Var, paths: Paths, report: Report) -> None:
    assert grad.span
    if _is_continuous(grad.span, variable, paths, report) and not all(
        isinstance(leaf.type, TensorType) and leaf.type.element is Element.REAL
        for leaf in leaves(variable.type)
    ):
        message = "`grad` differentiates by a real tensor, a parameter tree or a tuple of those"
        label = f"`{variable.name}` has type `{variable.type}`"
        report.add(fault(Code.E2002, message, grad.span, label))
