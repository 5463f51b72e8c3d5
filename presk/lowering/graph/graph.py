"""The graph of an entry: every call inlined, every rounding explicit, and folds kept as loops.

Nodes are interned, so equal computations are one node, and their numbers are a topological order.
The graph fixes all the bits of the result. What is made from it decides only time and memory.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from presk.core.algebra import Scalar
from presk.core.evaluate import Frame
from presk.core.ir import Let
from presk.data.nearest import Rounding, rounding_of
from presk.data.reals import widen
from presk.diag import Span
from presk.lowering.graph.elements import COMPARISONS, Array, compute
from presk.lowering.graph.indexing import IndexMap, Sizes, compose, identity
from presk.lowering.graph.operations import (
    Carry,
    Concat,
    Constant,
    Final,
    Gather,
    Input,
    Merge,
    Operation,
    Stacked,
    View,
)
from presk.types.formats import Beyond, Format, join
from presk.types.polynomial import Size, evaluate, variables


@dataclass(frozen=True)
class Origin:
    """Provenance: the site and the call that made a node. `nest` numbers the executed nests."""

    site: str = ""
    path: tuple[str, ...] = ()
    op: str = ""
    span: Span | None = None
    nest: int = -1
    # Tells apart the calls that share a path, such as a forward one and its recomputation.
    caller: tuple[Frame, Let] | None = field(default=None, compare=False, repr=False)


@dataclass(eq=False)
class Loop:
    """A fold. Views inside it mention `index` in their starts."""

    index: str
    count: Size
    reverse: bool
    parent: Loop | None
    has_layers: bool = True  # Only then has it a label in call paths.
    following: dict[Node, Node] = field(default_factory=dict)  # Each carry's next value.

    @property
    def depth(self) -> int:
        return 1 + depth(self.parent)


def depth(loop: Loop | None) -> int:
    return loop.depth if loop else 0


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """`loop` is the innermost one whose iterations change the value."""

    id: int
    op: Operation
    args: tuple[Node, ...]
    shape: Sizes
    dtype: Format
    loop: Loop | None
    origin: Origin
    # A type that is known to hold its values. Unlike `dtype`, it may be an emulated one.
    format: Format

    def __hash__(self) -> int:
        return self.id

    @property
    def base(self) -> Node:
        return self.args[0] if isinstance(self.op, View) else self

    @property
    def index(self) -> IndexMap:
        """How the node reads its `base`."""
        return self.op.index if isinstance(self.op, View) else identity(len(self.shape))

    @property
    def following(self) -> tuple[Node, ...]:
        """A carry's next value, which it depends on though that comes later."""
        return (self.op.loop.following[self],) if isinstance(self.op, Carry) else ()

    @property
    def is_widening(self) -> bool:
        return self.op is Scalar.CAST and self.args[0].dtype.widens_to(self.dtype)


