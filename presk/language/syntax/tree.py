"""The syntax tree. Runs of `let`s and of operators are flat, so its depth is that of brackets."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, dataclass_transform

from presk.diag import Span


@dataclass_transform(frozen_default=True, eq_default=False)
class Part:
    """Every subclass is a frozen dataclass that is compared by identity."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False, repr=False)(cls)


class Node(Part):
    span: Span


class Name(Node):
    text: str


# Expressions


class Atom(Node):
    """A literal, as it is spelled; a string's `text` is its value."""

    kind: Literal["NAT", "FLOAT", "QUANTITY", "STRING"]
    text: str


class Path(Node):
    names: tuple[Name, ...]

    def __str__(self) -> str:
        return ".".join(name.text for name in self.names)


class Negation(Node):
    operand: Expr


class Power(Node):
    base: Expr
    exponent: Expr


class Link(Node):
    """One step of a chain. Its span runs from the start of the chain to the end of `operand`."""

    operator: Name
    operand: Expr


class Chain(Node):
    """Binary operators of one level, grouped to the left."""

    first: Expr
    links: tuple[Link, ...]


class Argument(Node):
    """`value`, `name = value` (a keyword), `name: value` (a new axis) or `axis value`.

    The value of `axis (a, b)`, whose form is `axes`, is a tuple of names.
    """

    form: Literal["positional", "keyword", "new axis", "axis", "axes"]
    name: Name | None
    value: Expr


class Call(Node):
    callee: Expr
    arguments: tuple[Argument, ...]


class Selector(Node):
    """`axis: start`, `axis: start..stop`, or `axis: start..stop by step`."""

    axis: Name | None
    start: Expr
    stop: Expr | None
    step: Expr | None = None


class Selection(Node):
    operand: Expr
    selectors: tuple[Selector, ...]


class Member(Node):
    """`.name` after anything but a path."""

    operand: Expr
    name: Name


class Named(Node):
    """`path{arguments, keywords}(modules)`: a type, an instance or a module expression."""

    path: Path
    arguments: tuple[Expr, ...] | None = None
    modules: tuple[ModuleExpr, ...] | None = None
    keywords: tuple[Argument, ...] = ()

    @property
    def is_bare(self) -> bool:
        return self.arguments is None and self.modules is None


class Ein(Node):
    """`is_open` says that the output starts with `...`."""

    output: tuple[Name, ...]
    body: Expr
    is_open: bool = False


class Listed(Node):
    """`[x, y]`, or `[axis: x, y]`."""

    axis: Name | None
    items: tuple[Expr, ...]


class Tuple(Node):
    items: tuple[Expr, ...]


class Ascription(Node):
    operand: Expr
    type: Type


class TuplePattern(Node):
    items: tuple[Pattern, ...]


class Lambda(Node):
    pattern: Pattern
    body: Expr


class Let(Node):
    pattern: Pattern
    value: Expr


class Update(Node):
    """The line `update name = value`, which is a `let` of no name."""

    name: Name
    value: Expr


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
    | Listed
    | Tuple
    | Ascription
    | Lambda
    | Lets
    | Update
)


# Types and module expressions


class Axis(Node):
    """The prefix `...` has no length."""

    name: Name | None
    length: Expr | None


class TensorType(Node):
    element: Literal["ℝ", "idx", "bool"]
    bound: Expr | None
    axes: tuple[Axis, ...]


class ParamsType(Node):
    path: Path


class TupleType(Node):
    items: tuple[Type, ...]


class Composition(Node):
    parts: tuple[Named, ...]


Type = TensorType | ParamsType | TupleType | Named
ModuleExpr = Named | Composition


# Declarations


class Import(Node):
    name: Name
    path: Atom


class Const(Node):
    name: Name
    type: Type | None
    value: Expr


class Dimension(Node):
    name: Name
    bound: Expr | None
    least: Expr | None = None


class Alias(Node):
    name: Name
    type: Type


class Assertion(Node):
    claim: Expr


class Effect(Node):
    name: Name


class Model(Node):
    name: Name
    module: ModuleExpr


class TypeParameters(Node):
    """One group, `A B : kind`, perhaps with `< below` or `= default`."""

    names: tuple[Name, ...]
    kind: Name
    below: Expr | None = None
    default: Expr | None = None


class Parameter(Node):
    name: Name
    type: Type | None
    default: Expr | None
    is_axis: bool


class Function(Node):
    name: Name
    type_parameters: tuple[TypeParameters, ...]
    parameters: tuple[Parameter, ...]
    result: Type | None
    effects: tuple[Name, ...]
    body: Expr


class Param(Node):
    names: tuple[Name, ...]
    type: Type
    init: Expr | None
    is_buffer: bool = False


class Use(Node):
    names: tuple[Name, ...]
    module: ModuleExpr


class Module(Node):
    name: Name
    type_parameters: tuple[TypeParameters, ...]
    members: tuple[Param | Use | Function, ...]
    modules: tuple[Name, ...] = ()


class Variant(Node):
    """`module Name{type_parameters}(modules) = module`."""

    name: Name
    type_parameters: tuple[TypeParameters, ...]
    module: Named
    modules: tuple[Name, ...] = ()


class Field(Node):
    """The clause `checkpoint every N steps to "dir"` is the field `checkpoint = (N, "dir")`."""

    name: Name
    type: Type | None
    value: Expr
    is_clause: bool = False


class Block(Node):
    kind: Literal["optimizer", "training", "inference"]
    name: Name
    fields: tuple[Field, ...]


Declaration = (
    Import
    | Const
    | Dimension
    | Alias
    | Assertion
    | Effect
    | Model
    | Module
    | Variant
    | Function
    | Block
)


class File(Node):
    declarations: tuple[Declaration, ...]


def bare_name(expr: Expr) -> Name | None:
    """The name, if the expression is a single identifier."""
    return expr.names[0] if isinstance(expr, Path) and len(expr.names) == 1 else None


def without_last(chain: Chain, count: int = 1) -> Expr:
    """What a chain is before its last `count` operators."""
    links = chain.links[: len(chain.links) - count]
    return Chain(links[-1].span, chain.first, links) if links else chain.first


def parts(node: Node) -> Iterator[Node]:
    """The node and all those inside it."""
    pending: list[object] = [node]
    while pending:
        if isinstance(part := pending.pop(), Node):
            yield part
            pending.extend(vars(part).values())
        elif isinstance(part, tuple):
            pending.extend(part)


def calls_in(expr: Expr) -> Iterator[Call]:
    return (part for part in parts(expr) if isinstance(part, Call))


def names_of(pattern: Pattern) -> list[Name]:
    names, pending = [], [pattern]
    while pending:
        if isinstance(part := pending.pop(), Name):
            names.append(part)
        else:
            pending.extend(reversed(part.items))
    return names
