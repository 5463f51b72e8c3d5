"""Forward-mode differentiation, which expands every `jvp` into ordinary functions.

fn f(%0)                              fn f.jvp(%0, %2)
  %1 = sin %0          gives            %1 = sin %0
  return %1                             %3 = cos %0
                                        %4 = mul %2, %3
                                        return (%1, %4)

A `jvp` starts as a call of a *promise*, a function that only applies a forward `Grad`. The promise
is kept, under its name, as soon as its lambda holds no `grad`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from operator import mul

from presk.core import ops
from presk.core.builder import Builder
from presk.core.dependence import Has, anywhere
from presk.core.ir import (
    Apply,
    Call,
    Closure,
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
from presk.core.prune import prune
from presk.core.value import Value
from presk.core.varying import (
    NOTHING,
    Varying,
    check_size,
    cotangent_type,
    multiples,
    refusal,
)
from presk.types import REAL, Binding, FunctionType, TupleType, Type


def promise(primal: Function, name: str) -> Function:
    """`name(*params, the tangent of the last) -> (value, tangent)`."""
    b = Builder()
    b.span = primal.span
    *captured, x = (b.param(var.type, var.name) for var in primal.params)
    dx, both = b.param(cotangent_type(x.type)), _with_tangent(primal.result.type)
    closure = b.bind(Closure(primal.name), FunctionType((x.type,), primal.result.type), *captured)
    pushed = b.bind(Grad(forward=True), FunctionType((x.type, dx.type), both), closure)
    return b.derived(primal, FunctionRole.JVP, b.bind(Apply(), both, pushed, x, dx), name)


def promise_of(fn: Function) -> str | None:
    """The lambda of a function that is still a promise."""
    return fn.source if any(let.op == Grad(forward=True) for let in fn.body) else None


def with_tangents(core: Core) -> Core:
    """Keeps the promises whose lambdas hold no `grad`."""
    expansion = _Expansion(dict(core.functions))
    now = Core(expansion.functions)
    for fn in core.reachable(fn.name for fn in core.functions.values() if promise_of(fn)):
        if not (name := promise_of(fn)):
            continue
        if not any(isinstance(let.op, Grad) for x in now.reachable([name]) for let in x.body):
            expansion.derive(name, (*[False] * (len(now[name].params) - 1), True), fn.name)
    return now


def with_jvp(core: Core, name: str, varied: tuple[int, ...]) -> tuple[Core, Function]:
    """A program without `grad`, with `name.jvp(*params, *tangents) -> (value, tangent)`."""
    expansion = _Expansion(dict(core.functions))
    return Core(expansion.functions), expansion.tangent(
        name, tuple(k in varied for k in range(len(core[name].params)))
    )


@dataclass
class _Expansion:
    functions: dict[str, Function]
    _made: dict[tuple[str, tuple[Has, ...]], Function] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.varying = Varying(Core(self.functions))

    def tangent(self, name: str, varied: tuple[Has, ...]) -> Function:
        """`f.jvp(*params, *the tangents of the varied ones) -> (value, tangent)`."""
        if (name, varied) not in self._made:
            title = unused_name(FunctionRole.JVP.of(name), self.functions)
            self._made[name, varied] = self.derive(name, varied, title)
        return self._made[name, varied]

    def derive(self, primal: str, varied: tuple[Has, ...], name: str) -> Function:
        made = _Forward(self, self.varying.function(primal), varied).run(name)
        self.functions.pop(name, None)
        self.functions[name] = made
        return made

    def _add(self, b: Builder, source: Function, role: FunctionRole, result: Value) -> str:
        name = unused_name(role.of(source.name), self.functions)
        self.functions[name] = b.derived(source, role, result, name)
        return name

    def transposed(self, name: str) -> str:
        """Of a backward rule: `(*arguments, value, tangent) -> the value's tangent`.

        The rule is linear in its cotangent, so that is the gradient of ⟨rule(cotangent), tangent⟩.
        """
        rule = self.functions[name]

        def started() -> tuple[Builder, list[Value], Value]:
            b = Builder()
            b.span = rule.span
            return b, [b.param(x.type, x.name) for x in rule.params[:-1]], b.param(rule.result.type)

        b, given, dx = started()
        dy = b.param(ty := rule.params[-1].type, rule.params[-1].name)
        pulled = b.bind(Call(name, Binding.identity(rule.dims)), dx.type, *given, dy)
        parts = Leafwise(b)
        terms = map(mul, parts.leaves(pulled), parts.leaves(dx))
        paired = self._add(b, rule, FunctionRole.PAIRED, parts.sum(b.tuple(*terms)))

        b, given, dx = started()
        closure = b.bind(Closure(paired), FunctionType((ty,), REAL), *given, dx)
        gradient = b.bind(Grad(), FunctionType((ty,), ty), closure)
        tangent = b.bind(Apply(), ty, gradient, b.zeros(ty))
        return self._add(b, rule, FunctionRole.TRANSPOSED, tangent)

    def step(self, op: Fold, parts: tuple[Has, ...]) -> str:
        """The callee of a fold's tangent, whose layer and accumulator are pairs with theirs."""
        g, derived = self.functions[op.callee], self.tangent(op.callee, parts)
        b, varied = Builder(), _positions(parts)
        b.span = g.span

        def pair(var: Var) -> list[Value]:
            return b.unpack(b.param(TupleType((var.type, cotangent_type(var.type))), var.name))

        layer, *layer_tangent = pair(g.params[0]) if 0 in varied else [b.param(g.params[0].type)]
        acc, acc_tangent = pair(g.params[1])
        extras = [b.param(var.type, var.name) for var in g.params[2:]]
        others = [b.param(cotangent_type(g.params[k].type)) for k in varied if k > 1]
        args = [layer, acc, *extras, *layer_tangent, acc_tangent, *others]
        result = b.bind(Call(derived.name, Binding.identity(g.dims)), derived.result.type, *args)
        if op.emits:
            result = _transposed(b, *b.unpack(result))
        name = unused_name(FunctionRole.PAIRS.of(derived.name), self.functions)
        self.functions[name] = b.derived(g, FunctionRole.PAIRS, result, name)
        return name


