"""An imported program before it is printed: expressions, each in one call of one module."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from presk.interop.importing import forms
from presk.interop.importing.names import unused
from presk.interop.importing.refusal import Refusal
from presk.interop.importing.sizes import is_linear
from presk.types.polynomial import Size, evaluate, terms_of, variable


class Kind(Enum):
    REAL = "ℝ"
    INDEX = "idx"
    MASK = "bool"
    KEY = "key"


class Axis(NamedTuple):
    name: str
    length: Size


@dataclass(eq=False)
class Bound:
    """Of indices. An input's is open until its first use as indices."""

    size: Size | None = None


@dataclass
class Dimension:
    example: int
    least: int = 1
    most: int | None = None


class Label(NamedTuple):
    """The variable that a statement of the original assigns to, and which statement that is."""

    name: str
    statement: Hashable


@dataclass(eq=False)
class Instance:
    """A module of the original."""

    name: str
    cls: str
    parent: Instance | None = None
    # The list of modules that it stands in, and where.
    series: tuple[str, int] | None = None
    # Its whole-numbered settings, which name the sizes in which a class's instances differ.
    settings: Mapping[str, int] = field(default_factory=dict)
    children: list[Instance] = field(default_factory=list)
    leaves: list[Node] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.parent:
            self.parent.children.append(self)

    @property
    def lineage(self) -> list[Instance]:
        return [*(self.parent.lineage if self.parent else ()), self]


@dataclass(eq=False)
class Leaf:
    """A stored tensor. `sources` has its names in the original: several if it is tied."""

    name: str
    home: Instance
    is_buffer: bool
    read: Callable[[], Any]
    sources: tuple[str, ...] = ()


@dataclass(eq=False)
class Call:
    instance: Instance
    parent: Call | None = None
    key: Hashable = None
    name: str = "forward"
    label: Label | None = None

    def __post_init__(self) -> None:
        self.lineage: list[Call] = [*(self.parent.lineage if self.parent else ()), self]

    def common(self, other: Call) -> Call:
        return [a for a, b in zip(self.lineage, other.lineage, strict=False) if a is b][-1]


class Frame(NamedTuple):
    """One level of the modules around an operator. `label` is that of the calling statement."""

    instance: Instance
    key: Hashable
    label: Label | None = None


class Use(NamedTuple):
    node: Node
    level: int


class Own(NamedTuple):
    """The name of one of the node's own axes, which its first reader may therefore choose."""

    position: int


Part = str | Size | Use | Own


@dataclass(eq=False)
class Node:
    """A tensor with distinct names on all its axes, or a tuple of such `components`.

    One without a `call` is written out wherever it is read: a literal, positions or a leaf.
    """

    parts: tuple[Part, ...]
    axes: tuple[Axis, ...]
    kind: Kind = Kind.REAL
    bound: Bound | None = None
    call: Call | None = None
    level: int = forms.ATOM
    number: int = 0
    label: Label | None = None
    # A name for it, where the original has none.
    hint: str = ""
    value: float | None = None
    leaf: Leaf | None = None
    is_positions: bool = False
    # Of integers that are linear in their position: the first, and the step along each axis.
    ramp: tuple[int, ...] = ()
    # Of reals that are 1 where a mask holds and 0 elsewhere, that mask.
    truth: Node | None = None
    # Of a mask or indices, the same as reals, if it was made from those.
    reals: Node | None = None
    # Whether it is made of leaves alone. Such a tensor takes its names from the data.
    is_stored: bool = False
    # Whether it depends on reals that a gradient may be taken by.
    varies: bool = False
    # The axes that it names or needs the lengths of, if it works whatever other axes there are.
    pins: Collection[str] | None = None
    # Whether it is a call that gives its first operand a type.
    is_typed: bool = False
    # The node that it only renames.
    original: Node | None = None
    # The positions of the axes whose names are still open.
    free: Collection[int] = ()
    pattern: str = ""
    components: Sequence[Node] = ()

    @property
    def operands(self) -> list[Node]:
        return [part.node for part in self.parts if isinstance(part, Use)]

    @property
    def names(self) -> list[str]:
        return [axis.name for axis in self.axes]


_CURRENT: ContextVar[Graph] = ContextVar("graph")


def current() -> Graph:
    return _CURRENT.get()


