"""Python expressions as text that knows where it needs brackets, and users' text inside them."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from fractions import Fraction

from presk.core.ir import Number
from presk.diag.text import printable


class Level(IntEnum):
    LAMBDA = 0
    COMPARISON = 1
    OR = 2
    AND = 3
    SUM = 4
    PRODUCT = 5
    UNARY = 6
    POWER = 7
    ATOM = 8


_SIGNS = {
    **dict.fromkeys(("<", "<=", ">", ">=", "=="), Level.COMPARISON),
    "|": Level.OR,
    "&": Level.AND,
    **dict.fromkeys(("+", "-"), Level.SUM),
    **dict.fromkeys(("*", "/", "//", "%", "@"), Level.PRODUCT),
}
_STRING = r'"(?:[^"\\]|\\.)*"'
_NAME = re.compile(_STRING + r"|\.?[^\s!-/:-@\[-^`{-~]+=?")


@dataclass(frozen=True)
class Code:
    """`is_number` marks a real scalar that is a Python number and no tensor.

    `value` is that of a constant. `kept` is a reduction's axis, and its form that keeps the axis.
    """

    text: str
    level: Level = Level.ATOM
    depth: int = 0
    is_number: bool = False
    value: Number | None = None
    kept: tuple[int, Code] | None = None
    is_tuple: bool = False
    # Computed only from indices and numbers, in at least float32 whatever the function's type.
    is_wide: bool = False
    # Of gathered matrices: the table, the indices and the axis, for a product that copies none.
    chosen: tuple[Code, Code, int] | None = None

    def __str__(self) -> str:
        return self.text

    def at(self, level: int) -> str:
        return self.text if self.level >= level else f"({self.text})"

    @property
    def bare(self) -> str:
        """As the whole right side of a statement."""
        return self.text[1:-1] if self.is_tuple else self.text

    @property
    def is_path(self) -> bool:
        """Whether repeating it computes nothing twice."""
        return self.value is not None or all(map(str.isidentifier, self.text.split(".")))


Operand = Code | str | int


def _above(parts: Iterable[Operand]) -> int:
    return 1 + max((part.depth for part in parts if isinstance(part, Code)), default=0)


def number(value: Number) -> Code:
    if isinstance(value, Fraction):
        return Code(f"Fraction({value.numerator}, {value.denominator})", value=value)
    text = repr(value).replace("e-0", "e-").replace("e+", "e")
    if isinstance(value, float) and not math.isfinite(value):
        text = text.replace("inf", "math.inf").replace("nan", "math.nan")
    return Code(text, Level.UNARY if text.startswith("-") else Level.ATOM, value=value)


def call(function: Operand, /, *arguments: Operand, **keywords: Operand) -> Code:
    parts = [*map(str, arguments), *(f"{name}={value}" for name, value in keywords.items())]
    depth = _above([function, *arguments, *keywords.values()])
    return Code(f"{function}({', '.join(parts)})", depth=depth)


def method(owner: Code, name: str, /, *arguments: Operand, **keywords: Operand) -> Code:
    return call(Code(f"{owner.at(Level.ATOM)}.{name}", depth=owner.depth), *arguments, **keywords)


def subscript(owner: Code, *indices: Operand) -> Code:
    text = f"{owner.at(Level.ATOM)}[{', '.join(map(str, indices))}]"
    return Code(text, depth=_above([owner, *indices]))


def binary(left: Code, sign: str, right: Code) -> Code:
    """Python groups to the left as Presk does, so the order of the operations is the source's."""
    level = _SIGNS[sign]
    first = left.at(level + (level is Level.COMPARISON))
    return Code(f"{first} {sign} {right.at(level + 1)}", level, _above([left, right]))


def unary(sign: str, operand: Code) -> Code:
    return Code(sign + operand.at(Level.POWER), Level.UNARY, operand.depth + 1)


def power(base: Code, exponent: Operand) -> Code:
    sign = "**" if base.is_path else " ** "
    return Code(f"{base.at(Level.ATOM)}{sign}{exponent}", Level.POWER, base.depth + 1)


def tuple_of(items: Iterable[Operand]) -> Code:
    parts = list(items)
    text = ", ".join(map(str, parts)) + "," * (len(parts) == 1)
    return Code(f"({text})", depth=_above(parts), is_tuple=len(parts) > 1)


def dict_of(items: Iterable[tuple[str, Operand]]) -> Code:
    return Code("{" + ", ".join(f"{string(key)}: {value}" for key, value in items) + "}")


def names_read(text: str) -> set[str]:
    """The variables in some lines of code without comments: no attribute, keyword or string."""
    return {word for word in _NAME.findall(text) if word.isidentifier()}


def string(text: str) -> str:
    """A literal. It also serves as a docstring's text, without its quotes."""
    escaped = (json.dumps(x, ensure_ascii=False)[1:-1] for x in text)
    return '"' + printable("".join(escaped)) + '"'
