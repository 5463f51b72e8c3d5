"""A part of a graph as a graph of its own, whose further inputs are values computed before."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import replace

from msgspec import structs

from presk.lowering.graph.graph import Loop, Node
from presk.lowering.graph.indexing import Affine, compose
from presk.lowering.graph.operations import Carry, Concat, Constant, Final, Input, Stacked, View
from presk.lowering.graph.trace import Trace


def cut(traced: Trace, outputs: Sequence[Node], known: Container[Node]) -> tuple[Trace, list[Node]]:
    """The graph of these outputs, and the known nodes that it takes after the arguments."""
    reached: dict[Node, Node] = {}
    pending = list(outputs)
    while pending:
        if (node := pending.pop()) not in reached:
            reached[node] = direct = node if node in known else _past_stack(node)
            pending += () if node in known else (*direct.args, *direct.following)

    copies: dict[Node, Node] = {}
    loops: dict[Loop | None, Loop | None] = {None: None}
    taken: list[Node] = []

    def copied(loop: Loop | None) -> Loop | None:
        if loop and loop not in loops:
            loops[loop] = replace(loop, parent=copied(loop.parent), following={})
        return loops[loop]

    for node in sorted(reached, key=lambda node: node.id):
        op, args = reached[node].op, reached[node].args
        if node in known:
            op, args = Input(len(traced.inputs) + len(taken)), ()
            taken.append(node)
        elif isinstance(op, Carry | Final | Stacked):
            op = structs.replace(op, loop=copied(op.loop))
        new = replace(node, op=op, args=tuple(copies[x] for x in args), loop=copied(node.loop))
        copies[node] = node if isinstance(node.op, Input) and node not in known else new
    for old, new_loop in loops.items():
        if old and new_loop:
            carried = (pair for pair in old.following.items() if pair[0] in copies)
            new_loop.following = {copies[carry]: copies[value] for carry, value in carried}
    part = replace(
        traced,
        inputs=(*traced.inputs, *(copies[node] for node in taken)),
        outputs=tuple(copies[node] for node in outputs),
        stored=frozenset(copies[x] for x in copies if x in traced.stored and x not in known),
        values={},
    )
    return part, taken


def legs(
    traced: Trace, goals: Sequence[Sequence[Node]], given: Collection[Node]
) -> Iterator[tuple[Trace, list[Node], list[Node]]]:
    """For each list of goals in turn: its graph, the nodes that it takes, and those that it gives.

    A leg takes `given` nodes, and what earlier legs have stored, so no nest runs twice.
    """
    maker: dict[Node, int] = {}
    outputs = [dict.fromkeys(x for x in nodes if x not in given) for nodes in goals]
    for number, nodes in enumerate(outputs):
        pending, own = list(nodes), set(nodes)
        while pending:
            if maker.get(node := pending.pop(), number) < number:
                outputs[maker[node]][node] = None
                continue
            if (
                node in traced.stored
                and not node.loop
                and not isinstance(node.op, Constant | Input)
            ):
                maker[node] = number
            pending += (further := [x for x in (*node.args, *node.following) if x not in own])
            own.update(further)
    known = set(given)
    for number, nodes in enumerate(outputs):
        new = [node for node in nodes if node not in known]
        yield (*cut(traced, new, known), new)
        known.update(node for node in new if maker.get(node) == number)


def _past_stack(node: Node) -> Node:
    """One layer of a stack of residuals, without the others."""
    if not isinstance(node.op, View) or node.base.op != Concat(0):
        return node
    (first, *rest), layers = node.op.index, node.base.args
    if first.steps or not isinstance(first.start, int) or any(x.shape[0] != 1 for x in layers):
        return node
    layer = layers[first.start]
    return replace(node, op=View(compose(layer.index, (Affine(), *rest))), args=(layer.base,))
