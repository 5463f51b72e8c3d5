"""Chooses one node from each class of an e-graph."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterable, Mapping

from presk.core.passes.rewrite.egraph import EGraph, Node, Parameter
from presk.core.passes.rewrite.prices import Prices


def cheapest(graph: EGraph, shared: Collection[int], prices: Prices) -> dict[int, Node]:
    """For each class, the node that costs least with its operands. A tie goes to the older node.

    An operand among the `shared` classes is free, since it is computed for another reader anyway.
    A node may only read classes that came before its own, which rules out cycles.
    """
    members: dict[int, list[Node]] = {}
    costs: dict[Node, int] = {}
    for node in graph.nodes():
        members.setdefault(graph.find(node.number), []).append(node)
        operands, result = [graph.type_of(arg) for arg in node.args], graph.type_of(node.number)
        costs[node] = 0 if isinstance(node.op, Parameter) else prices(node.op, operands, result)
    chosen: dict[int, Node] = {}
    to_reader: dict[int, int] = {}
    for number in _by_tree_cost(graph, costs):
        total, _, chosen[number] = min(
            (costs[node] + sum(to_reader[arg] for arg in node.args), node.number, node)
            for node in members[number]
            if all(arg in chosen for arg in node.args)
        )
        to_reader[number] = 0 if number in shared else total
    return chosen


def _by_tree_cost(graph: EGraph, costs: Mapping[Node, int]) -> Iterable[int]:
    """The classes in the order of their cheapest trees, by Knuth's form of Dijkstra's algorithm."""
    readers: dict[int, list[Node]] = {}
    missing: dict[Node, int] = {}
    for node in graph.nodes():
        missing[node] = len(node.args)
        for arg in node.args:
            readers.setdefault(arg, []).append(node)
    ready = sorted((costs[node], node.number) for node in missing if not node.args)
    best: dict[int, int] = {}
    while ready:
        total, first = heapq.heappop(ready)
        if (number := graph.find(first)) in best:
            continue
        best[number] = total
        for node in readers.get(number, ()):
            missing[node] -= 1
            if not missing[node]:
                tree = costs[node] + sum(best[arg] for arg in node.args)
                heapq.heappush(ready, (tree, node.number))
    return best
