"""Orders modules and functions after what they use, and finds their cycles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol, TypeVar

from presk.diag import Code, Label, PreskError, Span, limits
from presk.language.front.report import Report, fault


class Titled(Protocol):
    title: str


N = TypeVar("N", bound=Titled)


def in_order(
    edges: Mapping[N, Sequence[tuple[N, Span]]],
    noun: str,
    verb: str,
    report: Report,
    depths: dict[N, int],
) -> list[N]:
    """The nodes, each after those it leads to. Cycles and too great a depth are reported.

    `depths` has the nodes that were ordered earlier, and gains these.
    """
    order: list[N] = []
    for root in edges:
        if root in depths:
            continue
        # For each node being visited, its remaining edges and the edge that was last followed.
        path = {root: iter(edges[root])}
        followed: dict[N, tuple[N, Span]] = {}
        while path:
            node = next(reversed(path))
            edge = next(path[node], None)
            if edge is None:
                del path[node]
                depths[node] = _depth(edges[node], depths, noun, report)
                order.append(node)
                continue
            followed[node] = edge
            if edge[0] in path:
                nodes = list(path)
                cycle = nodes[nodes.index(edge[0]) :]
                report.add(cycle_error([(member, *followed[member]) for member in cycle], verb))
            elif edge[0] not in depths:
                path[edge[0]] = iter(edges[edge[0]])
    return order


def _depth(
    edges: Sequence[tuple[N, Span]], depths: Mapping[N, int], noun: str, report: Report
) -> int:
    if not edges:
        return 0
    deepest, span = max(edges, key=lambda edge: depths.get(edge[0], 0))
    depth = depths.get(deepest, 0) + 1
    if depth == limits.NESTING + 1:
        report.add(too_deep(noun, depth, span))
    return depth


def too_deep(noun: str, depth: int, span: Span) -> PreskError:
    message = f"{noun} may nest {limits.NESTING} deep, and here they reach {depth}"
    return fault(Code.E2016, message, span, "too deep")


def cycle_error(links: Sequence[tuple[Titled, Titled, Span]], verb: str) -> PreskError:
    labels = [Label(span, f"`{a.title}` {verb} `{b.title}`") for a, b, span in links]
    through = f" through `{links[1][0].title}`" if len(links) > 1 else ""
    return PreskError(
        Code.E2016,
        f"`{links[0][0].title}` {verb} itself{through}",
        labels=labels,
        help="the language has no recursion; repeat a module with `stack{N}(M)`",
    )