class Graph:
    def __init__(self, root: Instance) -> None:
        self.root = self.call = Call(root)
        self.dims: dict[str, Dimension] = {}
        self.inputs: list[Node] = []
        self.label: Label | None = None
        # The key for the next draw, in a graph without modules that may draw.
        self.key: Node | None = None
        self._count = 0
        self._known: dict[Hashable, Node] = {}

    @contextmanager
    def building(self) -> Iterator[None]:
        """The operators add to this graph."""
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)

    @contextmanager
    def within(self, call: Call) -> Iterator[None]:
        before, self.call, self.label = (self.call, self.label), call, None
        try:
            yield
        finally:
            self.call, self.label = before

    def enter(self, frames: Sequence[Frame], label: Label | None = None) -> None:
        """Place what follows. A module that is no part of its caller is written out there."""
        call, open_calls = self.root, self.call.lineage
        for instance, key, calling in frames:
            lineage, depth = instance.lineage, len(call.lineage)
            for own in lineage[depth:] if call.instance in lineage else ():
                old = open_calls[len(call.lineage)] if len(call.lineage) < len(open_calls) else None
                is_open = old and (old.parent, old.instance, old.key) == (call, own, key)
                call = old if old and is_open else Call(own, call, key, label=calling)
        self.call, self.label = call, label

    def dimension(self, name: str, limits: Dimension) -> Size:
        name = unused(name, self.dims)
        self.dims[name] = limits
        return variable(name)

    def example(self, size: Size) -> int:
        return evaluate(size, {name: dim.example for name, dim in self.dims.items()})

    def lowest(self, size: Size) -> float:
        """A number that a linear form is never below."""
        total = 0.0
        for names, factor in terms_of(size):
            dims = [self.dims[name] for name in names]
            limits = (
                x.least if factor > 0 else math.inf if x.most is None else x.most for x in dims
            )
            total += float(factor) * math.prod(limits)
        return total

    def require(self, small: Size, large: Size) -> None:
        """Narrow a dimension to where the original, too, does what it did on the example."""
        terms = dict(terms_of(large - small))
        spare = int(terms.pop((), 0))
        if self.example(large - small) < 0:
            raise Refusal(f"it needs {small} ≤ {large}")
        if len(terms) == 1 and is_linear(large - small):
            (((name,), factor),) = terms.items()
            dim = self.dims[name]
            if factor > 0:
                dim.least = max(dim.least, -(spare // int(factor)))
            elif dim.most is None or dim.most > spare // int(-factor):
                dim.most = spare // int(-factor)

    def input(self, name: str, axes: Sequence[Axis], kind: Kind) -> Node:
        bound = Bound() if kind is Kind.INDEX else None
        node = Node((), (*axes,), kind, bound, self.root, hint=name, free=range(len(axes)))
        node.varies = kind is Kind.REAL
        self.inputs.append(self._numbered(node))
        return node

    def stored(self, leaf: Leaf, axes: Sequence[Axis]) -> Node:
        node = Node((), (*axes,), leaf=leaf, free=range(len(axes)), varies=True, pins=())
        node.is_stored = True
        leaf.home.leaves.append(node)
        return node

    def emit(
        self, text: str, *filling: Any, axes: Sequence[Axis], is_layout: bool = False, **facts: Any
    ) -> Node:
        """The node for `text`, a form, with nodes, lengths and names in its holes.

        What only lays a tensor out goes outside the modules that merely read the tensor, so that
        theirs do not differ by what they are given.
        """
        for axis in axes:
            if not is_linear(axis.length):
                reason = f"it needs one axis of the length {axis.length}, which is not linear"
                raise Refusal(reason, "let fewer lengths vary")
        form, call = forms.form_of(text), self.call
        nodes = [x for x in filling if isinstance(x, Node)]
        if is_layout and nodes and nodes[0].call:
            call = call.common(nodes[0].call)

        def filled(hole: forms.Hole) -> Part:
            own = filling[hole.number]
            return Use(self.reached(own), hole.level) if isinstance(own, Node) else own

        parts = tuple(x if isinstance(x, str) else filled(x) for x in form.parts)
        known = self._known.get(key := (call, parts, *axes))
        if known and known.axes == tuple(axes):
            return known
        for node in nodes:
            node.free = ()
        node = Node(parts, (*axes,), call=call, level=form.level, **facts)
        node.free = [x.position for x in parts if isinstance(x, Own)]
        node.label = self.label if call is self.call else None
        node.varies = any(x.varies for x in nodes)
        node.is_stored = bool(nodes) and all(x.is_stored for x in nodes)
        self._known[key] = self._numbered(node)
        return node

    def named(self, node: Node, names: Sequence[str]) -> Node:
        """Settle the open names of a node that nothing reads yet."""
        node.axes = tuple(map(Axis, names, (axis.length for axis in node.axes)))
        if not (node.call and node.parts):
            return node
        known = self._known.setdefault((node.call, node.parts, *node.axes), node)
        return known if known.axes == node.axes else node

    def several(self, pattern: str, whole: Node, components: Sequence[Node]) -> Sequence[Node]:
        """The components of a tuple, which `pattern` has a hole for."""
        if not whole.components:
            whole.pattern, whole.components = pattern, components
            for own in components:
                own.parts, own.call, own.varies = (Use(whole, 0),), whole.call, whole.varies
                self._numbered(own)
        return whole.components

    def reached(self, node: Node) -> Node:
        """Only a module's own functions read its leaves, so others call it for one."""
        if node.leaf is None or node.leaf.home is self.call.instance:
            return node
        lineage = node.leaf.home.lineage
        call = [own for own in self.call.lineage if own.instance in lineage][-1]
        if (key := (call, node)) not in self._known:
            for instance in lineage[len(call.lineage) :]:
                call = Call(instance, call, name=f"get_{node.leaf.name}")
            node.free = ()
            read = Node((Use(node, 0),), node.axes, call=call, hint=node.leaf.name, varies=True)
            self._known[key] = self._numbered(read)
        return self._known[key]

    def border(self, maker: Call) -> Call | None:
        """Where to tidy a value that leaves or enters one of a list of modules on its way here."""
        common = self.call.common(maker)
        left, entered = (call.lineage[len(common.lineage) :] for call in (maker, self.call))
        inside = next((call for call in left if call.instance.series), None)
        return inside or (common if any(call.instance.series for call in entered) else None)

    def _numbered(self, node: Node) -> Node:
        self._count = node.number = self._count + 1
        return node
