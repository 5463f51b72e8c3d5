"""What the typing rules share while one function is checked."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction

from presk.core import ops
from presk.core.ir import Number
from presk.diag import Code, Label, PreskError, Span, did_you_mean
from presk.language.front import terms, typed
from presk.language.front.definitions import scope_of
from presk.language.front.program import Module, Signature
from presk.language.front.report import AlreadyReported, Report, fault
from presk.language.front.scope import Scope
from presk.language.front.solver import Mismatch, Solver, kind_of
from presk.language.front.terms import Tensor, Term
from presk.language.syntax import tree
from presk.types import Dim, Element, ScalarType
from presk.types.facts import Facts

NUMBERS = (ScalarType.NAT, ScalarType.INT, ScalarType.RAT, ScalarType.F64)


class TypeAwaited(Exception):
    """A named lambda needs the type of a parameter, which only its first use can give."""


class Context(ABC):
    def __init__(self, signature: Signature, facts: Facts, report: Report) -> None:
        self.signature = signature
        self.report = report
        self.solver = Solver(facts)
        self.scope = scope_of(signature, facts)
        self.module: Module | None = signature.module
        self.functions = signature.file.functions
        self.tree: typed.Local | None = None
        self.locals: dict[str, typed.Local] = {}
        self.shadowed: list[tuple[str, typed.Local | None]] = []
        self.lets: list[typed.Local] = []
        self.captures: list[dict[typed.Local, None]] = []
        self.lambdas: dict[typed.Local, tuple[typed.Lambda, tree.Pattern]] = {}  # Named by `let`s.
        # Named lambdas that wait for the types of their first use, with the names that they see.
        self.waiting: dict[typed.Local, tuple[tree.Expr, dict[str, typed.Local]]] = {}
        self.trials = 0  # The named lambdas around this point that could still wait.
        self.awoken: dict[typed.Local, typed.Expr] = {}
        self.calls: list[tuple[Signature, Span]] = []
        self.draws: list[Span] = []
        self.unevaluable: list[tuple[Span, str]] = []
        self.postponed: list[Callable[[], None]] = []
        # The unknown that each callee's remainder has, with its divisor.
        self.remainders: list[tuple[Dim, int]] = []
        self.is_updating = False  # Whether the value of an `update` is being typed.

    @abstractmethod
    def infer(self, expr: tree.Expr, passed: Sequence[Term] | None = None) -> typed.Expr:
        """Errors are recorded, and give a broken node. `passed` types a lambda's parameters."""

    @abstractmethod
    def check_first(self, callee: Signature, span: Span) -> None:
        """Checks a callee now, because only that completes its signature."""

    def infer_default(self, default: tree.Expr, wanted: Term, owner: Signature) -> typed.Expr:
        """A default sees only the builtins, and the constants of its own file and template."""
        given = {**(owner.module.given if owner.module else {}), **owner.given}
        fixed = {name: x for name, x in given.items() if not isinstance(x, Dim) or x.is_constant}
        before = self.scope, self.module, self.functions, self.locals
        self.scope = Scope(owner.file, self.scope.facts, (fixed,))
        self.module, self.functions, self.locals = None, {}, {}
        value = self.infer(default)
        self.scope, self.module, self.functions, self.locals = before
        # No literal has these types, so a default is the only way to give them a value.
        exact = {ScalarType.INT: (ScalarType.NAT,), ScalarType.RAT: NUMBERS}
        if isinstance(wanted, ScalarType) and value.term in exact.get(wanted, ()):
            return _retyped(value, wanted)
        return self.passed(value, wanted)

    def bind(self, name: tree.Name, term: Term) -> typed.Local:
        local = typed.Local(name.span, term, name.text, len(self.captures))
        self.shadowed.append((name.text, self.locals.get(name.text)))
        self.locals[name.text] = local
        return local

    @contextmanager
    def binding(self) -> Iterator[None]:
        """Names bound in the block are forgotten after it."""
        outer = len(self.shadowed)
        yield
        while len(self.shadowed) > outer:
            name, earlier = self.shadowed.pop()
            if earlier:
                self.locals[name] = earlier
            else:
                del self.locals[name]

    def capture(self, local: typed.Local) -> typed.Local:
        for captured in self.captures[local.level :]:
            captured[local] = None
        return local

    def member(self, name: str, term: Term, span: Span) -> typed.Member:
        assert self.tree
        return typed.Member(span, term, self.capture(self.tree), name)

    def without_value(self, span: Span, term: Term, what: str) -> typed.Unevaluable:
        self.unevaluable.append((span, what))
        return typed.Unevaluable(span, term)

    # Demands on operands

    def type_of(self, node: typed.Expr) -> Term:
        """The type of an operand, which has to be known by now."""
        term = self.solver.resolved(node.term)
        if isinstance(term, terms.Broken):
            raise AlreadyReported
        if self.trials and any(isinstance(x, terms.Unknown) for _, x in terms.components(term)):
            raise TypeAwaited
        if isinstance(term, terms.Unknown):
            message = f"the type of `{brief(node.span)}` is not known here"
            help = "annotate a function's parameter; use a lambda where it is written"
            raise fault(Code.E2002, message, node.span, "its type is needed", help=help)
        return term

    def typed_label(self, node: typed.Expr) -> Label:
        return Label(node.span, f"this has type `{self.solver.resolved(node.term)}`")

    def refusal(
        self, code: Code, message: str, *nodes: typed.Expr, help: str | None = None
    ) -> PreskError:
        return PreskError(code, message, labels=map(self.typed_label, nodes), help=help)

    def tensor(self, node: typed.Expr, user: str, element: Element = Element.REAL) -> Tensor:
        term = self.type_of(node)
        if isinstance(term, Tensor) and term.element is element:
            return term
        message = f"`{user}` needs {kind_of(Tensor(element))} here, not {kind_of(term)}"
        help = conversion_hint(node, term) if element is Element.REAL else None
        raise self.refusal(Code.E2002, message, node, help=help)

    def axis(self, tensor: Tensor, name: tree.Name) -> int:
        """The first axis with this name, counted from the end."""
        if name.text in tensor.names:
            return tensor.names.index(name.text) - len(tensor.axes)
        help = "use a name that the tensor's type gives to an axis"
        if None in tensor.names:
            axes = list(tensor.axes)
            place = tensor.names.index(None)
            axes[place] = replace(axes[place], name=name.text)
            help = f"name an axis by a type, as in `(x : {replace(tensor, axes=tuple(axes))})`"
        raise fault(
            Code.E2008,
            f"no axis named `{name.text}`",
            name.span,
            f"the tensor has shape `{tensor.shape}`",
            help=did_you_mean(name.text, filter(None, tensor.names)) or help,
        )

    @contextmanager
    def matching(self, subject: str, *nodes: typed.Expr, help: str | None = None) -> Iterator[None]:
        """Reports a failure to unify against these operands."""
        try:
            yield
        except Mismatch as mismatch:
            message = f"{subject}: {mismatch.reason}"
            raise self.refusal(mismatch.code, message, *nodes, help=help or mismatch.help) from None

    def dim(self, expr: tree.Expr, code: Code, what: str) -> Dim:
        """A dimension expression in a body, where a variable is a likely mistake."""
        try:
            return self.scope.dim(expr)
        except PreskError as error:
            if error.code not in (Code.E1001, Code.E1007):
                raise
            cause = error.found[0]
            message = f"{what} must be a dimension: {cause.message}"
            raise PreskError(code, message, labels=cause.labels, help=cause.help) from None

    def once_known(self, length: Dim, claim: Callable[[], None]) -> None:
        """A claim about a length that is still unknown waits for the end of the function."""
        if self.solver.unknowns(length):
            self.postponed.append(claim)
        else:
            claim()

    def operation(
        self, primitive: ops.Primitive, term: Term, span: Span, *operands: typed.Expr
    ) -> typed.Operation:
        terms.check_size(term, span)
        return typed.Operation(span, term, primitive, operands)

    # Plain numbers

    def is_plain(self, node: typed.Expr) -> bool:
        """Whether this is a literal, a constant or an `f64` variable, possibly negated."""
        if isinstance(node, typed.Operation) and node.primitive == ops.HyperArithmetic("neg"):
            node = node.operands[0]
        if isinstance(node, typed.Variable):
            return self.solver.resolved(node.term) is ScalarType.F64
        return isinstance(node, typed.Literal)

    def as_real(self, node: typed.Expr) -> typed.Operation:
        return typed.Operation(node.span, terms.REAL, ops.Real(), (node,))

    def beside_tensors(self, *nodes: typed.Expr) -> list[typed.Expr]:
        """The operands, with plain numbers as reals beside a real tensor, tree or tuple."""
        types = [self.type_of(node) for node in nodes]
        reals = (isinstance(term, Tensor) and term.element is Element.REAL for term in types)
        if any(reals) or any(map(terms.has_leaves, types)):
            return [self.as_real(node) if self.is_plain(node) else node for node in nodes]
        return list(nodes)

    def passed(self, node: typed.Expr, wanted: Term) -> typed.Expr:
        """The argument, as a real if it is a plain number that is passed for an `ℝ[]`."""
        if isinstance(node, typed.WholeDecimal) and self.solver.resolved(wanted) is ScalarType.F64:
            return typed.Literal(node.span, ScalarType.F64, float(node.value))
        converts = self.is_plain(node) and self.solver.resolved(wanted) == terms.REAL
        return self.as_real(node) if converts else node

    def argument(
        self, value: typed.Expr, wanted: Term, name: tree.Name | None, title: str
    ) -> typed.Expr:
        """The value, once it fits the parameter `name` of the function `title`."""
        value = self.passed(value, wanted)
        mismatch = self.solver.attempt(lambda: self.solver.unify(wanted, value.term))
        if mismatch is None:
            return value
        wanted, actual = self.solver.resolved(wanted), self.solver.resolved(value.term)
        labels = [self.typed_label(value)]
        labels += [Label(name.span, f"this needs `{wanted}`")] if name else []
        subject = f"`{name.text}` of `{title}`" if name else f"`{wanted}`, which {title} takes"
        needs_real = isinstance(wanted, Tensor) and wanted.element is Element.REAL
        raise PreskError(
            mismatch.code,
            f"this argument does not fit {subject}: {mismatch.reason}",
            labels=labels,
            help=mismatch.help or (conversion_hint(value, actual) if needs_real else None),
        )


