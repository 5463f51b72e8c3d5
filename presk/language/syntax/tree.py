"""The syntax tree. Runs of `let`s and of operators are flat, so its depth is that of brackets."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from presk.diag import Span


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    span: Span


@dataclass(frozen=True, eq=False, repr=False)
class Name(Node):
    text: str


# Expressions


@dataclass(frozen=True, eq=False, repr=False)
class Atom(Node):
    """A literal, as it is spelled; a string's `text` is its value."""

    kind: Literal["NAT", "FLOAT", "QUANTITY", "STRING"]
    text: str


@dataclass(frozen=True, eq=False, repr=False)
class Path(Node):
    names: tuple[Name, ...]

    def __str__(self) -> str:
        return ".".join(name.text for name in self.names)


@dataclass(frozen=True, eq=False, repr=False)
class Negation(Node):
    operand: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Power(Node):
    base: Expr
    exponent: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Link(Node):
    """One step of a chain. Its span runs from the start of the chain to the end of `operand`."""

    operator: Name
    operand: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Chain(Node):
    """Binary operators of one level, grouped to the left."""

    first: Expr
    links: tuple[Link, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Argument(Node):
    """`value`, `name = value` (a keyword), `name: value` (a new axis) or `axis value`."""

    form: Literal["positional", "keyword", "new axis", "axis"]
    name: Name | None
    value: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Call(Node):
    callee: Expr
    arguments: tuple[Argument, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Selector(Node):
    """`axis: start`, or `axis: start..stop`."""

    axis: Name | None
    start: Expr
    stop: Expr | None


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Node):
    operand: Expr
    selectors: tuple[Selector, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Member(Node):
    """`.name` after anything but a path."""

    operand: Expr
    name: Name


@dataclass(frozen=True, eq=False, repr=False)
class Named(Node):
    """`path{arguments}(modules)`: a type, an instance or a module expression."""

    path: Path
    arguments: tuple[Expr, ...] | None = None
    modules: tuple[ModuleExpr, ...] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Ein(Node):
    output: tuple[Name, ...]
    body: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Tuple(Node):
    items: tuple[Expr, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Ascription(Node):
    operand: Expr
    type: Type


@dataclass(frozen=True, eq=False, repr=False)
class TuplePattern(Node):
    items: tuple[Pattern, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Lambda(Node):
    pattern: Pattern
    body: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Let(Node):
    pattern: Pattern
    value: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Lets(Node):
    bindings: tuple[Let, ...]
    body: Expr


Pattern = Name | TuplePattern
Expr = (
    Atom
    | Path
    | Negation
    | Power
    | Chain
    | Call
    | Selection
    | Member
    | Named
    | Ein
    | Tuple
    | Ascription
    | Lambda
    | Lets
)


# Types and module expressions


@dataclass(frozen=True, eq=False, repr=False)
class Axis(Node):
    """The prefix `...` has no length."""

    name: Name | None
    length: Expr | None


@dataclass(frozen=True, eq=False, repr=False)
class TensorType(Node):
    element: Literal["ℝ", "idx", "bool"]
    bound: Expr | None
    axes: tuple[Axis, ...]


@dataclass(frozen=True, eq=False, repr=False)
class ParamsType(Node):
    path: Path


@dataclass(frozen=True, eq=False, repr=False)
class TupleType(Node):
    items: tuple[Type, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Composition(Node):
    parts: tuple[Named, ...]


Type = TensorType | ParamsType | TupleType | Named
ModuleExpr = Named | Composition


# Declarations


@dataclass(frozen=True, eq=False, repr=False)
class Import(Node):
    name: Name
    path: Atom


@dataclass(frozen=True, eq=False, repr=False)
class Const(Node):
    name: Name
    type: Type | None
    value: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Dimension(Node):
    name: Name
    bound: Expr | None


@dataclass(frozen=True, eq=False, repr=False)
class Alias(Node):
    name: Name
    type: Type


@dataclass(frozen=True, eq=False, repr=False)
class Assertion(Node):
    claim: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Effect(Node):
    name: Name


@dataclass(frozen=True, eq=False, repr=False)
class Model(Node):
    name: Name
    module: ModuleExpr


@dataclass(frozen=True, eq=False, repr=False)
class TypeParameters(Node):
    """One group, `A B : kind`."""

    names: tuple[Name, ...]
    kind: Name


@dataclass(frozen=True, eq=False, repr=False)
class Parameter(Node):
    name: Name
    type: Type | None
    default: Expr | None
    is_axis: bool


@dataclass(frozen=True, eq=False, repr=False)
class Function(Node):
    name: Name
    type_parameters: tuple[TypeParameters, ...]
    parameters: tuple[Parameter, ...]
    result: Type | None
    effects: tuple[Name, ...]
    body: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Param(Node):
    names: tuple[Name, ...]
    type: Type
    init: Expr | None


@dataclass(frozen=True, eq=False, repr=False)
class Use(Node):
    names: tuple[Name, ...]
    module: ModuleExpr


@dataclass(frozen=True, eq=False, repr=False)
class Module(Node):
    name: Name
    type_parameters: tuple[TypeParameters, ...]
    members: tuple[Param | Use | Function, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Field(Node):
    """The clause `checkpoint every N steps to "dir"` is the field `checkpoint = (N, "dir")`."""

    name: Name
    type: Type | None
    value: Expr
    is_clause: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Block(Node):
    kind: Literal["optimizer", "training", "inference"]
    name: Name
    fields: tuple[Field, ...]


Declaration = (
    Import | Const | Dimension | Alias | Assertion | Effect | Model | Module | Function | Block
)


@dataclass(frozen=True, eq=False, repr=False)
class File(Node):
    declarations: tuple[Declaration, ...]


def bare_name(expr: Expr) -> Name | None:
    """The name, if the expression is a single identifier."""
    return expr.names[0] if isinstance(expr, Path) and len(expr.names) == 1 else None


def without_last(chain: Chain, count: int = 1) -> Expr:
    """What a chain is before its last `count` operators."""
    links = chain.links[: len(chain.links) - count]
    return Chain(links[-1].span, chain.first, links) if links else chain.first


def calls_in(expr: Expr) -> Iterator[Call]:
    pending: list[object] = [expr]
    while pending:
        if isinstance(part := pending.pop(), Call):
            yield part
        if isinstance(part, Node | tuple):
            pending.extend(part if isinstance(part, tuple) else vars(part).values())


def names_of(pattern: Pattern) -> list[Name]:
    found, pending = [], [pattern]
    while pending:
        if isinstance(part := pending.pop(), Name):
            found.append(part)
        else:
            pending.extend(reversed(part.items))
    return found
