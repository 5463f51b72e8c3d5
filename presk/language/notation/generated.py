"""The notation of the primitives that only the compiler writes, whose names would tell nothing."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from presk.core import ops
from presk.core.ir import Let
from presk.language.notation import terms
from presk.language.notation.operations import axis_name, joined, selected
from presk.language.notation.terms import Builtin, Numeral, Term, Word
from presk.types import Axis, Shape, TensorType

# The others are named by their words, with spaces between them.
TITLES = {
    "dot_vjp_l": "∂ dot (left)",
    "dot_vjp_r": "∂ dot (right)",
    "sum_to": "sum",
    "broadcast_like": "broadcast",
    "scatter_index": "∂ index",
    "stack_params": "stack",
    "slice_params": "layer",
    "unless_zero": "guard",
}


def title_of(name: str) -> str:
    """What a diagram calls the primitive of this name."""
    return TITLES.get(name) or (f"∂ {name.removesuffix('_vjp')}" if name.endswith("_vjp") else name)


def generated(let: Let, xs: Sequence[Term]) -> Term | None:
    """`None` for a primitive that a program can write."""
    shapes = [x.type.shape if isinstance(x.type, TensorType) else Shape() for x in let.args]
    match op := let.op:
        case ops.DotVjpLeft():
            return joined(xs[0], "·", terms.Transposed(xs[1]))
        case ops.DotVjpRight():
            return joined(terms.Transposed(xs[0]), "·", xs[1])
        case ops.SumTo():
            return terms.Summation(
                terms.Items(*map(Word, _lost(shapes[0], op.shape))), _term(xs[0])
            )
        case ops.Broadcast():
            return Builtin(Word("broadcast"), *xs)
        case ops.MeanVjp():
            return joined(xs[0], "/", _count(op.shape, op.axis))
        case ops.CrossEntropyVjp():
            shares = Builtin(Word(f"softmax axis {axis_name(shapes[1].axes, -1)}"), xs[1])
            return joined(xs[0], "×", joined(shares, "−", Builtin(Word("one_hot"), xs[2])))
        case ops.ScatterIndex():
            return terms.Placed(xs[0], Word(f"{axis_name(op.shape.axes, op.axis)}: {op.position}"))
        case ops.SliceVjp():
            span = f"{op.start}..{op.start + shapes[0].axes[op.axis].length}"
            return terms.Placed(xs[0], Word(f"{axis_name(op.shape.axes, op.axis)}: {span}"))
        case ops.TakeVjp() | ops.EmbedVjp():
            return terms.Added(xs[0], xs[1] if len(xs) == 2 else terms.Group(*xs[1:]))
        case ops.WindowsVjp():
            return Builtin(Word(f"overlap-add axis {axis_name(op.shape.axes, op.axis)}"), *xs)
        case ops.OnDiagonal():
            return terms.Placed(xs[0], terms.Items(*map(Word, op.names)))
        case ops.MakeStack():
            return terms.Brackets(Word(""), terms.Items(*xs))
        case ops.Layer():
            return selected(xs[0], f"[{op.index}]")
        case ops.UnlessZero():
            return terms.UnlessZero(xs[1], xs[0])
        case ops.LastExtreme():
            which = "largest" if op.largest else "smallest"
            return Builtin(Word(f"is last {which} axis {axis_name(shapes[0].axes, op.axis)}"), *xs)
        case ops.LastOfGroup():
            return Builtin(Word("is last largest of its group"), *xs)
        case ops.GroupSize():
            return Builtin(Word("size of its group"), *xs)
        case ops.SoftplusSlope():
            return Builtin(Word("softplus''" if op.second else "softplus'"), *xs)
        case ops.Inverted():
            a, b = (terms.Power(x, Numeral("2")) for x in xs)
            return joined(xs[0], "/", joined(a, "+", b))
        case ops.PowerSlope():
            return _power_slope(op, *xs)
        case ops.SumSquares():
            norm = terms.Norm(terms.Items(*xs))
            return norm if op.root else terms.Power(norm, Numeral("2"))
    return None


def _term(x: Term) -> Term:
    """What follows a summation sign."""
    return terms.Group(x) if x.precedence < terms.PRODUCT else x


def _named(axis: Axis) -> str:
    return axis.name or str(axis.length)


def _lost(shape: Shape, kept: Shape) -> list[str]:
    """The axes of a shape that another lacks."""
    lost = list(shape.axes)
    for axis in reversed(kept.axes):
        alike = [k for k, x in enumerate(lost) if x == axis]
        alike = alike or [k for k, x in enumerate(lost) if x.length == axis.length]
        if alike:
            del lost[alike[-1]]
    return ["…"] * (shape.open and not kept.open) + list(map(_named, lost))


def _count(shape: Shape, axis: int | None) -> Term:
    """The number of terms of a mean."""
    lengths = [str(x.length) for x in (shape.axes if axis is None else [shape.axes[axis]])]
    lengths = ["…"] * (axis is None and shape.open) + lengths
    factors = [Word(x) if x.isalnum() or x == "…" else terms.Group(Word(x)) for x in lengths]
    return reduce(lambda a, b: joined(a, "×", b), factors) if factors else Numeral("1")


def _power_slope(op: ops.PowerSlope, scale: Term, base: Term, power: Term) -> Term:
    exponent = joined(power, "−", Numeral(str(op.lowered))) if op.lowered else power
    slope = joined(scale, "×", terms.Power(base, exponent))
    logarithm: Term = Builtin(Word("log"), base)
    if op.logs > 1:
        logarithm = terms.Power(logarithm, Numeral(str(op.logs)))
    return joined(slope, "×", logarithm) if op.logs else slope
