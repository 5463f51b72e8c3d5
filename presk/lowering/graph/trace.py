"""Runs an entry on the machine algebra, which gives its graph under a realization."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from presk.core.algebra import Algebra, Tensor
from presk.core.defined import entry_frame
from presk.core.entry import Entry
from presk.core.evaluate import Frame, Tap
from presk.core.ir import Core, Fold, FunctionRole, Let, Number, Var, site_name
from presk.core.ops import Accumulate, HyperArithmetic, Primitive, Role
from presk.diag import Code, PreskError
from presk.diag.verifying import verified
from presk.lowering.graph.algebra import MachineAlgebra, sizes
from presk.lowering.graph.folds import FoldTracer, each_tensor
from presk.lowering.graph.graph import Node, Origin
from presk.lowering.graph.operations import Input
from presk.lowering.graph.recall import Recompute
from presk.lowering.graph.scalars import Computed, Given, HostScalar
from presk.lowering.graph.summation import ROW_PIECE
from presk.lowering.graph.verify import graph_faults
from presk.lowering.realize.parameters import holds_parameters, leaf_formats
from presk.lowering.realize.realization import Order, Quant, Realization
from presk.lowering.realize.sites import Nest, Typing
from presk.types import Dim, KeyType, TensorType, TupleType, Type, flatten, leaves, unflatten
from presk.types.formats import Format
from presk.types.matrices import Compression
from presk.types.polynomial import Size, evaluate, size_of

KEY_WORDS = (Dim(4),)


@dataclass(frozen=True)
class Trace:
    """`inputs` and `outputs` follow the leaves of the arguments and of the result.

    `stored` holds the value of each nest, and `values` what each computing site gave in its calls.
    """

    inputs: tuple[Node | Given, ...]
    outputs: tuple[Node | HostScalar, ...]
    scalars: tuple[HostScalar, ...]
    stored: frozenset[Node]
    values: Mapping[str, Sequence[Node]]
    order: Order
    # Whether some sizes exceed their limits, which decided how the graph adds.
    assumed: Mapping[tuple[Size, int], bool]

    def faults(self) -> Iterator[str]:
        return graph_faults(self.outputs)

    def serves(self, dims: Mapping[str, int] | None) -> bool:
        return all(
            (dims is not None and evaluate(size, dims) > limit) == answer
            for (size, limit), answer in self.assumed.items()
        )


@verified(Trace.faults)
def trace(
    core: Core,
    entry: Entry,
    realization: Realization,
    *,
    recompute: Recompute,
    dims: Mapping[str, int] | None = None,
    tap: Tap | None = None,
    abridge: bool = False,
    apart: Collection[str] = (),
    serving: Mapping[str, int] | None = None,
) -> Trace:
    """The graph, symbolic in the entry's dimensions unless they are given.

    A backward fold computes again what `recompute` says. With `tap`, every fold is
    unrolled, which changes no bit. With `abridge` too, a long `scan` or `iterate` takes only three
    steps, so the graph has the right shapes and the wrong values. The sites in `apart` stay nests
    of their own, so an `iterate` around one is a loop of launches. A symbolic graph serves at least
    the dimensions `serving`.
    """
    if realization.activations and not realization.compressed:
        message = "int8 activations meet compressed matrices, and no parameter here is compressed"
        advice = "give it the weights that `presk compress` wrote, or use f32"
        raise PreskError(Code.E7001, message, help=advice)
    tracer = _Tracer(core, realization, recompute, tap, abridge)
    tracer.apart, tracer.graph.dims = apart, serving
    frame = entry_frame(core, entry, dims)
    inputs: list[Node | Given] = []
    args: list[Any] = []
    for param, stored in zip(frame.function.params, leaf_formats(realization, entry), strict=True):
        ty = frame.binding.type(param.type)
        values, is_tree = [], holds_parameters(ty)
        for leaf, how in zip(leaves(ty), stored, strict=True):
            own = None if args or how is not Format.F32 else realization.compressed.get(leaf.path)
            values.append(value := tracer.argument(len(inputs), leaf.type, how, is_tree, own))
            inputs.append(value.data if isinstance(value, Tensor) else value)
        args.append(unflatten(ty, values))
    result = flatten(frame.function.result.type, tracer.run(frame, args))
    outputs = tuple(x.data if isinstance(x, Tensor) else x for x in result)
    scalars, nests = tuple(tracer.scalars), frozenset(tracer.stored)
    order, assumed = realization.order, tracer.graph.assumed
    return Trace(tuple(inputs), outputs, scalars, nests, tracer.values, order, assumed)


class _Member(Tensor):
    """A fused member's value: rounded for readers outside its group, and `raw` inside it."""

    __slots__ = ("nest", "raw", "storage")
    nest: int
    raw: Node
    storage: Format


def node_of(x: Tensor) -> Node:
    """The value as it is computed, which for a fused member is before any store."""
    node: Node = x.raw if isinstance(x, _Member) else x.data
    return node


def standing_in(x: Tensor, number: int) -> Tensor:
    """A value in the place of this one, which `cut` must take as known. No two share a number."""
    m, old = x.algebra, node_of(x)
    assert isinstance(m, MachineAlgebra)
    new = m.graph.node(Input(-1 - number), (), old.shape, old.dtype)
    if not isinstance(x, _Member):
        return Tensor(m, new, x.shape)
    member = _Member(m, m.graph.convert(new, x.storage) if new.dtype.is_real else new, x.shape)
    member.nest, member.raw, member.storage = x.nest, new, x.storage
    return member


