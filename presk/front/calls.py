"""The typing rules of calls: to functions, through modules and stacks, to lambdas, and `grad`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from presk.diag import Code, Label, PreskError, Span, did_you_mean
from presk.front import terms, typed
from presk.front.annotations import find_module
from presk.front.builtins import BUILTINS, call_builtin
from presk.front.context import Context, conversion_hint
from presk.front.graphs import cycle_error
from presk.front.program import Module, Parameter, Signature
from presk.front.report import AlreadyReported, counted, fault
from presk.front.solver import Mismatch, kind_of
from presk.front.terms import Instance, Term
from presk.syntax import tree
from presk.types import Element

BUILTIN_NAMES = (*BUILTINS, "grad")


class NeedsCallee(Exception):
    """The callee has parameters without a type, which only checking it can give."""

    def __init__(self, callee: Signature, span: Span) -> None:
        self.callee = callee
        self.span = span


@dataclass(frozen=True)
class _Target:
    """`member` is the `use` that supplies the tree, and `stacks` are those around its module."""

    callee: Signature
    instance: Instance | None = None
    member: tree.Name | None = None
    stacks: tuple[terms.Stack, ...] = ()


def call(context: Context, syntax: tree.Call, given: Sequence[Term] | None) -> typed.Expr:
    path = syntax.callee
    if not isinstance(path, tree.Path) or str(path) in context.locals:
        return _apply(context, syntax)
    name = str(path)
    if len(path.names) > 1:
        return _call_function(context, _through_module(context, path), syntax)
    if name in context.functions:
        return _call_function(context, _Target(context.functions[name]), syntax)
    if name == "grad":
        return _gradient(context, syntax, given)
    if name in BUILTINS:
        return call_builtin(context, name, syntax)
    raise _not_a_function(context, path)


def _not_a_function(context: Context, path: tree.Path) -> PreskError:
    name, module = str(path), context.module
    if name == "vjp":
        message = f"`{name}` is not part of the language"
        return fault(Code.E2012, message, path.span, "refused", help="differentiate with `grad`")
    is_member = module is not None and (name in module.params or name in module.uses)
    if is_member or find_module(path, context.scope) or context.scope.lookup(path) is not None:
        is_module = name in context.scope.file.modules or (module and name in module.uses)
        help = f"call one of its functions, as in `{name}.apply(…)`" if is_module else None
        return fault(Code.E2005, f"`{name}` is not a function", path.span, "called here", help=help)
    help = did_you_mean(name, [*context.functions, *BUILTIN_NAMES])
    if module and name in module.functions:
        help = "a module's functions cannot call each other; move this one to the top level"
    return fault(Code.E2001, f"no function named `{name}`", path.span, "not in scope", help=help)


def _through_module(context: Context, path: tree.Path) -> _Target:
    *owner, last = path.names
    head = owner[0]
    local = context.locals.get(head.text)
    use = context.module.uses.get(head.text) if context.module and not local else None
    if local or use:
        term = use.module if use else context.solver.resolved(context.locals[head.text].term)
        stacks = []
        while isinstance(term, terms.Stack):
            stacks.append(term)
            term = term.layer
        if isinstance(term, terms.Broken):
            raise AlreadyReported
        if isinstance(term, Instance) and len(owner) == 1:
            callee = _function_of(term.module, last)
            return _Target(callee, term, head if use else None, tuple(stacks))
        # `a.M.f` may still mean an import whose alias is also a member's name.
        if len(owner) == 1 or head.text not in context.scope.file.imports:
            label = f"`{head.text}` is `{term}`, and a call reaches one level into one module"
            raise fault(Code.E2005, f"`{path}` is not a function", path.span, label)

    prefix = tree.Path(head.span.to(owner[-1].span), tuple(owner))
    module = find_module(prefix, context.scope)
    if module is None:
        raise _no_module(context, path, prefix)
    if module.parameters:
        message = f"`{prefix}` has type parameters, so it cannot be called by its name"
        help = f"take a parameter `m : {module.itself}`, and call `m.{last.text}(…)`"
        raise fault(Code.E1003, message, prefix.span, "a generic module", help=help)
    return _Target(_function_of(module, last), Instance(module))


def _no_module(context: Context, path: tree.Path, prefix: tree.Path) -> PreskError:
    file, name = context.scope.file, str(prefix)
    help: str | None
    if name in file.imports:
        help = "an import brings no top-level functions; put the function into a module"
        return fault(
            Code.E2001, f"no function named `{path}`", path.span, "not in scope", help=help
        )
    if context.module and name in context.module.params:
        return fault(Code.E2005, f"`{path}` is not a function", path.span, f"`{name}` is a `param`")
    known = [*file.modules, *(context.module.uses if context.module else ())]
    for alias, imported in file.imports.items():
        known += [f"{alias}.{each}" for each in imported.modules] if imported else []
    help = did_you_mean(name, known)
    return fault(Code.E2001, f"no module named `{name}`", prefix.span, "not in scope", help=help)


def _function_of(module: Module, name: tree.Name) -> Signature:
    if name.text in module.functions:
        return module.functions[name.text]
    message = f"the module `{module.title}` has no function `{name.text}`"
    help = did_you_mean(name.text, module.functions)
    raise fault(Code.E2005, message, name.span, "called here", help=help)


def _call_function(context: Context, target: _Target, syntax: tree.Call) -> typed.Expr:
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
        values.append(_argument(context, parameter, expr) if expr else None)
    if any(value and isinstance(value.term, terms.Broken) for value in values):
        raise AlreadyReported

    operands: list[typed.Expr] = []
    wanted_types: list[Term] = []
    for parameter, value in zip(parameters, values, strict=True):
        assert parameter.type is not None
        wanted = terms.substituted(parameter.type, dims, prefix)
        if value is None:
            assert parameter.default
            value = context.infer_default(parameter.default, wanted, callee)
        if target.member and target.instance and not operands:
            solver.unify(wanted, terms.Tree(target.instance))
        else:
            value = _passed(context, value, wanted, parameter.name, callee.title)
        if parameter.is_runtime:
            operands.append(value)
            wanted_types.append(wanted)

    result = solver.resolved(terms.substituted(result, dims, prefix))
    if target.stacks:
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
        target.stacks,
    )


def _result_of(context: Context, callee: Signature, span: Span) -> Term:
    untyped = any(parameter.type is None for parameter in callee.parameters)
    if callee is context.signature and (untyped or callee.result is None):
        raise cycle_error([(callee, callee, span)], "calls")
    if callee.result is None:
        raise fault(
            Code.E2012,
            f"`{callee.title}` has no result type, and has not been checked yet",
            span,
            "called here",
            also=[Label(callee.syntax.name.span, "declared without `->`")],
            help="write its result type",
        )
    if untyped:
        raise NeedsCallee(callee, span)
    return callee.result


def _matched(
    callee: Signature, parameters: Sequence[Parameter], takes_tree: bool, syntax: tree.Call
) -> list[tree.Expr | None]:
    """The expression that fills each parameter, or `None` where its default does."""
    names = ["" if takes_tree and k == 0 else each.name.text for k, each in enumerate(parameters)]
    filled: list[tree.Expr | None] = [None] * len(parameters)

    def refusal(message: str, span: Span, help: str | None = None) -> PreskError:
        usage = f"{callee.title}({', '.join(each.name.text for each in parameters)})"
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
            if name not in names:
                message = f"`{callee.title}` has no parameter `{name}`"
                raise refusal(message, argument.name.span, did_you_mean(name, names))
            position = names.index(name)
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


def _passed(
    context: Context, value: typed.Expr, wanted: Term, name: tree.Name | None, title: str
) -> typed.Expr:
    value = context.passed(value, wanted)
    mismatch = context.solver.attempt(lambda: context.solver.unify(wanted, value.term))
    if mismatch is None:
        return value
    wanted, found = context.solver.resolved(wanted), context.solver.resolved(value.term)
    labels = [context.typed_label(value)]
    labels += [Label(name.span, f"this needs `{wanted}`")] if name else []
    subject = f"`{name.text}` of `{title}`" if name else f"`{wanted}`, which {title} takes"
    needs_real = isinstance(wanted, terms.Tensor) and wanted.element is Element.REAL
    raise PreskError(
        mismatch.code,
        f"this argument does not fit {subject}: {mismatch.reason}",
        labels=labels,
        help=conversion_hint(value, found) if needs_real else None,
    )


def _check_accumulator(
    context: Context, callee: Signature, first: Sequence[Term], result: Term, span: Span
) -> None:
    if not first:
        message = f"a stack passes a value from layer to layer, and `{callee.title}` takes none"
        raise fault(Code.E2004, message, span, "called through a stack")
    try:
        context.solver.unify(first[0], result)
    except Mismatch as mismatch:
        given, returned = (context.solver.resolved(each) for each in (first[0], result))
        message = f"a layer of a stack must return what it takes: {mismatch.reason}"
        label = f"`{callee.title}` takes `{given}` and returns `{returned}`"
        raise fault(Code.E2002, message, span, label) from None


def _apply(context: Context, syntax: tree.Call) -> typed.Expr:
    for argument in syntax.arguments:
        if argument.form != "positional":
            message = "a lambda takes only positional arguments"
            raise fault(Code.E2004, message, argument.span, "not positional")
    arguments = [context.infer(argument.value) for argument in syntax.arguments]
    function = context.infer(syntax.callee, [argument.term for argument in arguments])
    arrow = context.type_of(function)
    if not isinstance(arrow, terms.Arrow):
        raise context.refusal(Code.E2005, f"{kind_of(arrow)} is not a function", function)
    check_arity(len(arrow.parameters), len(arguments), function.span)
    operands = [
        _passed(context, argument, wanted, None, "the function")
        for argument, wanted in zip(arguments, arrow.parameters, strict=True)
    ]
    return typed.Apply(syntax.span, arrow.result, function, tuple(operands))


def check_arity(wanted: int, given: int, span: Span) -> None:
    if wanted != given:
        message = f"this function takes {counted(wanted, 'argument')}"
        help = "a lambda has one parameter for each name of its pattern"
        raise fault(Code.E2004, message, span, f"it is given {given}", help=help)


def _gradient(context: Context, syntax: tree.Call, given: Sequence[Term] | None) -> typed.Expr:
    if [argument.form for argument in syntax.arguments] != ["positional"]:
        message = "the arguments of `grad` do not have its form"
        raise fault(Code.E2004, message, syntax.span, "expected `grad(λ p. e)`")
    function = context.infer(syntax.arguments[0].value, given)
    arrow = context.type_of(function)
    if not isinstance(arrow, terms.Arrow):
        raise context.refusal(Code.E2002, f"`grad` needs a lambda, not {kind_of(arrow)}", function)
    if len(arrow.parameters) != 1:
        help = "to differentiate by several tensors, pass a tuple to a function that unpacks it"
        message = "`grad` needs a lambda of one parameter"
        raise context.refusal(Code.E2004, message, function, help=help)
    with context.matching("`grad` needs a lambda that returns `ℝ[]`", function):
        context.solver.unify(terms.REAL, arrow.result)
    return typed.Gradient(syntax.span, terms.Arrow(arrow.parameters, arrow.parameters[0]), function)
