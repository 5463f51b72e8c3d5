"""The rules, as named data. Each holds over the reals wherever its left side is defined.

Two are left out on purpose: x² → x·x, and moving a negation into a product. Both only make copies
of shared terms look cheap.
"""

from __future__ import annotations

from collections.abc import Iterator

from presk.core import ops
from presk.core.ir import Field, MakeRecord, MakeTuple, Project
from presk.core.ops.base import trailing
from presk.core.ops.elementwise import MAX_EXPONENT
from presk.core.work import Work, work_of
from presk.passes.rewrite.egraph import EGraph, Node
from presk.passes.rewrite.patterns import Rule, Term, both_ways, law
from presk.types import REAL, TreeType

_CONTRACTIONS = (ops.Dot, ops.Matmul, ops.Ein, ops.DotVjpLeft, ops.DotVjpRight)


def _part_of_whole(graph: EGraph, node: Node) -> Iterator[int]:
    (whole,) = node.args
    match node.op, graph.type_of(whole):
        case Project(index) | ops.Layer(index), _:
            built = graph.members(whole, MakeTuple) + graph.members(whole, ops.MakeStack)
            yield from (each.args[index] for each in built)
        case Field(name), TreeType(fields=fields):
            position = list(dict(fields)).index(name)
            yield from (each.args[position] for each in graph.members(whole, MakeRecord))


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
    """C(a, b)·s and C(a, b)/s are C with any one operand scaled."""
    assert isinstance(node.op, ops.Mul | ops.Div)
    value, scalar = node.args
    if graph.type_of(scalar) != REAL:
        return
    for product in (each for kind in _CONTRACTIONS for each in graph.members(value, kind)):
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
    law("mul-zero", "x * 0", "zeros"),
    law("sub-self", "x - x", "zeros"),
    law("neg-neg", "--x", "x"),
    law("pow-one", "x ** 1", "x"),
    law("log-exp", "log(exp(x))", "x"),
    law("square", "x * x", "x ** 2"),
    law("square-root", "sqrt(x) ** 2", "x"),
    Rule("pow-pow", (ops.Pow,), _power_of_power, "(x ** m) ** n → x ** (m * n)"),
    Rule("add-records", (ops.Add,), _add_records, "{a, b} + {c, d} → {a + c, b + d}"),
)

_REARRANGING = (
    law("add-commutes", "a + b", "b + a"),
    law("mul-commutes", "a * b", "b * a"),
    *both_ways("sub-to-neg", "neg-to-sub", "a - b", "a + -b"),
    *both_ways("join-exp", "split-exp", "exp(a) * exp(b)", "exp(a + b)"),
    *both_ways("factor-add", "distribute-add", "a * b + a * c", "a * (b + c)"),
    *both_ways("factor-sub", "distribute-sub", "a * b - a * c", "a * (b - c)"),
    law("mul-div", "a * (b / c)", "(a * b) / c"),
    law("div-div", "(a / b) / c", "a / (b * c)"),
    law("sum-scaled", "sum(s * x)", "s * sum(x)"),
    law("mean-scaled", "mean(s * x)", "s * mean(x)"),
    law("sum-neg", "sum(-x)", "-sum(x)"),
    law("mean-neg", "mean(-x)", "-mean(x)"),
    Rule("scale-operand", (ops.Mul, ops.Div), _scale_operand, "(a · b) * s → (a * s) · b"),
    *both_ways("add-to-right", "add-to-left", "(a + b) + c", "a + (b + c)"),
    *both_ways("mul-to-right", "mul-to-left", "(a * b) * c", "a * (b * c)"),
)

RULES: tuple[Rule, ...] = (*_SIMPLIFYING, *_REARRANGING)
