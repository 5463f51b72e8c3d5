"""The PyTorch form of each primitive that a program can write."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from string import ascii_letters
from typing import Any

from presk.core import ops
from presk.diag import Code as Diagnosis
from presk.diag import Label, PreskError, Span
from presk.export.pytorch.code import (
    Code,
    Operand,
    binary,
    call,
    method,
    number,
    power,
    string,
    subscript,
    tuple_of,
    unary,
)
from presk.export.pytorch.frame import Frame
from presk.front import terms
from presk.types import Axis, Dim, ScalarType

_EXACT_INTEGERS = 2**53
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


@dataclass(frozen=True)
class Site:
    """One operation. `dim` spells a length as the operation's own text does.

    `is_guarded` says that its derivative must stay finite, and `is_causal` that its mask is.
    """

    frame: Frame
    span: Span
    types: Sequence[terms.Term]
    result: terms.Term
    dim: Callable[[Dim], Code]
    is_guarded: bool = False
    is_causal: bool = False

    def type(self, position: int) -> terms.Tensor:
        term = self.types[position]
        assert isinstance(term, terms.Tensor)
        return term

    def aligned(self, position: int, value: Code, align: ops.Align) -> Code:
        """The operand with its axes where PyTorch's trailing rule finds those of `align`."""
        own = self.type(position)
        assert isinstance(self.result, terms.Tensor)
        is_open = own.prefix is not None or len(own.axes) > len(align)
        shown = len(self.result.axes) - (len(own.axes) - len(align))
        first = -shown if is_open else min(align, default=0)
        value = _sorted(value, align)
        for axis in range(-1, first - 1, -1):
            if axis not in align:
                keeps = value.kept is not None and value.kept[0] == axis
                value = value.kept[1] if value.kept and keeps else method(value, "unsqueeze", axis)
        return value

    def broadcast(self, primitive: ops.Elementwise, *operands: Code) -> list[Code]:
        if not primitive.align:
            return list(operands)
        return [self.aligned(k, x, primitive.align[k]) for k, x in enumerate(operands)]


def no_form(what: str, span: Span, help: str | None = None) -> PreskError:
    message = f"{what} has no PyTorch form"
    return PreskError(Diagnosis.E8001, message, labels=[Label(span, "here")], help=help)


def _sorted(value: Code, align: ops.Align) -> Code:
    places = [sorted(align).index(axis) - len(align) for axis in align]
    moved = [(k - len(align), place) for k, place in enumerate(places) if place != k - len(align)]
    if len(moved) <= 2:
        return method(value, "transpose", *moved[0]) if moved else value
    return method(value, "movedim", *(tuple_of(side) for side in zip(*moved, strict=True)))


def on_numbers(code: Code, function: Callable[..., Any], *operands: Code) -> Code | None:
    """`code` as a Python number. `None` if Python would raise where a tensor gets ∞ or NaN."""
    if not all(each.is_number for each in operands):
        return None
    if any(each.value is None for each in operands):
        return replace(code, is_number=True)
    try:
        value = function(*(float(each.value or 0) for each in operands))
    except (ArithmeticError, ValueError):
        return None
    is_large = abs(value) >= _EXACT_INTEGERS and not code.text.startswith("math.")
    return replace(call("float", code) if is_large else code, is_number=True, value=value)


def _arithmetic(at: Site, primitive: ops.Elementwise, *operands: Code) -> Code:
    sign, (a, b) = _SIGNS[primitive.name], at.broadcast(primitive, *operands)
    if at.is_guarded and not b.is_number:
        return call("ops.divide", at.frame.tensor(a), b)
    if a.is_number and b.is_number:
        plain = on_numbers(binary(a, sign, b), _ARITHMETIC[sign], a, b)
        return plain or binary(at.frame.tensor(a), sign, b)
    return binary(a, sign, b)


def _negation(at: Site, primitive: ops.Neg, x: Code) -> Code:
    return on_numbers(unary("-", x), operator.neg, x) or unary("-", x)


def _power(at: Site, primitive: ops.Pow, x: Code) -> Code:
    n = primitive.exponent
    return on_numbers(power(x, n), lambda base: base**n, x) or power(at.frame.tensor(x), n)


