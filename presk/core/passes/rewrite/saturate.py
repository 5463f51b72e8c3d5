"""Applies the rules to an e-graph in rounds, until they add nothing or a limit is reached."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from presk.core.ir import MakeRecord
from presk.core.passes.rewrite.egraph import EGraph, Node
from presk.core.passes.rewrite.patterns import Rule, Term
from presk.core.passes.rewrite.report import Stop
from presk.types import Type

# The limits are counts and not times, so that the result is the same on every machine.
MAX_ROUNDS = 30
MAX_NEW_NODES = 20_000
# Rules match again in every round, whether or not they add a node.
BASE_MATCHES = 10_000
MATCHES_PER_NODE = 10


def saturate(graph: EGraph, rules: Sequence[Rule]) -> Stop:
    most_nodes = len(graph) + MAX_NEW_NODES
    allowance = BASE_MATCHES + MATCHES_PER_NODE * len(graph)
    for _ in range(MAX_ROUNDS):
        matches = list(islice(_matches(graph, rules), allowance))
        allowance -= len(matches)
        changed = False
        for rule, node, term in matches:
            if len(graph) >= most_nodes:
                break
            changed |= _equate(graph, rule, node, term)
        graph.rebuild()
        if len(graph) >= most_nodes:
            return Stop.NODES
        if not allowance:
            return Stop.MATCHES
        if not changed:
            return Stop.SATURATED
    return Stop.ROUNDS


def _matches(graph: EGraph, rules: Sequence[Rule]) -> Iterator[tuple[Rule, Node, Term | int]]:
    by_kind: dict[type, list[Node]] = {}
    for node in graph.nodes():
        by_kind.setdefault(type(node.op), []).append(node)
    for rule in rules:
        for node in (node for kind in rule.kinds for node in by_kind.get(kind, ())):
            for term in rule.equals(graph, node):
                yield rule, node, term


def _equate(graph: EGraph, rule: Rule, node: Node, term: Term | int) -> bool:
    """Whether the graph has learnt something. Terms of different types are never equal."""
    wanted = graph.type_of(node.number)

    def add(term: Term | int) -> int:
        if isinstance(term, int):
            return term
        args = tuple(map(add, term.args))
        types = map(graph.type_of, args)
        ty: Type = wanted if isinstance(term.op, MakeRecord) else term.op.infer(*types)
        return graph.add(term.op, ty, args, node.source, rule.name)

    added = add(term)
    return graph.type_of(added) is wanted and graph.union(node.number, added)
