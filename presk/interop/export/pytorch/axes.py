"""The operations that work along axes, or make them."""

from __future__ import annotations

from dataclasses import replace
from string import ascii_letters

from presk.core import ops
from presk.core.ops.contraction import PREFIX
from presk.interop.export.pytorch.code import (
    Code,
    Operand,
    binary,
    call,
    method,
    string,
    subscript,
    tuple_of,
    unary,
)
from presk.interop.export.pytorch.site import Site, no_form
from presk.language.front import terms
from presk.types import Axis, Dim


def reduction(at: Site, primitive: ops.Sum, x: Code) -> Code:
    axis, name = primitive.axis, primitive.name
    if axis is None:
        return method(x, name)
    return replace(method(x, name, dim=axis), kept=(axis, method(x, name, dim=axis, keepdim=True)))


def softmax(at: Site, primitive: ops.Softmax, x: Code, mask: Code | None = None) -> Code:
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


def dot(at: Site, primitive: ops.Dot, a: Code, b: Code) -> Code:
    if len(at.type(1).axes) > 2:
        return call("torch.tensordot", a, b, dims=1)
    return binary(a, "@", b)


def ein(at: Site, primitive: ops.Ein, *operands: Code) -> Code:
    letters = {PREFIX: PREFIX}
    every = dict.fromkeys(name for names in (*primitive.inputs, primitive.output) for name in names)
    for name in filter(PREFIX.__ne__, every):
        liked = name[0] + name[0].upper() * name[-1].isdigit() + name + ascii_letters
        free = (x for x in liked if x in ascii_letters and x not in letters.values())
        letters[name] = next(free, "")
        if not letters[name]:
            raise no_form(f"an `ein` over more than {len(ascii_letters)} names", at.span)
    *inputs, output = (
        "".join(letters[x] for x in n) for n in (*primitive.inputs, primitive.output)
    )
    for k, chosen in enumerate(x.chosen for x in operands if len(operands) == 2):
        if chosen and all(len({*names} - {PREFIX}) == len(names) for names in primitive.inputs):
            table, index, axis = chosen
            equation = string(f"{inputs[1 - k]},{inputs[k]}->{output}")
            return call("ops.grouped_einsum", equation, operands[1 - k], table, index, dim=axis)
    return call("torch.einsum", string(f"{','.join(inputs)}->{output}"), *operands)


def selected(x: Code, tensor: terms.Tensor, axis: int, selector: Operand) -> Code:
    before = len(tensor.axes) + axis
    if tensor.prefix is None and before < -axis:
        return subscript(x, *[":"] * before, selector)
    return subscript(x, "...", selector, *[":"] * (-axis - 1))


def position(at: Site, primitive: ops.Index, x: Code) -> Code:
    return selected(x, at.type(0), primitive.axis, at.dim(Dim(primitive.position)))


def sliced(at: Site, primitive: ops.Slice, x: Code) -> Code:
    start, stop = at.dim(primitive.start), at.dim(primitive.stop)
    colon = " : " if " " in start.text + stop.text else ":"
    text = f"{colon.lstrip()}{stop}" if start.text == "0" else f"{start}{colon}{stop}"
    return selected(x, at.type(0), primitive.axis, text)


def split(at: Site, primitive: ops.Split, x: Code) -> Code:
    lengths = [at.dim(axis.length) for axis in (primitive.outer, primitive.inner)]
    return method(x, "unflatten", primitive.axis, tuple_of(lengths))


def split_heads(at: Site, primitive: ops.SplitHeads, x: Code) -> Code:
    axes = Axis(primitive.heads, "heads"), Axis(primitive.width, "hd")
    heads = method(x, "unflatten", -1, tuple_of(map(at.frame.lengths.axis, axes)))
    return method(heads, "transpose", -3, -2)


def positions(at: Site, primitive: ops.Positions) -> Code:
    return call("torch.arange", at.dim(primitive.axis.length), **at.frame.device)


def causal_mask(at: Site, primitive: ops.CausalMask) -> Code:
    n = at.dim(primitive.axis.length)
    return method(call("torch.ones", n, n, dtype="torch.bool", **at.frame.device), "tril")


def one_hot(at: Site, primitive: ops.OneHot, index: Code) -> Code:
    bound = at.type(0).bound
    assert bound is not None
    return at.frame.as_reals(call("F.one_hot", index, at.frame.lengths.axis(Axis(bound))))


def extreme(at: Site, primitive: ops.Maximum, x: Code) -> Code:
    return call("ops.amax" if primitive.largest else "ops.amin", x, dim=primitive.axis)


def offsets(at: Site, primitive: ops.Offsets) -> Code:
    return at.frame.as_wide_reals(call("ops.offsets", at.dim(primitive.axis.length)))


def pad(at: Site, primitive: ops.Pad, x: Code, value: Code | None = None) -> Code:
    margins = [at.dim(Dim(margin)) for margin in (primitive.lo, primitive.hi)]
    if value and not value.is_number:
        return call("ops.pad", x, primitive.axis, *margins, value)
    later = [0, 0] * (-primitive.axis - 1)
    return call("F.pad", x, tuple_of([*later, *margins]), **({"value": value} if value else {}))


def windows(at: Site, primitive: ops.Windows, x: Code) -> Code:
    size = at.dim(primitive.window.length)
    steps = {"stride": primitive.stride, "dilation": primitive.dilation}
    written = {name: at.dim(Dim(step)) for name, step in steps.items() if step > 1}
    return call("ops.windows", x, dim=primitive.axis, size=size, **written)


def strided(at: Site, primitive: ops.Stride, x: Code) -> Code:
    return selected(x, at.type(0), primitive.axis, f"::{at.dim(Dim(primitive.step))}")


def repeat(at: Site, primitive: ops.Repeat, x: Code) -> Code:
    lengths = tuple_of(at.dim(axis.length) for axis in primitive.new)
    if at.type(0) == terms.REAL:
        return method(x, "expand", lengths)
    return call("ops.repeat", x, lengths, behind=primitive.behind)


def repeat_each(at: Site, primitive: ops.RepeatEach, x: Code) -> Code:
    return method(x, "repeat_interleave", at.dim(primitive.count), dim=primitive.axis)


def full_like(at: Site, primitive: ops.FullLike, value: Code, like: Code) -> Code:
    return method(value, "expand_as", like)


def listed(at: Site, primitive: ops.Listed, *items: Code) -> Code:
    if all(item.is_number for item in items):
        return at.frame.tensor(replace(tuple_of(items), is_number=True))
    return call("torch.stack", tuple_of(map(at.frame.tensor, items)), dim=primitive.place)


def log_softmax(at: Site, primitive: ops.LogSoftmax, x: Code) -> Code:
    if len(primitive.axes) == 1:
        return call("torch.log_softmax", x, dim=primitive.axes[0])
    return call("ops.log_softmax", x, dims=tuple_of(primitive.axes))
