"""Formulas as sympy expressions that never evaluate, each with its LaTeX and Unicode form.

sympy's own `Add` and `Mul` sort their operands and turn `x - m + m` into `x`, which would hide the
very cancellation that a reader is looking for. These keep what the program says.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from sympy import Expr, Symbol
from sympy.printing.latex import LatexPrinter
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

from presk.language.notation import tex

LOOSE: int = PRECEDENCE["Lambda"]
SUM: int = PRECEDENCE["Add"]
PRODUCT: int = PRECEDENCE["Mul"]
POWER: int = PRECEDENCE["Pow"]
ATOM: int = PRECEDENCE["Atom"]

_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")

Printer = Any


def as_text(term: Term) -> str:
    return str(StrPrinter().doprint(term))


def as_tex(term: Term) -> str:
    return str(LatexPrinter().doprint(term))


class Term(Expr):
    """The subclasses give `_sympystr` and `_latex`, the hooks of sympy's printers."""

    precedence = ATOM


class Word(Term, Symbol):
    """Typewriter text: a builtin's name, an axis or a site."""

    def _sympystr(self, p: Printer) -> str:
        return str(self.name)

    def _latex(self, p: Printer) -> str:
        return tex.code(self.name)


class Name(Word):
    def _latex(self, p: Printer) -> str:
        return tex.variable(self.name)


class Numeral(Word):
    """A number as it is spelled."""

    @property
    def precedence(self) -> int:  # type: ignore[override]
        return SUM if self.name.startswith("-") else PRODUCT if _is_scaled(self.name) else ATOM

    def _latex(self, p: Printer) -> str:
        match = re.fullmatch(r"(.*)[eE]\+?(-?)0*([0-9]+)", self.name)
        if not match:
            return str(self.name)
        power = f"10^{{{match[2]}{match[3]}}}"
        return power if match[1] == "1" else rf"{match[1]} \cdot {power}"


def _is_scaled(numeral: str) -> bool:
    return "e" in numeral.lower() or "/" in numeral


def _wrapped(p: Printer, text: str) -> str:
    if not isinstance(p, LatexPrinter):
        return f"({text})"
    is_tall = any(sign in text for sign in (r"\frac", r"\sum", r"\sqrt"))
    return rf"\left({text}\right)" if is_tall else f"({text})"


def _operand(p: Printer, term: Term, least: int) -> str:
    text = str(p._print(term))
    return _wrapped(p, text) if term.precedence < least else text


def _listed(p: Printer, terms: Iterable[Term], least: int = LOOSE) -> str:
    return ", ".join(_operand(p, term, least) for term in terms)


class Chain(Term):
    """`first, sign, operand, sign, operand, …`, grouped to the left and all of one level."""

    @property
    def precedence(self) -> int:  # type: ignore[override]
        return SUM if self.args[1].name in "+−" else PRODUCT

    def _links(self) -> Iterable[tuple[str, Term]]:
        return zip((sign.name for sign in self.args[1::2]), self.args[2::2], strict=True)

    def _sympystr(self, p: Printer) -> str:
        level = self.precedence
        links = (f" {sign} {_operand(p, term, level + 1)}" for sign, term in self._links())
        return _operand(p, self.args[0], level) + "".join(links)

    def _latex(self, p: Printer) -> str:
        level = self.precedence
        is_numerator = self.args[1].name == "/"
        text = _operand(p, self.args[0], LOOSE if is_numerator else level)
        for sign, term in self._links():
            if sign == "/":
                text = rf"\frac{{{text}}}{{{p._print(term)}}}"
            else:
                spelled = {"−": "-", "×": r"\times", "·": r"\cdot"}.get(sign, sign)
                text += f" {spelled} {_operand(p, term, level + 1)}"
        return text


class Comparison(Term):
    """`left, sign, right`."""

    precedence = PRECEDENCE["Relational"]
    signs: ClassVar = {"<=": ("≤", r"\leq"), ">=": ("≥", r"\geq"), "==": ("≟", r"\overset{?}{=}")}

    def _sympystr(self, p: Printer) -> str:
        left, sign, right = self.args
        spelled = self.signs.get(sign.name, (sign.name,) * 2)[isinstance(p, LatexPrinter)]
        return f"{_operand(p, left, SUM)} {spelled} {_operand(p, right, SUM)}"

    _latex = _sympystr


class Power(Term):
    precedence = POWER

    def _sympystr(self, p: Printer) -> str:
        base, exponent = self.args
        raised = _operand(p, exponent, ATOM)
        is_whole = raised.isdecimal()
        return _operand(p, base, ATOM) + (
            raised.translate(_SUPERSCRIPTS) if is_whole else f"^{raised}"
        )

    def _latex(self, p: Printer) -> str:
        base, exponent = self.args
        return f"{_grouped(_operand(p, base, ATOM))}^{{{p._print(exponent)}}}"


def _grouped(text: str) -> str:
    """The text, ready for a subscript or superscript even if it has one."""
    return f"{{{text}}}" if re.search(r"(?<!\\)[_^']", text) else text


class Root(Term):
    precedence = POWER

    def _sympystr(self, p: Printer) -> str:
        return f"√{_operand(p, self.args[0], ATOM)}"

    def _latex(self, p: Printer) -> str:
        return rf"\sqrt{{{p._print(self.args[0])}}}"


