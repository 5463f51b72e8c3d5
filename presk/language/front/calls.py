"""The typing rules of a call: its arguments against the callee's signature."""

from __future__ import annotations

from collections.abc import Sequence

from presk.diag import Code, PreskError, Span, counted, did_you_mean
from presk.language.front import terms, typed
from presk.language.front.annotations import find_definition
from presk.language.front.axis_names import AxisNames
from presk.language.front.buffers import by_mode, is_by_mode
from presk.language.front.builtins import BUILTINS, call_builtin
from presk.language.front.context import Context
from presk.language.front.graphs import cycle_error
from presk.language.front.lambdas import apply, gradient
from presk.language.front.layers import chosen_layers, every_layer, layer_index
from presk.language.front.names import Target, function_template, not_a_function, through_module
from presk.language.front.program import Parameter, Signature
from presk.language.front.remainders import check_natural, divide_lengths
from presk.language.front.report import AlreadyReported, fault
from presk.language.front.solver import Mismatch
from presk.language.front.terms import Term
from presk.language.front.type_arguments import type_arguments
from presk.language.syntax import tree


def call(context: Context, syntax: tree.Call, passed: Sequence[Term] | None) -> typed.Expr:
    path = syntax.callee
    if target := chosen_layers(context, path) or _instance_of_template(context, path):
        return _call_function(context, target, syntax)
    if not isinstance(path, tree.Path) or str(path) in context.locals:
        return apply(context, syntax)
    name = str(path)
    if len(path.names) > 1:
        return _call_function(context, through_module(context, path), syntax)
    if name in context.functions:
        return _call_function(context, Target(context.functions[name]), syntax)
    if is_by_mode(syntax):
        return by_mode(context, syntax)
    if name == "grad":
        return gradient(context, syntax, passed)
    if name in BUILTINS:
        return call_builtin(context, name, syntax)
    raise not_a_function(context, path)


def _instance_of_template(context: Context, callee: tree.Expr) -> Target | None:
    named = tree.Named(callee.span, callee) if isinstance(callee, tree.Path) else callee
    if not isinstance(named, tree.Named):
        return None
    if template := function_template(context, named.path):
        given, errors = type_arguments(template, named, context.scope), context.report.errors
        signature = template.maker.function(template, given, named.span)
        if context.report.errors > errors:
            raise AlreadyReported
        return Target(signature)
    if named is callee and not find_definition(named.path, context.scope):
        message = f"`{named.path}` is no function with type parameters of the kind `nat` or `f64`"
        help = "a call's arguments determine its dimensions, so write no braces"
        raise fault(Code.E1003, message, named.span, "given some here", help=help)
    return None


def _call_function(context: Context, target: Target, syntax: tree.Call) -> typed.Expr:
    callee, solver = target.callee, context.solver
    context.calls.append((callee, syntax.span))
    result = _result_of(context, callee, syntax.span)
    parameters = list(callee.parameters)
    takes_tree = callee.module is not None and target.member is None
    if callee.module:
        parameters.insert(0, Parameter(tree.Name(callee.syntax.name.span, "θ"), callee.tree, None))
    written = _matched(callee, parameters[bool(target.member) :], takes_tree, syntax)

    dims = {var: solver.fresh_dim(var) for var in terms.variables(*callee.terms)}
    if target.instance:
        own = target.instance.module.parameters.values()
        dims.update(zip(own, target.instance.arguments, strict=True))
    prefix = solver.fresh_prefix()

    values: list[typed.Expr | None] = []
    if target.member and target.instance:
        whole = terms.Tree(target.stacks[0] if target.stacks else target.instance)
        values.append(context.member(target.member.text, whole, target.member.span))
    for parameter, expr in zip(parameters[len(values) :], written, strict=True):
        index = layer_index(target, expr) if expr and len(values) > 1 else None
        values.append(index or (_argument(context, parameter, expr) if expr else None))
    if any(value and isinstance(value.term, terms.Broken) for value in values):
        raise AlreadyReported

    operands: list[typed.Expr] = []
    wanted_types: list[Term] = []
    names = AxisNames(callee.axis_names)
    for parameter, value in zip(parameters, values, strict=True):
        assert parameter.type is not None
        wanted = terms.substituted(names.in_caller(parameter.type), dims, prefix)
        if value is None:
            assert parameter.default
            value = context.infer_default(parameter.default, wanted, callee)
        if target.member and target.instance and not operands:
            solver.unify(wanted, terms.Tree(target.instance))
        else:
            if callee.remainders:
                divide_lengths(context, callee, parameter.type, value, dims)
            value = context.argument(value, wanted, parameter.name, callee.title)
            if callee.origin:
                check_natural(context, callee, value, dims)
        names.learn(parameter.type, solver.resolved(value.term))
        if parameter.is_runtime:
            operands.append(value)
            wanted_types.append(wanted)

    result = solver.resolved(terms.substituted(names.in_caller(result), dims, prefix))
    layers, stacks = target.layers, target.stacks
    if layers:
        stacks = tuple(x for x, own in zip(stacks, layers, strict=True) if isinstance(own, range))
    elif any(map(typed.is_layer_index, operands)):
        layers = every_layer(stacks)
    if stacks:
        _check_accumulator(context, callee, wanted_types[1:2], result, syntax.span)
    terms.check_size(result, syntax.span)
    label = target.member.text if target.member else callee.name
    opened = prefix if callee.is_open else None
    return typed.Call(
        syntax.span,
        result,
        callee,
        tuple(operands),
        tuple(dims.items()),
        opened,
        label,
        stacks,
        layers,
    )


