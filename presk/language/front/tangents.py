"""Forward-mode differentiation, which expands every `jvp` into ordinary functions.

fn f(%0)                              fn f.jvp(%0, %2)
  %1 = sin %0          gives            %1 = sin %0
  return %1                             %3 = cos %0
                                        %4 = mul %2, %3
                                        return (%1, %4)

The results hold only primitives that have derivatives, so `jvp` and `grad` go through them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from presk.core import ops
from presk.core.builder import Builder
from presk.core.ir import (
    Call,
    Core,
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
from presk.core.prune import prune
from presk.core.value import Value
from presk.core.varying import NOTHING, active_variables, cotangent_type, refusal, with_calls
from presk.diag import Code, limits
from presk.types import Binding, TupleType, Type


def with_tangents(
    core: Core, promised: Mapping[str, str], fresh_name: Callable[[str], str]
) -> Core:
    """`promised` has the name under which a `jvp` calls the tangent function of each lambda."""
    expansion = _Expansion(dict(core.functions), promised, fresh_name)
    for name in promised:
        expansion.function(name)
    return Core(expansion.functions)


@dataclass
class _Expansion:
    functions: dict[str, Function]
    promised: Mapping[str, str]
    fresh_name: Callable[[str], str]
    _made: dict[tuple[str, tuple[int, ...]], Function] = field(default_factory=dict)

    def function(self, name: str) -> Function:
        if name not in self.functions:
            primal = self.function(self.promised[name])
            self._derive(primal, (len(primal.params) - 1,), name)
        return self.functions[name]

    def tangent(self, name: str, varied: tuple[int, ...]) -> Function:
        """`f.jvp(*params, *the tangents of the varied ones) -> (value, tangent)`."""
        if (name, varied) not in self._made:
            primal, title = self.function(name), self.fresh_name(FunctionRole.JVP.of(name))
            self._made[name, varied] = self._derive(primal, varied, title)
        return self._made[name, varied]

    def _derive(self, primal: Function, varied: tuple[int, ...], name: str) -> Function:
        fn = with_calls(Core(self.functions), primal)
        self.functions[name] = made = _Forward(self, fn, varied).run(name)
        return made

    def step(self, op: Fold, varied: tuple[int, ...]) -> str:
        """The callee of a fold's tangent, whose layer and accumulator are pairs with theirs."""
        g, derived = self.function(op.callee), self.tangent(op.callee, varied)
        b = Builder()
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
        name = self.fresh_name(FunctionRole.PAIRS.of(derived.name))
        self.functions[name] = b.derived(g, FunctionRole.PAIRS, result, name)
        return name


def _transposed(b: Builder, first: Value, second: Value) -> Value:
    """((a, b), (c, d)) as ((a, c), (b, d))."""
    return b.tuple(*(b.tuple(b.project(first, k), b.project(second, k)) for k in (0, 1)))


def _with_tangent(ty: Type) -> Type:
    return TupleType((ty, cotangent_type(ty)))


class _Forward:
    """The bindings of one function keep their numbers, and each is followed by its tangent."""

    def __init__(self, expansion: _Expansion, fn: Function, varied: tuple[int, ...]) -> None:
        self.expansion, self.fn = expansion, fn
        self.active = active_variables(fn, varied)
        self.b = b = Builder(1 + max(var.id for var in (*fn.params, *(x.var for x in fn.body))))
        b.params = list(fn.params)
        self.tangents: dict[Var, Value | None] = {
            var: b.param(cotangent_type(var.type), var.name and f"d{var.name}")
            for var in (fn.params[position] for position in varied)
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
            if len(b.body) > limits.TANGENT_BINDINGS:
                message = f"this derivative has more than {limits.TANGENT_BINDINGS:,} operations"
                raise refusal(message, let, Code.E0010)
        b.span, b.derivation = fn.span, None
        result = b.tuple(b.value(fn.result), self._or_zeros(fn.result))
        return prune(b.derived(fn, FunctionRole.JVP, result, name))

    def _or_zeros(self, var: Var) -> Value:
        return self.tangents.get(var) or self.b.zeros(cotangent_type(var.type))

    def _visit(self, let: Let) -> Value | None:
        b, op = self.b, let.op
        varied = tuple(k for k, arg in enumerate(let.args) if self.tangents.get(arg))
        if isinstance(op, Call | Fold):
            pair = (
                self._call(let, op, varied) if isinstance(op, Call) else self._fold(let, op, varied)
            )
            b.body.append(replace(let, op=Project(0), args=(pair.var,)))
            return b.project(pair, 1)
        b.body.append(let)
        match op:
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

    def _call(self, let: Let, op: Call, varied: tuple[int, ...]) -> Value:
        callee = self.expansion.tangent(op.callee, varied).name
        args = [*map(self.b.value, let.args), *(self._or_zeros(let.args[k]) for k in varied)]
        return self.b.bind(replace(op, callee=callee), _with_tangent(let.var.type), *args)

    def _fold(self, let: Let, op: Fold, varied: tuple[int, ...]) -> Value:
        b = self.b
        varied = tuple(sorted({*varied, 1}))
        args = [b.value(arg) for arg in let.args]
        for k in {0, 1}.intersection(varied):
            args[k] = b.tuple(args[k], self._or_zeros(let.args[k]))
        args += [self._or_zeros(let.args[k]) for k in varied if k > 1]
        fold = replace(op, callee=self.expansion.step(op, varied))
        if not op.emits:
            return b.bind(fold, _with_tangent(let.var.type), *args)
        assert isinstance(let.var.type, TupleType)
        both = b.bind(fold, TupleType(tuple(map(_with_tangent, let.var.type.items))), *args)
        return _transposed(b, *b.unpack(both))
