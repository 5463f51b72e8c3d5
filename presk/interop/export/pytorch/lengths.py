"""Lengths in the source's own words. The checker has replaced each constant by its value."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from math import lcm
from typing import TypeVar

from presk.diag import PreskError
from presk.interop.export.pytorch.code import Code, binary, number, unary
from presk.interop.export.pytorch.names import Viewpoint
from presk.language.front import terms, typed
from presk.language.front.annotations import find_definition
from presk.language.front.program import File, Module, Program
from presk.language.front.scope import Scope
from presk.language.syntax import tree
from presk.types import Axis, Dim, DimVar

N = TypeVar("N", tree.Node, typed.Node)


def nodes_of(root: N, kind: type[N]) -> Iterator[N]:
    """All the nodes of a syntax tree or a typed one, each before its parts."""
    pending: list[object] = [root]
    while pending:
        if isinstance(part := pending.pop(), kind):
            yield part
            pending += [getattr(part, each.name) for each in reversed(fields(part))]
        elif isinstance(part, tuple):
            pending += reversed(part)


@dataclass(frozen=True)
class Written:
    expr: tree.Expr
    scope: Scope


class Spellings:
    """How a file, or else one that it can import, writes each constant length of an axis."""

    def __init__(self, program: Program, file: File, earlier: Spellings | None) -> None:
        self._earlier = earlier
        self._named: dict[tuple[str | None, Dim], Written] = {}
        self._texts: dict[Dim, dict[str, Written]] = {}
        scope = Scope(file, program.facts)
        for name, expr in _axes_written(file):
            try:
                length = scope.dim(expr)
            except PreskError:
                continue
            written = Written(expr, scope)
            self._named.setdefault((name, length), written)
            self._texts.setdefault(length, {}).setdefault(expr.span.text.replace(" ", ""), written)

    def of(self, axis: Axis) -> Written | None:
        if not axis.length.is_constant:
            return None
        if axis.name and (axis.name, axis.length) in self._named:
            return self._named[axis.name, axis.length]
        if texts := self._texts.get(axis.length):
            return next(iter(texts.values())) if len(texts) == 1 else None
        return self._earlier.of(axis) if self._earlier else None


def _axes_written(file: File) -> Iterator[tuple[str | None, tree.Expr]]:
    for node in nodes_of(file.syntax, tree.Node):
        match node:
            case tree.Axis(name=name, length=length) if length:
                yield name.text if name else None, length
            case tree.Argument(form="new axis", name=tree.Name(text=text)):
                yield text, node.value
            case tree.TensorType(bound=bound) if bound:
                yield None, bound
            case tree.Named(arguments=arguments, modules=None) if arguments:
                yield from ((None, argument) for argument in arguments)
            case tree.Const(name=tree.Name(text="H" | "HD" as text) as name):
                # `split_heads` makes these axes without a word about their lengths.
                yield "heads" if text == "H" else "hd", tree.Path(name.span, (name,))


@dataclass(frozen=True)
class Lengths:
    """`variable` gives the Python expression of a dimension.

    In a variant, `given` has what it writes for each constant type parameter.
    """

    view: Viewpoint
    spellings: Spellings
    variable: Callable[[DimVar], Code]
    given: Mapping[str, Written] = field(default_factory=dict)

    def dim(self, dim: Dim) -> Code:
        divisor = lcm(dim.constant.denominator, *(k.denominator for _, k in dim.terms))
        whole = dim * divisor
        parts = [(int(k), self.variable(var)) for var, k in whole.terms]
        if all(x.value is not None for _, x in parts):
            return number(
                int(whole.constant + sum(k * (x.value or 0) for k, x in parts)) // divisor
            )
        total = linear(parts, int(whole.constant))
        return total if divisor == 1 else binary(total, "//", number(divisor))

    def axis(self, axis: Axis) -> Code:
        written = self.spellings.of(axis)
        return self.written(written.expr, written.scope) if written else self.dim(axis.length)

    def written(self, expr: tree.Expr, scope: Scope) -> Code:
        paths = (part for part in tree.parts(expr) if isinstance(part, tree.Path))
        fixed = (scope.given(path) for path in paths if str(path) not in self.given)
        # With a template's constants put in, the text would read `1 * (3 - 1)`.
        is_filled = any(isinstance(value, Dim) and value.is_constant for value in fixed)
        spelled = None if is_filled else self._whole(expr, scope)
        return spelled or self.dim(scope.dim(expr, any_divisor=True))

    def _whole(self, expr: tree.Expr, scope: Scope) -> Code | None:
        """The expression as it is written, if integers can follow each of its steps."""
        match expr:
            case tree.Atom(kind="NAT"):
                return number(int(expr.text))
            case tree.Path():
                dim, home = scope.dim(expr), scope.home(expr)
                if dim.is_constant and home and scope.given(expr) is None:
                    return self.view.constant(*home)
                if dim.is_constant and (given := self.given.get(str(expr))):
                    return replace(self, given={}).written(given.expr, given.scope)
                return self.dim(dim)
            case tree.Negation():
                operand = self._whole(expr.operand, scope)
                return operand and unary("-", operand)
            case tree.Chain() if len(expr.links) < 16:
                left = self._whole(tree.without_last(expr), scope)
                right = self._whole(expr.links[-1].operand, scope)
                value = scope.dim(expr, any_divisor=True)
                if left and right and value.constant.denominator == 1:
                    return binary(left, expr.links[-1].operator.text.replace("/", "//"), right)
        return None

    def type_text(self, term: terms.Term) -> str:
        """A Presk type, for a comment."""
        plain = replace(self, variable=lambda var: Code(var.name))

        def text(axis: Axis) -> str:
            length = plain.axis(axis).text.replace(" // ", "/").replace(" * ", "*")
            return f"{axis.name}: {length}" if axis.name else length

        match term:
            case terms.Tensor():
                axes = ["..."] * (term.prefix is not None) + [text(axis) for axis in term.axes]
                bound = "" if term.bound is None else f"[{text(Axis(term.bound))}]"
                return f"{term.element.value}{bound}[{', '.join(axes)}]"
            case terms.Tuple(items):
                # A tuple's types in full would seldom fit behind its line.
                aliases = self.view.home.aliases if self.view.home else {}
                short = {aliased: name for name, aliased in reversed(aliases.items())}
                return f"({', '.join(short.get(x) or self.type_text(x) for x in items)})"
        return str(term)

    def arguments(self, instance: terms.Instance) -> list[Code]:
        return [self.dim(size) for size in instance.arguments + instance.hidden]


def variant_arguments(program: Program, module: Module | None) -> dict[str, Written]:
    """By the names in the module's text, unless other variants lie between the two."""
    if module is None or not isinstance(module.declaration, tree.Variant):
        return {}
    named, scope = module.declaration.module, Scope(module.place, program.facts)
    target = find_definition(named.path, scope)
    if module.declaration.type_parameters or not target or target.syntax is not module.syntax:
        return {}
    written = dict(zip(target.formals, named.arguments or (), strict=False))
    written |= {keyword.name.text: keyword.value for keyword in named.keywords if keyword.name}
    return {name: Written(expr, scope) for name, expr in written.items()}


def linear(parts: list[tuple[int, Code]], constant: int) -> Code:
    """Σ k·x + constant, with what is added before what is subtracted."""
    scaled = [(k < 0, x if abs(k) == 1 else binary(number(abs(k)), "*", x)) for k, x in parts]
    if constant or not scaled:
        scaled.append((constant < 0, number(abs(constant))))
    (negative, total), *rest = sorted(scaled, key=lambda part: part[0])
    total = unary("-", total) if negative else total
    for negative, part in rest:
        total = binary(total, "-" if negative else "+", part)
    return total


def length_of(expr: tree.Expr | None, scope: Scope) -> Dim | None:
    """The expression's value, if it is a dimension."""
    try:
        return scope.dim(expr) if expr else None
    except PreskError:
        return None
