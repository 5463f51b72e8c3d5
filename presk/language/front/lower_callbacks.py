"""Lowering of `scan`, `map` and `iterate` to folds, and of `jvp` and `custom_grad` to calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING

from presk.core import ir, ops
from presk.core.builder import Builder
from presk.core.evaluate import layer_type, stacks_of
from presk.core.passes.tangents import promise
from presk.core.value import Value
from presk.language.front import typed
from presk.types import Binding, Dim, StackType, TensorType, TreeType, TupleType, Type

if TYPE_CHECKING:
    from presk.language.front.lower import Body


def lower_scan(body: Body, node: typed.Scan) -> Value:
    start, stack = body.lower(node.start), _unstacked(body, node)
    inner, name = body.inner()
    element, state = map(inner.builder.param, (layer_type(stack.type), start.type))
    inner.receive(node.step.captures)
    step = inner.function_of(name, _run(inner, node.step, state, element), node.step)
    return body.emit(node, ir.MakeTuple(), *_emitted(body, node, step, stack, start))


def lower_map(body: Body, node: typed.Map) -> Value:
    stack, nothing = _unstacked(body, node), body.builder.tuple()
    inner, name = body.inner()
    element, state = map(inner.builder.param, (layer_type(stack.type), nothing.type))
    inner.receive(node.step.captures)
    result = inner.builder.tuple(state, _run(inner, node.step, element))
    return _emitted(body, node, inner.function_of(name, result, node.step), stack, nothing)[1]


def _unstacked(body: Body, node: typed.Scan | typed.Map) -> Value:
    b, places = body.builder, iter(node.places)

    def stack_of(x: Value) -> Value:
        return x if isinstance(x.type, StackType) else x.then(ops.Unstack(next(places)))

    def stacks(inputs: typed.Expr) -> Value:
        # A tuple is one value to the regularity, so a written one is built from the stacks.
        if isinstance(inputs, typed.Tuple):
            return b.tuple(*map(stacks, inputs.items))
        value, b.span = body.lower(inputs), node.span
        return _on_leaves(b, value, stack_of)

    return stacks(node.inputs)


def _emitted(
    body: Body, node: typed.Scan | typed.Map, step: ir.Function, stack: Value, start: Value
) -> tuple[Value, Value]:
    """The last state of a fold, and its outputs along the axis."""

    def restacked(outputs: Value) -> Value:
        if not isinstance(layer := layer_type(outputs.type), TensorType):
            return outputs
        return outputs.then(ops.Restack(-len(layer.axes) - 1, node.axis.name))

    b, is_map = body.builder, isinstance(node, typed.Map)
    b.span = node.span
    extras = _add_step(body, step, node.step.captures)
    assert isinstance(step.result.type, TupleType)
    length = body.owner.solver.final_dim(node.axis.length)
    fold = ir.Fold(step.name, length, Binding.identity(body.dims), emits=True, is_map=is_map)
    both = TupleType((start.type, stacks_of(length, step.result.type.items[1])))
    last, stacks = b.unpack(b.bind(fold, both, stack, start, *extras))
    return last, _on_leaves(b, stacks, restacked)


def lower_reduced(body: Body, node: typed.Reduced) -> Value:
    whole, places, parts = body.lower(node.operand), iter(node.places), body.leafwise

    def reduced(x: Value) -> Value:
        if not isinstance(x.type, StackType):
            return x.then(node.family(next(places)))
        totals = [leaf.then(node.family(-len(leaf.tensor.axes))) for leaf in parts.leaves(x)]
        return parts.joined(x.type.layer, totals)

    body.builder.span = node.span
    return _on_leaves(body.builder, whole, reduced)


def lower_custom_grad(body: Body, node: typed.CustomGrad) -> Value:
    point = body.lower(node.point)
    captures = tuple(dict.fromkeys(node.function.captures + node.rule.captures))

    def lifted(callback: typed.Callback, *types: Type) -> ir.Function:
        inner, name = body.inner()
        inner.receive(captures)
        result = _run(inner, callback, *map(inner.builder.param, types))
        body.output.add(function := inner.function_of(name, result, callback))
        return function

    forward = lifted(node.function, point.type)
    rule = lifted(node.rule, point.type, forward.result.type, forward.result.type)
    call = ir.Call(forward.name, Binding.identity(body.dims), backward=rule.name)
    return body.emit(node, call, *(body.values[local] for local in captures), point)


def lower_iterate(body: Body, node: typed.Iterate) -> Value:
    start = body.lower(node.start)
    also = node.until.captures if node.until else ()
    captures = tuple(dict.fromkeys(node.step.captures + also))

    def lifted(callback: typed.Callback, *before: Type) -> ir.Function:
        inner, name = body.inner()
        *_, state = map(inner.builder.param, (*before, start.type))
        inner.receive(captures)
        return inner.function_of(name, _run(inner, callback, state), callback)

    step, body.builder.span = lifted(node.step, TupleType(())), node.span
    fold = ir.Fold(step.name, Dim(node.count), Binding.identity(body.dims))
    if node.until:
        body.output.add(step)
        body.output.add(until := lifted(node.until))
        fold, extras = replace(fold, until=until.name), [body.values[local] for local in captures]
    else:
        extras = _add_step(body, step, captures)
    return body.emit(node, fold, body.builder.tuple(), start, *extras)


def lower_jvp(body: Body, node: typed.Jvp) -> Value:
    """The callee is only a promise, which `with_tangents` keeps once all functions are there."""
    point, direction, output = body.lower(node.point), body.lower(node.direction), body.output
    inner, name = body.inner()
    inner.receive(node.function.captures)
    result = _run(inner, node.function, inner.builder.param(point.type))
    output.add(primal := inner.function_of(name, result, node.function))
    output.add(promise(primal, tangent := output.fresh_name(f"{name}.jvp")))
    output.pushed[name] = node.span
    captured = [body.values[capture] for capture in node.function.captures]
    call = ir.Call(tangent, Binding.identity(body.dims))
    return body.emit(node, call, *captured, point, direction)


def _run(body: Body, callback: typed.Callback, *arguments: Value) -> Value:
    """The lambda's value on some of this body's parameters. Several stand for their tuple."""
    b = body.builder
    for local, helper in callback.helpers:
        body.values[local] = body.lower(helper)
    for local, path in zip(callback.function.parameters, callback.paths, strict=True):
        start, b.span = len(b.body), local.span
        if len(arguments) == 1:
            value = reduce(b.project, path, arguments[0])
        elif path:
            value = reduce(b.project, path[1:], arguments[path[0]])
        else:
            value = b.tuple(*arguments)
        if value.var in b.params:
            value = b.value(replace(value.var, name=local.name))
            b.params[b.params.index(value.var)] = value.var
        body.bind(local, value, start)
    return body.lower(callback.function.body)


def _add_step(body: Body, step: ir.Function, captures: Sequence[typed.Local]) -> list[Value]:
    """Adds a fold's callee to the program, and gives the fold's further arguments.

    Of a tree it takes just the fields that it reads: every step adds to each argument's cotangent.
    """
    params, extras = list(step.params[:2]), []
    stands_for: dict[ir.Var, ir.Var] = {}
    for param, local in zip(step.params[2:], captures, strict=True):
        reads = [let for let in step.body if param in let.args]
        fields = [(let.var, let.op.name) for let in reads if isinstance(let.op, ir.Field)]
        if not isinstance(param.type, TreeType) or len(fields) < len(reads):
            params.append(param)
            extras.append(body.values[local])
            continue
        first: dict[str, ir.Var] = {}
        for var, name in fields:
            stands_for[var] = first.setdefault(name, replace(var, name=name))
        params += first.values()
        extras += [body.builder.field(body.values[local], name) for name in first]
    lets = tuple(
        replace(let, args=tuple(stands_for.get(arg, arg) for arg in let.args))
        for let in step.body
        if let.var not in stands_for
    )
    result = stands_for.get(step.result, step.result)
    body.output.add(replace(step, params=tuple(params), body=lets, result=result))
    return extras


def _on_leaves(b: Builder, value: Value, change: Callable[[Value], Value]) -> Value:
    """The nested tuples of a value, with each of their other components changed."""
    if not isinstance(value.type, TupleType):
        return change(value)
    return b.tuple(*(_on_leaves(b, part, change) for part in b.unpack(value)))
