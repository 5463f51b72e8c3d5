"""The PyTorch form of each primitive that a program can write."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from presk.core import ops
from presk.interop.export.pytorch import axes, elementwise, gathering
from presk.interop.export.pytorch.code import Code, Level, call, method, subscript, tuple_of
from presk.interop.export.pytorch.site import Site, no_form
from presk.language.front import terms
from presk.types import Element

Form = Callable[..., Code]


def _draw(at: Site, primitive: ops.Draw, key: Code, like: Code) -> Code:
    like = like if _is_real(at.types[1]) else at.frame.as_reals(like)
    return call(f"ops.{primitive.name}", key, like)


# These take a real scalar that is a Python number as it is. The others are given tensors.
ON_NUMBERS: dict[type[ops.Primitive], Form] = {
    **dict.fromkeys((ops.Add, ops.Sub, ops.Mul, ops.Div), elementwise.arithmetic),
    **dict.fromkeys(map(type, ops.UNARY), elementwise.function),
    **dict.fromkeys((ops.Max, ops.Min), elementwise.extreme),
    ops.RealPow: elementwise.real_power,
    ops.Listed: axes.listed,
    ops.Neg: elementwise.negation,
    ops.Pow: elementwise.raised,
    ops.Compare: elementwise.comparison,
    ops.Where: elementwise.where,
    ops.StopGrad: elementwise.stop_grad,
    ops.Pad: axes.pad,
}
ON_TENSORS: dict[type[ops.Primitive], Form] = {
    **dict.fromkeys((ops.And, ops.Or, ops.Not), elementwise.logical),
    **dict.fromkeys((ops.Sum, ops.Mean), axes.reduction),
    **dict.fromkeys((ops.Maximum, ops.Minimum), axes.extreme),
    **dict.fromkeys((ops.Dot, ops.Matmul), axes.dot),
    ops.HyperArithmetic: elementwise.hyper,
    ops.Real: elementwise.real,
    ops.Rounded: elementwise.rounded,
    ops.Softmax: axes.softmax,
    ops.Cumsum: lambda at, op, x: method(x, "cumsum", dim=op.axis),
    ops.Ein: axes.ein,
    ops.Index: axes.position,
    ops.Slice: axes.sliced,
    ops.Concat: lambda at, op, *parts: call("torch.cat", tuple_of(parts), dim=op.axis),
    ops.Split: axes.split,
    ops.Merge: lambda at, op, x: method(x, "flatten", op.axis, op.axis + 1),
    ops.SplitHeads: axes.split_heads,
    ops.MergeHeads: lambda at, op, x: method(method(x, "transpose", -3, -2), "flatten", -2),
    ops.Windows: axes.windows,
    ops.Stride: axes.strided,
    ops.Rename: lambda at, op, x: x,
    ops.Transpose: lambda at, op, x: method(x, "transpose", op.first, op.second),
    ops.Flip: lambda at, op, x: method(x, "flip", op.axis),
    ops.Repeat: axes.repeat,
    ops.RepeatEach: axes.repeat_each,
    ops.FullLike: axes.full_like,
    ops.Atan2: elementwise.atan2,
    ops.LogSumExp: lambda at, op, x: call("ops.logsumexp", x, dim=op.axis),
    ops.LogSoftmax: axes.log_softmax,
    ops.Cholesky: lambda at, op, a: call("ops.cholesky", a),
    ops.SolveTriangular: lambda at, op, t, b: call("ops.solve_triangular", t, b, upper=op.upper),
    ops.Positions: axes.positions,
    ops.CausalMask: axes.causal_mask,
    ops.Offsets: axes.offsets,
    ops.OneHot: axes.one_hot,
    ops.Embed: lambda at, op, table, index: subscript(table, index),
    ops.Take: lambda at, op, x, *indices: subscript(x, *indices),
    ops.AsIndex: lambda at, op, number: number,
    ops.IndexArithmetic: gathering.arithmetic,
    ops.Gather: gathering.gather,
    **dict.fromkeys((ops.ScatterAdd, ops.ScatterMean, ops.ScatterMax), gathering.scatter),
    **dict.fromkeys((ops.Sort, ops.Argsort), gathering.ordered),
    ops.IndexOf: lambda at, op, x: call("ops.index", x, at.dim(op.along.length)),
    ops.CrossEntropy: lambda at, op, scores, labels: call("ops.cross_entropy", scores, labels),
    ops.Argmax: lambda at, op, scores: call("ops.argmax", scores),
    ops.Sample: lambda at, op, key, scores: call("ops.sample", scores),
    ops.SplitKey: lambda at, op, key: (
        call("ops.split_key", key) if at.reads_keys else tuple_of([at.frame.named(key, "key")] * 2)
    ),
    **dict.fromkeys((ops.Normal, ops.Uniform), _draw),
    ops.RandInt: lambda at, op, key, like: call("ops.randint", key, at.dim(op.bound), like),
}


def operation(at: Site, primitive: ops.Primitive, operands: Sequence[Code]) -> Code:
    """What is computed only from wide values and numbers is wide too."""
    if not any(operand.is_wide for operand in operands):
        return _form(at, primitive, operands)
    promotes = type(primitive) in ON_NUMBERS
    stays_wide = all(
        operand.is_wide or (operand.is_number and promotes) or not _is_real(term)
        for operand, term in zip(operands, at.types, strict=True)
    )
    if not stays_wide and not (promotes and isinstance(primitive, ops.Elementwise)):
        return _form(at, primitive, [at.frame.narrowed(operand) for operand in operands])
    result = replace(_form(at, primitive, operands), is_wide=_is_real(at.result))
    return result if stays_wide else at.frame.narrowed(result)


def _is_real(term: terms.Term) -> bool:
    return isinstance(term, terms.Tensor) and term.element is Element.REAL


def _form(at: Site, primitive: ops.Primitive, operands: Sequence[Code]) -> Code:
    kind = type(primitive)
    if any(map(terms.has_leaves, at.types)):
        return _on_leaves(at, primitive, operands)
    if kind in ON_NUMBERS:
        return ON_NUMBERS[kind](at, primitive, *operands)
    if kind not in ON_TENSORS:
        raise no_form(f"`{primitive.name}`", at.span)
    return ON_TENSORS[kind](at, primitive, *map(at.frame.tensor, operands))


def _on_leaves(at: Site, primitive: ops.Primitive, operands: Sequence[Code]) -> Code:
    if primitive == ops.Sum():
        return call("ops.total", *operands)
    wholes = [k for k, term in enumerate(at.types) if terms.has_leaves(term)]
    names = {k: at.frame.space.fresh("leaf") for k in wholes}
    leaves = [
        Code(names[k]) if k in names else x if x.is_number else at.frame.named(x, "scalar")
        for k, x in enumerate(operands)
    ]
    types = [terms.REAL if k in names else term for k, term in enumerate(at.types)]
    each = _form(replace(at, types=types, result=terms.REAL), primitive, leaves)
    at.frame.space.release(list(names.values()))
    function = Code(f"lambda {', '.join(names.values())}: {each}", Level.LAMBDA, each.depth + 1)
    return call("ops.on_leaves", function, *(operands[k] for k in wholes))
