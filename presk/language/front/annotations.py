"""Written types, module expressions and initialisers, resolved in a scope."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import assert_never

from presk.diag import Code, Span, counted
from presk.language.front import terms
from presk.language.front.program import Module
from presk.language.front.report import AlreadyReported, fault
from presk.language.front.scope import Scope
from presk.language.front.terms import Instance, ModuleTerm, Term
from presk.language.syntax import tree
from presk.types import KEY, Axis, Dim, DimVar, Element, Init, ScalarType

_BUILT_IN: dict[str, Term] = {"key": KEY, **{scalar.value: scalar for scalar in ScalarType}}


def resolve_type(
    syntax: tree.Type, scope: Scope, earlier: Mapping[str, Term | None] | None = None
) -> Term:
    """`earlier` holds the types of the parameters before this one in a signature."""
    term: Term
    match syntax:
        case tree.TensorType():
            term = _tensor(syntax, scope)
        case tree.TupleType():
            term = terms.Tuple(tuple([resolve_type(item, scope, earlier) for item in syntax.items]))
        case tree.ParamsType():
            term = terms.Tree(_owner(syntax.path, scope, earlier or {}))
        case tree.Named():
            term = _named(syntax, scope)
        case _:
            assert_never(syntax)
    terms.check_size(term, syntax.span)
    return term


def _tensor(syntax: tree.TensorType, scope: Scope) -> terms.Tensor:
    bound = None if syntax.bound is None else scope.length(syntax.bound)
    prefix, axes = None, []
    for position, axis in enumerate(syntax.axes):
        if axis.length is not None:
            axes.append(Axis(scope.length(axis.length), axis.name.text if axis.name else None))
        elif position == 0:
            prefix = terms.RIGID
        else:
            raise fault(Code.E1010, "`...` must come first in a shape", axis.span, "not first")
    return terms.Tensor(Element(syntax.element), tuple(axes), prefix, bound)


def _named(syntax: tree.Named, scope: Scope) -> Term:
    home = scope.home(syntax.path)
    term: Term | None
    if home and home[1] in home[0].aliases:
        if (term := home[0].aliases[home[1]]) is None:
            raise AlreadyReported
    elif module := find_module(syntax.path, scope):
        return _instance(module, syntax.arguments, syntax.span, scope)
    elif (term := _BUILT_IN.get(str(syntax.path))) is None:
        raise scope.undeclared(
            syntax.path, "type", lambda file: [*file.aliases, *file.modules, *_BUILT_IN]
        )
    if syntax.arguments:
        message = f"the type `{syntax.path}` takes no arguments"
        raise fault(Code.E1003, message, syntax.span, "only a module takes dimensions")
    return term


def _owner(path: tree.Path, scope: Scope, earlier: Mapping[str, Term | None]) -> Instance:
    parameter = earlier.get(str(path))
    if isinstance(parameter, Instance):
        return parameter
    if isinstance(parameter, terms.Broken):
        raise AlreadyReported
    if module := find_module(path, scope):
        if module.parameters:
            raise fault(
                Code.E1003,
                f"`params` needs a module without type parameters, and `{path}` has "
                f"{len(module.parameters)}",
                path.span,
                "a generic module",
                help=f"add a parameter `m : {module.itself}` before this one, and write `params m`",
            )
        return Instance(module)
    home = scope.home(path)
    is_other = home and any(home[1] in names for names in (home[0].aliases, home[0].functions))
    if is_other or str(path) in earlier or str(path) in _BUILT_IN or scope.lookup(path) is not None:
        raise fault(Code.E1009, f"`{path}` is not a module", path.span, "`params` needs a module")
    raise scope.undeclared(path, "module", lambda file: [*file.modules])


def find_module(path: tree.Path, scope: Scope) -> Module | None:
    home = scope.home(path)
    return home[0].modules.get(home[1]) if home else None


def _instance(
    module: Module, arguments: tuple[tree.Expr, ...] | None, span: Span, scope: Scope
) -> Instance:
    if len(arguments or ()) != len(module.parameters):
        wanted = counted(len(module.parameters), "dimension")
        message = f"the module `{module.itself}` takes {wanted}"
        raise fault(Code.E1003, message, span, f"given {len(arguments or ())}")
    return Instance(module, tuple(scope.length(argument) for argument in arguments or ()))


def resolve_module(syntax: tree.ModuleExpr, scope: Scope) -> ModuleTerm:
    if isinstance(syntax, tree.Composition):
        return terms.Composition(tuple([resolve_module(part, scope) for part in syntax.parts]))
    module = find_module(syntax.path, scope)
    if str(syntax.path) == "stack" and (module is None or syntax.modules is not None):
        match syntax.arguments, syntax.modules:
            case [count], [layer]:
                return terms.Stack(scope.length(count), resolve_module(layer, scope), count.span)
        message = "`stack` takes one dimension and one module"
        raise fault(Code.E1003, message, syntax.span, "write `stack{N}(M)`")
    if module is None:
        raise scope.undeclared(syntax.path, "module", lambda file: [*file.modules])
    if syntax.modules is not None:
        message = f"`{syntax.path}` takes no module arguments"
        raise fault(Code.E1009, message, syntax.span, "only `stack` does")
    return _instance(module, syntax.arguments, syntax.span, scope)


def with_hidden(term: Term, visible: Callable[[str], DimVar | None]) -> Term:
    """Gives each file `dim` inside a tree the value of the visible dimension of the same name."""

    def leaf(part: Term) -> Term:
        if not isinstance(part, Instance):
            return part
        hidden = tuple(Dim.of(visible(var.name) or var) for var in part.module.hidden)
        return replace(part, hidden=hidden)

    return terms.rewritten(term, leaf)


def resolve_init(syntax: tree.Expr | None) -> Init:
    match syntax:
        case None:
            return Init()
        case tree.Path(names=[tree.Name(text="zeros" | "ones" | "xavier_uniform" as kind)]):
            return Init(kind)
        case tree.Call(
            callee=tree.Path(names=[tree.Name(text="normal")]),
            arguments=[
                tree.Argument(
                    form="keyword", name=tree.Name(text="std"), value=tree.Atom(kind="FLOAT") as std
                )
            ],
        ) if math.isfinite(float(std.text)):
            return Init("normal", (float(std.text),))
        case tree.Call(callee=tree.Path(names=[tree.Name(text="constant" | "uniform" as kind)])):
            numbers = tuple(map(_number, syntax.arguments))
            is_complete = len(numbers) == (1 if kind == "constant" else 2)
            if is_complete and math.isfinite(numbers[-1] - numbers[0]):
                return Init(kind, numbers)
    raise fault(
        Code.E2013,
        "this is not an initialiser",
        syntax.span,
        "expected `zeros`, `ones`, `constant(c)`, `uniform(lo, hi)`, `normal(std = s)` or "
        "`xavier_uniform`",
        help="the numbers are finite literals, and `s` has a fraction or an exponent, as `1.0` has",
    )


def _number(argument: tree.Argument) -> float:
    """The value of a positional literal, which may be negated, and otherwise NaN."""
    value = argument.value
    digits = value.operand if isinstance(value, tree.Negation) else value
    match argument.form, digits:
        case "positional", tree.Atom(kind="NAT" | "FLOAT", text=text):
            return float(text) if digits is value else -float(text)
    return math.nan
