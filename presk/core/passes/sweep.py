"""The reverse sweep of one function: its bindings backwards, each adding to its operands."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from presk.core import ops
from presk.core.builder import Builder
from presk.core.ir import (
    Call,
    Derivation,
    Field,
    Fold,
    Function,
    FunctionRole,
    Let,
    MakeRecord,
    MakeTuple,
    Project,
    Var,
)
from presk.core.passes.activity import Activity
from presk.core.passes.cotangent import Cotangent
from presk.core.value import Value
from presk.core.varying import NOTHING, cotangent_type, refusal
from presk.types import Binding, StackType, TreeType, TupleType, Type


@dataclass(frozen=True)
class Derivative:
    """How to call the derivative of `primal`.

    `backward(*params, [residuals,] ct)` gives the cotangents of the `wanted` parameters. If there
    is a `forward`, it gives the primal's value and those residuals.
    """

    primal: Function
    stem: str  # The generated functions are named after it.
    wanted: tuple[int, ...]
    backward: Function
    forward: Function | None = None

    @property
    def residuals(self) -> Type:
        return self.backward.params[-2].type if self.forward else NOTHING

    def call_forward(
        self, b: Builder, args: list[Value], binding: Binding, label: str = ""
    ) -> tuple[Value, Value]:
        """The value and the residuals."""
        callee = self.forward or self.primal
        result = b.bind(Call(callee.name, binding, label), binding.type(callee.result.type), *args)
        return (b.project(result, 0), b.project(result, 1)) if self.forward else (result, b.tuple())

    def call_backward(
        self, b: Builder, args: list[Value], kept: Value, ct: Value, call: Call
    ) -> dict[int, Value]:
        """The cotangents by the parameters' positions."""
        op = replace(call, callee=self.backward.name)
        operands = [*args, kept, ct] if self.forward else [*args, ct]
        result = b.bind(op, call.binding.type(self.backward.result.type), *operands)
        return dict(zip(self.wanted, b.unpack(result), strict=True))


@dataclass(frozen=True)
class Sweep:
    """`forward` is the function's body, made to keep what `backward` reads of its callees."""

    function: Function
    stem: str
    forward: tuple[Let, ...]
    seed: Var
    backward: tuple[Let, ...]
    cotangents: Var
    folded: tuple[Fold, ...]
    next_id: int


def sweep(activity: Activity, derivatives: Mapping[str, Derivative], stem: str) -> Sweep:
    return _Sweeper(activity, derivatives).run(stem)


