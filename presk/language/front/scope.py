"""Names of constants and dimensions, and the value of a dimension expression."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction

from presk.diag import Code, PreskError, Span, did_you_mean, limits
from presk.language.front.library import library_advice, offered_names
from presk.language.front.program import File, Given
from presk.language.front.report import AlreadyReported, fault
from presk.language.syntax import tree
from presk.types import Dim, DimVar
from presk.types.facts import Facts

NATURALS = 2**64
_TOO_MANY_DIGITS = 10**limits.DIGITS
_FORMS = "dimensions are built from numbers, constants and other dimensions by `+ - * /`"


@dataclass(frozen=True)
class Scope:
    """`inner` holds the type parameters of the function and then of its module.

    In a signature, `declare` turns an undeclared name into an implicit dimension.
    """

    file: File
    facts: Facts
    inner: tuple[Mapping[str, DimVar | Given], ...] = ()
    declare: Callable[[tree.Name], DimVar] | None = field(default=None, kw_only=True)

    def home(self, path: tree.Path) -> tuple[File, str] | None:
        """The file and the name in it that `Name` or `alias.Name` refers to."""
        first, *rest = (name.text for name in path.names)
        if not rest:
            return self.file, first
        if len(rest) > 1 or first not in self.file.imports:
            return None
        if (imported := self.file.imports[first]) is None:
            raise AlreadyReported
        return imported, rest[0]

    def undeclared(
        self, path: tree.Path, what: str, names: Callable[[File], list[str]]
    ) -> PreskError:
        known = names(self.file)
        for alias, imported in self.file.imports.items():
            offered = [*names(imported), *offered_names(imported)] if imported else []
            known += [f"{alias}.{name}" for name in offered]
        message, help = f"no {what} named `{path}`", did_you_mean(str(path), known)
        if what == "module":
            help = help or library_advice(str(path))
        if any(_declares(declaration, str(path)) for declaration in self.file.syntax.declarations):
            help = help if what == "module" else f"`{path}` must be a {what} declared above this"
        return fault(Code.E1001, message, path.span, "not declared", help=help)

    def given(self, path: tree.Path) -> DimVar | Given | None:
        """What the type parameter of this name stands for."""
        return next((names[str(path)] for names in self.inner if str(path) in names), None)

    def constant(self, path: tree.Path) -> int | None:
        if isinstance(given := self.given(path), Dim) and given.is_constant:
            return int(given)
        home = self.home(path)
        if home is None or home[1] not in home[0].constants:
            return None
        if (value := home[0].constants[home[1]]) is None:
            raise AlreadyReported
        return value

    def real(self, path: tree.Path) -> float | None:
        """The value of a constant that is written with decimals."""
        if (given := self.given(path)) is not None:
            return given if isinstance(given, float) else None
        home = self.home(path)
        return home[0].reals.get(home[1]) if home else None

    def lookup(self, path: tree.Path) -> Dim | None:
        if (given := self.given(path)) is not None:
            return Dim.of(given) if isinstance(given, Dim | DimVar) else None
        if (value := self.constant(path)) is not None:
            return Dim(value)
        home = self.home(path)
        return Dim.of(home[0].dims[home[1]]) if home and home[1] in home[0].dims else None

    def length(self, expr: tree.Expr) -> Dim:
        """A dimension that is a natural number if it is constant."""
        dim = self.dim(expr)
        if dim.is_constant:
            natural(dim, expr.span, "this length")
        return dim

    def dim(self, expr: tree.Expr, *, any_divisor: bool = False) -> Dim:
        """In a constant's definition `any_divisor` is set, and all arithmetic is rational."""
        return _printable(self._evaluate(expr, any_divisor), expr.span)

    def _evaluate(self, expr: tree.Expr, any_divisor: bool) -> Dim:
        match expr:
            case tree.Atom(kind="NAT"):
                return Dim(int(expr.text))
            case tree.Atom(kind="FLOAT"):
                return Dim(Fraction(expr.text))
            case tree.Path():
                return self._named(expr)
            case tree.Negation():
                return -self._evaluate(expr.operand, any_divisor)
            case tree.Chain():
                value = self._evaluate(expr.first, any_divisor)
                for link in expr.links:
                    value = _printable(self._step(value, link, any_divisor), link.span)
                return value
        raise fault(
            Code.E1007, "this is not a dimension expression", expr.span, "here", help=_FORMS
        )

    def _named(self, path: tree.Path) -> Dim:
        if (dim := self.lookup(path)) is not None:
            return dim
        if self.real(path) is not None:
            message = f"the constant `{path}` is not a natural number"
            raise fault(Code.E1005, message, path.span, f"this is {self.real(path)}")
        if self.declare and (name := tree.bare_name(path)):
            return Dim.of(self.declare(name))
        inner = [name for dims in self.inner for name in dims]
        raise self.undeclared(
            path,
            "constant or dimension",
            lambda file: [*file.constants, *file.dims, *(inner if file is self.file else ())],
        )

    def _step(self, left: Dim, link: tree.Link, any_divisor: bool) -> Dim:
        sign = link.operator.text
        if sign not in ("+", "-", "*", "/"):
            message = f"`{sign}` is not an operator of dimensions"
            raise fault(Code.E1007, message, link.operator.span, "here", help=_FORMS)
        right = self._evaluate(link.operand, any_divisor)
        if sign in ("+", "-"):
            return left + right if sign == "+" else left - right
        if sign == "*":
            return product(left, right, link.span)
        if any_divisor and right == 0:
            raise fault(Code.E1005, "a constant is divided by zero", link.operand.span, "this is 0")
        if not right.is_constant or (right.constant <= 0 and not any_divisor):
            label = f"this is `{_printable(right, link.operand.span)}`"
            raise fault(
                Code.E1007, "a divisor must be a positive constant", link.operand.span, label
            )
        quotient = _printable(left / right.constant, link.span)
        if not left.is_constant and not (verdict := self.facts.divides(1, quotient)):
            dividend, divisor = (_printable(dim, link.span) for dim in (left, right))
            raise fault(
                Code.E1006,
                f"`{dividend}` is not provably divisible by {divisor}",
                link.span,
                f"it {verdict.reason}",
                help="make the quotient the dimension, and multiply it",
            )
        return quotient


def product(left: Dim, right: Dim, span: Span) -> Dim:
    if not left.is_constant and not right.is_constant:
        message = f"the product of `{left}` and `{right}` is not linear"
        raise fault(Code.E1007, message, span, "one factor must be constant")
    return left * right


def natural(dim: Dim, span: Span, subject: str) -> int:
    value = dim.constant
    if not dim.is_constant:
        problem = "depends on a dimension"
    elif value < 0:
        problem = "is negative"
    elif not isinstance(value, int):
        problem = "is not a whole number"
    elif value >= NATURALS:
        problem = "does not fit in 64 bits"
    else:
        return value
    raise fault(Code.E1005, f"{subject} {problem}", span, f"this is {dim}")


def _printable(dim: Dim, span: Span) -> Dim:
    for number in (dim.constant, *(k for _, k in dim.terms)):
        if max(abs(number.numerator), number.denominator) >= _TOO_MANY_DIGITS:
            digits = Decimal(max(abs(number.numerator), number.denominator)).adjusted() + 1
            message = f"a constant may have {limits.DIGITS:,} digits, and this has {digits:,}"
            raise fault(Code.E1005, message, span, "too large")
    return dim


def _declares(declaration: tree.Declaration, name: str) -> bool:
    ordered = tree.Const | tree.Dimension | tree.Alias
    return isinstance(declaration, ordered) and declaration.name.text == name
