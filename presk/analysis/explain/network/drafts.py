"""A network while it is being built: its nodes, the values between them, and their arrows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from presk.analysis.explain.network.cost import KEY
from presk.analysis.explain.network.model import Edge, Node, Operation
from presk.core.evaluate import Lambda
from presk.core.work import elements
from presk.diag import PreskError
from presk.types import Axis, Shape, TensorType, Type

MAX_NODES = 100_000


@dataclass(eq=False)
class Draft:
    node: Node
    children: list[Draft] = field(default_factory=list)
    # Their `work` is that of one run.
    operations: list[Operation] = field(default_factory=list)
    bytes: int = 0


@dataclass(frozen=True, eq=False)
class Value:
    """A leaf of a value. `type` is symbolic, and `at` has the dimensions' values."""

    site: str
    type: Type
    at: Type
    dtype: str
    bytes: int

    def resized(self, count: int, axes: Callable[[TensorType], tuple[Axis, ...]]) -> Value:
        """The value with other axes, and `count` bytes."""
        if not isinstance(self.type, TensorType) or not isinstance(self.at, TensorType):
            return self
        ty, at = (old.with_axes(axes(old)) for old in (self.type, self.at))
        return replace(self, type=ty, at=at, bytes=count)


@dataclass(frozen=True, eq=False)
class Computed(Value):
    source: Draft


@dataclass(frozen=True, eq=False)
class Passed(Value):
    """What the box's argument `port` holds. Its arrows are drawn only once it is read."""

    port: Draft
    outer: Value


@dataclass(frozen=True, eq=False)
class Weight(Value):
    """A parameter, whose node stands where it is read. It is `copies` of the leaf's layers."""

    path: str
    layers: tuple[int | None, ...] = ()
    copies: int = 1


@dataclass(frozen=True)
class Link:
    box: Draft
    source: Draft
    target: Draft
    port: Draft | None


def map_leaves(value: Any, change: Callable[[Value], Any]) -> Any:
    """The value with its leaves changed. Numbers that are known travel on no arrow."""
    match value:
        case Value():
            return change(value)
        case tuple():
            return tuple(map_leaves(item, change) for item in value)
        case dict():
            return {name: map_leaves(item, change) for name, item in value.items()}
        case Lambda():
            return replace(value, captured=map_leaves(value.captured, change))
    return value


def parts(value: Any) -> list[Value]:
    values: list[Value] = []
    map_leaves(value, values.append)
    return values


def joined(names: Iterable[str]) -> str:
    return "/".join(sorted(set(filter(None, names))))


def shape_of(values: Sequence[Value], *, symbolic: bool) -> str:
    """A type without the names of its axes, or the number of values if there are several."""
    if len(values) != 1:
        return f"{len(values)} values"
    ty = values[0].type if symbolic else values[0].at
    if isinstance(ty, TensorType):
        ty = replace(ty, shape=Shape(tuple(Axis(length) for length in ty.lengths)))
    return str(ty)


def typed(draft: Draft, values: Sequence[Value]) -> Draft:
    ty = shape_of(values, symbolic=False)
    draft.node = replace(draft.node, type=ty, dtype=joined(x.dtype for x in values))
    return draft


@dataclass
class Scope:
    """A box that is being walked, within its caller's."""

    box: Draft
    outer: Scope | None = None
    weights: dict[object, Draft] = field(default_factory=dict)


