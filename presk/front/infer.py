"""Typing: checks each function once, and keeps its typed tree."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import assert_never

from presk.diag import Code, Label, PreskError, Span, did_you_mean
from presk.front import operators, terms, typed
from presk.front.annotations import find_module
from presk.front.callbacks import names_passed
from presk.front.calls import BUILTIN_NAMES, NeedsCallee, call, check_arity
from presk.front.context import NUMBERS, Context, conversion_hint
from presk.front.ein import ein
from presk.front.graphs import cycle_error
from presk.front.program import Parameter, Program, Signature
from presk.front.report import AlreadyReported, Report, counted, fault
from presk.front.solver import kind_of
from presk.front.terms import BROKEN, Term
from presk.syntax import tree
from presk.types import DimVar, ScalarType


def infer_program(program: Program, report: Report) -> dict[Signature, typed.Function]:
    """A function with untyped parameters is checked before its first caller."""
    checked: dict[Signature, typed.Function] = {}
    for signature in program.signatures():
        waiting: dict[Signature, tuple[Signature, Span]] = {}
        while signature not in checked:
            try:
                checked[signature] = _Inference(signature, program.facts, report).function()
            except NeedsCallee as need:
                waiting[signature] = need.callee, need.span
                signature = need.callee
                if signature in waiting:
                    links = [(caller, *edge) for caller, edge in waiting.items()]
                    report.add(cycle_error(links[list(waiting).index(signature) :], "calls"))
                    report.end_phase()
            else:
                signature = waiting.popitem()[0] if waiting else signature
    return {signature: checked[signature] for signature in program.signatures()}


class _Inference(Context):
    def function(self) -> typed.Function:
        signature, errors = self.signature, self.report.errors
        parameters: list[tuple[typed.Local, typed.Expr | None]] = []
        if own_tree := signature.tree:
            self.tree = typed.Local(signature.syntax.name.span, own_tree, "θ", 0)
            parameters.append((self.tree, None))
        declared = [self._parameter(each) for each in signature.parameters]
        parameters += [
            pair
            for pair, each in zip(declared, signature.parameters, strict=True)
            if each.is_runtime
        ]
        body = self.infer(signature.syntax.body)
        if signature.result is not None:
            self._check_result(body, signature.result)

        self.solver.settle_hidden()
        for local, _ in declared:
            self.solver.generalize(local.term, self._implicit_dim)
        for claim in self.postponed:
            with self.report.recovering():
                claim()
        sound = self.report.errors == errors
        signature.parameters = [
            replace(each, type=each.type or self._inferred(local, sound))
            for each, (local, _) in zip(signature.parameters, declared, strict=True)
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
        return self._bind(parameter.name, term), default

    def _implicit_dim(self, name: str) -> DimVar:
        taken = {var.name for var in self.signature.dims}
        unique, number = name, 1
        while unique in taken:
            number += 1
            unique = f"{name}{number}"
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
        help = conversion_hint(body, body.term) if declared == terms.REAL else None
        self.report.add(self.refusal(mismatch.code, message, body, help=help))
        self.report.add(
            PreskError(
                Code.E2011,
                f"the body of `{self.signature.title}` does not have its declared type",
                labels=[self.typed_label(body), Label(written.span, f"declared as `{declared}`")],
            )
        )

    def infer(self, expr: tree.Expr, given: Sequence[Term] | None = None) -> typed.Expr:
        try:
            return self._infer(expr, given)
        except PreskError as error:
            self.report.add(error)
        except AlreadyReported:
            pass
        return typed.Unevaluable(expr.span, BROKEN)

    def _infer(self, expr: tree.Expr, given: Sequence[Term] | None) -> typed.Expr:
        match expr:
            case tree.Path():
                return self._variable(expr, given)
            case tree.Atom():
                return _literal(expr)
            case tree.Chain():
                return self._chain(expr)
            case tree.Call():
                return call(self, expr, given)
            case tree.Negation():
                return operators.negation(self, expr)
            case tree.Power():
                return operators.power(self, expr)
            case tree.Selection():
                return operators.selection(self, expr)
            case tree.Ein():
                return ein(self, expr)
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
                return self._lambda(expr, given)
            case tree.Lets():
                return self._lets(expr)
            case tree.Member():
                self.infer(expr.operand)
                raise _no_field(expr.name)
            case tree.Named():
                raise _module_as_value(expr.span)
            case _:
                assert_never(expr)

    def _variable(self, path: tree.Path, given: Sequence[Term] | None) -> typed.Expr:
        name, module = path.names[0].text, self.module
        local = self.locals.get(name)
        is_member = module is not None and (name in module.params or name in module.uses)
        if len(path.names) > 1:
            if local or (is_member and name not in self.scope.file.imports):
                raise _no_field(path.names[1])
        elif local and isinstance(local.term, terms.ModuleTerm):
            return self.without_value(path.span, local.term, "a module")
        elif local:
            self._awaken(local, given)
            if local in self.awoken and local not in self.lambdas:
                raise AlreadyReported
            return typed.Variable(path.span, local.term, self.capture(local))
        elif module and name in module.params:
            return self.member(name, module.params[name].type, path.span)
        elif module and name in module.uses:
            return self.without_value(path.span, module.uses[name].module, "a module")
        is_shadowed = any(str(path) in dims for dims in self.scope.inner)
        if not is_shadowed and (value := self.scope.constant(path)) is not None:
            return typed.Literal(path.span, ScalarType.NAT, value)
        raise self._not_a_value(path)

    def _not_a_value(self, path: tree.Path) -> PreskError:
        name = str(path)
        help: str | None
        owner = find_module(replace(path, names=path.names[:-1] or path.names), self.scope)
        is_method = owner and len(path.names) > 1 and path.names[-1].text in owner.functions
        if self.scope.lookup(path) is not None:
            message = f"the dimension `{name}` is not a value"
            help = "`mean` divides by a length; a `const` is a value"
            return fault(Code.E2001, message, path.span, "used as a value", help=help)
        if is_method or name in self.functions or name in BUILTIN_NAMES:
            message = f"the function `{name}` is not a value"
            help = f"wrap it in a lambda: `λ x. {name}(x)`"
            return fault(Code.E2012, message, path.span, "used as a value", help=help)
        if find_module(path, self.scope):
            return _module_as_value(path.span)
        if owner:
            return _no_field(path.names[-1])
        known = [*self.locals, *self.scope.file.constants]
        known += self.module.params if self.module else []
        message, help = f"no variable named `{name}`", did_you_mean(name, known)
        return fault(Code.E2001, message, path.span, "not in scope", help=help)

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
        written = syntax.type
        if not isinstance(written, tree.TensorType) or written.element != "ℝ" or written.axes:
            help = "to name axes, pass the tensor through a function whose result type names them"
            message = "only `ℝ` can be ascribed"
            raise fault(Code.E2012, message, written.span, "another type", help=help)
        term = self.type_of(operand)
        if term in NUMBERS:
            return replace(self.as_real(operand), span=syntax.span)
        if term != terms.REAL:
            raise self.refusal(Code.E2002, "only a number or a real scalar can be an `ℝ`", operand)
        return operand

    def _lambda(self, syntax: tree.Lambda, given: Sequence[Term] | None) -> typed.Expr:
        names = tree.names_of(syntax.pattern)
        if given is None:
            given = [self.solver.fresh_type() for _ in names]
        check_arity(len(names), len(given), syntax.span)
        self.captures.append({})
        with self._binding():
            parameters = tuple(map(self._bind, names, given))
            body = self.infer(syntax.body)
        captures = tuple(self.captures.pop())
        arrow = terms.Arrow(tuple(given), body.term)
        terms.check_size(arrow, syntax.span)
        return typed.Lambda(syntax.span, arrow, captures, parameters, body)

    def _lets(self, syntax: tree.Lets) -> typed.Expr:
        bindings: list[tuple[typed.Local | typed.Unpacking, typed.Expr | None]] = []
        has_lambda = any(isinstance(let.value, tree.Lambda) for let in syntax.bindings)
        passed = names_passed(self, syntax) if has_lambda else set()
        with self._binding():
            for let in syntax.bindings:
                match let.pattern, let.value:
                    case tree.Name() as label, tree.Lambda() as text if label.text in passed:
                        seen = dict(self.locals)
                        self.lets.append(local := self._bind(label, self.solver.fresh_type()))
                        self.waiting[local] = text, seen
                        bindings.append((local, None))
                        continue
                value = self.infer(let.value)
                bindings.append((bound := self._unpack(let.pattern, value.term), value))
                match bound, value, let.value:
                    case typed.Local() as name, typed.Lambda() as function, tree.Lambda() as text:
                        self.lambdas[name] = function, text.pattern
            body = self.infer(syntax.body)
        whole = tuple((bound, value or self._awoken(bound)) for bound, value in bindings)
        return typed.Lets(syntax.span, body.term, whole, body)

    def _awaken(self, local: typed.Local, given: Sequence[Term] | None) -> None:
        """Types a waiting lambda where it is written. A plain number may yet become a real."""
        if local not in self.waiting:
            return
        syntax, seen = self.waiting.pop(local)
        if given is not None:
            fresh = self.solver.fresh_type
            given = [fresh() if each in NUMBERS else each for each in given]
        here = self.locals, self.captures
        self.locals, self.captures = seen, self.captures[: local.level]
        self.awoken[local] = function = self.infer(syntax, given)
        self.locals, self.captures = here
        self.solver.unify(local.term, function.term)
        if isinstance(function, typed.Lambda):
            self.lambdas[local] = function, syntax.pattern

    def _awoken(self, local: typed.Local | typed.Unpacking) -> typed.Expr:
        assert isinstance(local, typed.Local)
        self._awaken(local, None)
        return self.awoken[local]

    def _unpack(self, pattern: tree.Pattern, term: Term) -> typed.Local | typed.Unpacking:
        if isinstance(pattern, tree.Name):
            self.lets.append(self._bind(pattern, term))
            return self.lets[-1]
        term, size = self.solver.resolved(term), len(pattern.items)
        items: tuple[Term, ...] = (BROKEN,) * size
        if isinstance(term, terms.Unknown):
            items = tuple(self.solver.fresh_type() for _ in pattern.items)
            self.solver.unify(term, terms.Tuple(items))
        elif isinstance(term, terms.Tuple) and len(term.items) == size:
            items = term.items
        elif term is not BROKEN:
            message = f"this pattern needs a tuple of {counted(size, 'component')}"
            label = f"the value is {kind_of(term)} of type `{term}`"
            self.report.add(fault(Code.E2002, message, pattern.span, label))
        pairs = zip(pattern.items, items, strict=True)
        return typed.Unpacking(pattern.span, term, tuple([self._unpack(*pair) for pair in pairs]))

    def _bind(self, name: tree.Name, term: Term) -> typed.Local:
        local = typed.Local(name.span, term, name.text, len(self.captures))
        self.shadowed.append((name.text, self.locals.get(name.text)))
        self.locals[name.text] = local
        return local

    @contextmanager
    def _binding(self) -> Iterator[None]:
        """Names bound in the block are forgotten after it."""
        outer = len(self.shadowed)
        yield
        while len(self.shadowed) > outer:
            name, earlier = self.shadowed.pop()
            if earlier:
                self.locals[name] = earlier
            else:
                del self.locals[name]


def _literal(atom: tree.Atom) -> typed.Literal:
    if atom.kind == "NAT":
        return typed.Literal(atom.span, ScalarType.NAT, int(atom.text))
    if atom.kind == "FLOAT":
        return typed.Literal(atom.span, ScalarType.F64, float(atom.text))
    help = "write `*` between a number and a name" if atom.kind == "QUANTITY" else None
    message = f"a {atom.kind.lower()} has no meaning in a function"
    raise fault(Code.E2015, message, atom.span, "it belongs to configuration blocks", help=help)


def _no_field(name: tree.Name) -> PreskError:
    help = "only a module's own functions read its `param`s"
    message = f"the field `{name.text}` cannot be read"
    return fault(Code.E2005, message, name.span, "values have no fields", help=help)


def _module_as_value(span: Span) -> PreskError:
    help = "pass the name of a `use` member, or of a parameter that has a module's type"
    return fault(Code.E2005, "a module is not a value", span, "used as a value", help=help)
