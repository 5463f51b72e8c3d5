"""Lowering: the typed tree to PSK-Core. Bindings are numbered in the order of evaluation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import count, product
from math import prod
from typing import assert_never

from presk.core import ir, ops
from presk.core.builder import Builder
from presk.core.leafwise import Leafwise
from presk.core.passes.lambdas import with_own_lambdas
from presk.core.passes.pairing import in_pairs
from presk.core.passes.tangents import with_tangents
from presk.core.value import Value
from presk.diag import Code, Span, limits
from presk.language.front import terms, typed
from presk.language.front.elementwise import check_elementwise
from presk.language.front.layers import uncounted
from presk.language.front.layout import Layouts
from presk.language.front.lower_callbacks import (
    lower_custom_grad,
    lower_iterate,
    lower_jvp,
    lower_map,
    lower_reduced,
    lower_scan,
)
from presk.language.front.program import Module, Program, Signature
from presk.language.front.report import Report, fault
from presk.types import (
    KEY,
    Binding,
    DimVar,
    Element,
    StackType,
    TensorType,
    TreeType,
    TupleType,
    Type,
)


def lower_program(
    program: Program,
    functions: Mapping[Signature, typed.Function],
    layouts: Layouts,
    report: Report,
    *,
    unroll_stack: bool,
) -> tuple[ir.Core, dict[str, Span]]:
    """The program, and the place of the `jvp` of each lambda that has one."""
    _refuse_what_has_no_value(program, functions, report)
    report.end_phase()
    output = _Output(layouts, unroll_stack, {signature.name for signature in functions})
    for file in program.files:
        for module in file.modules.values():
            output.add(_initializer(module, layouts))
        for signature in file.signatures():
            with report.recovering():
                Body(output, functions[signature], signature.dims, count()).function()
    report.end_phase()
    core = ir.Core(output.functions)
    with report.recovering():
        core = with_tangents(with_own_lambdas(core))
        check_elementwise(core, report)
    return core, output.pushed


def _refuse_what_has_no_value(
    program: Program, functions: Mapping[Signature, typed.Function], report: Report
) -> None:
    for module in program.modules():
        for part in (part for use in module.uses.values() for part in terms.parts(use.module)):
            if isinstance(part, terms.Stack) and not part.count.is_constant:
                report.add(uncounted(part))
    for function in functions.values():
        for span, what in function.unevaluable:
            report.add(fault(Code.E5001, f"{what} has no evaluation", span, "it has only a type"))


def _initializer(module: Module, layouts: Layouts) -> ir.Function:
    builder = Builder()
    builder.span = module.syntax.name.span
    tree = builder.apply(ops.InitParams(layouts.tree(module.itself)), builder.param(KEY, "key"))
    return builder.finish(module.init_name, tree, module.dims, builder.span)


@dataclass
class _Output:
    layouts: Layouts
    unroll_stack: bool
    names: set[str]
    functions: dict[str, ir.Function] = field(default_factory=dict)
    folders: dict[tuple[Signature, tuple[int, ...]], str] = field(default_factory=dict)
    pushed: dict[str, Span] = field(default_factory=dict)

    def add(self, function: ir.Function) -> None:
        self.functions[function.name] = in_pairs(function)

    def fresh_name(self, name: str) -> str:
        self.names.add(name := ir.unused_name(name, self.names))
        return name

    def layer_function(self, callee: Signature, counts: tuple[int, ...]) -> str:
        """The function that applies one layer, which is itself a stack with these counts."""
        if not counts:
            return callee.name
        if (callee, counts) not in self.folders:
            assert callee.tree and callee.result
            builder = Builder()
            builder.span = span = callee.syntax.name.span
            stack = self.layouts.type(callee.tree, span)
            for layers in reversed(counts):
                stack = StackType(layers, stack)
            params = [builder.param(stack, "θ")]
            for parameter in callee.parameters:
                if parameter.is_runtime and parameter.type:
                    ty = self.layouts.type(parameter.type, span)
                    params.append(builder.param(ty, parameter.name.text))
            used = Binding.identity(terms.variables(*callee.terms))
            fold = ir.Fold(self.layer_function(callee, counts[1:]), counts[0], used)
            result = builder.bind(fold, self.layouts.type(callee.result, span), *params)
            name = self.fresh_name(f"{callee.name}.stack{'x'.join(map(str, counts))}")
            self.add(
                builder.finish(name, result, callee.dims, span, callee.name, ir.FunctionRole.STACK)
            )
            self.folders[callee, counts] = name
        return self.folders[callee, counts]


@dataclass
class Body:
    """The body of a function or of one of its lambdas, which `lambdas` numbers."""

    output: _Output
    owner: typed.Function
    dims: tuple[DimVar, ...]
    lambdas: Iterator[int]
    builder: Builder = field(default_factory=Builder)
    values: dict[typed.Local, Value] = field(default_factory=dict)
    labels: Counter[str] = field(default_factory=Counter)
    layer_index: int = 0

    @cached_property
    def leafwise(self) -> Leafwise:
        return Leafwise(self.builder)

    def function(self) -> None:
        signature = self.owner.signature
        result = self._lower_body([local for local, _ in self.owner.parameters], self.owner.body)
        self.builder.body = self.leafwise.needed(result.var)
        self.output.add(
            self.builder.finish(signature.name, result, self.dims, signature.syntax.span)
        )

    def _lower_body(self, parameters: Sequence[typed.Local], body: typed.Expr) -> Value:
        self.receive(parameters)
        return self.lower(body)

    def _type(self, node: typed.Node) -> Type:
        return self.output.layouts.type(self.owner.type_of(node), node.span)

    def emit(self, node: typed.Node, op: ir.Op, *args: Value) -> Value:
        self.builder.span = node.span
        return self.builder.bind(op, self._type(node), *args)

    def _operation(self, node: typed.Operation, *args: Value) -> Value:
        op, self.builder.span = node.primitive, node.span
        if any(isinstance(arg.type, TupleType | TreeType | StackType) for arg in args):
            if isinstance(op, ops.Elementwise):
                return self.leafwise.map(self._type(node), partial(self.builder.apply, op), *args)
            if op == ops.Sum():
                return self.leafwise.sum(*args)
        return self.emit(node, op, *args)

    def _all(self, nodes: Sequence[typed.Expr]) -> list[Value]:
        return [self.lower(node) for node in nodes]

    def lower(self, node: typed.Expr) -> Value:
        match node:
            case typed.Variable():
                return self.values[node.local]
            case typed.Buffer():
                field = self.emit(node, ir.Field(node.name), self.values[node.tree])
                return self.emit(node, ops.Latest() if node.is_latest else ops.StopGrad(), field)
            case typed.Member():
                return self.emit(node, ir.Field(node.name), self.values[node.tree])
            case typed.LayerIndex():
                return self.emit(node, ir.Constant(self.layer_index))
            case typed.Literal():
                return self.emit(node, ir.Constant(node.value))
            case typed.Operation():
                first, *rest = typed.spine(node)
                value = self._operation(first, *self._all(first.operands))
                for step in rest:
                    value = self._operation(step, value, *self._all(step.operands[1:]))
                return value
            case typed.Dropout():
                rate, key, x = self._all([node.rate, node.key, node.operand])
                ty = self._type(node)
                assert isinstance(ty, TensorType)
                mask = self.emit(node, ops.DropoutMask(ty.shape), rate, key)
                return self.emit(node, ops.Mul(), x, mask)
            case typed.Tuple():
                return self.emit(node, ir.MakeTuple(), *self._all(node.items))
            case typed.Call():
                return self._call(node)
            case typed.Lambda():
                return self._closure(node)
            case typed.Scan():
                return lower_scan(self, node)
            case typed.Map():
                return lower_map(self, node)
            case typed.Reduced():
                return lower_reduced(self, node)
            case typed.CustomGrad():
                return lower_custom_grad(self, node)
            case typed.Iterate():
                return lower_iterate(self, node)
            case typed.Jvp():
                return lower_jvp(self, node)
            case typed.Gradient():
                return self.emit(node, ir.Grad(), self.lower(node.function))
            case typed.Apply():
                return self.emit(node, ir.Apply(), *self._all([node.function, *node.operands]))
            case typed.Lets():
                for pattern, bound in node.bindings:
                    start = len(self.builder.body)
                    self.bind(pattern, self.lower(bound), start)
                return self.lower(node.body)
            case typed.Unevaluable():
                raise AssertionError("an expression without a value has reached lowering")
            case _:
                assert_never(node)

    def bind(self, pattern: typed.Local | typed.Unpacking, value: Value, start: int) -> None:
        """A `let` names the binding that computes its value, if that was made since `start`."""
        body = self.builder.body
        if isinstance(pattern, typed.Unpacking):
            for index, item in enumerate(pattern.items):
                self.bind(item, self.emit(item, ir.Project(index), value), start)
            return
        if len(body) > start and body[-1].var == value.var:
            value = self.builder.value(replace(value.var, name=pattern.name))
            body[-1] = replace(body[-1], var=value.var)
        self.values[pattern] = value

    def inner(self) -> tuple[Body, str]:
        """The body of the next lambda, and its name."""
        name = self.output.fresh_name(f"{self.owner.signature.name}.lambda{next(self.lambdas)}")
        return Body(self.output, self.owner, self.dims, self.lambdas, labels=self.labels), name

    def function_of(self, name: str, result: Value, node: typed.Node) -> ir.Function:
        owner = self.owner.signature.name
        self.builder.body = self.leafwise.needed(result.var)
        return self.builder.finish(
            name, result, self.dims, node.span, owner, ir.FunctionRole.LAMBDA
        )

    def _closure(self, node: typed.Lambda) -> Value:
        inner, name = self.inner()
        result = inner._lower_body(node.captures + node.parameters, node.body)
        self.output.add(inner.function_of(name, result, node))
        return self.emit(node, ir.Closure(name), *(self.values[local] for local in node.captures))

    def receive(self, locals: Sequence[typed.Local]) -> None:
        for local in locals:
            self.values[local] = self.builder.param(self._type(local), local.name)

    def _call(self, node: typed.Call) -> Value:
        counts = tuple(int(stack.count) for stack in node.stacks)
        if node.layers or (counts and self.output.unroll_stack):
            return self._layer_by_layer(node, node.layers or tuple(map(range, counts)))
        args, binding, step = self._all(node.operands), self._binding(node), self._step(node.label)
        if not counts:
            return self.emit(node, ir.Call(node.callee.name, binding, step), *args)
        layer = self.output.layer_function(node.callee, counts[1:])
        return self.emit(node, ir.Fold(layer, counts[0], binding, step), *args)

    def _step(self, label: str, layers: Sequence[str] = ()) -> str:
        """A call path names one call, so a label is numbered if it repeats for some layer."""
        number = self.labels[label]
        taken = (self.labels[f"{label}#{number}{each}"] for each in ("", *layers))
        if not number or not layers or any(taken):
            self.labels[label] = number = number + 1
        self.labels.update(f"{label}#{number}{each}" for each in layers or [""])
        return f"{label}#{number}" if number > 1 else label

    def _layer_by_layer(self, node: typed.Call, layers: Sequence[int | range]) -> Value:
        ranges = [range(x, x + 1) if isinstance(x, int) else x for x in layers]
        if (total := prod(max(x.stop - x.start, 1) for x in ranges)) > limits.CHAIN:
            message = f"a stack is unrolled up to {limits.CHAIN:,} layers, and this has {total:,}"
            raise fault(Code.E5002, message, node.span, "called here")
        once = [None if typed.is_layer_index(x) else self.lower(x) for x in node.operands]
        binding, whole = self._binding(node), once[0]
        places = ["".join(f"[{k}]" for k in indices) for indices in product(*ranges)]
        step = self._step(node.label, places)

        def called(stack: Value, args: list[Value | None], place: str, number: int) -> list[Value]:
            """`args` starts with what the last layer returned, and so does the answer."""
            if not isinstance(stack.type, StackType):
                self.layer_index = number
                values = [x or self.lower(y) for x, y in zip(args, node.operands[1:], strict=True)]
                call = ir.Call(node.callee.name, binding, step + place)
                return [self.emit(node, call, stack, *values)]
            result = [x for x in args[:1] if x]
            for index in ranges[place.count("[")]:
                self.builder.span = node.span
                layer = self.builder.apply(ops.Layer(index), stack)
                inner = [*result, *args[1:]]
                result = called(
                    layer, inner, f"{place}[{index}]", number * int(stack.type.count) + index
                )
            return result

        assert whole
        return called(whole, once[1:], "", 0)[0]

    def _binding(self, node: typed.Call) -> Binding:
        solver = self.owner.solver
        dims = tuple((var, solver.dim(dim)) for var, dim in node.dims if not solver.unknowns(dim))
        if node.prefix is None:
            return Binding(dims)
        prefix = solver.final(terms.Tensor(Element.REAL, (), node.prefix))
        assert isinstance(prefix, terms.Tensor)
        return Binding(dims, prefix.shape)
