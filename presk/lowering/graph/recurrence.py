"""An `iterate` of elementwise steps is one node, whose state needs no buffer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from presk.core.algebra import Scalar
from presk.lowering.graph.expressions import Compute, Literal, Load, Recurrence, Value
from presk.lowering.graph.graph import Graph, Node, needed
from presk.lowering.graph.indexing import Affine, identity
from presk.lowering.graph.operations import Constant, Iterate


def recurrence_of(
    count: int, state: Sequence[Node], following: Sequence[Node], stop: Node | None
) -> tuple[Recurrence, list[Node]] | None:
    """The steps from `state` to `following`, and the values they read that no step changes.

    There is none if an element's next value depends on another element.
    """
    roots = [*following, *([stop] if stop else [])]
    varying = dict.fromkeys(state)
    for node in needed(roots, since=state[0].id):
        if any(arg in varying for arg in node.args):
            if not isinstance(node.op, Scalar):
                return None
            varying[node] = None

    variables = list(state)
    values: list[Value] = []
    numbers: dict[Node, int] = {}

    def number(node: Node) -> int:
        if node not in numbers:
            if isinstance(node.op, Constant):
                value: Value = Literal(node.dtype, node.op.hex)
            elif isinstance(node.op, Scalar) and node in varying:
                value = Compute(node.dtype, node.op, tuple(map(number, node.args)))
            else:
                variables.extend([] if node in variables else [node])
                value = Load(node.dtype, variables.index(node))
            numbers[node] = len(values)
            values.append(value)
        return numbers[node]

    for node in varying:
        number(node)
    results = tuple(map(number, following))
    last = number(stop) if stop else None
    steps = Recurrence(count, tuple(values), results, last, tuple(range(len(state))))
    return steps, variables[len(state) :]


def iterated(
    graph: Graph, steps: Recurrence, variables: Sequence[Node], kept: Sequence[int]
) -> dict[int, Node]:
    """The last value of each kept part of the state."""
    shape, dtype = variables[0].shape, variables[0].dtype
    op = Iterate(replace(steps, kept=tuple(kept)))
    if len(kept) == 1:
        return {kept[0]: graph.node(op, variables, shape, dtype)}
    stack = graph.node(op, variables, (len(kept), *shape), dtype)
    return {
        part: graph.view(stack, shape, (Affine((), row), *identity(len(shape))))
        for row, part in enumerate(kept)
    }
