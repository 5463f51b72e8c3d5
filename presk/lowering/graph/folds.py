"""Folds in the graph: as loops, as recurrences, or unrolled."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from presk.core.algebra import Tensor
from presk.core.evaluate import Evaluator, Frame, Tap, emitted_type, layer_type, unless_stopped
from presk.core.ir import Core, Fold, Function, Let, Project, site_name
from presk.core.ops.structure import layer_of
from presk.core.prune import prune
from presk.lowering.graph.algebra import sizes
from presk.lowering.graph.graph import Graph, Loop, Node, Origin, needed
from presk.lowering.graph.operations import Carry, Final, Stacked, Variable
from presk.lowering.graph.recall import Recall, Recompute, layer
from presk.lowering.graph.recurrence import iterated, recurrence_of
from presk.lowering.realize.paths import parts_layers
from presk.lowering.realize.realization import Realization
from presk.types import Dim, FunctionType, ScalarType, TupleType, Type, flatten, leaves, unflatten
from presk.types.formats import Format, join
from presk.types.polynomial import size_of


def each_tensor(ty: Type, value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    return unflatten(ty, [change(x) if isinstance(x, Tensor) else x for x in flatten(ty, value)])


def _is_tensors(ty: Type) -> bool:
    return not any(isinstance(leaf.type, ScalarType | FunctionType) for leaf in leaves(ty))


def _holding(dtype: Format, later: Iterable[Node]) -> Format:
    """The type of a state that holds its first value and the later ones without rounding."""
    return join([dtype, *(x.dtype for x in later if x.dtype.is_real == dtype.is_real)])


def _parts_read(fn: Function, let: Let) -> list[int]:
    """The leaves of a binding that the rest of its function reads."""
    ty = let.var.type
    readers = [reader.op for reader in prune(fn).body if let.var in reader.args]
    parts = {op.index for op in readers if isinstance(op, Project)}
    flat = isinstance(ty, TupleType) and len(ty.items) == len(leaves(ty))
    only_parts = all(isinstance(op, Project) for op in readers) and let.var != fn.result
    return sorted(parts) if flat and parts and only_parts else list(range(len(leaves(ty))))


class FoldTracer(Evaluator):
    """The part of the tracer that handles folds. `numbers` names loops and nests."""

    def __init__(
        self,
        core: Core,
        realization: Realization,
        recompute: Recompute,
        tap: Tap | None,
        abridge: bool,
    ) -> None:
        super().__init__(core, tap)
        self.realization, self.recompute, self.abridge = realization, recompute, abridge
        self.graph = Graph()
        self.numbers = count()
        self.apart: Collection[str] = ()

    def fold(self, frame: Frame, let: Let, op: Fold, args: Sequence[Any]) -> Any:
        use = frame.use(let)
        times = op.times(frame.binding)
        # A step's state holds no hyperparameter, so one among its residuals is the same each time.
        in_tensors = _is_tensors(use.operands[0]) and _is_tensors(use.result)
        is_loop = size_of(times) != 0 and (in_tensors or not op.has_layers)
        parted = op.has_layers and parts_layers(self.realization.patterns, op.label)
        if self.abridge and not op.has_layers and int(times) > 3:
            return self._abridged(frame, let, op, args)
        if not is_loop or self.tap or parted:
            return super().fold(frame, let, op, args)
        site = site_name(frame.function.name, let.var.id)
        origin = Origin(site, frame.path, "fold", let.span, caller=frame.caller)
        stack_type, acc_type = use.operands[:2]
        if not (op.has_layers or op.emits or leaves(stack_type)):
            finals = self._elementwise(frame, let, op, args, origin)
            if finals is not None:
                return unflatten(acc_type, map(self._like, finals, flatten(acc_type, args[1])))
        if op.until:
            # Every element takes the first step, and `until` says which take the others.
            inner = frame.enter(self.core[op.callee], let, op.step("*"))
            args = [args[0], self.run(inner, args), *args[2:]]
            op = replace(op, count=times - Dim(1))
        return self._loop(frame, let, op, args, origin)

    def _loop(self, frame: Frame, let: Let, op: Fold, args: Sequence[Any], origin: Origin) -> Any:
        graph, times = self.graph, op.times(frame.binding)
        stack_type, acc_type = frame.use(let).operands[:2]
        inner = frame.enter(self.core[op.callee], let, op.step("*"))
        first: list[Tensor] = flatten(acc_type, args[1])
        dtypes = [x.data.dtype for x in first]

        while True:
            parent = graph.loops[-1] if graph.loops else None
            index = f"#{next(self.numbers)}"
            loop = Loop(index, size_of(times), op.reverse, parent, op.has_layers)
            graph.origin = origin
            carries = [
                graph.node(Carry(loop, k), [graph.convert(x.data, t)], x.data.shape, t)
                for k, (x, t) in enumerate(zip(first, dtypes, strict=True))
            ]
            graph.loops.append(loop)
            sliced = unflatten(layer_type(stack_type), self._layers(stack_type, args[0], loop))
            acc = unflatten(acc_type, map(self._like, carries, first))
            result = self.run(inner, [sliced, acc, *args[2:]])
            if op.until:
                stopped = self.stops(frame, let, acc, args[2:])
                result = unless_stopped(acc_type, stopped, acc, result)
            following = [x.data for x in flatten(acc_type, result[0] if op.emits else result)]
            graph.origin = origin
            loop.following = {
                carry: graph.convert(x, carry.dtype)
                for carry, x in zip(carries, following, strict=True)
            }
            graph.loops.pop()
            wide = [_holding(t, [x]) for t, x in zip(dtypes, following, strict=True)]
            if wide == dtypes:
                break
            dtypes = wide

        finals = [
            graph.convert(graph.node(Final(loop), [carry], carry.shape, carry.dtype), x.dtype)
            for carry, x in zip(carries, following, strict=True)
        ]
        acc = unflatten(acc_type, map(self._like, finals, first))
        if not op.emits:
            return acc

        def stacked(x: Tensor) -> Tensor:
            shape = (times, *x.shape)
            node = graph.node(Stacked(loop), [x.data], sizes(shape), x.data.dtype)
            return Tensor(self.algebra, node, shape)

        return acc, each_tensor(emitted_type(frame, let), result[1], stacked)

    def _abridged(self, frame: Frame, let: Let, op: Fold, args: Sequence[Any]) -> Any:
        """The first step, the second in place of all inner ones, and the last."""
        stack, acc, *extras = args
        m, order = self.algebra, op.order(frame.binding)
        repeats = {order[0]: 1, order[1]: len(order) - 2, order[-1]: 1}
        emitted = {}
        for index, times in repeats.items():
            inner = frame.enter(self.core[op.callee], let)
            sliced = layer_of(m, layer_type(let.args[0].type), stack, index)
            acc = self.run(replace(inner, times=inner.times * times), [sliced, acc, *extras])
            if op.emits:
                acc, emitted[index] = acc
        if not op.emits:
            return acc
        ty, lengths = emitted_type(frame, let), [Dim(repeats[k]) for k in sorted(repeats)]

        def stacked(column: Sequence[Any]) -> Any:
            if not isinstance(column[0], Tensor):
                return [column[0]] * len(order)
            pairs = zip(column, lengths, strict=True)
            return m.concat(0, [m.repeat(x, (length, *x.shape), 0) for x, length in pairs])

        columns = zip(*(flatten(ty, emitted[k]) for k in sorted(emitted)), strict=True)
        return acc, unflatten(ty, map(stacked, columns))

    def _elementwise(
        self, frame: Frame, let: Let, op: Fold, args: Sequence[Any], origin: Origin
    ) -> list[Node] | None:
        """The last state of an `iterate`, if each element takes its steps alone."""
        graph, ty, extras = self.graph, let.var.type, args[2:]
        first: list[Tensor] = flatten(ty, args[1])
        times = size_of(op.times(frame.binding))
        if len({x.data.shape for x in first}) != 1 or not isinstance(times, int):
            return None
        inner = frame.enter(self.core[op.callee], let, op.step("*"))
        if any(x.data.dtype is Format.I64 for x in first):
            return None
        shape, dtype = first[0].data.shape, join(x.data.dtype for x in first)
        while True:
            state = [graph.node(Variable(next(self.numbers)), (), shape, dtype) for _ in first]
            result = self.run(inner, [(), unflatten(ty, map(self._like, state, first)), *extras])
            following = [x.data for x in flatten(ty, result)]
            if _holding(dtype, following) is dtype:
                break
            dtype = _holding(dtype, following)
        stop = self.stops(frame, let, result, extras).data if op.until else None
        step = needed([*following, *([stop] if stop else [])], since=state[0].id)
        if any(node.origin.site in self.apart for node in step):
            return None
        graph.origin = replace(origin, nest=next(self.numbers))
        recurrence = recurrence_of(times, state, [graph.convert(x, dtype) for x in following], stop)
        if recurrence is None:
            return None
        steps, invariant = recurrence
        variables = [*(graph.convert(x.data, dtype) for x in first), *invariant]
        last = iterated(graph, steps, variables, _parts_read(frame.function, let))
        unread = graph.constant(0, dtype, shape)
        return [graph.convert(last.get(k, unread), x.dtype) for k, x in enumerate(following)]

    def _like(self, node: Node, x: Tensor) -> Tensor:
        return Tensor(self.algebra, node, x.shape)

    def _layers(self, ty: Type, stack: Any, loop: Loop) -> list[Any]:
        stacks = flatten(ty, stack)
        wanted: dict[Loop, list[Node]] = {}
        for x in stacks:
            if self.recompute and isinstance(x, Tensor) and isinstance(x.data.op, Stacked):
                wanted.setdefault(x.data.op.loop, []).append(x.data.args[0])
        recalls = {
            earlier: Recall(self.graph, earlier, loop, nodes, self.recompute)
            for earlier, nodes in wanted.items()
        }

        def current(node: Node) -> Node:
            if isinstance(node.op, Stacked) and node.op.loop in recalls:
                return recalls[node.op.loop].value(node.args[0])
            return layer(self.graph, node, loop)

        return [
            Tensor(self.algebra, current(x.data), x.shape[1:]) if isinstance(x, Tensor) else x
            for x in stacks
        ]