class _Tracer(FoldTracer):
    def __init__(
        self,
        core: Core,
        realization: Realization,
        recompute: Recompute,
        tap: Tap | None,
        abridge: bool,
    ) -> None:
        super().__init__(core, realization, recompute, tap, abridge)
        self.scalars: dict[HostScalar, int] = {}
        self.stored: set[Node] = set()
        self.values: dict[str, list[Node]] = {}
        self._typing = Typing(core, realization)
        self._nests: Mapping[int, Nest] = {}  # Of the current call's bindings.
        self._running: dict[int, int] = {}  # The current call's nests, from their roots.
        self._adds_in_f64 = False  # Whether the current fold does.

    def _computing(self, stored: Format) -> MachineAlgebra:
        order, has_dots = self.realization.order, bool(self.realization.activations)
        return MachineAlgebra(self.graph, stored.arithmetic, order, self.scalars, has_dots=has_dots)

    @property
    def algebra(self) -> Algebra:
        return self._computing(self.realization.default)

    def argument(
        self,
        number: int,
        ty: Type,
        how: Format | Quant | None,
        is_weight: bool,
        compression: Compression | None = None,
    ) -> Tensor | Given:
        if not isinstance(ty, TensorType | KeyType):
            return Given(number)
        shape = ty.lengths if isinstance(ty, TensorType) else KEY_WORDS
        dtype = Format.F32 if isinstance(how, Quant) else how or Format.I64
        quant = how if isinstance(how, Quant) else None
        op = Input(number, None, dtype, is_weight) if dtype.is_emulated else Input(number, quant)
        op = Input(number, compression=compression) if compression else op
        node = self.graph.node(op, (), sizes(shape), dtype.container)
        return Tensor(self.algebra, node, shape)

    def run(self, frame: Frame, args: Sequence[Any]) -> Any:
        if frame.function.role is FunctionRole.VJP and not self.graph.loops:
            self.graph.forget()
        outer = self._running, self._nests
        self._running, self._nests = {}, self._typing.nests(frame)
        result = super().run(frame, args)
        self._running, self._nests = outer
        return result

    def fold(self, frame: Frame, let: Let, op: Fold, args: Sequence[Any]) -> Any:
        """Steps come in order, so a long sum of their gradients has no pieces: it adds in f64."""
        outer, self._adds_in_f64 = self._adds_in_f64, self._has_long_sums(frame, let, op)
        result = super().fold(frame, let, op, args)
        if self._adds_in_f64:
            (cotangent, *sums), layers = result
            state = frame.use(let).operands[1]
            assert isinstance(state, TupleType)
            rounded = partial(each_tensor, change=self._computing(Format.F32).cast)
            result = (cotangent, *map(rounded, state.items[1:], sums)), layers
        self._adds_in_f64 = outer
        return result

    def _has_long_sums(self, frame: Frame, let: Let, op: Fold) -> bool:
        step = self.core[op.callee]
        sums = [binding.var for binding in step.body if isinstance(binding.op, Accumulate)]
        if not sums or self.realization.order.kind != "tree":
            return False
        nests = self._typing.nests(frame.enter(step, let, op.step("*")))
        is_f32 = all(nests[total.id].format is Format.F32 for total in sums)
        return is_f32 and self.graph.exceeds(size_of(op.times(frame.binding)), ROW_PIECE)

    def primitive(self, frame: Frame, let: Let, op: Primitive, args: Sequence[Any]) -> Any:
        fn, graph = frame.function, self.graph
        if isinstance(op, HyperArithmetic):
            known = all(isinstance(arg, Number) for arg in args)
            return op.compute(*args) if known else Computed(op, tuple(args))
        if op.role is Role.CARRIED:
            number = next(self.numbers)
            graph.origin = Origin(
                site_name(fn.name, let.var.id), frame.path, op.name, let.span, number, frame.caller
            )
            return super().primitive(frame, let, op, args)

        nest = self._nests[let.var.id]
        if self._adds_in_f64 and isinstance(op, Accumulate):
            nest = replace(nest, format=Format.F64)
        number = self._running.setdefault(nest.root, next(self.numbers))
        site = site_name(fn.name, nest.root)
        graph.origin = Origin(site, frame.path, op.name, let.span, number, frame.caller)
        m = self._computing(nest.format)
        if products := self._typing.products(frame.path):
            m = replace(m, products=products)

        def read(var: Var, x: Tensor) -> Tensor:
            if isinstance(x, _Member) and x.nest == number:
                return Tensor(m, x.raw, x.shape)
            if x.data.dtype is Format.I64:
                return Tensor(m, x.data, x.shape)
            stored = graph.convert(x.data, nest.format_of(var))
            return Tensor(m, graph.convert(stored, m.dtype), x.shape)

        def store(x: Tensor) -> Tensor:
            storage = nest.format_of(let.var)
            node = x.data if x.data.dtype is Format.I64 else graph.convert(x.data, storage)
            self.values.setdefault(site_name(fn.name, let.var.id), []).append(x.data.base)
            if nest.root == let.var.id:
                self.stored.add(node.base)
                return Tensor(m, node, x.shape)
            member = _Member(m, node, x.shape)
            member.nest, member.raw, member.storage = number, x.data, storage
            return member

        pairs = zip(let.args, args, strict=True)
        operands = [each_tensor(arg.type, x, partial(read, arg)) for arg, x in pairs]
        return each_tensor(let.var.type, op.value(m, frame.use(let), *operands), store)
