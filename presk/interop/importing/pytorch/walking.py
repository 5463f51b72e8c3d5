"""An exported graph, operator by operator."""

from __future__ import annotations

import inspect
import itertools
import math
import operator
from collections.abc import Callable, Container, Mapping, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from presk.interop.importing import layout, stored
from presk.interop.importing.graph import Call, Dimension, Graph, Kind
from presk.interop.importing.ops import arithmetic, complexes, lookup, scatter
from presk.interop.importing.pytorch.exporting import operator_of
from presk.interop.importing.pytorch.guards import narrow
from presk.interop.importing.pytorch.scopes import Scopes, place_of
from presk.interop.importing.pytorch.values import dtype_of, size_of
from presk.interop.importing.refusal import Refusal, Refusals
from presk.interop.importing.tensor import DType, Tensor
from presk.types.polynomial import Size

# They say where a tensor lies, and not what it holds.
_PLACEMENT = frozenset({"device", "layout", "pin_memory", "memory_format", "non_blocking"})
# Checks, which compute nothing. The ranges of the dimensions say what those of lengths do.
_CHECKS = ("aten._assert_", "aten.sym_constrain_range", "aten._linalg_check_errors")
# Arithmetic on lengths that gives no polynomial.
_ON_NUMBERS: dict[object, Callable[..., Tensor]] = {
    operator.add: arithmetic.add,
    operator.sub: arithmetic.sub,
    operator.mul: arithmetic.mul,
    operator.truediv: arithmetic.div,
    operator.floordiv: arithmetic.floor_divide,
    operator.mod: arithmetic.remainder,
    operator.pow: arithmetic.power,
    operator.neg: arithmetic.neg,
    math.floor: arithmetic.floor,
    math.ceil: arithmetic.ceil,
    math.trunc: arithmetic.trunc,
    torch.sym_max: arithmetic.maximum,
    torch.sym_min: arithmetic.minimum,
    torch.sym_float: partial(arithmetic.cast, dtype=DType.FLOAT),
    torch.sym_sqrt: partial(arithmetic.formula, "sqrt({})"),
}
_INDEXING = (lookup.indexed, scatter.index_put)
_WRAPPING = (torch.int8, torch.uint8, torch.int16, torch.uint16)
_GROWING = ("add", "sub", "rsub", "mul", "neg", "pow")
_PRODUCTS = ("matmul", "mm", "bmm", "addmm", "dot", "mv", "linear", "convolution")


class _Unknown(Exception):
    """An operand was refused, and not even its shape can be told."""