def _result_of(context: Context, callee: Signature, span: Span) -> Term:
    if callee.result is None or any(parameter.type is None for parameter in callee.parameters):
        if callee is context.signature:
            raise cycle_error([(callee, callee, span)], "calls")
        context.check_first(callee, span)
    assert callee.result
    return callee.result


def _matched(
    callee: Signature, parameters: Sequence[Parameter], takes_tree: bool, syntax: tree.Call
) -> list[tree.Expr | None]:
    """The expression that fills each parameter, or `None` where its default does."""
    names = [""] * takes_tree + [parameter.name.text for parameter in parameters[takes_tree:]]
    positions = {name: k for k, name in reversed(list(enumerate(names)))}
    filled: list[tree.Expr | None] = [None] * len(parameters)

    def refusal(message: str, span: Span, help: str | None = None) -> PreskError:
        usage = f"{callee.title}({', '.join(parameter.name.text for parameter in parameters)})"
        return fault(Code.E2004, message, span, f"the function is `{usage}`", help=help)

    empty = (k for k in range(len(filled)) if filled[k] is None)
    for argument in syntax.arguments:
        if argument.form == "positional":
            position = next(empty, None)
            if position is None:
                wanted = counted(len(parameters), "argument")
                raise refusal(f"`{callee.title}` takes {wanted}", argument.span)
        elif argument.form == "keyword" and argument.name:
            name = argument.name.text
            if name not in positions:
                message = f"`{callee.title}` has no parameter `{name}`"
                raise refusal(message, argument.name.span, did_you_mean(name, names))
            position = positions[name]
            if filled[position] is not None:
                raise refusal(f"the argument `{name}` is given twice", argument.span)
        else:
            advice = "write `name = value` to fill a parameter by its name"
            raise refusal("only builtins take axes as arguments", argument.span, advice)
        filled[position] = argument.value
    for parameter, expr in zip(parameters, filled, strict=True):
        if expr is None and parameter.default is None:
            message = f"the call of `{callee.title}` lacks the argument `{parameter.name.text}`"
            help = "the module's parameter tree is the first argument" if takes_tree else None
            raise refusal(message, syntax.span, help)
    return filled


def _argument(context: Context, parameter: Parameter, expr: tree.Expr) -> typed.Expr:
    """A module's name is an argument that exists only during checking."""
    if not parameter.is_runtime and (name := tree.bare_name(expr)):
        if name.text in context.locals:
            return typed.Unevaluable(expr.span, context.locals[name.text].term)
        if context.module and name.text in context.module.uses:
            return typed.Unevaluable(expr.span, context.module.uses[name.text].module)
    return context.infer(expr)


def _check_accumulator(
    context: Context, callee: Signature, first: Sequence[Term], result: Term, span: Span
) -> None:
    if not first:
        message = f"a stack passes a value from layer to layer, and `{callee.title}` takes none"
        raise fault(Code.E2004, message, span, "called through a stack")
    try:
        context.solver.unify(first[0], result)
    except Mismatch as mismatch:
        taken, returned = (context.solver.resolved(term) for term in (first[0], result))
        message = f"a layer of a stack must return what it takes: {mismatch.reason}"
        label = f"`{callee.title}` takes `{taken}` and returns `{returned}`"
        raise fault(Code.E2002, message, span, label) from None
