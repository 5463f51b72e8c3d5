"""The type text of a `.psk.d` file: a closed type, or `params M`. It needs no NumPy."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from presk.diag import Code, Label, PreskError, limits
from presk.language.syntax import parse_type, tree
from presk.types import Axis, Dim, Element, Shape, TensorType, TupleType, Type


@dataclass(frozen=True)
class ParameterType:
    """`params M`, whose layout comes from a program."""

    module: str


class _OpenError(Exception):
    """The part of a type that keeps it from being closed."""

    def __init__(self, node: tree.Node, why: str) -> None:
        self.label = Label(node.span, why)


def parse_sample_type(text: str, what: str) -> Type | ParameterType:
    """The type that a text spells, or E9001. `what` names the text in messages."""
    try:
        parsed = parse_type(text)
        if isinstance(parsed, tree.ParamsType):
            return ParameterType(str(parsed.path))
        with limits.deep_stack():
            return _closed(parsed)
    except PreskError as error:
        first = error.found[0]
        message = f"{what} does not parse: {first.message}"
        raise PreskError.of([replace(first, code=Code.E9001, message=message)]) from None
    except _OpenError as fault:
        raise PreskError(
            Code.E9001,
            f"{what} is not a closed type: {fault.label.text}",
            labels=[fault.label],
            help="a sample is made of tensors of literal sizes, as in `(ℝ[28, 28], idx[10][])`",
        ) from None


def parse_closed_type(text: str, what: str) -> Type:
    """As `parse_sample_type`, where no program is at hand to give the layout of `params M`."""
    ty = parse_sample_type(text, what)
    if isinstance(ty, ParameterType):
        raise PreskError(
            Code.E9001,
            f"{what} is `params {ty.module}`, whose layout only the program knows",
            help="`presk data import` makes weights files",
        )
    return ty


def _closed(node: tree.Type) -> Type:
    match node:
        case tree.TupleType(items=[]):
            raise _OpenError(node, "`()` holds no tensor")
        case tree.TupleType(items=items):
            return TupleType(tuple(map(_closed, items)))
        case tree.TensorType():
            return _tensor(node)
    raise _OpenError(node, f"`{node.span.text}` is not a tensor or a tuple")


def _tensor(node: tree.TensorType) -> TensorType:
    if len(node.axes) > limits.AXES:
        raise _OpenError(
            node, f"a tensor has {len(node.axes)} axes, and the limit is {limits.AXES}"
        )
    lengths = [_natural(axis.length or axis) for axis in node.axes]
    if math.prod(filter(None, lengths)) > limits.ELEMENTS:
        raise _OpenError(node, f"`{node.span.text}` is over the limit of 2^48 elements")
    bound = None if node.bound is None else Dim(_natural(node.bound))
    if bound == 0:
        raise _OpenError(node, "no index is below the bound 0")
    names = [axis.name.text if axis.name else None for axis in node.axes]
    return TensorType(
        Element(node.element), Shape(tuple(map(Axis, map(Dim, lengths), names))), bound
    )


def _natural(node: tree.Node) -> int:
    if not isinstance(node, tree.Atom) or node.kind != "NAT":
        raise _OpenError(node, f"`{node.span.text}` is not a natural literal")
    return int(node.text)