def _function(at: Site, primitive: ops.Elementwise, x: Code) -> Code:
    name = primitive.name
    if hasattr(math, name) and (
        plain := on_numbers(call(f"math.{name}", x), getattr(math, name), x)
    ):
        return plain
    home = "ops" if at.is_guarded else "F" if name == "gelu" else "torch"
    return call(f"{home}.{name}", at.frame.tensor(x))


def _extreme(at: Site, primitive: ops.Elementwise, *operands: Code) -> Code:
    a, b = at.broadcast(primitive, *operands)
    return call(f"ops.{primitive.name}imum", at.frame.tensor(a) if b.is_number else a, b)


def _hyper(at: Site, primitive: ops.HyperArithmetic, *operands: Code) -> Code:
    a, b = operands[0], operands[-1]
    if primitive.operator == "neg":
        code = unary("-", a)
    elif primitive.operator == "pow":
        code = power(a, b)
    elif primitive.operator == "div" and at.types[0] is ScalarType.NAT:
        code = binary(a, "//", b)
    elif primitive.operator == "div" and at.types[0] is ScalarType.INT:
        code = call("int", call("Fraction", a, b))
    else:
        code = binary(a, _SIGNS[primitive.operator], b)
    if any(each.value is None for each in operands):
        return code
    value = primitive.compute(*(each.value for each in operands))
    is_finite = not isinstance(value, float) or math.isfinite(value)
    return replace(code, value=value) if is_finite else number(value)


def _real(at: Site, primitive: ops.Real, x: Code) -> Code:
    if primitive.of_index:
        return at.frame.as_reals(x)
    is_large = isinstance(x.value, int) and abs(x.value) >= _EXACT_INTEGERS
    converts = is_large or at.types[0] is ScalarType.RAT
    return replace(call("float", x) if converts else x, is_number=True, value=x.value)


def _reduction(at: Site, primitive: ops.Sum, x: Code) -> Code:
    axis, name = primitive.axis, primitive.name
    if axis is None:
        return method(x, name)
    return replace(method(x, name, dim=axis), kept=(axis, method(x, name, dim=axis, keepdim=True)))


def _softmax(at: Site, primitive: ops.Softmax, x: Code, mask: Code | None = None) -> Code:
    if mask is None:
        return call("torch.softmax", x, dim=primitive.axis)
    assert primitive.mask is not None
    hidden = unary("~", at.aligned(1, mask, primitive.mask))
    hidden = hidden if at.is_causal or mask.is_path else at.frame.named(hidden, "hidden")
    shares = call(
        "torch.softmax", method(x, "masked_fill", hidden, "-math.inf"), dim=primitive.axis
    )
    # A row in which nothing is allowed is NaN so far, and Presk's machines give zeros.
    return shares if at.is_causal else method(shares, "masked_fill", hidden, "0.0")


def _dot(at: Site, primitive: ops.Dot, a: Code, b: Code) -> Code:
    if len(at.type(1).axes) > 2:
        return call("torch.tensordot", a, b, dims=1)
    return binary(a, "@", b)


def _ein(at: Site, primitive: ops.Ein, *operands: Code) -> Code:
    letters: dict[str, str] = {}
    every = dict.fromkeys(name for names in (*primitive.inputs, primitive.output) for name in names)
    for name in every:
        liked = name[0] + name[0].upper() * name[-1].isdigit() + name + ascii_letters
        free = (x for x in liked if x in ascii_letters and x not in letters.values())
        letters[name] = next(free, "")
        if not letters[name]:
            raise no_form(f"an `ein` over more than {len(ascii_letters)} names", at.span)
    *inputs, output = (
        "".join(letters[x] for x in n) for n in (*primitive.inputs, primitive.output)
    )
    return call("torch.einsum", string(f"{','.join(inputs)}->{output}"), *operands)


def selected(x: Code, tensor: terms.Tensor, axis: int, selector: Operand) -> Code:
    before = len(tensor.axes) + axis
    if tensor.prefix is None and before < -axis:
        return subscript(x, *[":"] * before, selector)
    return subscript(x, "...", selector, *[":"] * (-axis - 1))


def _index(at: Site, primitive: ops.Index, x: Code) -> Code:
    return selected(x, at.type(0), primitive.axis, at.dim(Dim(primitive.position)))


