"""Typing: checks each function once, and keeps its typed tree."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import assert_never

from presk.diag import Code, Label, PreskError, Span, limits
from presk.language.front import operators, terms, typed
from presk.language.front.annotations import resolve_type
from presk.language.front.buffers import update
from presk.language.front.calls import call
from presk.language.front.context import NUMBERS, Context, conversion_hint
from presk.language.front.ein import ein
from presk.language.front.filled import listed
from presk.language.front.graphs import cycle_error, too_deep
from presk.language.front.lambdas import closure, lets
from presk.language.front.names import module_as_value, no_field, variable
from presk.language.front.program import Parameter, Program, Signature, numbered
from presk.language.front.remainders import inherit_remainders
from presk.language.front.report import AlreadyReported, Report, fault
from presk.language.front.terms import BROKEN, Term
from presk.language.front.views import named_as
from presk.language.syntax import tree
from presk.types import DimVar, ScalarType

# Is told what each expression and each bound name turned out to be, even if an error follows.
Watcher = Callable[[Context, tree.Node, typed.Node], None]


def infer_program(
    program: Program, report: Report, watcher: Watcher | None = None
) -> dict[Signature, typed.Function]:
    typing = _Typing(program, report, watcher)
    # A call may make an instance of a template, which is then checked too.
    while unchecked := [each for each in program.signatures() if each not in typing.checked]:
        for signature in unchecked:
            typing.function(signature)
    return {signature: typing.checked[signature] for signature in program.signatures()}


@dataclass
class _Typing:
    """`paused` has the functions whose check waits for that of a callee, with the call."""

    program: Program
    report: Report
    watcher: Watcher | None
    checked: dict[Signature, typed.Function] = field(default_factory=dict)
    paused: dict[Signature, tuple[Signature, Span]] = field(default_factory=dict)

    def function(self, signature: Signature) -> typed.Function:
        if signature not in self.checked:
            with self.report.made_at(signature.origin):
                self.checked[signature] = _Inference(signature, self).function()
        return self.checked[signature]


class _Inference(Context):
    def __init__(self, signature: Signature, typing: _Typing) -> None:
        super().__init__(signature, typing.program.facts, typing.report)
        self._typing = typing

    def check_first(self, callee: Signature, span: Span) -> None:
        paused = self._typing.paused
        paused[self.signature] = callee, span
        if callee in paused:
            links = [(caller, *edge) for caller, edge in paused.items()]
            self.report.stop(cycle_error(links[list(paused).index(callee) :], "calls"))
        if len(paused) > limits.NESTING:
            self.report.stop(too_deep("calls", len(paused), span))
        with limits.deep_stack():
            self._typing.function(callee)
        del paused[self.signature]

    def function(self) -> typed.Function:
        signature, errors = self.signature, self.report.errors
        parameters: list[tuple[typed.Local, typed.Expr | None]] = []
        if own_tree := signature.tree:
            self.tree = typed.Local(signature.syntax.name.span, own_tree, "θ", 0)
            parameters.append((self.tree, None))
        declared = [self._parameter(parameter) for parameter in signature.parameters]
        parameters += [
            pair
            for pair, formal in zip(declared, signature.parameters, strict=True)
            if formal.is_runtime
        ]
        body = self.infer(signature.syntax.body)
        if signature.result is not None:
            self._check_result(body, signature.result)

        self.solver.settle_hidden()
        for local, _ in declared:
            self.solver.generalize(local.term, self._implicit_dim)
        inherit_remainders(self)
        for claim in self.postponed:
            with self.report.recovering():
                claim()
        sound = self.report.errors == errors
        signature.parameters = [
            replace(formal, type=formal.type or self._inferred(local, sound))
            for formal, (local, _) in zip(signature.parameters, declared, strict=True)
        ]
        signature.result = signature.result or self.solver.final(body.term)
        return typed.Function(
            signature,
            tuple(parameters),
            body,
            tuple(self.lets),
            tuple(self.calls),
            tuple(self.draws),
            tuple(self.unevaluable),
            self.solver,
        )

    def _parameter(self, parameter: Parameter) -> tuple[typed.Local, typed.Expr | None]:
        term, default = parameter.type or self.solver.fresh_type(), None
        if parameter.default:
            with self.report.recovering():
                default = self.infer_default(parameter.default, term, self.signature)
                with self.matching(f"the default does not fit `{term}`", default):
                    self.solver.unify(term, default.term)
        return self.bind(parameter.name, term), default

    def _implicit_dim(self, name: str) -> DimVar:
        unique = numbered(name, {var.name for var in self.signature.dims})
        return self.signature.own.setdefault(unique, DimVar(unique, f"fn {self.signature.name}"))

    def _inferred(self, local: typed.Local, sound: bool) -> Term:
        term = self.solver.resolved(local.term)
        if not any(isinstance(part, terms.Unknown) for part in terms.parts(term)):
            return term
        if sound:
            message = f"nothing determines the type of `{local.name}`"
            help = f"annotate it, as in `{local.name} : ℝ[...]`"
            self.report.add(fault(Code.E2002, message, local.span, "no type", help=help))
        return BROKEN

    def _check_result(self, body: typed.Expr, declared: Term) -> None:
        mismatch = self.solver.attempt(lambda: self.solver.unify(declared, body.term))
        if mismatch is None:
            return
        while isinstance(body, typed.Lets):
            body = body.body
        written = self.signature.syntax.result
        assert written
        message = f"the result is not `{declared}`: {mismatch.reason}"
        help = conversion_hint(body, body.term) if declared == terms.REAL else mismatch.help
        self.report.add(self.refusal(mismatch.code, message, body, help=help))
        self.report.add(
            PreskError(
                Code.E2011,
                f"the body of `{self.signature.title}` does not have its declared type",
                labels=[self.typed_label(body), Label(written.span, f"declared as `{declared}`")],
            )
        )

    def infer(self, expr: tree.Expr, passed: Sequence[Term] | None = None) -> typed.Expr:
        try:
            node = self._infer(expr, passed)
        except (PreskError, AlreadyReported) as error:
            if isinstance(error, PreskError):
                self.report.add(error)
            return typed.Unevaluable(expr.span, BROKEN)
        if self._typing.watcher:
            self._typing.watcher(self, expr, node)
        return node

    def bind(self, name: tree.Name, term: Term) -> typed.Local:
        local = super().bind(name, term)
        if self._typing.watcher:
            self._typing.watcher(self, name, local)
        return local

    def _infer(self, expr: tree.Expr, passed: Sequence[Term] | None) -> typed.Expr:
        match expr:
            case tree.Path():
                return variable(self, expr, passed)
            case tree.Atom():
                return _literal(expr)
            case tree.Chain():
                return self._chain(expr)
            case tree.Call():
                return call(self, expr, passed)
            case tree.Negation():
                return operators.negation(self, expr)
            case tree.Power():
                return operators.power(self, expr)
            case tree.Selection():
                return operators.selection(self, expr)
            case tree.Ein():
                return ein(self, expr)
            case tree.Listed():
                return listed(self, expr)
            case tree.Tuple():
                items = tuple([self.infer(item) for item in expr.items])
                if any(item.term is BROKEN for item in items):
                    raise AlreadyReported
                term = terms.Tuple(tuple(item.term for item in items))
                terms.check_size(term, expr.span)
                return typed.Tuple(expr.span, term, items)
            case tree.Ascription():
                return self._ascription(expr)
            case tree.Lambda():
                return closure(self, expr, passed)
            case tree.Lets():
                return lets(self, expr)
            case tree.Update():
                return update(self, expr)
            case tree.Member():
                self.infer(expr.operand)
                raise no_field(expr.name)
            case tree.Named():
                raise module_as_value(expr.span)
            case _:
                assert_never(expr)

    def _chain(self, chain: tree.Chain) -> typed.Expr:
        left = self.infer(chain.first)
        for link in chain.links:
            operands = left, self.infer(link.operand)
            left = typed.Unevaluable(link.span, BROKEN)
            with self.report.recovering():
                left = operators.binary(self, link, *operands)
        return left

    def _ascription(self, syntax: tree.Ascription) -> typed.Expr:
        operand = self.infer(syntax.operand)
        written = resolve_type(syntax.type, self.scope)
        if not isinstance(written, terms.Tensor):
            message = "only the type of a tensor can be ascribed"
            raise fault(Code.E2012, message, syntax.type.span, "another type")
        if written != terms.REAL:
            return named_as(self, syntax.span, operand, written)
        term = self.type_of(operand)
        if term in NUMBERS:
            return replace(self.as_real(operand), span=syntax.span)
        if term != terms.REAL:
            raise self.refusal(Code.E2002, "only a number or a real scalar can be an `ℝ`", operand)
        return operand


def _literal(atom: tree.Atom) -> typed.Literal:
    if atom.kind == "NAT":
        return typed.Literal(atom.span, ScalarType.NAT, int(atom.text))
    if atom.kind == "FLOAT":
        return typed.Literal(atom.span, ScalarType.F64, float(atom.text))
    help = "write `*` between a number and a name" if atom.kind == "QUANTITY" else None
    message = f"a {atom.kind.lower()} has no meaning in a function"
    raise fault(Code.E2015, message, atom.span, "it belongs to configuration blocks", help=help)