def constant_value(node: typed.Expr | None) -> Number | None:
    """The value of an expression over literals, or of `real` of one."""
    if not isinstance(node, typed.Operation):
        return node.value if isinstance(node, typed.Literal) else None
    chain = typed.spine(node)
    value = constant_value(chain[0].operands[0]) if chain[0].operands else None
    for step in chain:
        others = [constant_value(operand) for operand in step.operands[1:]]
        if value is None or None in others:
            return None
        if isinstance(step.primitive, ops.HyperArithmetic):
            value = step.primitive.compute(value, *others)
        elif isinstance(step.primitive, ops.Neg):
            value = -value
        elif not isinstance(step.primitive, ops.Real):
            return None
    return value


def _retyped(node: typed.Expr, wanted: ScalarType) -> typed.Expr:
    value = constant_value(node)
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return node
    return typed.Literal(node.span, wanted, Fraction(value) if wanted is ScalarType.RAT else value)


def conversion_hint(node: typed.Expr, term: Term) -> str | None:
    if isinstance(term, Tensor):
        forms = {Element.INDEX: "write `real({})`", Element.BOOL: "write `where({}, 1, 0)`"}
        return forms[term.element].format(brief(node.span)) if term.element in forms else None
    if term not in NUMBERS:
        return None
    if isinstance(node, typed.Operation) and term is ScalarType.INT and "/" in node.span.text:
        return "whole numbers divide with rounding, so that `1 / 2` is 0; write `real(1) / 2`"
    return f"write `real({brief(node.span)})`"


def brief(span: Span) -> str:
    """The text of a span, if it fits into a message."""
    return span.text if span.end - span.start <= 40 and "\n" not in span.text else "…"
