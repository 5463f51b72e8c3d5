"""Each function's regularity in each parameter, and whether each derivative has a meaning."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from presk.core import ir
from presk.core.ops import Argsort, Choice, Primitive, Regularity, Restack, Unstack
from presk.diag import Code, Label, Span
from presk.language.front.report import Report, fault
from presk.types import Element, StackType, TensorType, TreeType, TupleType, Type, is_real, leaves

# The leaves of a value that have one element. `None` is all the others, or the value as a whole.
Part = Element | None


class Path(NamedTuple):
    """The class of a path from a part of a value to one of the result, and an operation of it.

    What reads the end of a `closed` path does not change its class.
    """

    start: Part
    end: Part
    regularity: Regularity = Regularity.SMOOTH
    culprit: ir.Let | None = None
    closed: bool = False

    def then(self, onward: Path) -> Path:
        worst = self if self.closed else max(self, onward, key=_class)
        closed = self.closed or onward.closed
        return worst._replace(start=self.start, end=onward.end, closed=closed)


# The worst open and the worst closed path between each two parts that have one.
Paths = tuple[Path, ...]
Classes = Sequence[Paths]


def _class(path: Path) -> Regularity:
    return path.regularity


def _worst(paths: Iterable[Path]) -> Paths:
    worst: dict[tuple[Part, Part, bool], Path] = {}
    for path in sorted(paths, key=_class, reverse=True):
        worst.setdefault((path.start, path.end, path.closed), path)
    return tuple(worst.values())


def _joined(first: Paths, onward: Paths) -> list[Path]:
    return [path.then(rest) for path in first for rest in onward if path.end is rest.start]


def _pairs_unlike(let: ir.Let) -> bool:
    op = let.op
    return bool(isinstance(op, ir.Fold) and op.emits) or (isinstance(op, Argsort) and bool(op.top))


def regularity(
    core: ir.Core, pushed: Mapping[str, Span], report: Report
) -> dict[str, tuple[Regularity, ...]]:
    """`pushed` holds the place of the `jvp` of each lambda that has one.

    A tuple counts as one value. But a `scan` forces all that a step reads and emits into tuples, so
    a function that runs one, or a `top_k`, is analysed with their reals, indices and masks apart.
    """
    callees_first = core.reachable(core.functions)
    operations = [let.op for fn in callees_first for let in fn.body]
    lifted = {op.callee for op in operations if isinstance(op, ir.Closure)}
    scanning: dict[str, None] = {}
    for fn in callees_first:
        scans = any(map(_pairs_unlike, fn.body))
        if scans or any(callee in scanning for callee in ir.callees(fn)):
            scanning[fn.name] = None

    whole, parted = _Analysis(core, report, apart=False), _Analysis(core, report, apart=True)
    others = [fn for fn in callees_first if fn.name not in scanning]
    for analysis, functions in ((whole, others), (parted, core.reachable(scanning))):
        for fn in functions:
            if fn.name not in lifted:
                analysis.function(fn, {})
    known = parted.known | whole.known
    for name, span in pushed.items():
        _is_continuous(span, core[name].params[-1], known[name][-1], report)
    return {
        name: tuple(max(map(_class, paths), default=Regularity.SMOOTH) for paths in classes)
        for name, classes in known.items()
    }


@dataclass
class _Analysis:
    core: ir.Core
    report: Report
    apart: bool
    known: dict[str, Classes] = field(default_factory=dict)

    def function(self, fn: ir.Function, lambdas: dict[ir.Var, str]) -> None:
        """`lambdas` names the lambda that a variable holds, and starts with the captured ones."""
        for let in fn.body:
            if isinstance(let.op, ir.Closure):
                lifted = self.core[let.op.callee]
                pairs = zip(lifted.params, let.args, strict=False)
                self.function(lifted, {x: lambdas[arg] for x, arg in pairs if arg in lambdas})
                lambdas[let.var] = lifted.name
            elif isinstance(let.op, ir.Grad) and let.args[0] in lambdas:
                lambdas[let.var] = callee = lambdas[let.args[0]]
                if let.op.forward:
                    continue
                variable, paths = self.core[callee].params[-1], self.known[callee][-1]
                _check_gradient(let, variable, paths, self.report)

        pushing = {let.var for let in fn.body if let.op == ir.Grad(forward=True)}
        onward = {fn.result: self._carried(fn.result)}
        for let in reversed(fn.body):
            if let.var in onward:
                for arg, own in zip(let.args, self._steps(let, lambdas, pushing), strict=False):
                    if through := _joined(own, onward[let.var]):
                        onward[arg] = _worst([*through, *onward.get(arg, ())])
        self.known[fn.name] = [onward.get(param, ()) for param in fn.params]

    def _steps(self, let: ir.Let, lambdas: dict[ir.Var, str], pushing: set[ir.Var]) -> Classes:
        """The class of one binding in each of its operands."""
        match op := let.op:
            case ir.MakeTuple():
                return [self._carried(arg) for arg in let.args]
            case ir.Project() | Unstack() | Restack():
                return [self._carried(let.var)]
            case Primitive():
                return [self._mixed(let, arg, op.regularity(k)) for k, arg in enumerate(let.args)]
            case ir.Fold(count=0):
                return [(), self._carried(let.args[1])]
            case ir.Fold(until=str()):
                return [self._mixed(let, arg, Regularity.DISCRETE) for arg in let.args]
            case ir.Fold(has_layers=False):
                classes = self.known[op.callee]
                for _ in self._parts(let.args[1].type):
                    # What one step reads reaches the later ones as their state.
                    classes = [_worst([*paths, *_joined(paths, classes[1])]) for paths in classes]
                return classes
            case ir.Call(backward=str()):
                # The rule stands for whatever the callee does to its last argument.
                *captured, last = self.known[op.callee]
                worst = min(max(map(_class, last), default=Regularity.SMOOTH), Regularity.KINKED)
                return [*captured, self._mixed(let, let.args[-1], worst)]
            case ir.Call():
                return self.known[op.callee]
            case ir.Fold() | ir.Closure():
                return [self._ending_anywhere(let, paths) for paths in self.known[op.callee]]
            case ir.Apply() if let.args[0] in lambdas:
                classes = self.known[lambdas[let.args[0]]]
                if let.args[0] in pushing:
                    classes = [classes[-1], self._mixed(let, let.args[2], Regularity.SMOOTH)]
                own = classes[len(classes) - len(let.args) + 1 :]
                return [self._mixed(let, let.args[0], Regularity.SMOOTH), *own]
        # That includes applying a lambda out of a tuple or a call, which differentiation refuses.
        return [self._mixed(let, arg, Regularity.SMOOTH) for arg in let.args]

    def _parts(self, ty: Type) -> list[Part]:
        match ty if self.apart else None:
            case TensorType(element):
                return [element]
            case TreeType():
                return [Element.REAL]
            case StackType(_, layer):
                return self._parts(layer)
            case TupleType(items):
                return list(dict.fromkeys(part for item in items for part in self._parts(item)))
        return [None]

    def _carried(self, var: ir.Var) -> Paths:
        return tuple(Path(part, part) for part in self._parts(var.type))

    def _mixed(self, let: ir.Let, arg: ir.Var, own: Regularity | None) -> Paths:
        if own is None:
            return ()
        closed = own is Regularity.PIECEWISE
        paths = (Path(part, None, own, let, closed) for part in self._parts(arg.type))
        return self._ending_anywhere(let, paths)

    def _ending_anywhere(self, let: ir.Let, paths: Iterable[Path]) -> Paths:
        ends = self._parts(let.var.type)
        return tuple(path._replace(end=end) for path in paths for end in ends)


def _is_continuous(span: Span, variable: ir.Var, paths: Paths, report: Report) -> bool:
    """Whether no path from the variable is discrete. One that is gets reported."""
    culprit = next((x.culprit for x in paths if x.regularity is Regularity.DISCRETE), None)
    if culprit is None:
        return True
    assert culprit.span
    help = "keep indices and masks out of the value that is differentiated, tuples included"
    if isinstance(culprit.op, Primitive):
        cause = Label(culprit.span, f"`{culprit.op.name}` is discrete in it")
        if isinstance(culprit.op, Choice):
            call = f"{culprit.op.name}({'k, ' * (len(culprit.args) - 1)}stop_grad(z))"
            help = f"if the choice is to count as a constant, write `{call}`"
    else:
        cause = Label(culprit.span, "`iterate` with `until` is discrete in it")
        help = "leave `until` out, or put the result under `stop_grad`"
    message = f"this lambda has no derivative with respect to `{variable.name}`"
    report.add(fault(Code.E3001, message, span, "differentiated here", also=[cause], help=help))
    return False


def _check_gradient(grad: ir.Let, variable: ir.Var, paths: Paths, report: Report) -> None:
    assert grad.span
    if _is_continuous(grad.span, variable, paths, report) and not all(
        is_real(leaf.type) for leaf in leaves(variable.type)
    ):
        message = "`grad` differentiates by a real tensor, a parameter tree or a tuple of those"
        label = f"`{variable.name}` has type `{variable.type}`"
        report.add(fault(Code.E2002, message, grad.span, label))
