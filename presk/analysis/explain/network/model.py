"""The network of an entry: a tree of boxes, each of which holds a graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from presk.diag import Span

Kind = Literal["root", "call", "stack", "group", "op", "host", "param", "input", "output"]


@dataclass(frozen=True)
class Node:
    """`params`, `work` and `bytes` cover the node's inside, and the last two all its `runs`.

    `path` is that of the node if it is a box, and else that of the box around it. `type` is its
    result at the dimensions' values. `index` is the position of an input among its box's arguments,
    and `generated_from` the function that a `generated` one was made of.
    """

    kind: Kind
    label: str
    title: str
    element: str
    id: int = 0
    parent: int | None = None
    children: tuple[int, ...] = ()
    depth: int = 0
    path: str = ""
    function: str = ""
    callee: str | None = None
    instance: str | None = None
    generated: str | None = None
    generated_from: str | None = None
    index: int | None = None
    stack: int | None = None
    runs: int = 1
    type: str = ""
    dtype: str = ""
    text: tuple[str, ...] = ()
    tex: tuple[str, ...] = ()
    members: tuple[str, ...] = ()
    params: int = 0
    param_bytes: int = 0
    param_types: tuple[str, ...] = ()
    work: int = 0
    bytes: int = 0
    key: bool = False

    @property
    def is_box(self) -> bool:
        return self.kind in ("root", "call", "stack")


@dataclass(frozen=True)
class Edge:
    """The values that pass between two nodes of the box `parent`.

    `port` is the input node that they reach inside the target. `ty` is symbolic, `at` has the
    dimensions' values, and `shape` is the short form that a picture shows.
    """

    id: int
    source: int
    target: int
    parent: int
    port: int | None
    site: str
    ty: str
    at: str
    shape: str
    dtype: str
    elems: int
    bytes: int
    key: bool


@dataclass(frozen=True)
class Operation:
    """A binding in one call of its function, or the entry itself."""

    node: int
    site: str
    # The site of its rounding group's last member.
    nest: str
    # The sites of the calls that lead to it, the outermost first.
    calls: tuple[str, ...]
    span: Span | None = None
    # The type of what it computes, or several if layers differ. A view or a literal has none.
    dtypes: tuple[str, ...] = ()
    # Over all its runs, and without its callee's.
    work: int = 0


@dataclass(frozen=True, eq=False)
class Network:
    """A node's `id` is its position, and the root comes first, as does its operation."""

    entry: str
    stage: str
    dims: Mapping[str, int]
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]
    operations: tuple[Operation, ...] = ()

    @property
    def root(self) -> Node:
        return self.nodes[0]

    @property
    def boxes(self) -> list[Node]:
        """Each before those inside it, and otherwise in the order in which they run."""
        return [node for node in self.inside(self.root) if node.is_box]

    def has_path(self, box: Node) -> bool:
        """The steps of a scan share the path around them."""
        return box.parent is None or box.path != self.nodes[box.parent].path

    def children(self, box: Node) -> list[Node]:
        return [self.nodes[child] for child in box.children]

    def inside(self, box: Node) -> Iterator[Node]:
        """The box and everything in it."""
        pending = [box]
        while pending:
            yield (node := pending.pop())
            pending += reversed(self.children(node))

    def around(self, node: Node) -> Iterator[Node]:
        """The boxes that hold the node, innermost first."""
        while node.parent is not None:
            yield (node := self.nodes[node.parent])