class _Sweeper:
    def __init__(self, activity: Activity, derivatives: Mapping[str, Derivative]) -> None:
        self.activity, self.derivatives = activity, derivatives
        self.fn = fn = activity.function
        self.b = Builder.after(fn)
        self.cotangents: dict[Var, Cotangent] = {}
        self.keeping: dict[Var, list[Let]] = {}
        self.folded: list[Fold] = []

    def run(self, stem: str) -> Sweep:
        fn, b = self.fn, self.b
        seed = b.fresh(cotangent_type(fn.result.type), "ct")
        self.add(fn.result, b.value(seed))
        for let in reversed(fn.body):
            if let.var in self.cotangents:
                b.span = let.span
                b.derivation = Derivation(fn.name, let.var.id, "adjoint", _rule(let))
                self.visit(let, self.cotangents.pop(let.var))
        b.span = fn.span
        totals = []
        for param in (fn.params[position] for position in self.activity.wanted):
            b.derivation = Derivation(fn.name, param.id, "adjoint", "parameter")
            totals.append(self.of(param).total())
        b.derivation = None
        result = b.tuple(*totals)
        forward = [
            replace(copy, derivation=Derivation(fn.name, let.var.id, "copy"))
            for let in fn.body
            for copy in self.keeping.get(let.var, [let])
        ]
        next_id = b.fresh(NOTHING).id
        return Sweep(
            fn, stem, tuple(forward), seed, tuple(b.body), result.var, tuple(self.folded), next_id
        )

    def of(self, var: Var) -> Cotangent:
        return self.cotangents.setdefault(var, Cotangent(self.b, var.type))

    def add(self, var: Var, contribution: Value | None) -> None:
        if contribution is not None and var in self.activity.active:
            self.of(var).wholes.append(contribution)

    def visit(self, let: Let, ct: Cotangent) -> None:
        if cotangent_type(let.var.type) == NOTHING:
            return
        b = self.b
        args = [b.value(arg) for arg in let.args]
        match op := let.op:
            case MakeTuple():
                for index, arg in enumerate(let.args):
                    self.add(arg, ct.component(index))
            case MakeRecord():
                assert isinstance(let.var.type, TreeType)
                total = ct.total()
                for (name, _), arg in zip(let.var.type.fields, let.args, strict=True):
                    self.add(arg, b.field(total, name))
            case Project(part) | Field(part) | ops.Layer(part):
                self.of(let.args[0]).parts.setdefault(part, []).append(ct.total())
            case ops.Slice():
                self.of(let.args[0]).slices.append((op, ct.total()))
            case ops.Primitive():
                if isinstance(op, ops.Elementwise):
                    guarded, vanishing = let.var in self.activity.guarded, {}
                    if let.var in self.activity.multiples:
                        position, cotangent = self.activity.multiples[let.var]
                        vanishing[1 - position] = b.value(cotangent)
                    y = b.value(let.var)
                    contributions = op.pulled_back(ct.total(), y, args, guarded, vanishing)
                else:
                    contributions = op.vjp(ct.total(), b.value(let.var), *args)
                for arg, contribution in zip(let.args, contributions, strict=True):
                    self.add(arg, contribution)
            case Call(backward=str(rule)):
                rule_call = replace(op, callee=rule, backward=None)
                x = let.args[-1]
                self.add(x, b.bind(rule_call, x.type, *args, b.value(let.var), ct.total()))
            case Call():
                self.call(let, op, args, ct.total())
            case Fold():
                self.fold(let, op, args, ct)
            case _:
                help = "apply the lambda in the function in which it is written"
                raise refusal("the gradient cannot pass through a function value", let, help=help)

    def keep(self, let: Let, op: Call | Fold, kept: Type) -> Value:
        """Has the forward pass compute the binding by `op`, which also returns a `kept` value."""
        pair = self.b.fresh(TupleType((let.var.type, kept)))
        second = self.b.fresh(kept)
        self.keeping[let.var] = [
            replace(let, var=pair, op=op),
            replace(let, op=Project(0), args=(pair,)),
            replace(let, var=second, op=Project(1), args=(pair,)),
        ]
        return self.b.value(second)

    def keep_beside_outputs(self, let: Let, op: Fold, kept: Type) -> Value:
        """As `keep`, for a fold that emits the pair of its own output and what is `kept`."""
        b = self.b
        assert isinstance(let.var.type, TupleType)
        acc, outputs = let.var.type.items
        emitted = TupleType((outputs, kept))
        whole, last, both, own, second = map(
            b.fresh, (TupleType((acc, emitted)), acc, emitted, outputs, kept)
        )
        self.keeping[let.var] = [
            replace(let, var=whole, op=op),
            replace(let, var=last, op=Project(0), args=(whole,)),
            replace(let, var=both, op=Project(1), args=(whole,)),
            replace(let, var=own, op=Project(0), args=(both,)),
            replace(let, var=second, op=Project(1), args=(both,)),
            replace(let, op=MakeTuple(), args=(last, own)),
        ]
        return b.value(second)

    def call(self, let: Let, op: Call, args: list[Value], ct: Value) -> None:
        derivative = self.derivatives[op.callee]
        forward = replace(op, callee=(derivative.forward or derivative.primal).name)
        # Numbers are taken under either policy, so that `.bwd` and `.vjp` name the same sites.
        kept = self.keep(let, forward, op.binding.type(derivative.residuals))
        if not derivative.forward:
            del self.keeping[let.var]
        for position, part in derivative.call_backward(self.b, args, kept, ct, op).items():
            self.add(let.args[position], part)

    def fold(self, let: Let, op: Fold, args: list[Value], ct: Cotangent) -> None:
        b, derivative = self.b, self.derivatives[op.callee]
        stack, acc, *extras = args
        self.folded.append(op)
        entered = StackType(op.count, TupleType((acc.type, op.binding.type(derivative.residuals))))
        scan = replace(op, callee=FunctionRole.SCAN.of(derivative.stem), emits=True)
        if op.emits:
            seed, outputs = b.unpack(ct.total())
            read = [self.keep_beside_outputs(let, scan, entered), outputs]
        else:
            seed, read = ct.total(), [self.keep(let, scan, entered)]

        summed = [position for position in derivative.wanted if position > 1]
        start = b.tuple(seed, *(b.zeros(cotangent_type(args[k].type)) for k in summed))
        is_read = 0 in derivative.wanted
        layers = cotangent_type(stack.type) if is_read else StackType(op.count, NOTHING)
        back = replace(
            op, callee=FunctionRole.STEP.of(derivative.stem), emits=True, reverse=not op.reverse
        )
        both = b.bind(back, TupleType((start.type, layers)), b.tuple(stack, *read), start, *extras)
        final, stacked = b.unpack(both)
        for position, part in zip([1, *summed], b.unpack(final), strict=True):
            self.add(let.args[position], part)
        self.add(stack.var, stacked)


def _rule(let: Let) -> str:
    return let.op.name if isinstance(let.op, ops.Primitive) else type(let.op).__name__.lower()


def fold_bodies(op: Fold, derivative: Derivative) -> tuple[Function, Function]:
    """`g.scan`, which also emits what entered the layer and what it kept, and `g.step` back."""
    g = derivative.primal
    same = Binding.identity(g.dims)

    b = Builder()
    params = [b.param(param.type, param.name) for param in g.params]
    value, kept = derivative.call_forward(b, params, same)
    entered = b.tuple(params[1], kept)
    outputs: list[Type] = []
    if op.emits:
        value, output = b.unpack(value)
        outputs.append(cotangent_type(output.type))
    result = b.tuple(value, b.tuple(output, entered) if op.emits else entered)
    scan = b.derived(g, FunctionRole.SCAN, result, FunctionRole.SCAN.of(derivative.stem))

    b = Builder()
    summed = [position for position in derivative.wanted if position > 1]
    layer = b.param(TupleType((g.params[0].type, entered.type, *outputs)))
    carried = b.param(TupleType(tuple(cotangent_type(g.params[k].type) for k in (1, *summed))))
    extras = [b.param(param.type, param.name) for param in g.params[2:]]
    tree, emitted, *seeds = b.unpack(layer)
    acc, kept = b.unpack(emitted)
    ct, *sums = b.unpack(carried)
    ct = b.tuple(ct, *seeds) if op.emits else ct
    parts = derivative.call_backward(b, [tree, acc, *extras], kept, ct, Call(g.name, same))
    add = ops.Add() if op.has_layers else ops.Accumulate()
    totals = [total.then(add, parts[k]) for k, total in zip(summed, sums, strict=True)]
    result = b.tuple(b.tuple(parts[1], *totals), parts.get(0) or b.tuple())
    return scan, b.derived(g, FunctionRole.STEP, result, FunctionRole.STEP.of(derivative.stem))