class Wiring:
    """Puts nodes into their boxes, draws the arrows, and counts each parameter once."""

    def __init__(self) -> None:
        self.links: dict[Link, dict[Value, None]] = {}
        # The elements and bytes of each leaf that no node has counted yet.
        self.uncounted: dict[str, tuple[int, int]] = {}
        self.counted: set[object] = set()
        self.size = 0

    def add(self, scope: Scope, draft: Draft) -> Draft:
        self.size += 1
        if self.size > MAX_NODES:
            message = f"the network of this entry has more than {MAX_NODES:,} nodes"
            raise PreskError(None, message, help="draw one of the functions that it calls")
        box = scope.box.node
        draft.node = replace(
            draft.node,
            depth=box.depth + 1,
            path=draft.node.path or box.path,
            function=box.callee or "",
            runs=box.runs * (1 if box.stack is None else box.stack),
        )
        scope.box.children.append(draft)
        return draft

    def read(self, scope: Scope, value: Value, reader: Draft, port: Draft | None = None) -> bool:
        """Draw the arrows that bring a value to a node, and say whether they are new."""
        if isinstance(value, Weight):
            source = self.weight(scope, value)
        elif isinstance(value, Passed):
            source = value.port
            assert scope.outer
            if source not in scope.box.children:
                self.add(scope, source)
            self.read(scope.outer, value.outer, scope.box, source)
        else:
            assert isinstance(value, Computed)
            source = value.source
        if source is reader:
            return False
        carried = self.links.setdefault(Link(scope.box, source, reader, port), {})
        is_new = value not in carried
        carried[value] = None
        return is_new

    def weight(self, scope: Scope, weight: Weight) -> Draft:
        """A parameter counts where it is first read, however often it is shared."""
        key = weight.path, weight.layers
        if key not in scope.weights:
            left, room = self.uncounted[weight.path]
            count = 0 if key in self.counted else min(left, elements(weight.at) * weight.copies)
            size = room * count // left if left else 0
            self.counted.add(key)
            self.uncounted[weight.path] = left - count, room - size
            name = f"θ.{weight.path.rpartition('.')[2]}"
            node = Node("param", f"θ.{weight.path}", name, weight.site)
            types = (weight.dtype,) if count else ()
            node = replace(node, params=count, param_bytes=size, param_types=types)
            scope.weights[key] = self.add(scope, typed(Draft(node), [weight]))
        return scope.weights[key]


def finished(
    root: Draft, links: dict[Link, dict[Value, None]]
) -> tuple[tuple[Node, ...], tuple[Edge, ...], tuple[Operation, ...]]:
    """Number the nodes, a box's children together, and give each box the sums of its inside."""
    order = {"input": 0, "param": 2, "output": 3}
    drafts, pending = [root], [root]
    while pending:
        box = pending.pop()
        box.children.sort(key=lambda child: order.get(child.node.kind, 1))
        drafts += box.children
        pending += reversed(box.children)
    ids = {draft: number for number, draft in enumerate(drafts)}
    parents = {child: ids[box] for box in drafts for child in box.children}

    operations = {
        draft: [replace(x, node=number, work=x.work * draft.node.runs) for x in draft.operations]
        for draft, number in ids.items()
    }
    nodes: dict[Draft, Node] = {}
    for draft in reversed(drafts):
        inside = [draft.node, *(nodes[child] for child in draft.children)]
        nodes[draft] = replace(
            draft.node,
            id=ids[draft],
            parent=parents.get(draft),
            children=tuple(ids[child] for child in draft.children),
            key=draft.node.dtype == KEY,
            params=sum(node.params for node in inside),
            param_bytes=sum(node.param_bytes for node in inside),
            param_types=tuple(sorted({name for node in inside for name in node.param_types})),
            work=sum(x.work for x in operations[draft]) + sum(node.work for node in inside),
            bytes=draft.bytes * draft.node.runs + sum(node.bytes for node in inside),
        )

    def edge(number: int, link: Link) -> Edge:
        values = list(links[link])
        dtype = joined(value.dtype for value in values)
        return Edge(
            id=number,
            source=ids[link.source],
            target=ids[link.target],
            parent=ids[link.box],
            port=None if link.port is None else ids[link.port],
            site=values[0].site,
            ty=_tuple(value.type for value in values),
            at=_tuple(value.at for value in values),
            shape=shape_of(values, symbolic=True),
            dtype=dtype,
            elems=sum(elements(value.at) for value in values),
            bytes=sum(value.bytes for value in values),
            key=dtype == KEY,
        )

    ordered = sorted(links, key=lambda link: (ids[link.target], ids[link.source]))
    edges = tuple(edge(number, link) for number, link in enumerate(ordered))
    every = tuple(x for own in operations.values() for x in own)
    return tuple(nodes[draft] for draft in drafts), edges, every


def _tuple(types: Iterable[Type]) -> str:
    texts = list(map(str, types))
    return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"
