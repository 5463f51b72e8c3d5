"""Written types, module expressions and initialisers, resolved in a scope."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import assert_never

from presk.diag import Code, PreskError, counted, limits
from presk.language.front import terms
from presk.language.front.program import Definition, Given, Module
from presk.language.front.report import AlreadyReported, fault
from presk.language.front.scope import Scope
from presk.language.front.terms import Instance, ModuleTerm, Term
from presk.language.front.type_arguments import type_arguments
from presk.language.syntax import tree
from presk.types import KEY, Axis, Dim, DimVar, Element, ScalarType

BUILT_IN_TYPES: dict[str, Term] = {"key": KEY, **{scalar.value: scalar for scalar in ScalarType}}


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
    elif definition := find_definition(syntax.path, scope):
        return _instance(definition, syntax, scope)
    elif (term := BUILT_IN_TYPES.get(str(syntax.path))) is None:
        raise scope.undeclared(
            syntax.path, "type", lambda file: [*file.aliases, *file.definitions, *BUILT_IN_TYPES]
        )
    if syntax.arguments or syntax.keywords:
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
    if find_definition(path, scope):
        raise needs_arguments(path)
    home = scope.home(path)
    is_other = home and any(home[1] in names for names in (home[0].aliases, home[0].functions))
    if (
        is_other
        or str(path) in earlier
        or str(path) in BUILT_IN_TYPES
        or scope.lookup(path) is not None
    ):
        raise fault(Code.E1009, f"`{path}` is not a module", path.span, "`params` needs a module")
    raise scope.undeclared(path, "module", lambda file: [*file.modules])


def needs_arguments(path: tree.Path) -> PreskError:
    help = f"name a variant, as in `module Mine = {path}{{…}}`, and write `Mine` here"
    return fault(Code.E1003, f"`{path}` is a template", path.span, "without arguments", help=help)


def find_module(path: tree.Path, scope: Scope) -> Module | None:
    """One that is declared, and is no template."""
    definition = find_definition(path, scope)
    if definition is None or definition.is_template:
        return None
    return definition.file.modules[definition.syntax.name.text]


def find_definition(path: tree.Path, scope: Scope) -> Definition | None:
    if isinstance(given := scope.given(path), Definition):
        return given
    home = scope.home(path)
    return home[0].definitions.get(home[1]) if home else None


def module_arguments(definition: Definition, syntax: tree.Named, scope: Scope) -> dict[str, Given]:
    """What stands in the braces, and then in the parentheses."""
    assert not isinstance(definition.syntax, tree.Function)
    names = [name.text for name in definition.syntax.modules]
    if syntax.modules is not None and not names:
        message, help = f"`{syntax.path}` takes no modules", "declare some: `module M(A, B) { … }`"
        raise fault(Code.E1009, message, syntax.span, "given some here", help=help)
    given = type_arguments(definition, syntax, scope)
    if len(syntax.modules or ()) != len(names):
        message = f"`{syntax.path}({', '.join(names)})` takes {counted(len(names), 'module')}"
        raise fault(Code.E1003, message, syntax.span, f"given {len(syntax.modules or ())}")
    return given | {
        name: _module_argument(written, scope)
        for name, written in zip(names, syntax.modules or (), strict=True)
    }


def _module_argument(syntax: tree.ModuleExpr, scope: Scope) -> Given:
    """A bare name may leave its arguments to the template."""
    if isinstance(syntax, tree.Named) and syntax.is_bare:
        is_whole = isinstance(scope.given(syntax.path), ModuleTerm)
        if not is_whole and (definition := find_definition(syntax.path, scope)):
            return definition
    term = resolve_module(syntax, scope)
    if (size := sum(1 for _ in terms.parts(term))) > limits.NESTING:
        message = f"a module argument may have {limits.NESTING} parts, and this has {size}"
        raise fault(Code.E1010, message, syntax.span, "too large")
    return term


def _instance(definition: Definition, syntax: tree.Named, scope: Scope) -> Instance:
    given = module_arguments(definition, syntax, scope)
    if definition.is_template:
        return definition.maker.module(definition, given, syntax.span)
    module = definition.file.modules[definition.syntax.name.text]
    return Instance(module, tuple(value for value in given.values() if isinstance(value, Dim)))


def resolve_module(syntax: tree.ModuleExpr, scope: Scope) -> ModuleTerm:
    if isinstance(syntax, tree.Composition):
        return terms.Composition(tuple([resolve_module(part, scope) for part in syntax.parts]))
    if isinstance(given := scope.given(syntax.path), ModuleTerm):
        if not syntax.is_bare:
            message = f"`{syntax.path}` is `{given}`, which has its arguments already"
            help = "pass the module by its bare name"
            raise fault(Code.E1003, message, syntax.span, "given more here", help=help)
        return given
    definition = find_definition(syntax.path, scope)
    if str(syntax.path) == "stack" and (definition is None or syntax.modules is not None):
        match syntax.arguments, syntax.keywords, syntax.modules:
            case [count], [], [layer]:
                return terms.Stack(scope.length(count), resolve_module(layer, scope), count.span)
        message = "`stack` takes one dimension and one module"
        raise fault(Code.E1003, message, syntax.span, "write `stack{N}(M)`")
    if definition is None:
        raise scope.undeclared(syntax.path, "module", lambda file: [*file.definitions])
    return _instance(definition, syntax, scope)


def with_hidden(term: Term, visible: Callable[[str], DimVar | None]) -> Term:
    """Gives each file `dim` inside a tree the value of the visible dimension of the same name."""

    def leaf(part: Term) -> Term:
        if not isinstance(part, Instance):
            return part
        hidden = tuple(Dim.of(visible(var.name) or var) for var in part.module.hidden)
        return replace(part, hidden=hidden)

    return terms.rewritten(term, leaf)
