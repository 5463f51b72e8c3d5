"""What a rule is, and rules that are written as two formulas."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from presk.core import ops
from presk.core.ir import MakeRecord
from presk.core.passes.rewrite.egraph import EGraph, Node
from presk.core.passes.rewrite.ranges import literal
from presk.types import REAL


class Term(NamedTuple):
    """An operation on classes or on further terms."""

    op: ops.Primitive | MakeRecord
    args: tuple[Term | int, ...] = ()


@dataclass(frozen=True)
class Rule:
    """`equals` lists what a node of one of these kinds is equal to over the reals."""

    name: str
    kinds: tuple[type, ...]
    equals: Callable[[EGraph, Node], Iterable[Term | int]]
    statement: str = ""


_OPERATORS: dict[type, ops.Primitive] = {
    ast.Add: ops.Add(),
    ast.Sub: ops.Sub(),
    ast.Mult: ops.Mul(),
    ast.Div: ops.Div(),
}
_FUNCTIONS = {op.name: op for op in (ops.Exp(), ops.Log(), ops.Sqrt(), ops.Sum(), ops.Mean())}
_ZEROS = "zeros"
_SCALAR = "s"


class _Pattern(NamedTuple):
    """The operands are patterns, names, or the numbers 0 and 1."""

    op: ops.Primitive
    args: tuple[_Pattern | str | int, ...]


_Bound = dict[str, int]


class Condition(NamedTuple):
    """What must be known of the classes that a rule's names stand for."""

    text: str
    holds: Callable[[EGraph, _Bound], bool]


def law(name: str, left: str, right: str, condition: Condition | None = None) -> Rule:
    """The rule `left → right`, in Python's syntax.

    A name stands for any real tensor or tree, and `s` for a scalar. All of them must be scalars or
    have one type, so that no broadcast moves. `0` and `1` are scalars, and `zeros` has any type.
    """
    pattern, result = (_parse(ast.parse(text, mode="eval").body) for text in (left, right))
    assert isinstance(pattern, _Pattern)

    def equals(graph: EGraph, node: Node) -> Iterator[Term | int]:
        for bound in _match_node(graph, pattern, node, {}):
            if _compatible(graph, bound) and (not condition or condition.holds(graph, bound)):
                yield _fill(result, bound)

    statement = f"{left} → {right}" + (f", if {condition.text}" if condition else "")
    return Rule(name, (type(pattern.op),), equals, statement)


def both_ways(name: str, converse: str, left: str, right: str) -> tuple[Rule, Rule]:
    return law(name, left, right), law(converse, right, left)


def _parse(tree: ast.expr) -> _Pattern | str | int:
    match tree:
        case ast.Name(name):
            return name
        case ast.Constant(int(number)):
            return number
        case ast.UnaryOp(ast.USub(), x):
            return _Pattern(ops.Neg(), (_parse(x),))
        case ast.BinOp(x, ast.Pow(), ast.Constant(int(exponent))):
            return _Pattern(ops.Pow(exponent), (_parse(x),))
        case ast.BinOp(a, operator, b):
            return _Pattern(_OPERATORS[type(operator)], (_parse(a), _parse(b)))
        case ast.Call(ast.Name(name), [x]):
            return _Pattern(_FUNCTIONS[name], (_parse(x),))
    raise AssertionError(f"`{ast.unparse(tree)}` is no pattern")


def _match_node(graph: EGraph, pattern: _Pattern, node: Node, bound: _Bound) -> Iterator[_Bound]:
    if node.op != pattern.op:
        return
    for first in _match(graph, pattern.args[0], node.args[0], bound):
        if len(pattern.args) == 1:
            yield first
        else:
            yield from _match(graph, pattern.args[1], node.args[1], first)


def _match(
    graph: EGraph, pattern: _Pattern | str | int, number: int, bound: _Bound
) -> Iterator[_Bound]:
    if isinstance(pattern, _Pattern):
        for node in graph.members(number, type(pattern.op)):
            yield from _match_node(graph, pattern, node, bound)
    elif isinstance(pattern, int):
        if literal(graph, number) == pattern:
            yield bound
    elif pattern == _ZEROS:
        if graph.members(number, ops.Zeros) or literal(graph, number) == 0:
            yield bound | {pattern: number}
    elif bound.get(pattern, number) == number:
        yield bound | {pattern: number}


def _compatible(graph: EGraph, bound: _Bound) -> bool:
    if _SCALAR in bound and graph.type_of(bound[_SCALAR]) != REAL:
        return False
    types = {id(ty): ty for ty in map(graph.type_of, bound.values())}
    return len(types) == 1 or (len(types) == 2 and REAL in types.values())


def _fill(pattern: _Pattern | str | int, bound: _Bound) -> Term | int:
    if isinstance(pattern, _Pattern):
        return Term(pattern.op, tuple(_fill(arg, bound) for arg in pattern.args))
    return bound[str(pattern)]
