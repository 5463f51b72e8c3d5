"""Which boxes of a network are open."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from presk.analysis.explain.network.model import Network, Node
from presk.diag import PreskError, did_you_mean

ALL = "all"


@dataclass(frozen=True)
class Opening:
    """The picture shows the inside of the box `top`. A box is open only within open boxes."""

    top: int
    open: frozenset[int]
    # Whether random keys are drawn.
    keys: bool = False
    # Whether closed boxes have their equations.
    formulas: bool = False
    # The stacks that have room for a bar for each layer.
    charted: frozenset[int] = frozenset()

    def shown(self, network: Network) -> list[Node]:
        """Each open box comes before its inside."""
        shown, pending = [], [network.nodes[self.top]]
        while pending:
            shown.append(node := pending.pop())
            if node.id in self.open:
                pending += filter(self._draws, reversed(network.children(node)))
        return shown

    def _draws(self, node: Node) -> bool:
        """Without keys, every box still keeps its result."""
        return self.keys or node.is_box or node.kind == "output" or not node.key


def opening(
    network: Network, level: int | str = 1, box: str | None = None, also: Iterable[Node] = ()
) -> Opening:
    """The entry or the named box, opened to a level, and far enough to show the nodes `also`."""
    top = network.root if box is None else find_box(network, box)
    if level == ALL:
        opened = {node.id for node in network.inside(top) if node.is_box}
    elif isinstance(level, int) and not isinstance(level, bool) and level >= 0:
        # A named box takes the place of the first level.
        steps = levels(network, top)[: level if box is None else max(level - 1, 0)]
        opened = {top.id, *(node.id for step in steps for node in step)}
    else:
        raise PreskError(None, f"a level is a natural number or `{ALL}`, not {level!r}")
    opened.update(outer.id for node in also for outer in network.around(node))
    return Opening(top.id, frozenset(opened))


def levels(network: Network, top: Node) -> list[list[Node]]:
    """What each level opens: a stack, or else the first box, together with its backward box."""
    steps: list[list[Node]] = []
    last = [top]
    while boxes := [child for box in last for child in network.children(box) if child.is_box]:
        chosen = next((box for box in boxes if box.kind == "stack"), boxes[0])
        steps.append(last := [box for box in boxes if box.path == chosen.path])
    return steps


def find_box(network: Network, name: str) -> Node:
    return boxes_named(network, name)[0]


def boxes_named(network: Network, name: str) -> list[Node]:
    """The boxes with this path, or else this end of a path, this function or this module."""
    boxes, wanted = network.boxes[1:], unnumbered(str(name)).removesuffix("[*]")
    tests = (
        lambda box: name == box.path,
        lambda box: wanted == box.path.removesuffix("[*]"),
        lambda box: f".{box.path}".replace("[*]", "").endswith("." + wanted.replace("[*]", "")),
        lambda box: name in (box.callee, box.instance, (box.instance or "").partition("{")[0]),
    )
    for test in tests:
        if named := list(filter(test, boxes)):
            return named
    if name == network.entry:
        return [network.root]
    labels = list(dict.fromkeys(box.label.removesuffix("[*]") for box in boxes))
    raise PreskError(
        None,
        f"`{network.entry}` has no box named `{name}`",
        notes=[f"its boxes are {', '.join(labels) or 'none'}"],
        help=did_you_mean(str(name), labels),
    )


def matching(network: Network, text: str) -> list[Node]:
    """The nodes whose names hold the text, in any case, or else those whose places do."""
    wanted = text.strip().lower()
    nodes = network.nodes[1:] if wanted else ()
    named = [node for node in nodes if wanted in searched(node)[0]]
    return named or [node for node in nodes if wanted in searched(node)[1]]


def searched(node: Node) -> tuple[str, str]:
    """A node's names, and its place: a site, and the path of a box or a parameter."""
    label, path = (
        ("", node.label) if node.kind == "param" else (node.label, node.path * node.is_box)
    )
    return f"{node.title}\n{label}".lower(), f"{node.element}\n{path}".lower()


def unnumbered(path: str) -> str:
    """The path of a call in some layer, as the path of its box."""
    return re.sub(r"\[[0-9]+\]", "[*]", path)
