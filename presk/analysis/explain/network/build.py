"""Builds the network by walking PSK-Core with types in place of tensors, so it needs no weights.

A stack is walked once. A call without a label, such as a derivative's wrapper, adds no step to a
path and gets no box.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from typing import Any

from presk.analysis.explain.network import cost, drafts
from presk.analysis.explain.network.drafts import (
    Computed,
    Draft,
    Passed,
    Value,
    Weight,
    map_leaves,
    parts,
    typed,
)
from presk.analysis.explain.network.formulas import Notation
from presk.analysis.explain.network.model import Kind, Network, Node, Operation
from presk.core import ops
from presk.core.algebra import Algebra
from presk.core.defined import check_defined, entry_frame
from presk.core.evaluate import Evaluator, Frame, calls_around, layer_type
from presk.core.ir import Call, Fold, Function, Let, Project, Var, site_name
from presk.core.work import elements
from presk.diag.limits import deep_stack
from presk.language.front import Checked
from presk.lowering.realize.parameters import Storage, leaf_formats
from presk.lowering.realize.paths import parts_layers
from presk.lowering.realize.realization import Quant
from presk.lowering.realize.sites import Nest, Typing
from presk.running.pipeline import Pipeline
from presk.types import (
    Axis,
    Binding,
    Element,
    StackType,
    TensorType,
    TreeType,
    TupleType,
    Type,
    leaves,
    unflatten,
)
from presk.types.formats import format_named


def build_network(checked: Checked, pipeline: Pipeline, dims: Mapping[str, int]) -> Network:
    """The program that the kernels run. Every dimension needs a value."""
    _ = pipeline.warnings
    check_defined(pipeline.final, pipeline.entry, dims)
    with deep_stack():
        builder = _Builder(checked, pipeline, dims)
        listed = drafts.finished(builder.entry(), builder.wiring.links)
    return Network(pipeline.entry.name, builder.stage, dict(dims), *listed)


class _Builder(Evaluator):
    def __init__(self, checked: Checked, pipeline: Pipeline, dims: Mapping[str, int]) -> None:
        super().__init__(pipeline.final)
        self.pipeline, self.numbers = pipeline, Binding.numbers(dims)
        self.stage = "opt" if pipeline.options.opt else "ad"
        self.realization = pipeline.options.realization
        self.notation = Notation(checked, self.core)
        self.nests = Typing(self.core, self.realization).nests
        self.running: dict[int, Draft] = {}
        self.wiring = drafts.Wiring()
        name, function = pipeline.entry.name, pipeline.entry.function
        root = self.notation.box_node("root", name, name, f"{self.stage}:fn {function}", function)
        self.scope = drafts.Scope(Draft(root))
        self.scope.box.operations.append(Operation(0, f"fn {function}", "", ()))
        self.calls: tuple[str, ...] = ()
        # By its path, the labels of a stack's layers if the realization tells them apart.
        self.parted: dict[tuple[str, ...], list[str]] = {}
        # The current call's nests in each of those layers.
        self.by_layer: list[dict[int, Nest]] = []

    @property
    def algebra(self) -> Algebra:
        raise AssertionError("a network computes no tensor")

    def entry(self) -> Draft:
        entry, root = self.pipeline.entry, self.scope.box
        frame = entry_frame(self.core, entry)
        stored = leaf_formats(self.realization, entry)
        trees = [i for i, p in enumerate(entry.parameters) if _is_tree(p.type)]
        args = [
            self._argument(frame, position, storage, is_tree=position in trees[:1])
            for position, storage in enumerate(stored)
        ]
        self._close(frame, self.run(frame, args))
        for weight in (x for x in parts(tuple(args)) if isinstance(x, Weight)):
            if self.wiring.uncounted[weight.path][0]:
                self.wiring.weight(self.scope, weight)
        return root

    def _argument(self, frame: Frame, at: int, stored: Sequence[Storage], is_tree: bool) -> Any:
        param, name = frame.function.params[at], self.pipeline.entry.parameters[at].name
        ty, site = frame.binding.type(param.type), self._site(frame, param.id)
        port = Draft(Node("input", name, name, site, index=at))
        values: list[Value] = []
        for leaf, storage in zip(leaves(ty), stored, strict=True):
            facts = self._facts(site, leaf.type, storage)
            values.append(Weight(*facts, leaf.path) if is_tree else Computed(*facts, port))
            if is_tree:
                self.wiring.uncounted[leaf.path] = elements(values[-1].at), values[-1].bytes
        if not is_tree:
            self.wiring.add(self.scope, typed(port, values))
        return unflatten(ty, values)

    def _facts(
        self, site: str, ty: Type, storage: str | Storage
    ) -> tuple[str, Type, Type, str, int]:
        at = self.numbers.type(ty)
        if not isinstance(ty, TensorType):
            dtype = "key" if cost.size(at, None) else "host"
        elif ty.element is not Element.REAL:
            dtype = storage = cost.INTEGER
        else:
            dtype = storage.name if isinstance(storage, Quant) else str(storage)
        return site, ty, at, dtype, cost.size(at, storage)

    def _site(self, frame: Frame, number: int) -> str:
        return f"{self.stage}:{site_name(frame.function.name, number)}"

    def run(self, frame: Frame, args: Sequence[Any]) -> Any:
        outer = self.running, self.calls, self.by_layer
        self.running, self.calls = {}, calls_around(frame.caller)
        labels = (self.parted.get(frame.path[: k + 1], [x]) for k, x in enumerate(frame.path))
        self.by_layer = [self.nests(replace(frame, path=path)) for path in product(*labels)]
        result = super().run(frame, args)
        self.running, self.calls, self.by_layer = outer
        return result

    def primitive(self, frame: Frame, let: Let, op: ops.Primitive, args: Sequence[Any]) -> Any:
        operands, use = parts(tuple(args)), frame.use(let)
        if isinstance(op, ops.Layer):
            return map_leaves(args[0], lambda x: _layer(x, op.index))
        if not operands and (op == ops.Real() or op.role is ops.Role.HOST):
            return None
        name = frame.function.name
        nest = self.nests(frame).get(let.var.id)
        root = nest.root if nest else let.var.id
        if root not in self.running:
            numbers = tuple(k for k, x in self.nests(frame).items() if x.root == root) or (root,)
            node = self.notation.operation_node(op, name, numbers, self._site(frame, root))
            self.running[root] = self.wiring.add(self.scope, Draft(node))
        draft = self.running[root]

        real = next((x.dtype for x in operands if format_named(x.dtype)), None)
        storage = nest.format_of(let.var) if nest else real or self.realization.default
        site = self._site(frame, let.var.id)
        values = [Computed(*self._facts(site, x.type, storage), draft) for x in leaves(use.result)]
        read = sum(x.bytes for x in operands if self.wiring.read(self.scope, x, draft))
        operation = self._operation(frame, let, root)
        if nest:
            types = tuple(map(self.numbers.type, use.operands))
            work = cost.work(op, ops.Use(use.binding, types, self.numbers.type(use.result)))
            formats = (str(own[let.var.id].format_of(let.var)) for own in self.by_layer)
            names = dict.fromkeys(cost.type_name(use.result, name) for name in formats)
            operation = replace(operation, dtypes=() if op == ops.Real() else (*names,), work=work)
            draft.bytes += read + (sum(x.bytes for x in values) if root == let.var.id else 0)
        draft.operations.append(operation)
        typed(draft, values)
        return unflatten(use.result, values)

    def _operation(self, frame: Frame, let: Let, root: int) -> Operation:
        site, nest = (site_name(frame.function.name, k) for k in (let.var.id, root))
        return Operation(0, site, nest, self.calls, let.span)

    @contextmanager
    def _inside(self, frame: Frame, let: Let, op: Call | Fold, label: str) -> Iterator[Frame]:
        inner = frame.enter(self.core[op.callee], let, label)
        title, count = op.label, None
        if isinstance(op, Fold):
            count = int(self.numbers.dim(op.times(frame.binding)))
            title = f"{op.label if op.has_layers else 'steps'} ×{count}".lstrip()
        instance = None
        if label and self.notation.is_member(op.callee):
            instance = _instance(self.numbers.type(frame.binding.type(let.args[0].type)))
            title += "" if "." in op.label else f" · {instance}"
        kind: Kind = "call" if count is None else "stack"
        site = self._site(frame, let.var.id)
        node = self.notation.box_node(kind, label or "steps", title, site, op.callee)
        node = replace(node, path=".".join(inner.path), instance=instance, stack=count)
        box = Draft(node, operations=[self._operation(frame, let, let.var.id)])
        self.scope = drafts.Scope(self.wiring.add(self.scope, box), self.scope)
        yield inner
        assert self.scope.outer
        self.scope = self.scope.outer

    def _enter(self, frame: Frame, position: int, value: Any, stacked: bool = False) -> Any:
        """An argument as the callee sees it: if it is `stacked`, one layer of it."""
        param = frame.function.params[position]
        name = _pattern(frame.function, param)
        port = Draft(Node("input", name, name, self._site(frame, param.id), index=position))

        def passed(outer: Value) -> Value:
            x = _layer(outer, None) if stacked else outer
            if isinstance(x, Weight) and not isinstance(param.type, TensorType):
                return x
            return Passed(port.node.element, x.type, x.at, x.dtype, x.bytes, port, outer)

        inner = map_leaves(value, passed)
        typed(port, [x for x in parts(inner) if isinstance(x, Passed)])
        return inner

    def _close(self, frame: Frame, result: Any) -> Any:
        """Give the box its result node. Returns the result as the caller sees it."""
        box, site = self.scope.box, self._site(frame, frame.function.result.id)
        output = self.wiring.add(self.scope, Draft(Node("output", "result", "result", site)))
        for value in parts(result):
            self.wiring.read(self.scope, value, output)
        for draft in (output, box):
            typed(draft, parts(result))
        element = site if box.node.kind == "root" else box.node.element
        return map_leaves(result, lambda x: Computed(element, x.type, x.at, x.dtype, x.bytes, box))

    def binding(self, frame: Frame, let: Let, args: Sequence[Any]) -> Any:
        if not isinstance(op := let.op, Call) or not op.label:
            return super().binding(frame, let, args)
        with self._inside(frame, let, op, op.label) as inner:
            entered = [self._enter(inner, position, x) for position, x in enumerate(args)]
            return self._close(inner, self.run(inner, entered))

    def fold(self, frame: Frame, let: Let, op: Fold, args: Sequence[Any]) -> Any:
        with self._inside(frame, let, op, op.step("*")) as inner:
            if op.has_layers and parts_layers(self.realization.patterns, op.label):
                self.parted[inner.path] = [op.step(k) for k in sorted(op.order(frame.binding))]
            entered = [self._enter(inner, 0, args[0], stacked=True)]
            entered += [self._enter(inner, position, x) for position, x in enumerate(args[1:], 1)]
            result = self.run(inner, entered)
            if op.until:
                self.stops(frame, let, result, entered[2:])
            result = self._close(inner, result)
        if not op.emits:
            return result
        times = op.times(frame.binding)

        def stacked(x: Value) -> Value:
            count = int(self.numbers.dim(times))
            grown = x.resized(x.bytes * count, lambda ty: (Axis(times), *ty.axes))
            return replace(grown, at=self.numbers.type(grown.at))

        return result[0], map_leaves(result[1], stacked)


def _is_tree(ty: Type) -> bool:
    return isinstance(ty, TreeType | StackType)


def _layer(value: Value, index: int | None) -> Value:
    """One layer of a stacked leaf, or with no index each layer in turn."""
    count = value.at.extents[0] if isinstance(value.at, TensorType) else 1
    layer = value.resized(value.bytes // max(count, 1), lambda ty: ty.axes[1:])
    if not isinstance(layer, Weight):
        return layer
    copies = layer.copies * (count if index is None else 1)
    return replace(layer, layers=(*layer.layers, index), copies=copies)


def _instance(ty: Type) -> str:
    """The module of a tree, of a stack, or of the stack beside a backward fold's residuals."""
    while not isinstance(ty, TreeType):
        ty = ty.items[0] if isinstance(ty, TupleType) else layer_type(ty)
    return str(ty).removeprefix("params ")


def _pattern(fn: Function, var: Var) -> str:
    """A variable's name, or for a tuple that is only taken apart, the names of its parts."""
    if var.name:
        return var.name
    parts = {x.op.index: x.var for x in fn.body if isinstance(x.op, Project) and var in x.args}
    return f"({', '.join(_pattern(fn, parts[k]) for k in sorted(parts))})" if parts else str(var)