class Graph:
    """Makes nodes, at the current `origin` and inside the `loops` that are open."""

    def __init__(self, after: int = 0) -> None:
        """Its nodes may read those of another graph, whose numbers end at `after`."""
        self.origin = Origin()
        self.loops: list[Loop] = []
        self.dims: Mapping[str, int] | None = None
        self.assumed: dict[tuple[Size, int], bool] = {}  # The answers of `exceeds`.
        self._count = after
        self._interned: dict[Hashable, Node] = {}

    def node(self, op: Operation, args: Sequence[Node], shape: Sizes, dtype: Format) -> Node:
        key = (op, tuple(args), shape, dtype)
        if (node := self._interned.get(key)) is None:
            self._count += 1
            node = self._interned[key] = Node(
                self._count, *key, self._loop_of(op, args), self.origin, _format(op, args, dtype)
            )
        return node

    @contextmanager
    def at(self, origin: Origin) -> Iterator[None]:
        here, self.origin = self.origin, origin
        yield
        self.origin = here

    def exceeds(self, size: Size, limit: int) -> bool:
        """At `dims`, or else no. The graph then serves the dimensions that give the same answer."""
        if isinstance(size, int):
            return size > limit
        answer = self.dims is not None and evaluate(size, self.dims) > limit
        return self.assumed.setdefault((size, limit), answer)

    def fresh_index(self) -> str:
        """For a loop inside one primitive. The tracer numbers those of folds."""
        self._count += 1
        return f"#.{self._count}"

    def forget(self) -> None:
        """Share nothing with the computations so far, so that their values need not be kept."""
        self._interned.clear()

    def _loop_of(self, op: Operation, args: Sequence[Node]) -> Loop | None:
        loops = [arg.loop for arg in args]
        match op:
            case Carry(loop):
                return loop
            case Final(loop) | Stacked(loop):
                return loop.parent
            case View(index) if self.loops:
                mentioned = {name for position in index for name in variables(position.start)}
                loops += [loop for loop in self.loops if loop.index in mentioned]
        return max(loops, key=depth, default=None)

    def constant(
        self, value: float, dtype: Format, shape: Sizes = (), *, missing: bool = False
    ) -> Node:
        return self.node(Constant(float(value).hex(), missing), (), shape, dtype)

    def view(self, x: Node, shape: Sizes, index: IndexMap) -> Node:
        if isinstance(x.op, Constant):
            return self.node(x.op, (), shape, x.dtype)
        # A view of a view keeps the origin of the first, which chose the elements.
        origin = x.origin if isinstance(x.op, View) else self.origin
        x, index = x.base, compose(x.index, index)
        if shape == x.shape and index == identity(len(shape)):
            return x
        with self.at(origin):
            return self.node(View(index), [x], shape, x.dtype)

    def convert(self, x: Node, dtype: Format) -> Node:
        """A narrow type is converted only from and to `f32`. An emulated one gets its container."""
        if x.dtype is dtype:
            return x
        if dtype.is_emulated and dtype.holds(x.format):
            return self.convert(x, dtype.container)
        if isinstance(x.op, View):
            # A view that reads all of its operand shares the conversion with the other views.
            if not any(position.start for position in x.index):
                return self.view(self.convert(x.base, dtype), x.shape, x.index)
        elif x.is_widening and dtype is not Format.I64:
            return self.convert(x.args[0], dtype)
        if dtype.is_emulated:
            return self.convert(self.rounded(self.convert(x, Format.F32), dtype), dtype.container)
        if Format.F32 not in (x.dtype, dtype) and (x.dtype.is_narrow or dtype.is_narrow):
            return self.map(Scalar.CAST, [self.convert(x, Format.F32)], dtype)
        return self.map(Scalar.CAST, [x], dtype)

    def rounded(self, x: Node, format: Format, *, saturate: bool = False) -> Node:
        """The nearest numbers of a type to those of an `f32` or `f64` node, in that arithmetic."""
        assert x.dtype in (Format.F32, Format.F64)
        if format.holds(x.format) and not (saturate and x.format.beyond is Beyond.INFINITY):
            return x
        if _is_missing(x) or format is Format.F64:
            return x
        if isinstance(x.op, View) and not any(position.start for position in x.index):
            return self.view(self.rounded(x.base, format, saturate=saturate), x.shape, x.index)
        code = self.constant(Rounding(format, saturate).code, x.dtype, x.shape)
        return self.map(Scalar.NEAREST, [x, code], x.dtype)

    def map(self, op: Scalar, args: Sequence[Node], dtype: Format) -> Node:
        dtype = Format.I64 if op in COMPARISONS else dtype
        if op is Scalar.ADD and any(map(_is_missing, args)):
            return args[_is_missing(args[0])]
        constants = [(x.op.value, x.dtype) for x in args if isinstance(x.op, Constant)]
        if len(constants) == len(args):
            with np.errstate(all="ignore"):
                value = compute(op, dtype, *(literal(*pair) for pair in constants))
            missing = op is Scalar.CAST and _is_missing(args[0])
            return self.constant(widen(value).item(), dtype, args[0].shape, missing=missing)
        return self.node(op, args, args[0].shape, dtype)

    def concat(self, axis: int, parts: Sequence[Node]) -> Node:
        """Of parts of several types, in the smallest that holds them all."""
        filled = [part for part in parts if part.shape[axis] != 0] or parts[:1]
        dtype = join(part.dtype for part in filled)
        length = sum(part.shape[axis] for part in filled)
        shape = (*filled[0].shape[:axis], length, *filled[0].shape[axis + 1 :])
        converted = [self.convert(part, dtype) for part in filled]
        return self.node(Concat(axis), converted, shape, dtype) if filled[1:] else filled[0]


def _format(op: Operation, args: Sequence[Node], dtype: Format) -> Format:
    if not dtype.is_real:
        return dtype
    match op:
        case Input(emulated=Format() as emulated, is_trusted=True):
            return emulated
        case Scalar.NEAREST if isinstance(code := args[1].op, Constant):
            return rounding_of(int(code.value)).format
        case Scalar.CAST | View() | Merge() | Gather() | Stacked() if dtype.holds(args[0].format):
            return args[0].format
        case Concat():
            return join(arg.format for arg in args)
    return dtype


def _is_missing(node: Node) -> bool:
    return isinstance(node.op, Constant) and node.op.missing


def literal(value: float, dtype: Format) -> Array:
    """A value that the type holds exactly, as an array of rank 0."""
    if dtype is Format.I64:
        return np.asarray(value, np.int64)
    return compute(Scalar.CAST, dtype, np.asarray(value, np.float64))


def needed(outputs: Iterable[Node], since: int = 0) -> list[Node]:
    """The nodes that these depend on, in order, from the one numbered `since` on."""
    seen = {node for node in outputs if node.id >= since}
    pending = list(seen)
    while pending:
        node = pending.pop()
        for arg in (*node.args, *node.following):
            if arg not in seen and arg.id >= since:
                seen.add(arg)
                pending.append(arg)
    return sorted(seen, key=lambda node: node.id)
