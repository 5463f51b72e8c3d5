"""The notation of each primitive, for the source and for PSK-Core alike."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from presk.core import ops
from presk.diag import Span
from presk.language.notation import terms
from presk.language.notation.terms import Term, Word
from presk.types import Axis

_SIGNS = {"add": "+", "sub": "−", "mul": "×", "div": "/", "dot": "·"}
# Primitives whose names no program spells.
_SPOKEN = {
    "dropout_mask": "dropout mask",
    "from_leaves": "stack",
    "init_params": "init",
    "repeat_each": "repeat",
    "select_leaves": "leaves",
}


@dataclass(frozen=True)
class Equation:
    """`name` is what it defines, and `note` says where a generated binding came from."""

    name: str
    left: Term
    right: Term
    note: str = ""
    span: Span | None = None

    @property
    def text(self) -> str:
        return terms.as_text(terms.Equality(self.left, self.right))

    @property
    def tex(self) -> str:
        return terms.as_tex(terms.Equality(self.left, self.right))


def equation(
    name: str, left: Term, right: Term, note: str = "", span: Span | None = None
) -> Equation:
    """The equation, with the indices of an `ein` moved to its left side."""
    if type(right) is terms.Tabulation:
        indices, right = right.args
        left = terms.Element(left, *indices.args)
    return Equation(name, left, right, note, span)


def operation(op: ops.Primitive, operands: Sequence[Term], axes: Sequence[Axis]) -> Term:
    """`axes` are those of the first operand, which give an `axis` attribute its name."""
    name = op.operator if isinstance(op, ops.HyperArithmetic | ops.IndexArithmetic) else op.name
    match op:
        case ops.IndexArithmetic(operator="sub"):
            return terms.Builtin(
                Word("max"), joined(operands[0], "−", operands[1]), terms.Numeral("0")
            )
        case _ if name in _SIGNS:
            return joined(operands[0], _SIGNS[name], operands[1])
        case ops.Pow():
            return terms.Power(operands[0], terms.Numeral(str(op.exponent)))
        case ops.RealPow():
            return terms.Power(*operands)
        case ops.Listed():
            return terms.Brackets(Word(f"{op.title}: " if op.title else ""), terms.Items(*operands))
        case ops.FullLike():
            return terms.Builtin(
                Word("full"), operands[0], terms.Equality(Word("like"), operands[1])
            )
        case _ if name == "pow":
            return terms.Power(*operands)
        case _ if name == "neg":
            return terms.Negation(*operands)
        case ops.Softmax() if len(operands) == 2:
            masked = terms.Equality(Word("where"), operands[1])
            return terms.Builtin(Word(f"softmax {_attributes(op, axes)}"), operands[0], masked)
        case ops.Compare():
            return terms.Comparison(operands[0], Word(op.sign), operands[1])
        case ops.ByMode():
            return terms.ByMode(*operands)
        case _ if name == "floor":
            return terms.Floor(*operands)
        case ops.IndexOf():
            return terms.Builtin(Word(f"index {op.along}"), *operands)
        case ops.Sqrt():
            return terms.Root(*operands)
        case ops.Real() | ops.AsIndex():
            return operands[0]
        case ops.Pi():
            return terms.Name("π")
        case ops.Ein():
            return _contraction(op, operands)
        case ops.Index():
            return selected(operands[0], f"[{axis_name(axes, op.axis)}: {op.position}]")
        case ops.Slice():
            return selected(operands[0], f"[{axis_name(axes, op.axis)}: {op.start}..{op.stop}]")
        case ops.Stride():
            return selected(operands[0], f"[{axis_name(axes, op.axis)}: by {op.step}]")
        case ops.Positions() | ops.CausalMask() | ops.Offsets():
            return terms.Builtin(Word(name), Word(str(op.axis)))
    head = Word(f"{_SPOKEN.get(name, name)} {_attributes(op, axes)}".rstrip())
    return terms.Builtin(head, *operands) if operands else head


def selected(term: Term, selector: str) -> Term:
    before = term.args if isinstance(term, terms.Suffixed) else (term,)
    return terms.Suffixed(*before, Word(selector))


def call(function: str, operands: Sequence[Term]) -> Term:
    return terms.applied(terms.Denotation(Word(function)), operands)


def joined(left: Term, sign: str, right: Term) -> Term:
    """Chains stay flat, so that a long one needs no deep recursion."""
    link = terms.Chain(left, Word(sign), right)
    if isinstance(left, terms.Chain) and left.precedence == link.precedence:
        return terms.Chain(*left.args, Word(sign), right)
    return link


def _contraction(op: ops.Ein, operands: Sequence[Term]) -> Term:
    factors = (
        terms.Element(operand, *map(Word, names)) if names else terms.Group(operand)
        for operand, names in zip(operands, op.inputs, strict=True)
    )
    body: Term = terms.Factors(*factors)
    summed = dict.fromkeys(name for names in op.inputs for name in names if name not in op.output)
    if summed:
        body = terms.Summation(terms.Items(*map(Word, summed)), body)
    return terms.Tabulation(terms.Items(*map(Word, op.output)), body) if op.output else body


def _attributes(op: ops.Primitive, axes: Sequence[Axis]) -> str:
    """A primitive's detail, with names for the numbers of its axes."""
    if isinstance(op, ops.Merge):
        return (
            f"axis {axis_name(axes, op.axis)} axis {axis_name(axes, op.axis + 1)} {op.title or ''}"
        )
    return re.sub(
        r"\baxis (-\d+)", lambda match: f"axis {axis_name(axes, int(match[1]))}", op.detail
    )


def axis_name(axes: Sequence[Axis], axis: int) -> str:
    return (axes[axis].name if -axis <= len(axes) else None) or str(axis)


class Names:
    """Gives each binding a name of its own: one that is bound again gains a prime."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def fresh(self, name: str) -> Term:
        self._uses[name] = primes = self._uses.get(name, -1) + 1
        return terms.Name(name + "'" * primes)
