"""The nodes of a network as elements of the provenance table."""

from __future__ import annotations

from collections.abc import Collection

from presk.analysis.explain.network.model import Network, Node


def element_of(node: Node) -> str:
    """The name of what a click on the node selects: its group, its parameter or its site."""
    key = node.element.partition(":")[2]
    if node.kind == "param":
        return f"precision:{key}{node.label.removeprefix('θ')}"
    return f"fusion:{key}" if node.members else node.element


def elements_of(node: Node) -> tuple[str, ...]:
    """That element, and an operation's own site, since a slice or a transpose is in no group."""
    return (element_of(node), node.element) if node.members else (element_of(node),)


def lit_nodes(network: Network, lit: Collection[str]) -> list[Node]:
    """The nodes of a trace, so also a group of which only a member is traced."""
    candidates = (node for node in network.inside(network.root) if node.parent is not None)
    return [x for x in candidates if x.kind != "output" and any(y in lit for y in elements_of(x))]