class Group(Term):
    """A tuple, or the arguments of a call."""

    def _sympystr(self, p: Printer) -> str:
        items = (_operand(p, x, SUM if isinstance(x, Where) else LOOSE) for x in self.args)
        return _wrapped(p, ", ".join(items))

    _latex = _sympystr


class Builtin(Term):
    """A name with its axes, and then the operand. Several operands stand in parentheses."""

    @property
    def precedence(self) -> int:  # type: ignore[override]
        return LOOSE if len(self.args) == 2 or self._has_axes else ATOM

    @property
    def _has_axes(self) -> bool:
        return isinstance(self.args[0], Word) and " " in self.args[0].name

    def _sympystr(self, p: Printer) -> str:
        head, space = p._print(self.args[0]), r"\ " if isinstance(p, LatexPrinter) else " "
        if len(self.args) == 2:
            return f"{head}{space}{_operand(p, self.args[1], POWER)}"
        return f"{head}{space * self._has_axes}{p._print(Group(*self.args[1:]))}"

    _latex = _sympystr


class Suffixed(Term):
    """A term, followed by a `Group` of arguments or by words such as `.field` and `[seq: 0..T]`."""

    def _sympystr(self, p: Printer) -> str:
        return "".join(_operand(p, arg, ATOM) for arg in self.args)

    _latex = _sympystr


def applied(function: Term, operands: Iterable[Term]) -> Term:
    return Suffixed(function, Group(*operands))


class Element(Term):
    """A tensor at the indices that its axes name."""

    def _sympystr(self, p: Printer) -> str:
        return f"{_operand(p, self.args[0], ATOM)}[{_listed(p, self.args[1:])}]"

    def _latex(self, p: Printer) -> str:
        return f"{_grouped(_operand(p, self.args[0], ATOM))}_{{{_listed(p, self.args[1:])}}}"


class Iterate(Term):
    """One value of a recurrence."""

    def _sympystr(self, p: Printer) -> str:
        name, index = p._print(self.args[0]), _operand(p, self.args[1], ATOM)
        return str(name + index.translate(_SUBSCRIPTS) if index.isdigit() else f"{name}_{index}")

    def _latex(self, p: Printer) -> str:
        return f"{_grouped(p._print(self.args[0]))}_{{{p._print(self.args[1])}}}"


class Items(Term):
    """Terms with commas between them."""

    def _sympystr(self, p: Printer) -> str:
        return _listed(p, self.args)

    _latex = _sympystr


class Factors(Term):
    precedence = PRODUCT

    def _sympystr(self, p: Printer) -> str:
        return " ".join(map(p._print, self.args))

    def _latex(self, p: Printer) -> str:
        return r"\; ".join(map(p._print, self.args))


def _form(name: str, text: str, latex: str, level: int = LOOSE, least: int = LOOSE) -> type[Term]:
    """A term whose two notations differ only in the pattern that its parts are put into.

    `level` is its precedence, and a part gets parentheses if its own is below `least`.
    """

    def filling(pattern: str) -> Callable[[Term, Printer], str]:
        return lambda term, p: pattern % tuple(_operand(p, arg, least) for arg in term.args)

    members = {"precedence": level, "_sympystr": filling(text), "_latex": filling(latex)}
    return type(name, (Term,), members)


Negation = _form("Negation", "−%s", "-%s", SUM, least=POWER)
Denotation = _form("Denotation", "⟦%s⟧", r"\den{%s}", ATOM)
Summation = _form("Summation", "∑_{%s} %s", r"\sum_{%s} %s")
Tabulation = _form("Tabulation", "[%s] ↦ %s", r"[%s] \mapsto %s")
Mapping = _form("Mapping", "%s ↦ %s", r"%s \mapsto %s")
Gradient = _form("Gradient", "∇(%s)", r"\nabla (%s)", ATOM)
Floor = _form("Floor", "⌊%s⌋", r"\lfloor %s \rfloor", ATOM)
Brackets = _form("Brackets", "[%s%s]", "[%s%s]", ATOM)
Transposed = _form("Transposed", "%sᵀ", r"{%s}^{\top}", POWER, least=ATOM)
Norm = _form("Norm", "‖%s‖", r"\Vert %s \Vert", ATOM)
Placed = _form("Placed", "%s at [%s] among zeros", r"%s \text{ at } [%s] \text{ among zeros}")
Added = _form("Added", "%s summed by %s", r"%s \text{ summed by } %s", least=POWER)
UnlessZero = _form(
    "UnlessZero", "%s unless %s is 0", r"%s \text{ unless } %s \text{ is } 0", least=SUM
)
Equality = _form("Equality", "%s = %s", "%s = %s")
Range = _form("Range", "(0 ≤ %s < %s)", r"(0 \leq %s < %s)", ATOM)
Provided = _form("Provided", "%s    %s", r"%s \qquad %s")
ByMode = _form("ByMode", "%s in training, else %s", r"%s \text{ in training, else } %s")
# A lambda's value, and the `Items` that define its `let`s.
Where = _form("Where", "%s, where %s", r"%s, \text{ where } %s")
