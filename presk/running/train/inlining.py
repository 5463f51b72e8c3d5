"""An elementwise function of `ℝ[...]`, written into its caller as operations on whole trees.

So an update has the same few sites for any model, and the realization's type for the update is the
type of all of them. A scalar stands for the tensor that it would fill.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from presk.core import ops
from presk.core.builder import Builder
from presk.core.ir import Call, Constant, Core, Function, Let, MakeTuple, Project
from presk.core.leafwise import Leafwise
from presk.core.value import Value
from presk.types import Element, TensorType, TreeType, TupleType, Type, leaves

_FILLING = (ops.Zeros, ops.Broadcast, ops.StopGrad)


def is_elementwise(core: Core, name: str) -> bool:
    """Whether no element of the function's tensors meets another, or depends on its position."""

    def allows(let: Let) -> bool:
        tensors = _tensors([let.var.type, *(arg.type for arg in let.args)])
        if any(ty.axes or ty.element is Element.INDEX for ty in tensors):
            return False
        if isinstance(let.op, ops.Primitive) and not any(ty.shape.open for ty in tensors):
            return True
        known = (ops.Elementwise, Call, Constant, MakeTuple, Project, *_FILLING)
        return isinstance(let.op, known)

    taken = core[name].params[0].type
    is_open = isinstance(taken, TensorType) and taken.shape.open
    has_axes = any(ty.axes for ty in _tensors([param.type for param in core[name].params]))
    bodies = (fn.body for fn in core.reachable([name]))
    return is_open and not has_axes and all(allows(let) for body in bodies for let in body)


def inlined(b: Builder, core: Core, fn: Function, args: Sequence[Value]) -> Value:
    """The function's result, where each of its open tensors is a flat tree of one type."""
    values = dict(zip(fn.params, args, strict=True))
    for let in fn.body:
        operands, first = [values[arg] for arg in let.args], len(b.body)
        values[let.var] = made = _binding(b, core, let, operands)
        if b.body[first:] and b.body[-1].var == made.var and let.var.name:
            b.body[-1] = replace(b.body[-1], var=replace(made.var, name=let.var.name))
            values[let.var] = b.value(b.body[-1].var)
    return values[fn.result]


def _binding(b: Builder, core: Core, let: Let, operands: Sequence[Value]) -> Value:
    match op := let.op:
        case Call(callee):
            return inlined(b, core, core[callee], operands)
        case MakeTuple():
            return b.tuple(*operands)
        case Project(index):
            return b.project(operands[0], index)
        case ops.Zeros():
            return _zeros(b, let.var.type)
        case ops.Broadcast() | ops.FullLike() | ops.StopGrad():
            return operands[0]
    tree = next((x.type for x in operands if isinstance(x.type, TreeType)), None)
    if not isinstance(op, ops.Elementwise):
        return b.bind(op, let.var.type, *operands)
    op = replace(op, align=())
    tensors = _tensors([let.var.type, *(arg.type for arg in let.args)])
    takes_trees = type(op).infer is ops.Elementwise.infer
    if tree is None or (takes_trees and all(ty.element is Element.REAL for ty in tensors)):
        return b.apply(op, *operands)
    # No primitive takes a tree of masks. Choosing rounds nothing, so it may go leaf by leaf.
    element = tensors[0].element
    fields = tuple((path, TensorType(element, ops.base.tensor(x).shape)) for path, x in tree.fields)
    return Leafwise(b).map(replace(tree, fields=fields), lambda *xs: b.apply(op, *xs), *operands)


def _zeros(b: Builder, ty: Type) -> Value:
    if isinstance(ty, TupleType):
        return b.tuple(*(_zeros(b, item) for item in ty.items))
    return b.real(0)


def _tensors(types: Sequence[Type]) -> list[TensorType]:
    return [x.type for x in leaves(TupleType(tuple(types))) if isinstance(x.type, TensorType)]
