"""What a name in a body stands for, as a value or as a callee, and why it stands for nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from presk.diag import Code, PreskError, Span, did_you_mean
from presk.language.front import terms, typed
from presk.language.front.annotations import find_definition, find_module, needs_arguments
from presk.language.front.builtins import BUILTINS
from presk.language.front.context import Context
from presk.language.front.lambdas import awaken
from presk.language.front.library import library_advice, offered_names
from presk.language.front.program import Definition, Module, Signature
from presk.language.front.recipes import RECIPES
from presk.language.front.report import AlreadyReported, fault
from presk.language.front.terms import BROKEN, Instance, Term
from presk.language.syntax import tree
from presk.types import Dim, ScalarType

BUILTIN_NAMES = (*BUILTINS, "grad")


@dataclass(frozen=True)
class Target:
    """`member` is the `use` that supplies the tree, and `stacks` are those around its module.

    `layers` has what the call selects of each stack, if it selects.
    """

    callee: Signature
    instance: Instance | None = None
    member: tree.Name | None = None
    stacks: tuple[terms.Stack, ...] = ()
    layers: tuple[int | range, ...] = ()


def variable(context: Context, path: tree.Path, passed: Sequence[Term] | None) -> typed.Expr:
    name, module = path.names[0].text, context.module
    local = context.locals.get(name)
    is_member = module is not None and (name in module.params or name in module.uses)
    if len(path.names) > 1:
        if local or (is_member and name not in context.scope.file.imports):
            raise no_field(path.names[1])
    elif local and isinstance(local.term, terms.ModuleTerm):
        return context.without_value(path.span, local.term, "a module")
    elif local:
        awaken(context, local, passed)
        if local in context.awoken and context.awoken[local].term is BROKEN:
            raise AlreadyReported
        return typed.Variable(path.span, local.term, context.capture(local))
    elif module and name in module.params:
        member = context.member(name, module.params[name].type, path.span)
        if not module.params[name].is_buffer:
            return member
        return typed.Buffer(member.span, member.term, member.tree, name, context.is_updating)
    elif module and name in module.uses:
        return context.without_value(path.span, module.uses[name].module, "a module")
    given, real = context.scope.given(path), context.scope.real(path)
    is_shadowed = given is not None and not (isinstance(given, Dim) and given.is_constant)
    if not is_shadowed and (value := context.scope.constant(path)) is not None:
        kind = typed.Literal if real is None else typed.WholeDecimal
        return kind(path.span, ScalarType.NAT, value)
    if real is not None:
        return typed.Literal(path.span, ScalarType.F64, real)
    raise _not_a_value(context, path)


def _not_a_value(context: Context, path: tree.Path) -> PreskError:
    name = str(path)
    help: str | None
    if name == "training":
        help = "write `where(training, a, b)`"
        return fault(Code.E2001, "the mode is not a value", path.span, "used as one", help=help)
    owner = find_module(replace(path, names=path.names[:-1] or path.names), context.scope)
    is_method = owner and len(path.names) > 1 and path.names[-1].text in owner.functions
    if context.scope.lookup(path) is not None:
        message = f"the dimension `{name}` is not a value"
        help = (
            f"`mean` divides by a length, `sum(ones(a: {name}))` is one, and a `const` is a value"
        )
        return fault(Code.E2001, message, path.span, "used as a value", help=help)
    if (
        is_method
        or _imported(context, path)
        or function_template(context, path)
        or name in context.functions
        or name in BUILTIN_NAMES
    ):
        message = f"the function `{name}` is not a value"
        help = f"wrap it in a lambda: `λ x. {name}(x)`"
        return fault(Code.E2012, message, path.span, "used as a value", help=help)
    if find_definition(path, context.scope):
        return module_as_value(path.span)
    if owner:
        return no_field(path.names[-1])
    known = [*context.locals, *context.scope.file.constants, *context.scope.file.reals]
    known += context.module.params if context.module else []
    message, help = f"no variable named `{name}`", did_you_mean(name, known) or RECIPES.get(name)
    return fault(Code.E2001, message, path.span, "not in scope", help=help)


def no_field(name: tree.Name) -> PreskError:
    help = RECIPES.get(f".{name.text}", "only a module's own functions read its `param`s")
    message = f"the field `{name.text}` cannot be read"
    return fault(Code.E2005, message, name.span, "values have no fields", help=help)


def module_as_value(span: Span) -> PreskError:
    help = "pass the name of a `use` member, or of a parameter that has a module's type"
    return fault(Code.E2005, "a module is not a value", span, "used as a value", help=help)


def not_a_function(context: Context, path: tree.Path) -> PreskError:
    name, module = str(path), context.module
    if name == "vjp":
        message = f"`{name}` is not part of the language"
        return fault(Code.E2012, message, path.span, "refused", help="differentiate with `grad`")
    is_member = module is not None and (name in module.params or name in module.uses)
    if is_member or find_module(path, context.scope) or context.scope.lookup(path) is not None:
        is_module = name in context.scope.file.modules or (module and name in module.uses)
        help = f"call one of its functions, as in `{name}.apply(…)`" if is_module else None
        return fault(Code.E2005, f"`{name}` is not a function", path.span, "called here", help=help)
    help = RECIPES.get(name) or library_advice(name)
    help = help or did_you_mean(name, [*context.functions, *BUILTIN_NAMES])
    if module and name in module.functions:
        help = "a module's functions cannot call each other; move this one to the top level"
    return fault(Code.E2001, f"no function named `{name}`", path.span, "not in scope", help=help)


def through_module(context: Context, path: tree.Path) -> Target:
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
            return Target(callee, term, head if use else None, tuple(stacks))
        # It may still mean an import whose alias is also a member's name.
        if head.text not in context.scope.file.imports:
            label = f"`{head.text}` is `{term}`, and a call reaches one level into one module"
            raise fault(Code.E2005, f"`{path}` is not a function", path.span, label)

    prefix = tree.Path(head.span.to(owner[-1].span), tuple(owner))
    module = find_module(prefix, context.scope)
    if not (module and last.text in module.functions) and (function := _imported(context, path)):
        return Target(function)
    if module is None and find_definition(prefix, context.scope):
        raise needs_arguments(prefix)
    if module is None:
        raise _no_module(context, path, prefix)
    if module.parameters:
        message = f"`{prefix}` has type parameters, so it cannot be called by its name"
        help = f"take a parameter `m : {module.itself}`, and call `m.{last.text}(…)`"
        raise fault(Code.E1003, message, prefix.span, "a generic module", help=help)
    return Target(_function_of(module, last), Instance(module))


def _imported(context: Context, path: tree.Path) -> Signature | None:
    """The function of `alias.f`."""
    home = context.scope.home(path) if len(path.names) > 1 else None
    return home[0].functions.get(home[1]) if home else None


def function_template(context: Context, path: tree.Path) -> Definition | None:
    head, module = path.names[0].text, context.module
    is_hidden = head in context.locals or (module and len(path.names) > 1 and head in module.uses)
    # A default sees no functions.
    if is_hidden or context.functions is not context.scope.file.functions:
        return None
    home = context.scope.home(path)
    return home[0].templates.get(home[1]) if home else None


def _no_module(context: Context, path: tree.Path, prefix: tree.Path) -> PreskError:
    file, name = context.scope.file, str(prefix)
    help: str | None
    if imported := file.imports.get(name):
        offered = [*imported.functions, *imported.templates, *offered_names(imported)]
        help = did_you_mean(path.names[-1].text, offered)
        if path.names[-1].text in imported.definitions:
            help = f"`{path}` is a module: write `use m : {path}…`, and call `m.apply(…)`"
        return fault(
            Code.E2001, f"no function named `{path}`", path.span, "not in scope", help=help
        )
    if context.module and name in context.module.params:
        return fault(Code.E2005, f"`{path}` is not a function", path.span, f"`{name}` is a `param`")
    known = [*file.modules, *(context.module.uses if context.module else ())]
    for alias, imported in file.imports.items():
        known += [f"{alias}.{module}" for module in imported.modules] if imported else []
    help = did_you_mean(name, known)
    return fault(Code.E2001, f"no module named `{name}`", prefix.span, "not in scope", help=help)


def _function_of(module: Module, name: tree.Name) -> Signature:
    if name.text in module.functions:
        return module.functions[name.text]
    message = f"the module `{module.title}` has no function `{name.text}`"
    help = did_you_mean(name.text, module.functions)
    raise fault(Code.E2005, message, name.span, "called here", help=help)