class Walk:
    """`values` has each node's tensors. A placeholder's may be a function that makes it."""

    def __init__(self, scopes: Scopes, ranges: Mapping[Any, Any]) -> None:
        self.graph, self.refusals = Graph(scopes.root), Refusals()
        self.values: dict[fx.Node, Any] = {}
        self._scopes, self._ranges = scopes, ranges
        self._symbols: dict[Any, Size] = {}
        self._lengths: Any = None
        self._makers: dict[fx.Node, Call] = {}
        self._tidied: dict[tuple[fx.Node, Call], Tensor] = {}

    def shape(self, value: torch.Tensor) -> list[Size]:
        return [size_of(length, self._symbols) for length in value.shape]

    def input(self, node: fx.Node, example: torch.Tensor) -> None:
        value = node.meta["val"]
        dtype = dtype_of(value.dtype)
        for d, length in enumerate(value.shape):
            for symbol in length.node.expr.free_symbols if isinstance(length, torch.SymInt) else ():
                if symbol not in self._symbols:
                    self._lengths = length.node.shape_env
                    limits = self._limits(symbol, length.node.shape_env.optimization_hint(symbol))
                    name = stored.dimension_name(value.ndim, d, dtype)
                    self._symbols[symbol] = self.graph.dimension(name, limits)
        is_signed = dtype is DType.INT and bool((example < 0).any())
        self.values[node] = stored.given(node.name, self.shape(value), dtype, is_signed=is_signed)

    def _limits(self, symbol: Any, example: int) -> Dimension:
        limits, own = Dimension(int(example)), self._ranges.get(symbol)
        if own is not None:
            # PyTorch traces as if lengths were at least 2, and runs the result on 1 as well.
            limits.least = int(own.lower) if own.lower > 2 else 1
            limits.most = int(own.upper) if own.upper < 1 << 48 else None
        return limits

    def assume(self) -> None:
        """Narrow the dimensions to where the trace holds."""
        dims = {own: (str(size), self.graph.dims[str(size)]) for own, size in self._symbols.items()}
        guards = [self._lengths.simplify(x.expr) for x in self._lengths.guards] if dims else []
        for refusal in narrow(guards, dims):
            self.refusals.add("forward", "", "", refusal)

    def run(self, nodes: Sequence[fx.Node]) -> None:
        for node in nodes:
            if node.op != "call_function" or str(node.target).startswith(_CHECKS):
                continue
            if isinstance(node.meta.get("val"), torch.SymBool | bool):
                continue
            if node.target is not operator.getitem:
                self.graph.enter(*self._scopes.frames(node))
            self._makers[node] = self.graph.call
            try:
                self.values[node] = self._value(node)
            except Refusal as refusal:
                self.refuse(node, refusal)
            except _Unknown:
                pass

    def refuse(self, node: fx.Node, refusal: Refusal) -> None:
        name = getattr(node.target, "overloadpacket", None) or getattr(
            node.target, "__name__", node.name
        )
        self.refusals.add(str(name), *place_of(node), refusal)

        def stand_in(value: torch.Tensor) -> Tensor | complexes.Complex:
            if value.is_complex():
                part = stored.stand_in(self.shape(value), dtype_of(value.dtype.to_real()))
                return complexes.Complex(part, part)
            return stored.stand_in(self.shape(value), dtype_of(value.dtype))

        if not isinstance(value := node.meta.get("val"), torch.SymInt | torch.SymFloat):
            try:
                self.values[node] = pytree.tree_map_only(torch.Tensor, stand_in, value)
            except Refusal:
                return

    def operand(self, node: fx.Node) -> Any:
        if node not in self.values:
            raise _Unknown
        if callable(self.values[node]):
            self.values[node] = self.values[node]()
        value, maker = self.values[node], self._makers.get(node)
        if not (maker and isinstance(value, Tensor) and (place := self.graph.border(maker))):
            return value
        if (node, place) not in self._tidied:
            with self.graph.within(place):
                self._tidied[node, place] = layout.tidied(value)
        return self._tidied[node, place]

    def _value(self, node: fx.Node) -> Any:
        expected = node.meta.get("val")
        if node.target is operator.getitem:
            results, k = self.operand(node.all_input_nodes[0]), node.args[1]
            if k >= len(results):
                raise Refusal(
                    f"Presk does not compute result {k} of `{node.all_input_nodes[0].target}`"
                )
            return self._as_expected(results[k], expected)
        function = _ON_NUMBERS.get(node.target) or operator_of(node.target)
        if isinstance(expected, torch.SymInt | int):
            try:
                return size_of(expected, self._symbols)
            except Refusal:
                if function is None:
                    raise
        if function is None:
            raise Refusal("Presk has no such operator")
        if any(map(_is_complex, (node, *node.all_input_nodes))):
            function = complexes.counterpart(function)
        named = {key: value for key, value in node.kwargs.items() if key not in _PLACEMENT}
        args, kwargs = fx.node.map_aggregate((node.args, named), self._argument)
        kwargs = {**kwargs, **self._machine_facts(node, _signature(function).parameters)}
        try:
            _signature(function).bind(*args, **kwargs)
        except TypeError as error:
            raise Refusal(f"Presk lacks its form `{node.target}`: {error}") from None
        if function in _INDEXING:
            args = (args[0], [*map(_as_index, node.args[1], args[1])], *args[2:])
        if _may_wrap(node, args):
            raise Refusal("Presk has no integers that wrap around")
        return self._as_expected(function(*args, **kwargs), expected)

    def _machine_facts(self, node: fx.Node, asked: Container[str]) -> dict[str, Any]:
        """How the first operand is stored, for the operators whose meaning depends on that."""
        if "epsilon" not in asked and "placed" not in asked:
            return {}
        value = node.all_input_nodes[0].meta["val"]
        if "epsilon" in asked:
            return {"epsilon": torch.finfo(torch.promote_types(value.dtype, torch.float32)).eps}
        strides = [size_of(n, self._symbols) for n in value.stride()]
        return {"placed": (strides, size_of(value.storage_offset(), self._symbols))}

    def _argument(self, given: Any) -> Any:
        if isinstance(given, fx.Node):
            return self.operand(given)
        return dtype_of(given.to_real()) if isinstance(given, torch.dtype) else given

    def _as_expected(self, result: Any, expected: Any) -> Any:
        if not isinstance(expected, torch.Tensor):
            return result
        if isinstance(result, complexes.Complex):
            if not expected.is_complex():
                raise Refusal("it drops imaginary parts", "take `.real`")
            return result
        example = self.graph.example
        wanted = [n if isinstance(n, int) else n.node.hint for n in expected.shape]
        if [example(n) for n in result.shape] != wanted:
            raise Refusal(f"its result would have the shape {result.shape}, and not {wanted}")
        return arithmetic.cast(result, dtype_of(expected.dtype))


def _is_complex(node: fx.Node) -> bool:
    return isinstance(value := node.meta.get("val"), torch.Tensor) and value.is_complex()


def _as_index(node: fx.Node | None, at: Tensor | None) -> Tensor | None:
    """Bytes in a subscript are a mask."""
    is_mask = node is not None and node.meta["val"].dtype is torch.uint8
    return arithmetic.cast(at, DType.BOOL) if at and is_mask else at


def _may_wrap(node: fx.Node, args: Sequence[Any]) -> bool:
    """Whether it casts to a narrow type of integers, or computes what that may not hold."""
    if (dtype := getattr(node.meta.get("val"), "dtype", None)) not in _WRAPPING:
        return False
    if node.kwargs.get("dtype") in _WRAPPING:
        return isinstance(args[0], Tensor) and args[0].dtype is not DType.BOOL
    if (name := getattr(node.target, "__name__", "").partition(".")[0]) not in _GROWING:
        return name in _PRODUCTS
    # Of masks and numbers, as in `1 - mask.byte()`, every result can be tried.
    each = [_possible(x) for x in args]
    results = (node.target(*own, **node.kwargs) for own in itertools.product(*each))
    limits = torch.iinfo(dtype)
    return not (all(each) and all(limits.min <= x <= limits.max for x in results))


def _possible(x: Any) -> list[Any]:
    """The values of an operand, if they are few."""
    if not isinstance(x, Tensor):
        return [x] if isinstance(x, int) else []
    is_mask = x.node.kind is Kind.MASK or x.node.truth
    return [*torch.tensor([int(x.value)] if x.value is not None else [0, 1] * bool(is_mask))]


_signature = cache(inspect.signature)
