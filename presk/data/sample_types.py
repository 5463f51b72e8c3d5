"""The type text of a `.psk.d` file: a closed type, or `params M`. It needs no NumPy.

A file's format must not change with the language, so it has a reader of its own. The tests hold
that both give a closed type's text one meaning.
"""

from __future__ import annotations

import math
import re
import unicodedata
from dataclasses import dataclass

from presk.diag import Code, Label, PreskError, Source, Span, limits
from presk.types import Axis, Dim, Element, Shape, TensorType, TupleType, Type

_TENSOR = re.compile(
    r"(?:ℝ|Real|(?P<mask>bool)(?=\s*\[)|idx\s*\[(?P<bound>[^]]*)\])\s*(?:\[(?P<axes>[^]]*)\]\s*)?"
)
_PREFIX = re.compile(r"\s*(?:param\b\s*)*")
_SPACE = re.compile(r"\s*")


@dataclass(frozen=True)
class ParameterType:
    """`params M`, whose layout comes from a program."""

    module: str


class _OpenError(Exception):
    """Why a type is not closed, and at which offset of its text."""


def parse_sample_type(text: str, what: str) -> Type | ParameterType:
    """The type that a text spells, or E9001. `what` names the text in messages."""
    bare = re.sub("--.*", lambda comment: " " * len(comment[0]), text)
    match unicodedata.normalize("NFC", bare).split():
        case ["params", module] if all(map(str.isidentifier, module.split("."))):
            return ParameterType(module)
    try:
        with limits.deep_stack():
            ty, end = _type(bare, 0, 0)
        if end < len(text):
            raise _OpenError("it goes on after its end", end)
    except _OpenError as fault:
        why, at = fault.args
        raise PreskError(
            Code.E9001,
            f"{what} is not a closed type: {why}",
            labels=[Label(Span(Source("<type>", text), at, at), "here")],
            help="a sample is made of tensors of literal sizes, as in `(ℝ[28, 28], idx[10][])`",
        ) from None
    return ty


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


def _type(text: str, at: int, depth: int) -> tuple[Type, int]:
    """The type at an offset, and the offset after it and its spaces."""
    at = _after(_PREFIX, text, at)
    if tensor := _TENSOR.match(text, at):
        return _tensor(tensor), tensor.end()
    if not text.startswith("(", at):
        raise _OpenError("expected a tensor or a tuple", at)
    if depth == limits.NESTING:
        raise _OpenError(f"it may nest {limits.NESTING} deep", at)
    items: list[Type] = []
    at += 1
    while not (items and text.startswith(")", at)):
        item, at = _type(text, at, depth + 1)
        items.append(item)
        if not text.startswith((",", ")"), at):
            raise _OpenError("expected `,` or `)`", at)
        at = _after(_SPACE, text, at + (text[at] == ","))
    return TupleType(tuple(items)), _after(_SPACE, text, at + 1)


def _after(optional: re.Pattern[str], text: str, at: int) -> int:
    return skipped.end() if (skipped := optional.match(text, at)) else at


def _tensor(tensor: re.Match[str]) -> TensorType:
    at, axes = tensor.start(), []
    listed = (tensor["axes"] or "").strip()
    for axis in listed.removesuffix(",").split(",") if listed else ():
        name, colon, length = map(str.strip, unicodedata.normalize("NFC", axis).rpartition(":"))
        if colon and not name.isidentifier():
            raise _OpenError(f"`{name}` is not the name of an axis", at)
        axes.append(Axis(_natural(length, at), name or None))
    if len(axes) > limits.AXES:
        raise _OpenError(f"a tensor has {len(axes)} axes, and the limit is {limits.AXES}", at)
    bound = None if tensor["bound"] is None else _natural(tensor["bound"].strip(), at)
    if bound == 0:
        raise _OpenError("no index is below the bound 0", at)
    element = Element.BOOL if tensor["mask"] else Element.REAL if bound is None else Element.INDEX
    ty = TensorType(element, Shape(tuple(axes)), bound)
    if math.prod(filter(None, ty.extents)) > limits.ELEMENTS:
        raise _OpenError(f"`{tensor[0].strip()}` is over the limit of 2^48 elements", at)
    return ty


def _natural(word: str, at: int) -> Dim:
    if not (word.isascii() and word.isdigit() and len(word) <= limits.DIGITS):
        raise _OpenError(f"`{word}` is not a natural literal", at)
    return Dim(int(word))
