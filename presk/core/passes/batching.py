"""Batching: every `map` becomes one call of its lambda on all the positions at once.

fn f.lambda0(%0 : ℝ[4], %1 : ℝ[4, 2])              fn f.lambda0.map(%0 : ℝ[B, 4], %1 : ℝ[4, 2])
  %2 : ℝ[2] = dot %0, %1              gives          %2 : ℝ[B, 2] = dot %0, %1

A tensor that differs between the positions gets a new first axis, which follows the `...` of the
function that maps. The prefixes of the calls below it are written out, so that the axis can lead
them. A primitive without a rule runs in a loop.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

from presk.core import ops
from presk.core.builder import Builder
from presk.core.dependence import Dependence, Has, anywhere, part
from presk.core.evaluate import layer_type, stacks_of
from presk.core.ir import (
    Call,
    Constant,
    Core,
    Derivation,
    Field,
    Fold,
    Function,
    FunctionRole,
    Grad,
    Let,
    MakeRecord,
    MakeTuple,
    Project,
    Var,
    unused_name,
)
from presk.core.leafwise import Leafwise
from presk.core.ops.base import Batch, trailing
from presk.core.ops.structure import leaf_depths, leaf_types, moved, with_axis
from presk.core.prune import prune
from presk.core.value import Value
from presk.core.varying import NOTHING, refusal, with_calls
from presk.types import (
    Axis,
    Binding,
    Dim,
    DimVar,
    Shape,
    StackType,
    TensorType,
    TreeType,
    TupleType,
    Type,
)

_INHERITED = Shape((), True)


def with_batches(core: Core) -> Core:
    """Expands the `map`s whose lambdas hold no transformation."""
    pending = core.reaching(lambda op: isinstance(op, Grad) or (isinstance(op, Fold) and op.is_map))
    batching = _Batching(dict(core.functions))
    for fn in core.functions.values():
        maps = {let.var: let.op for let in fn.body if isinstance(let.op, Fold) and let.op.is_map}
        if ready := {var: op for var, op in maps.items() if op.callee not in pending}:
            b = Builder.after(fn)
            for let in fn.body:
                if let.var in ready:
                    _expand(batching, b, fn, let, ready[let.var])
                else:
                    b.body.append(let)
            batching.functions[fn.name] = replace(fn, body=tuple(b.body))
    return Core(batching.functions)


def with_batched(
    core: Core, name: str, prefix: Shape, positions: Collection[int], length: Dim
) -> tuple[Core, Function]:
    """A program without `grad`, with `name.batch`: the call under this prefix, on a batch.

    The parameters at these positions and the result have the axis first in all of their tensors.
    """
    fn, batching, axis, b = core[name], _Batching(dict(core.functions)), Axis(length), Builder()
    b.span = fn.span
    binding = replace(Binding.identity(fn.dims), prefix=prefix)
    has = [everywhere(x.type, k in positions) for k, x in enumerate(fn.params)]
    args = []
    for k, param in enumerate(fn.params):
        ty = binding.type(param.type)
        x = b.param(_outside(ty, axis) if k in positions else ty, param.name)
        args.append(_as_batch(b, x, axis) if k in positions else x)
    result = binding.type(fn.result.type)
    call = batching.call(Call(name, binding), has, everywhere(result), axis)
    stacks = _as_stacks(b, b.bind(call, with_axis(result, axis), *args), _outside(result, axis))
    made = batching.add(b.derived(fn, FunctionRole.BATCH, stacks))
    return Core(batching.functions), made


def _outside(ty: Type, axis: Axis) -> Type:
    """The type of a batch to a caller, for whom the axis comes before those of the stacks."""
    if isinstance(ty, TupleType):
        return TupleType(tuple(_outside(item, axis) for item in ty.items))
    return (
        StackType(axis.length, ty) if isinstance(ty, TreeType | StackType) else with_axis(ty, axis)
    )


def _expand(batching: _Batching, b: Builder, fn: Function, let: Let, op: Fold) -> None:
    b.span, b.derivation = let.span, Derivation(fn.name, let.var.id, "batch")
    stack, *others = map(b.value, let.args)
    assert isinstance(let.var.type, TupleType)
    axis, outputs = Axis(Dim.of(op.count)), let.var.type.items[1]
    has = [everywhere(stack.type), *(everywhere(x.type, False) for x in others)]
    result = TupleType((others[0].type, layer_type(outputs)))
    call = batching.call(Call(op.callee, op.binding), has, everywhere(result), axis)
    state, values = b.unpack(
        b.bind(call, with_axis(result, axis), _as_batch(b, stack, axis), *others)
    )
    b.body.append(
        replace(let, op=MakeTuple(), args=(state.var, _as_stacks(b, values, outputs).var))
    )


def _as_batch(b: Builder, stacks: Value, axis: Axis) -> Value:
    if isinstance(stacks.type, TupleType):
        return b.tuple(*(_as_batch(b, each, axis) for each in b.unpack(stacks)))
    if not isinstance(stacks.type, StackType):
        return stacks
    layer, parts = stacks.type.layer, Leafwise(b)
    if isinstance(layer, TensorType):
        return stacks.then(ops.Restack(-len(layer.axes) - 1, axis.name))
    pairs = zip(parts.leaves(stacks), leaf_depths(layer), strict=True)
    return parts.joined(with_axis(layer, axis), [moved(x, 0, depth) for x, depth in pairs])


def _as_stacks(b: Builder, batch: Value, ty: Type) -> Value:
    if isinstance(ty, TupleType):
        return b.tuple(*map(partial(_as_stacks, b), b.unpack(batch), ty.items))
    if not isinstance(ty, StackType):
        return batch
    if isinstance(batch.type, TensorType):
        return batch.then(ops.Unstack(-len(batch.type.axes)))
    parts = Leafwise(b)
    pairs = zip(parts.leaves(batch), leaf_depths(batch.type), strict=True)
    return parts.joined(ty, [moved(x, depth, 0) for x, depth in pairs])


def everywhere(ty: Type, has: bool = True) -> Has:
    match ty:
        case TupleType(items):
            return tuple(everywhere(item, has) for item in items)
        case StackType(_, layer):
            return everywhere(layer, has)
    return has and isinstance(ty, TensorType | TreeType)


def batched_type(ty: Type, has: Has, axis: Axis) -> Type:
    if isinstance(has, bool):
        return with_axis(ty, axis) if has else ty
    if isinstance(ty, StackType):
        return replace(ty, layer=batched_type(ty.layer, has, axis))
    assert isinstance(ty, TupleType)
    return TupleType(tuple(map(partial(batched_type, axis=axis), ty.items, has)))


@dataclass
class _Batching:
    functions: dict[str, Function]
    _made: dict[tuple[object, ...], Function] = field(default_factory=dict)

    def __post_init__(self) -> None:
        core = Core(self.functions)
        self.plain = cache(lambda name: prune(with_calls(core, core[name])))
        self.having = Dependence(self.plain, lambda let, has: everywhere(let.var.type, has)).forward

    def call(self, op: Call, given: Sequence[Has], result: Has, axis: Axis) -> Call:
        """The call of the callee's batched form. A backward rule gets the same dimensions."""
        prefix, fn = op.binding.prefix or _INHERITED, self.functions[op.callee]
        names = ["batch", *(f"prefix{k}" for k in range(len(prefix.axes)))]
        # Its own dimensions may be an outer batch's, and the scope keeps the new ones apart.
        new = [DimVar(name, f"map {len(fn.dims)}") for name in names]
        lengths = [axis.length, *(each.length for each in prefix.axes)]
        dims = (*op.binding.dims, *zip(new, lengths, strict=True))

        def made(name: str, given: tuple[Has, ...], result: Has) -> str:
            if (key := (name, given, result, len(new), prefix.open)) not in self._made:
                self._made[key] = _Body(self, name, given, new, prefix.open).run(result)
            return self._made[key].name

        callee = made(op.callee, tuple(given), result)
        backward = op.backward and made(op.backward, (*given, result, result), given[-1])
        return Call(callee, Binding(dims, Shape((), prefix.open)), op.label, backward)

    def add(self, fn: Function) -> Function:
        fn = replace(fn, name=unused_name(fn.name, self.functions))
        self.functions[fn.name] = fn
        return fn