def _transposed(b: Builder, first: Value, second: Value) -> Value:
    """((a, b), (c, d)) as ((a, c), (b, d))."""
    return b.tuple(*(b.tuple(b.project(first, k), b.project(second, k)) for k in (0, 1)))


def _positions(parts: Sequence[Has]) -> list[int]:
    return [k for k, has in enumerate(parts) if anywhere(has)]


def _with_tangent(ty: Type) -> Type:
    return TupleType((ty, cotangent_type(ty)))


class _Forward:
    """The bindings of one function keep their numbers, and each is followed by its tangent."""

    def __init__(self, expansion: _Expansion, fn: Function, varied: tuple[Has, ...]) -> None:
        self.expansion, self.fn = expansion, fn
        self.active = expansion.varying.active(fn.name, varied)
        self.multiples = multiples(Core(expansion.functions), fn)
        self.b = b = Builder.after(fn)
        b.params = list(fn.params)
        self.tangents: dict[Var, Value | None] = {
            var: b.param(cotangent_type(var.type), var.name and f"d{var.name}")
            for var in (fn.params[position] for position in _positions(varied))
        }
        # A tuple's components, so that reading one that does not vary finds no tensor of zeros.
        self.components: dict[Var, tuple[Var, ...]] = {}

    def run(self, name: str) -> Function:
        fn, b = self.fn, self.b
        for let in fn.body:
            b.span, b.derivation = let.span, Derivation(fn.name, let.var.id, "tangent")
            copy = replace(let, derivation=Derivation(fn.name, let.var.id, "copy"))
            varies = let.var in self.active and any(map(self.tangents.get, let.args))
            if varies and cotangent_type(let.var.type) != NOTHING:
                self.tangents[let.var] = self._visit(copy)
            else:
                b.body.append(copy)
            check_size(b.body)
        b.span, b.derivation = fn.span, None
        result = b.tuple(b.value(fn.result), self._or_zeros(fn.result))
        return prune(b.derived(fn, FunctionRole.JVP, result, name))

    def _or_zeros(self, var: Var) -> Value:
        return self.tangents.get(var) or self.b.zeros(cotangent_type(var.type))

    def _visit(self, let: Let) -> Value | None:
        b, op = self.b, let.op
        if isinstance(op, Call) and op.backward:
            b.body.append(let)
            call = replace(op, callee=self.expansion.transposed(op.backward), backward=None)
            given = map(b.value, (*let.args, let.var))
            return b.bind(call, let.var.type, *given, self._or_zeros(let.args[-1]))
        if isinstance(op, Call | Fold):
            having = {x: self.active.get(x, True) for x in let.args if self.tangents.get(x)}
            varied = tuple(self.expansion.varying.passed(self.fn.name, let, having))
            pair = (
                self._call(let, op, varied) if isinstance(op, Call) else self._fold(let, op, varied)
            )
            b.body.append(replace(let, op=Project(0), args=(pair.var,)))
            return b.project(pair, 1)
        b.body.append(let)
        match op:
            case ops.Primitive() if let.var in self.multiples:
                return self._product(let, op)
            case ops.Primitive():
                tangents = [self.tangents.get(arg) for arg in let.args]
                return op.jvp(tangents, b.value(let.var), *map(b.value, let.args))
            case MakeTuple():
                self.components[let.var] = let.args
                return b.tuple(*map(self._or_zeros, let.args))
            case MakeRecord():
                return b.bind(op, let.var.type, *map(self._or_zeros, let.args))
            case Field(name):
                return b.field(self._or_zeros(let.args[0]), name)
            case Project(index) if let.args[0] in self.components:
                return self.tangents.get(self.components[let.args[0]][index])
            case Project(index):
                return b.project(self._or_zeros(let.args[0]), index)
        raise refusal("`jvp` cannot pass through a function value", let)

    def _product(self, let: Let, op: ops.Primitive) -> Value | None:
        """Each term is 0 where its factor from the cotangent is."""
        (position, cotangent), b, terms = self.multiples[let.var], self.b, []
        for k, arg in enumerate(let.args):
            alone = [self.tangents.get(arg) if j == k else None for j in range(len(let.args))]
            if (dx := alone[k]) and (term := op.jvp(alone, *map(b.value, (let.var, *let.args)))):
                terms.append(
                    (dx if k == position else b.value(cotangent)).then(ops.UnlessZero(), term)
                )
        return ops.base.added(terms)

    def _call(self, let: Let, op: Call, varied: tuple[Has, ...]) -> Value:
        callee = self.expansion.tangent(op.callee, varied).name
        args = [
            *map(self.b.value, let.args),
            *(self._or_zeros(let.args[k]) for k in _positions(varied)),
        ]
        return self.b.bind(replace(op, callee=callee), _with_tangent(let.var.type), *args)

    def _fold(self, let: Let, op: Fold, parts: tuple[Has, ...]) -> Value:
        parts = (parts[0], parts[1] if anywhere(parts[1]) else True, *parts[2:])
        b, varied = self.b, _positions(parts)
        args = [b.value(arg) for arg in let.args]
        for k in {0, 1}.intersection(varied):
            args[k] = b.tuple(args[k], self._or_zeros(let.args[k]))
        args += [self._or_zeros(let.args[k]) for k in varied if k > 1]
        fold = replace(op, callee=self.expansion.step(op, parts))
        if not op.emits:
            return b.bind(fold, _with_tangent(let.var.type), *args)
        assert isinstance(let.var.type, TupleType)
        both = b.bind(fold, TupleType(tuple(map(_with_tangent, let.var.type.items))), *args)
        return _transposed(b, *b.unpack(both))
