"""Types as the checker sees them: with unknowns, and with modules in place of their trees."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING

from presk.diag import Code, Span, limits
from presk.language.front.report import fault
from presk.types import Axis, Dim, DimVar, Element, KeyType, ScalarType, Shape, TensorType

if TYPE_CHECKING:
    from presk.language.front.program import Module

# The `...` of the function being checked. Other numbers are unknown prefixes.
RIGID = 0


@dataclass(frozen=True)
class Tensor:
    element: Element
    axes: tuple[Axis, ...] = ()
    prefix: int | None = None
    bound: Dim | None = None

    @property
    def names(self) -> list[str | None]:
        return [axis.name for axis in self.axes]

    @property
    def shape(self) -> Shape:
        return Shape(self.axes, self.prefix is not None)

    def spliced(self, axis: int, count: int, *new: Axis) -> Tensor:
        """With `count` axes, from `axis` on, replaced. `axis` counts from the end."""
        start = len(self.axes) + axis
        return replace(self, axes=self.axes[:start] + new + self.axes[start + count :])

    def as_reals(self, *more: Axis) -> Tensor:
        return Tensor(Element.REAL, self.axes + more, self.prefix)

    def __str__(self) -> str:
        return str(TensorType(self.element, self.shape, self.bound))


@dataclass(frozen=True)
class Tuple:
    items: tuple[Term, ...]

    @cached_property
    def extent(self) -> tuple[int, int]:
        return _extent(self.items)

    def __str__(self) -> str:
        return "(" + ", ".join(map(str, self.items)) + ")"


@dataclass(frozen=True)
class Arrow:
    parameters: tuple[Term, ...]
    result: Term

    @cached_property
    def extent(self) -> tuple[int, int]:
        return _extent((*self.parameters, self.result))

    def __str__(self) -> str:
        return f"{Tuple(self.parameters)} -> {self.result}"


@dataclass(frozen=True)
class Instance:
    """`hidden` gives values to the file `dim`s that the module's parameters mention.

    They are no part of the type, but PSK-Core needs the lengths of a tree's leaves.
    """

    module: Module
    arguments: tuple[Dim, ...] = ()
    hidden: tuple[Dim, ...] = ()

    def __str__(self) -> str:
        arguments = "{" + ", ".join(map(str, self.arguments)) + "}" if self.arguments else ""
        return self.module.title + arguments


@dataclass(frozen=True)
class Stack:
    count: Dim
    layer: ModuleTerm
    span: Span
    axis: str | None = None  # That of the `map` that made it.

    def __str__(self) -> str:
        return f"stack{{{self.count}}}({self.layer})"


@dataclass(frozen=True)
class Composition:
    parts: tuple[ModuleTerm, ...]

    def __str__(self) -> str:
        return " ∘ ".join(map(str, self.parts))


@dataclass(frozen=True)
class Tree:
    of: ModuleTerm

    def __str__(self) -> str:
        return f"params {self.of}"


@dataclass(frozen=True)
class Unknown:
    number: int

    def __str__(self) -> str:
        return "_"


class Broken:
    """The type of an expression with an error. It unifies with everything."""

    def __str__(self) -> str:
        return "_"


ModuleTerm = Instance | Stack | Composition
Term = Tensor | ScalarType | KeyType | Tuple | Arrow | ModuleTerm | Tree | Unknown | Broken

REAL = Tensor(Element.REAL)
BROKEN = Broken()


def _extent(items: tuple[Term, ...]) -> tuple[int, int]:
    """The depth and the number of parts of a type that holds these."""
    inner = [item.extent if isinstance(item, Tuple | Arrow) else (0, 1) for item in items]
    return 1 + max((depth for depth, _ in inner), default=0), 1 + sum(size for _, size in inner)


def parts(term: Term) -> Iterator[Term]:
    """The term and all that it is made of, without entering modules."""
    pending = [term]
    while pending:
        yield (part := pending.pop())
        match part:
            case Tuple(items) | Composition(items):
                pending.extend(reversed(items))
            case Arrow(parameters, result):
                pending.extend([result, *reversed(parameters)])
            case Tree(inner) | Stack(_, inner):
                pending.append(inner)


def has_leaves(term: Term) -> bool:
    return isinstance(term, Tuple | Tree)


def components(term: Term, path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Term]]:
    """What nested tuples hold that is no tuple, each with the positions that lead to it."""
    if not isinstance(term, Tuple):
        yield path, term
        return
    for position, item in enumerate(term.items):
        yield from components(item, (*path, position))


def with_components(term: Term, change: Callable[[Term], Term]) -> Term:
    if isinstance(term, Tuple):
        return Tuple(tuple([with_components(item, change) for item in term.items]))
    return change(term)


def variables(*terms: Term) -> list[DimVar]:
    dims: list[Dim] = []
    for part in parts(Tuple(terms)):
        match part:
            case Tensor(_, axes, _, bound):
                dims += [] if bound is None else [bound]
                dims += [axis.length for axis in axes]
            case Instance(_, arguments, hidden):
                dims += [*arguments, *hidden]
            case Stack(count):
                dims.append(count)
    return list(dict.fromkeys(var for dim in dims for var in dim.variables))


def rewritten(term: Term, leaf: Callable[[Term], Term]) -> Term:
    """The term with `leaf` applied to each part that holds no other, and to each stack."""

    def module(inner: ModuleTerm) -> ModuleTerm:
        result = rewritten(inner, leaf)
        assert isinstance(result, ModuleTerm)
        return result

    match term:
        case Tuple(items):
            return Tuple(tuple([rewritten(item, leaf) for item in items]))
        case Arrow(parameters, result):
            inputs = tuple([rewritten(parameter, leaf) for parameter in parameters])
            return Arrow(inputs, rewritten(result, leaf))
        case Tree(of):
            return Tree(module(of))
        case Stack(_, layer):
            return leaf(replace(term, layer=module(layer)))
        case Composition(inner):
            return Composition(tuple([module(part) for part in inner]))
    return leaf(term)


def with_dims(leaf: Term, value: Callable[[Dim], Dim]) -> Term:
    match leaf:
        case Tensor(element, axes, prefix, bound):
            axes = tuple([Axis(value(axis.length), axis.name) for axis in axes])
            return Tensor(element, axes, prefix, None if bound is None else value(bound))
        case Instance(module, arguments, hidden):
            return Instance(module, tuple(map(value, arguments)), tuple(map(value, hidden)))
        case Stack(count):
            return replace(leaf, count=value(count))
    return leaf


def substituted(term: Term, dims: Mapping[DimVar, Dim], prefix: int = RIGID) -> Term:
    def leaf(part: Term) -> Term:
        if isinstance(part, Tensor) and part.prefix == RIGID:
            part = replace(part, prefix=prefix)
        return with_dims(part, lambda dim: dim.substitute(dims))

    return rewritten(term, leaf)


def check_size(term: Term, span: Span) -> None:
    """Refuses a type that is beyond the limits, without looking inside its tuples."""
    if isinstance(term, Tuple | Arrow):
        depth, size = term.extent
        if depth > limits.NESTING:
            message = f"types may nest {limits.NESTING} deep, and this one has {depth} levels"
            raise fault(Code.E1010, message, span, "too deep")
        if size > limits.TYPE_PARTS:
            message = f"a type may have {limits.TYPE_PARTS:,} parts, and this one has {size:,}"
            raise fault(Code.E1010, message, span, "too large")
    elif isinstance(term, Tensor):
        check_rank(len(term.axes), span)
        lengths = [axis.length for axis in term.axes]
        factors = [k for length in lengths for _, k in length.terms]
        size = int(prod(length.constant for length in lengths if length.is_constant))
        size = max(size, *(int(length.constant) for length in lengths), 0)
        size = max(size, *(max(abs(k.numerator), k.denominator) for k in factors), 0)
        if size > limits.ELEMENTS:
            message = f"an axis or a tensor may have 2^48 elements, and this needs {size:,}"
            raise fault(Code.E1005, message, span, f"this has type `{term}`")


def check_rank(rank: int, span: Span) -> None:
    if rank > limits.AXES:
        message = f"a tensor may have {limits.AXES} axes, and this has {rank}"
        raise fault(Code.E1010, message, span, "too many axes")