def _slice(at: Site, primitive: ops.Slice, x: Code) -> Code:
    start, stop = at.dim(primitive.start), at.dim(primitive.stop)
    colon = " : " if " " in start.text + stop.text else ":"
    text = f"{colon.lstrip()}{stop}" if start.text == "0" else f"{start}{colon}{stop}"
    return selected(x, at.type(0), primitive.axis, text)


def _split(at: Site, primitive: ops.Split, x: Code) -> Code:
    lengths = [at.dim(axis.length) for axis in (primitive.outer, primitive.inner)]
    return method(x, "unflatten", primitive.axis, tuple_of(lengths))


def _split_heads(at: Site, primitive: ops.SplitHeads, x: Code) -> Code:
    axes = Axis(primitive.heads, "heads"), Axis(primitive.width, "hd")
    heads = method(x, "unflatten", -1, tuple_of(map(at.frame.lengths.axis, axes)))
    return method(heads, "transpose", -3, -2)


def _positions(at: Site, primitive: ops.Positions) -> Code:
    return call("torch.arange", at.dim(primitive.axis.length), **at.frame.device)


def _causal_mask(at: Site, primitive: ops.CausalMask) -> Code:
    n = at.dim(primitive.axis.length)
    return method(call("torch.ones", n, n, dtype="torch.bool", **at.frame.device), "tril")


def _one_hot(at: Site, primitive: ops.OneHot, index: Code) -> Code:
    bound = at.type(0).bound
    assert bound is not None
    return at.frame.as_reals(call("F.one_hot", index, at.frame.lengths.axis(Axis(bound))))


def _split_key(at: Site, primitive: ops.SplitKey, key: Code) -> Code:
    return tuple_of([at.frame.named(key, "key")] * 2)


def _helper(name: str, at: Site, primitive: ops.Primitive, *operands: Code) -> Code:
    return call(f"ops.{name}", *operands)


_OF_ONE_ELEMENT = (
    ops.Abs, ops.Cos, ops.Exp, ops.Gelu, ops.Log, ops.Relu, ops.Sigmoid, ops.Sin, ops.Sqrt,
    ops.Tanh,
)  # fmt: skip

Form = Callable[..., Code]

# These take a real scalar that is a Python number as it is. The others are given tensors.
ON_NUMBERS: dict[type[ops.Primitive], Form] = {
    **dict.fromkeys((ops.Add, ops.Sub, ops.Mul, ops.Div), _arithmetic),
    **dict.fromkeys(_OF_ONE_ELEMENT, _function),
    **dict.fromkeys((ops.Max, ops.Min), _extreme),
    ops.Neg: _negation,
    ops.Pow: _power,
}
ON_TENSORS: dict[type[ops.Primitive], Form] = {
    **dict.fromkeys((ops.Sum, ops.Mean), _reduction),
    **dict.fromkeys((ops.Dot, ops.Matmul), _dot),
    ops.HyperArithmetic: _hyper,
    ops.Real: _real,
    ops.Softmax: _softmax,
    ops.Ein: _ein,
    ops.Index: _index,
    ops.Slice: _slice,
    ops.Concat: lambda at, op, *parts: call("torch.cat", tuple_of(parts), dim=op.axis),
    ops.Split: _split,
    ops.Merge: lambda at, op, x: method(x, "flatten", op.axis, op.axis + 1),
    ops.SplitHeads: _split_heads,
    ops.MergeHeads: lambda at, op, x: method(method(x, "transpose", -3, -2), "flatten", -2),
    ops.Positions: _positions,
    ops.CausalMask: _causal_mask,
    ops.OneHot: _one_hot,
    ops.Embed: lambda at, op, table, index: subscript(table, index),
    ops.CrossEntropy: partial(_helper, "cross_entropy"),
    ops.Argmax: partial(_helper, "argmax"),
    ops.Sample: lambda at, op, key, scores: call("ops.sample", scores),
    ops.SplitKey: _split_key,
}


def operation(at: Site, primitive: ops.Primitive, operands: Sequence[Code]) -> Code:
    kind = type(primitive)
    if kind in ON_NUMBERS:
        return ON_NUMBERS[kind](at, primitive, *operands)
    if kind not in ON_TENSORS:
        raise no_form(f"`{primitive.name}`", at.span)
    return ON_TENSORS[kind](at, primitive, *map(at.frame.tensor, operands))
