"""The members of modules and the signatures of functions, declared or made from templates."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from dataclasses import replace

from presk.diag import Code, Label, Span, limits
from presk.language.front import terms
from presk.language.front.annotations import (
    find_definition,
    module_arguments,
    resolve_module,
    resolve_type,
    with_hidden,
)
from presk.language.front.initialisers import resolve_init
from presk.language.front.instances import Instances
from presk.language.front.program import (
    FIXED_KINDS,
    Definition,
    File,
    Given,
    Module,
    Param,
    Parameter,
    Program,
    Signature,
    Use,
)
from presk.language.front.report import Report, fault
from presk.language.front.scope import Scope, natural
from presk.language.front.terms import Instance, Term
from presk.language.front.trees import Trees
from presk.language.syntax import tree
from presk.types import Dim, DimVar, Element
from presk.types.facts import Facts


def scope_of(signature: Signature, facts: Facts) -> Scope:
    outer = signature.module.given if signature.module else {}
    return Scope(signature.file, facts, (signature.own, signature.given, outer))


def is_new(name: tree.Name, seen: dict[str, tree.Name], what: str, report: Report) -> bool:
    first = seen.setdefault(name.text, name)
    if first is not name:
        message = f"the {what} `{name.text}` is declared twice"
        earlier = Label(first.span, "first declared here")
        report.add(fault(Code.E1008, message, name.span, "again here", also=[earlier]))
    return first is name


class Definer:
    """Modules may name each other in any order, so each waits until `settle`."""

    def __init__(self, program: Program, taken: set[str], report: Report) -> None:
        self._facts, self._report = program.facts, report
        self._instances = Instances(program, taken)
        self._trees = Trees(report)
        self._methods: deque[Signature] = deque()
        self._functions: deque[Signature] = deque()

    def declare(
        self, syntax: tree.Module | tree.Variant | tree.Function, name: str, file: File
    ) -> None:
        definition, title = Definition(syntax, name, file, self), syntax.name.text
        if isinstance(syntax, tree.Function):
            self._check_kinds(syntax.type_parameters, ("dim", "axis", "nat", "f64"))
            if definition.is_template:
                file.templates[title] = definition
            else:
                file.functions[title] = Signature(title, name, file, None, syntax)
                self._functions.append(file.functions[title])
            return
        self._check_kinds(syntax.type_parameters, ("dim", *FIXED_KINDS), syntax.modules)
        file.definitions[title] = definition
        if not definition.is_template:
            parameters = {each: DimVar(each, f"module {name}") for each in definition.formals}
            given = {each: Dim.of(var) for each, var in parameters.items()}
            file.modules[title] = Module(title, name, file, file, syntax, parameters, given)
            self._instances.waiting.append(file.modules[title])

    def module(self, template: Definition, given: dict[str, Given], span: Span) -> Instance:
        return self._instances.module(template, given, span)

    def function(self, template: Definition, given: dict[str, Given], span: Span) -> Signature:
        signature, is_fresh = self._instances.function(template, given, span)
        if is_fresh:
            self._functions.append(signature)
            self.settle()
        return signature

    def settle(self) -> None:
        self._complete_modules()
        while pending := self._methods or self._functions:
            signature = pending.popleft()
            with self._report.made_at(signature.origin):
                self._signature(signature)

    def _complete_modules(self) -> None:
        modules = self._instances.waiting
        for module in modules:  # The list grows by the instances that these use.
            with self._report.made_at(module.origin):
                self._follow_variants(module)
            with self._report.made_at(module.origin):
                self._members(module)
        self._instances.waiting = []
        self._trees.complete(modules)

    def _check_kinds(
        self,
        groups: Iterable[tree.TypeParameters],
        kinds: tuple[str, ...],
        modules: Iterable[tree.Name] = (),
    ) -> None:
        seen: dict[str, tree.Name] = {}
        for group in groups:
            kind, is_inferred = group.kind, "axis" in kinds and group.kind.text in ("dim", "axis")
            with self._report.recovering():
                if kind.text not in kinds:
                    message = f"a type parameter cannot have the kind `{kind.text}`"
                    label = f"expected {' or '.join(f'`{each}`' for each in kinds)}"
                    help = "write `...` in a shape to accept any leading axes"
                    raise fault(Code.E1010, message, kind.span, label, help=help)
                if group.default and is_inferred:
                    message = "the arguments of a call determine this, so it has no default"
                    raise fault(Code.E1010, message, group.default.span, "a default")
                if group.below and not (is_inferred and kind.text == "dim"):
                    message = "only a function's dimension can be a remainder"
                    raise fault(Code.E1010, message, group.below.span, "a bound")
            for name in group.names:
                is_new(name, seen, "type parameter", self._report)
        for name in modules:
            is_new(name, seen, "type parameter", self._report)

    def _follow_variants(self, module: Module) -> None:
        """Gives a variant the text of the module that it names, with that one's arguments."""
        syntax = declared = module.declaration
        module.syntax = tree.Module(declared.span, declared.name, (), ())
        with self._report.recovering():
            for _ in range(limits.NESTING):
                if isinstance(syntax, tree.Module):
                    module.syntax = syntax
                    return
                named, scope = syntax.module, self._scope(module)
                target = find_definition(named.path, scope)
                if target is None:
                    raise scope.undeclared(named.path, "module", lambda file: [*file.definitions])
                assert not isinstance(target.syntax, tree.Function)
                module.given = module_arguments(target, named, scope)
                module.file, syntax = target.file, target.syntax
                module.origin = module.origin or named.span
            message = f"the variant `{module.title}` leads to no module with members"
            raise fault(Code.E2016, message, declared.span, "variants name each other in a cycle")

    def _scope(self, module: Module) -> Scope:
        return Scope(module.file, self._facts, (module.given,))

    def _members(self, module: Module) -> None:
        scope, report = self._scope(module), self._report
        seen: dict[str, tree.Name] = {}
        for member in module.syntax.members:
            written = (member.name,) if isinstance(member, tree.Function) else member.names
            names = [name.text for name in written if is_new(name, seen, "member", report)]
            with report.recovering():
                match member:
                    case tree.Param():
                        module.params.update(dict.fromkeys(names, self._param(member, scope)))
                    case tree.Use():
                        use = Use(resolve_module(member.module, scope), member.module.span)
                        module.uses.update(dict.fromkeys(names, use))
                    case tree.Function() if names:
                        self._check_kinds(member.type_parameters, ("dim", "axis"))
                        title, name = (f"{x}.{names[0]}" for x in (module.title, module.name))
                        method = Signature(title, name, module.file, module, member)
                        method.origin, module.functions[names[0]] = module.origin, method
                        self._methods.append(method)

    def _param(self, syntax: tree.Param, scope: Scope) -> Param:
        term = resolve_type(syntax.type, scope)
        is_closed = isinstance(term, terms.Tensor) and term.prefix is None
        if not isinstance(term, terms.Tensor) or not is_closed or term.element is not Element.REAL:
            word = "buffer" if syntax.is_buffer else "param"
            message = f"a `{word}` must be a real tensor with a closed shape"
            raise fault(Code.E1009, message, syntax.type.span, f"this is `{term}`")
        return Param(term, resolve_init(syntax, term, scope, self._report), syntax.is_buffer)

    def _type_parameters(self, signature: Signature, owner: str) -> None:
        scope = scope_of(signature, self._facts)
        for group in signature.syntax.type_parameters:
            names = [name.text for name in group.names]
            if group.kind.text == "axis":
                signature.axis_names += tuple(names)
            elif group.kind.text not in FIXED_KINDS:
                signature.own |= {name: DimVar(name, owner) for name in names}
            if group.below and group.kind.text == "dim":
                with self._report.recovering():
                    self._remainders(signature, names, group.below, scope)

    def _remainders(
        self, signature: Signature, names: list[str], below: tree.Expr, scope: Scope
    ) -> None:
        divisor = natural(scope.dim(below), below.span, "the bound of a remainder")
        if not divisor:
            raise fault(Code.E1005, "a step must be positive", below.span, "this is 0")
        for name in names:
            signature.remainders[signature.own[name]] = divisor
            self._facts.add(signature.own[name], Dim(divisor - 1))
            if divisor == 1:
                del signature.own[name]
                signature.given[name] = Dim(0)

    def _signature(self, signature: Signature) -> None:
        syntax, owner, report = signature.syntax, f"fn {signature.name}", self._report
        self._type_parameters(signature, owner)

        def declare(name: tree.Name) -> DimVar:
            message = f"`{name.text}` is not declared, so it is a dimension of `{signature.title}`"
            help = f"declare it, as in `fn {syntax.name.text}{{{name.text} : dim}}(…)`"
            report.add(fault(Code.W0001, message, name.span, "first used here", help=help))
            return signature.own.setdefault(name.text, DimVar(name.text, owner))

        scope = replace(scope_of(signature, self._facts), declare=declare)
        earlier: dict[str, Term | None] = {}

        def resolved(written: tree.Type | None) -> Term | None:
            with report.recovering():
                return resolve_type(written, scope, earlier) if written else None
            return terms.BROKEN

        def placed(term: Term | None) -> Term | None:
            if self._instances.waiting:
                self._complete_modules()
            visible = {**signature.file.dims, **signature.own}
            return term and with_hidden(term, visible.get)

        seen: dict[str, tree.Name] = {}
        parameters = []
        for formal in syntax.parameters:
            if formal.name.text != "_":
                is_new(formal.name, seen, "parameter", report)
            earlier[formal.name.text] = term = resolved(formal.type)
            if not formal.is_axis:
                parameters.append((formal, term))
        signature.result = placed(resolved(syntax.result))
        signature.parameters = [
            Parameter(formal.name, placed(term), formal.default) for formal, term in parameters
        ]
