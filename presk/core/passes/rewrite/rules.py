"""The rules, as named data.

Each holds over the reals, and is safe in floating point: its right side overflows, underflows and
cancels only where its left side does, and keeps the NaN of an operand. These are not safe, and so
are left out:

- regrouping sums, as (a + b) + c → a + (b + c), which loses c beside a large b that a cancels;
- regrouping products and quotients, as (a / b) / c → a / (b·c), where b·c can leave the range;
- distributing a product, and splitting exp(a + b), whose parts can overflow or cancel;
- x·0 → 0 and x − x → 0, which hide a NaN or an infinity.

x² → x·x, and moving a negation into a product, only make copies of shared terms look cheap.
"""

from __future__ import annotations

from collections.abc import Iterator

from presk.core import ops
from presk.core.ir import Field, MakeRecord, MakeTuple, Project
from presk.core.ops.base import trailing
from presk.core.ops.elementwise import MAX_EXPONENT
from presk.core.passes.rewrite.egraph import EGraph, Node
from presk.core.passes.rewrite.patterns import Condition, Rule, Term, both_ways, law
from presk.core.passes.rewrite.ranges import MOST_SCALING, is_never_negative, is_small, scales_by
from presk.core.work import Work, work_of
from presk.types import REAL, TreeType

_CONTRACTIONS = (ops.Dot, ops.Matmul, ops.Ein, ops.DotVjpLeft, ops.DotVjpRight)

_NO_OVERFLOW = Condition(
    "b or c is a literal or a bounded function",
    lambda graph, bound: is_small(graph, bound["b"]) or is_small(graph, bound["c"]),
)
_ENLARGES = Condition(
    f"s is a literal of size 1 to {MOST_SCALING}",
    lambda graph, bound: scales_by(graph, bound["s"], 1, MOST_SCALING),
)
_HAS_ROOT = Condition(
    "x is never negative", lambda graph, bound: is_never_negative(graph, bound["x"])
)


def _part_of_whole(graph: EGraph, node: Node) -> Iterator[int]:
    (whole,) = node.args
    match node.op, graph.type_of(whole):
        case Project(index) | ops.Layer(index), _:
            built = graph.members(whole, MakeTuple) + graph.members(whole, ops.MakeStack)
            yield from (member.args[index] for member in built)
        case Field(name), TreeType(fields=fields):
            position = list(dict(fields)).index(name)
            yield from (member.args[position] for member in graph.members(whole, MakeRecord))


def _of_zeros(graph: EGraph, node: Node) -> Iterator[Term]:
    if graph.members(node.args[0], ops.Zeros):
        yield Term(ops.Zeros(graph.type_of(node.number)))


def _same_shape(graph: EGraph, node: Node) -> Iterator[int]:
    assert isinstance(node.op, ops.SumTo | ops.Broadcast)
    if node.op.align == trailing(len(node.op.shape.axes)):
        yield node.args[0]


def _power_of_power(graph: EGraph, node: Node) -> Iterator[Term]:
    for inner in graph.members(node.args[0], ops.Pow):
        assert isinstance(node.op, ops.Pow) and isinstance(inner.op, ops.Pow)
        if (exponent := node.op.exponent * inner.op.exponent) <= MAX_EXPONENT:
            yield Term(ops.Pow(exponent), inner.args)


def _scale_operand(graph: EGraph, node: Node) -> Iterator[Term]:
    """C(a, b)·s and C(a, b)/s are C with any one operand scaled, if it only shrinks a little."""
    assert isinstance(node.op, ops.Mul | ops.Div)
    value, scalar = node.args
    sizes = (1 / MOST_SCALING, 1) if isinstance(node.op, ops.Mul) else (1, MOST_SCALING)
    if graph.type_of(scalar) != REAL or not scales_by(graph, scalar, *sizes):
        return
    for product in (member for kind in _CONTRACTIONS for member in graph.members(value, kind)):
        if isinstance(product.op, ops.Primitive) and work_of(product.op) is Work.CONTRACTION:
            for k, operand in enumerate(product.args):
                scaled = Term(type(node.op)(), (operand, scalar))
                yield Term(product.op, (*product.args[:k], scaled, *product.args[k + 1 :]))


def _add_records(graph: EGraph, node: Node) -> Iterator[Term]:
    """Two cotangents of a tree add up field by field, where their zeros then drop out."""
    lefts, rights = (graph.members(arg, MakeRecord) for arg in node.args)
    for left, right in zip(lefts[:1], rights[:1], strict=False):
        sums = (Term(ops.Add(), pair) for pair in zip(left.args, right.args, strict=True))
        yield Term(MakeRecord(), tuple(sums))


# These come first in each round, so that they still apply in one that a limit cuts short.
_SIMPLIFYING = (
    Rule("part-of-whole", (Project, Field, ops.Layer), _part_of_whole, "(a, b).0 → a"),
    Rule("of-zeros", (Project, Field, ops.Layer, ops.Neg, ops.SumTo), _of_zeros, "f(0) → 0"),
    Rule("same-shape", (ops.SumTo, ops.Broadcast), _same_shape, "to_own_shape(x) → x"),
    law("add-zeros", "x + zeros", "x"),
    law("zeros-add", "zeros + x", "x"),
    law("sub-zeros", "x - zeros", "x"),
    law("mul-one", "x * 1", "x"),
    law("one-mul", "1 * x", "x"),
    law("div-one", "x / 1", "x"),
    law("neg-neg", "--x", "x"),
    law("pow-one", "x ** 1", "x"),
    law("log-exp", "log(exp(x))", "x"),
    law("square", "x * x", "x ** 2"),
    law("square-root", "sqrt(x) ** 2", "x", _HAS_ROOT),
    Rule("pow-pow", (ops.Pow,), _power_of_power, "(x ** m) ** n → x ** (m * n)"),
    Rule("add-records", (ops.Add,), _add_records, "{a, b} + {c, d} → {a + c, b + d}"),
)

_REARRANGING = (
    law("add-commutes", "a + b", "b + a"),
    law("mul-commutes", "a * b", "b * a"),
    *both_ways("sub-to-neg", "neg-to-sub", "a - b", "a + -b"),
    law("join-exp", "exp(a) * exp(b)", "exp(a + b)"),
    law("factor-add", "a * b + a * c", "a * (b + c)", _NO_OVERFLOW),
    law("factor-sub", "a * b - a * c", "a * (b - c)", _NO_OVERFLOW),
    law("sum-scaled", "sum(s * x)", "s * sum(x)", _ENLARGES),
    law("mean-scaled", "mean(s * x)", "s * mean(x)", _ENLARGES),
    law("sum-neg", "sum(-x)", "-sum(x)"),
    law("mean-neg", "mean(-x)", "-mean(x)"),
    Rule(
        "scale-operand",
        (ops.Mul, ops.Div),
        _scale_operand,
        f"(a · b) * s → (a * s) · b, if s is a literal of size 1/{MOST_SCALING} to 1",
    ),
)

RULES: tuple[Rule, ...] = (*_SIMPLIFYING, *_REARRANGING)