class _Body:
    """The bindings of one function keep their numbers, by which realizations name them."""

    def __init__(
        self, batching: _Batching, name: str, given: Sequence[Has], new: list[DimVar], is_open: bool
    ) -> None:
        self.batching, self.has = batching, batching.having(name, given)
        self.fn = fn = batching.plain(name)
        self.dims = (*fn.dims, *new)
        self.axis, *prefix = (Axis(Dim.of(var)) for var in new)
        self.closing = Binding(prefix=Shape(tuple(prefix), is_open))
        self.b = Builder.after(fn)
        self.b.params = [self._variable(param) for param in fn.params]
        self.values = {var: self.b.value(var) for var in self.b.params}

    def run(self, result: Has) -> Function:
        fn, b = self.fn, self.b
        for let in fn.body:
            b.span, b.derivation = let.span, Derivation(fn.name, let.var.id, "batch")
            start, value = len(b.body), self._visit(let)
            if len(b.body) > start and b.body[-1].var == value.var:
                value = b.value(self._variable(let.var))
                b.body[-1] = replace(b.body[-1], var=value.var)
            self.values[let.var] = value
        made = b.derived(fn, FunctionRole.MAP, self._spread(fn.result, result))
        return self.batching.add(prune(replace(made, dims=self.dims)))

    def _variable(self, var: Var) -> Var:
        return replace(
            var, type=batched_type(self.closing.type(var.type), self.has[var], self.axis)
        )

    def _spread(self, var: Var, wanted: Has | None = None) -> Value:
        """The value, repeated along the axis in those of the `wanted` parts that lack it."""
        x, ty = self.values[var], self.closing.type(var.type)
        wanted = everywhere(ty) if wanted is None else wanted
        if wanted == self.has[var]:
            return x
        parts, whole = Leafwise(self.b), batched_type(ty, wanted, self.axis)

        def repeated() -> Iterator[Value]:
            for leaf, big, depth in zip(
                parts.leaves(x), leaf_types(whole), leaf_depths(ty), strict=True
            ):
                if isinstance(big, TensorType) and len(big.axes) > len(leaf.tensor.axes):
                    align = trailing(len(big.axes))
                    leaf = leaf.then(ops.Broadcast(big.shape, align[:depth] + align[depth + 1 :]))
                yield leaf

        return parts.joined(whole, repeated())

    def _visit(self, let: Let) -> Value:
        b, ty, op = self.b, self._variable(let.var).type, let.op
        args, has = [self.values[arg] for arg in let.args], [self.has[arg] for arg in let.args]
        varies = anywhere(tuple(has))
        match op:
            case Constant() | MakeTuple() | Project() | Field():
                return b.bind(op, ty, *args)
            case MakeRecord():
                return b.bind(op, ty, *(map(self._spread, let.args) if varies else args))
            case ops.Primitive():
                op = op.with_prefix(self.closing, [self.closing.type(x.type) for x in let.args])
                return self._primitive(let, op) if varies else b.bind(op, ty, *args)
            case Call() | Fold():
                prefix = self.closing.shape(op.binding.prefix or _INHERITED)
                op = replace(op, binding=replace(op.binding, prefix=prefix))
                if not varies:
                    return b.bind(op, ty, *args)
                if isinstance(op, Fold):
                    return self._fold(let, op, args, has)
                if op.backward:
                    args[-1], has[-1] = self._spread(let.args[-1]), everywhere(let.args[-1].type)
                return b.bind(self.batching.call(op, has, self.has[let.var], self.axis), ty, *args)
        raise refusal("`map` cannot pass through a function value", let)

    def _fold(self, let: Let, op: Fold, args: list[Value], has: list[Has]) -> Value:
        result = self.has[let.var]
        has[1] = part(result, 0) if op.emits else result
        args[1] = self._spread(let.args[1], has[1])
        step = self.batching.call(Call(op.callee, op.binding), has, result, self.axis)
        if op.until:
            until = self.batching.call(Call(op.until, op.binding), has[1:], True, self.axis)
            op = replace(op, until=until.callee)
        fold = replace(op, callee=step.callee, binding=step.binding)
        return self.b.bind(fold, self._variable(let.var).type, *args)

    def _primitive(self, let: Let, op: ops.Primitive) -> Value:
        batch = Batch(
            self.axis,
            [self.values[arg] for arg in let.args],
            [anywhere(self.has[arg]) for arg in let.args],
            [self.closing.type(arg.type) for arg in let.args],
            self.closing.type(let.var.type),
            lambda position: self._spread(let.args[position]),
        )
        return op.batched(batch) or self._in_a_loop(let, op, batch)

    def _in_a_loop(self, let: Let, op: ops.Primitive, batch: Batch) -> Value:
        b, count = self.b, self.axis.length
        along = [k for k, has in enumerate(batch.has) if has]
        others = [k for k, has in enumerate(batch.has) if not has]
        inner = Builder.after(self.fn)
        inner.span, inner.derivation = b.span, b.derivation
        layer = inner.param(TupleType(tuple(batch.types[k] for k in along)))
        state = inner.param(NOTHING)
        operands = dict(zip(along, inner.unpack(layer), strict=True))
        operands |= {k: inner.param(batch.types[k]) for k in others}
        y = inner.value(replace(let.var, type=batch.result))
        args = tuple(operands[k].var for k in sorted(operands))
        inner.body.append(Let(y.var, op, args, b.span, b.derivation))
        step = inner.derived(self.fn, FunctionRole.EACH, inner.tuple(state, y))
        name = self.batching.add(replace(step, dims=self.dims)).name

        stacks = (_as_stacks(b, batch.spread(k), stacks_of(count, batch.types[k])) for k in along)
        fold = Fold(name, count, Binding.identity(self.dims), emits=True)
        both = TupleType((NOTHING, stacks_of(count, batch.result)))
        looped = b.bind(
            fold, both, b.tuple(*stacks), b.tuple(), *(batch.operands[k] for k in others)
        )
        return _as_batch(b, b.project(looped, 1), self.axis)
