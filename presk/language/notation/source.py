"""A function as it was written: one equation for each `let`, and one for its value."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import assert_never

from presk.core import ops
from presk.diag import Span
from presk.language.front import terms as types
from presk.language.front import typed
from presk.language.notation import terms
from presk.language.notation.operations import Equation, Names, call, equation, operation, selected
from presk.language.notation.terms import Term, Word


def source_equations(function: typed.Function) -> list[Equation]:
    return _written(function).equations


def lambda_equations(function: typed.Function) -> dict[Span, list[Equation]]:
    """Those of each lambda as if it stood alone, by its span and by those that pass it on."""
    return _written(function).of_lambdas


def _written(function: typed.Function) -> _Writer:
    writer = _Writer(function)
    title = function.signature.title
    left = call(title, [writer.bind(local) for local, _ in function.parameters])
    value = writer.term(function.body)
    writer.equations.append(equation(title, left, value, span=_value_span(function.body)))
    return writer


def _value_span(body: typed.Expr) -> Span:
    while isinstance(body, typed.Lets):
        body = body.body
    return body.span


class _Writer:
    def __init__(self, function: typed.Function) -> None:
        self.function = function
        self.equations: list[Equation] = []
        self.of_lambdas: dict[Span, list[Equation]] = {}
        self.names = Names()
        self.bound: dict[typed.Local, Term] = {}
        self.lambdas: dict[typed.Expr, Term] = {}
        module = function.signature.module
        self.members = {name: self.names.fresh(name) for name in module.params} if module else {}

    def bind(self, pattern: typed.Local | typed.Unpacking) -> Term:
        if isinstance(pattern, typed.Unpacking):
            return terms.Group(*map(self.bind, pattern.items))
        self.bound[pattern] = self.names.fresh(pattern.name)
        return self.bound[pattern]

    def terms(self, nodes: Sequence[typed.Expr]) -> list[Term]:
        return [self.term(node) for node in nodes]

    def term(self, node: typed.Expr) -> Term:
        match node:
            case typed.Variable():
                return self.bound[node.local]
            case typed.Member():
                if node.name in self.members:
                    return self.members[node.name]
                return selected(self.bound[node.tree], f".{node.name}")
            case typed.Literal():
                return _literal(node)
            case typed.Operation():
                return self._operation(node)
            case typed.Dropout():
                operands = self.terms([node.rate, node.key, node.operand])
                return terms.Builtin(Word("dropout"), *operands)
            case typed.Tuple():
                return terms.Group(*self.terms(node.items))
            case typed.Call():
                return self._recurrence(node) if node.stacks else self._call(node)
            case typed.Lambda():
                return self._lambda(node)
            case typed.Scan():
                operands = [self._callback(node.step), *self.terms([node.start, node.inputs])]
                return terms.applied(Word(f"scan axis {node.axis.name}"), operands)
            case typed.Map():
                operands = [self._callback(node.step), self.term(node.inputs)]
                return terms.applied(Word(f"map axis {node.axis.name}"), operands)
            case typed.Reduced():
                head = Word(f"{node.family.name} axis {node.axis}")
                return terms.Builtin(head, self.term(node.operand))
            case typed.CustomGrad():
                operands = [*map(self._callback, (node.function, node.rule)), self.term(node.point)]
                return terms.applied(Word("custom_grad"), operands)
            case typed.Iterate():
                operands = [self._callback(node.step), self.term(node.start)]
                if node.until:
                    operands.append(terms.Equality(Word("until"), self._callback(node.until)))
                return terms.applied(Word(f"iterate {node.count}"), operands)
            case typed.Jvp():
                operands = self.terms([node.point, node.direction])
                return terms.applied(Word("jvp"), [self._callback(node.function), *operands])
            case typed.Gradient():
                return terms.Gradient(self.term(node.function))
            case typed.Apply():
                return terms.applied(self.term(node.function), self.terms(node.operands))
            case typed.Lets():
                for pattern, bound in node.bindings:
                    if isinstance(bound, typed.Operation) and bound.primitive == ops.Update():
                        self._update(bound)
                        continue
                    right, left = self.term(bound), self.bind(pattern)
                    if isinstance(bound, typed.Lambda):
                        self.lambdas[bound] = left
                    span = pattern.span.to(bound.span)
                    self.equations.append(equation(terms.as_text(left), left, right, span=span))
                return self.term(node.body)
            case typed.Unevaluable():
                raise AssertionError("a checked program has no expression without a value")
            case _:
                assert_never(node)

    def _update(self, node: typed.Operation) -> None:
        buffer, value = self.terms(node.operands)
        left = terms.Iterate(buffer, Word("next"))
        self.equations.append(equation(buffer.name, left, value, span=node.span))

    def _operation(self, node: typed.Operation) -> Term:
        steps = typed.spine(node)
        before = self.terms(steps[0].operands[:1])
        for step in steps:
            operands = before + self.terms(step.operands[1:])
            first = self.function.type_of(step.operands[0]) if step.operands else None
            if _is_clamp(step):
                before = [terms.Builtin(Word("clamp"), *operands[0].args[1:], operands[1])]
            else:
                axes = first.axes if isinstance(first, types.Tensor) else ()
                before = [operation(step.primitive, operands, axes)]
        return before[0]

    def _call(self, node: typed.Call) -> Term:
        if node.operands and _is_use(node.operands[0]):
            return call(
                f"{node.label}{_layers(node)}.{node.callee.syntax.name.text}",
                self._arguments(node, 1),
            )
        return call(node.callee.title, self._arguments(node, 0))

    def _arguments(self, node: typed.Call, first: int) -> list[Term]:
        """Those that the call writes. One after an omitted default is given by its name."""
        names = ["θ"] if node.callee.module else []
        names += [param.name.text for param in node.callee.parameters if param.is_runtime]
        written: list[Term] = []
        omitted = False
        for name, operand in list(zip(names, node.operands, strict=True))[first:]:
            at, whole = operand.span, node.span
            if at.source is not whole.source or not whole.start <= at.start < whole.end:
                omitted = True
            else:
                term = self.term(operand)
                written.append(terms.Equality(terms.Name(name), term) if omitted else term)
        return written

    def _recurrence(self, node: typed.Call) -> Term:
        start, *extras = self._arguments(node, 1) or [self.term(node.operands[1])]
        ranges = [each for each in node.layers if isinstance(each, range)]
        lengths = [terms.Numeral(str(each.stop - each.start)) for each in ranges]
        count, *inner = lengths if _layers(node) else map(_count, node.stacks)
        for factor in inner:
            count = operation(ops.Mul(), [count, factor], ())
        y, layer = self.names.fresh("y"), self.names.fresh("ℓ")
        weights = selected(self.term(node.operands[0]), f"{_layers(node)}[{layer.name}]")
        step = call(node.callee.title, [weights, terms.Iterate(y, layer), *extras])
        following = terms.Iterate(y, operation(ops.Add(), [layer, terms.Numeral("1")], ()))
        first = terms.Iterate(y, terms.Numeral("0"))
        sides = (first, start), (following, terms.Provided(step, terms.Range(layer, count)))
        self.equations += [equation(y.name, left, right, span=node.span) for left, right in sides]
        return terms.Iterate(y, count)

    def _callback(self, node: typed.Callback) -> Term:
        """A lambda that a `let` has named goes by that name."""
        term = self.lambdas.get(node.function) or self._lambda(node.function)
        self.of_lambdas[node.span] = self.of_lambdas[node.function.span]
        return term

    def _lambda(self, node: typed.Lambda) -> Term:
        outer, self.equations = self.equations, []
        parameters = [self.bind(local) for local in node.parameters]
        body = self.term(node.body)
        left = terms.applied(terms.Name("λ"), parameters)
        value = equation("λ", left, body, span=_value_span(node.body))
        self.of_lambdas[node.span] = [*self.equations, value]
        if self.equations:
            lets = (terms.Equality(let.left, let.right) for let in self.equations)
            body = terms.Where(body, terms.Items(*lets))
        self.equations = outer
        head = parameters[0] if len(parameters) == 1 else terms.Group(*parameters)
        return terms.Mapping(head, body)


def _is_use(node: typed.Expr) -> bool:
    return isinstance(node, typed.Member) and isinstance(node.term, types.Tree)


def _layers(node: typed.Call) -> str:
    """What the call selects of its stacks, if that is not all."""
    if node.layers == tuple(range(int(stack.count)) for stack in node.stacks):
        return ""
    texts = (f"{x.start}..{x.stop}" if isinstance(x, range) else x for x in node.layers)
    return "".join(f"[{text}]" for text in texts)


def _is_clamp(node: typed.Operation) -> bool:
    """The checker makes a `clamp` the minimum of a maximum, both at the call's place."""
    if not isinstance(node.primitive, ops.Min):
        return False
    inner = node.operands[0]
    return isinstance(inner, typed.Operation) and inner.span == node.span


def _literal(node: typed.Literal) -> Term:
    """A constant keeps its name, and a number its spelling."""
    spelled = node.span.text.strip("() \n")
    if spelled.replace(".", "_").isidentifier():
        return terms.Name(spelled)
    is_numeral = re.fullmatch(r"[0-9][0-9.eE+-]*", spelled)
    return terms.Numeral(spelled if is_numeral else str(node.value))


def _count(stack: types.Stack) -> Term:
    written = stack.span.text
    return terms.Name(written) if written.isidentifier() else terms.Numeral(str(stack.count))
