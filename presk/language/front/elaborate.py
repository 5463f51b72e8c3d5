"""Elaboration: gives a meaning to every declaration, short of typing the functions' bodies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import TypeVar

from presk.diag import Code, Label, PreskError, did_you_mean
from presk.language.front import terms
from presk.language.front.annotations import resolve_init, resolve_module, resolve_type, with_hidden
from presk.language.front.assertions import check_assertion
from presk.language.front.program import File, Module, Param, Parameter, Program, Signature, Use
from presk.language.front.reals import is_decimal, real_value
from presk.language.front.report import Report, fault
from presk.language.front.scope import NATURALS, Scope, natural
from presk.language.front.terms import Term
from presk.language.front.trees import Trees
from presk.language.syntax import tree
from presk.types import DimVar, Element
from presk.types.facts import Facts

D = TypeVar("D")

_NAME_SPACES = {
    tree.Import: "import",
    tree.Const: "constant",
    tree.Dimension: "dimension",
    tree.Alias: "type",
    tree.Effect: "effect",
    tree.Model: "model",
    tree.Module: "module",
    tree.Function: "function",
}


def elaborate(files: tuple[File, ...], consts: Mapping[str, float], report: Report) -> Program:
    program = Program(files, Facts())
    elaborator = _Elaborator(program, consts, report)
    for file in files:
        elaborator.file(file)
    constants = [name for file in files for name in file.numbers]
    for name in consts:
        if name not in constants:
            message = f"no constant named `{name}` in `{program.main.source.name}` or its imports"
            help = did_you_mean(name, constants)
            if any(name in file.dims for file in files):
                help = f"`{name}` is a dimension, which takes its value when an entry runs"
            report.add(PreskError(Code.E1011, message, help=help))
    return program


def declared(file: File, kind: type[D]) -> list[D]:
    return [node for node in file.syntax.declarations if isinstance(node, kind)]


class _Elaborator:
    def __init__(self, program: Program, consts: Mapping[str, float], report: Report) -> None:
        self.program = program
        self.consts = consts
        self.report = report
        self.trees = Trees(report)
        self.files_declaring = Counter(
            title for file in program.files for title in self._titles(file)
        )

    @staticmethod
    def _titles(file: File) -> set[str]:
        modules = {f"{node.name.text}." for node in declared(file, tree.Module)}
        return modules | {node.name.text for node in declared(file, tree.Function)}

    def _unique(self, title: str, file: File) -> str:
        """The name in PSK-Core. A module's title ends in a dot, as the start of its functions'."""
        if file is self.program.main:
            return title
        name = f"{file.stem}.{title}" if self.files_declaring[title] > 1 else title
        while name != title and self.files_declaring[f"{name.partition('.')[0]}."]:
            name = f"_{name}"  # A module has the name of the file.
        return name

    def file(self, file: File) -> None:
        scope = Scope(file, self.program.facts)
        unique = self._without_repeats(file)
        for node in unique:
            if isinstance(node, tree.Module):
                name = self._unique(f"{node.name.text}.", file).removesuffix(".")
                parameters = self._type_parameters(node.type_parameters, f"module {name}")
                file.modules[node.name.text] = Module(node.name.text, name, file, node, parameters)
            elif isinstance(node, tree.Function):
                name = self._unique(node.name.text, file)
                file.functions[node.name.text] = Signature(node.name.text, name, file, None, node)
        for node in unique:
            if isinstance(node, tree.Const):
                self._constant(node, scope)
            elif isinstance(node, tree.Dimension):
                self._dimension(node, scope)
        for node in unique:
            if isinstance(node, tree.Alias):
                term = None
                with self.report.recovering():
                    term = resolve_type(node.type, scope)
                file.aliases[node.name.text] = term
        for module in file.modules.values():
            self._members(module, replace(scope, inner=(module.parameters,)))
        self.trees.complete(file)
        for signature in file.signatures():
            self._signature(signature)
        for model in declared(file, tree.Model):
            with self.report.recovering():
                resolve_module(model.module, scope)
        for assertion in declared(file, tree.Assertion):
            with self.report.recovering():
                check_assertion(assertion.claim, scope)

    def _without_repeats(self, file: File) -> list[tree.Declaration]:
        spaces: dict[str, dict[str, tree.Name]] = {}
        kept: list[tree.Declaration] = []
        for node in file.syntax.declarations:
            if isinstance(node, tree.Assertion):
                continue
            space = node.kind if isinstance(node, tree.Block) else _NAME_SPACES[type(node)]
            if space in ("training", "inference"):
                continue
            if self._is_new(node.name, spaces.setdefault(space, {}), space):
                kept.append(node)
        return kept

    def _is_new(self, name: tree.Name, seen: dict[str, tree.Name], what: str) -> bool:
        first = seen.setdefault(name.text, name)
        if first is not name:
            message = f"the {what} `{name.text}` is declared twice"
            earlier = Label(first.span, "first declared here")
            self.report.add(fault(Code.E1008, message, name.span, "again here", also=[earlier]))
        return first is name

    def _constant(self, syntax: tree.Const, scope: Scope) -> None:
        value, name = None, syntax.name.text
        with self.report.recovering():
            value = self._natural(syntax, scope)
        if value is not None or name not in scope.file.reals:
            scope.file.constants[name] = value

    def _natural(self, syntax: tree.Const, scope: Scope) -> int | None:
        """`None` for a real constant, whose value goes into the file's `reals`."""
        name, given = syntax.name.text, self.consts.get(syntax.name.text)
        subject = f"the constant `{name}`"
        kind = syntax.type.span.text if syntax.type else None
        if syntax.type and kind not in ("nat", "f64"):
            message = "a constant is a natural number or an `f64`"
            raise fault(Code.E1009, message, syntax.type.span, "expected `nat` or `f64`")
        is_real = kind == "f64" or (kind is None and is_decimal(syntax.value, scope))
        whole = None
        # Decimals that come out whole, as `2.5 * D` may, give a natural number.
        with suppress(PreskError) if is_real or given is not None else nullcontext():
            whole = natural(scope.dim(syntax.value, any_divisor=True), syntax.value.span, subject)
        if is_real:
            written = whole if given is None else given
            real = real_value(syntax.value, scope, Code.E1005) if written is None else written
            scope.file.reals[name] = float(real)
            if kind == "f64" or whole is None or isinstance(given, float):
                return None
        if given is None:
            return whole
        if not isinstance(given, int) or not 0 <= given < NATURALS:
            message = f"the value given for {subject} is not a natural number below 2^64"
            raise fault(Code.E1005, message, syntax.name.span, "declared here")
        return given

    def _dimension(self, syntax: tree.Dimension, scope: Scope) -> None:
        var = DimVar(syntax.name.text, f"file {scope.file.stem}")
        if syntax.bound:
            with self.report.recovering():
                limit = scope.length(syntax.bound)
                scope.file.bounds[var.name] = limit, syntax.span
                scope.facts.add(var, limit)
        scope.file.dims[var.name] = var

    def _type_parameters(
        self, groups: Iterable[tree.TypeParameters], owner: str
    ) -> dict[str, DimVar]:
        seen: dict[str, tree.Name] = {}
        for group in groups:
            if group.kind.text != "dim":
                message = f"a type parameter cannot have the kind `{group.kind.text}`"
                help = "write `...` in a shape to accept any leading axes"
                self.report.add(
                    fault(Code.E1010, message, group.kind.span, "expected `dim`", help=help)
                )
            for name in group.names:
                self._is_new(name, seen, "type parameter")
        return {name: DimVar(name, owner) for name in seen}

    def _members(self, module: Module, scope: Scope) -> None:
        seen: dict[str, tree.Name] = {}
        for member in module.syntax.members:
            written = (member.name,) if isinstance(member, tree.Function) else member.names
            names = [name.text for name in written if self._is_new(name, seen, "member")]
            with self.report.recovering():
                match member:
                    case tree.Param():
                        module.params.update(dict.fromkeys(names, _param(member, scope)))
                    case tree.Use():
                        use = Use(resolve_module(member.module, scope), member.module.span)
                        module.uses.update(dict.fromkeys(names, use))
                    case tree.Function() if names:
                        title, name = (
                            f"{owner}.{names[0]}" for owner in (module.title, module.name)
                        )
                        module.functions[names[0]] = Signature(
                            title, name, module.file, module, member
                        )

    def _signature(self, signature: Signature) -> None:
        syntax, owner = signature.syntax, f"fn {signature.name}"
        named = [group for group in syntax.type_parameters if group.kind.text == "axis"]
        signature.axis_names = tuple(name.text for group in named for name in group.names)
        sized = [group for group in syntax.type_parameters if group not in named]
        signature.own = self._type_parameters(sized, owner)

        def declare(name: tree.Name) -> DimVar:
            message = f"`{name.text}` is not declared, so it is a dimension of `{signature.title}`"
            help = f"declare it, as in `fn {syntax.name.text}{{{name.text} : dim}}(…)`"
            self.report.add(fault(Code.W0001, message, name.span, "first used here", help=help))
            return signature.own.setdefault(name.text, DimVar(name.text, owner))

        scope = replace(scope_of(signature, self.program.facts), declare=declare)
        earlier: dict[str, Term | None] = {}

        def resolved(written: tree.Type | None) -> Term | None:
            with self.report.recovering():
                return resolve_type(written, scope, earlier) if written else None
            return terms.BROKEN

        def placed(term: Term | None) -> Term | None:
            visible = {**signature.file.dims, **signature.own}
            return term and with_hidden(term, visible.get)

        seen: dict[str, tree.Name] = {}
        parameters = []
        for formal in syntax.parameters:
            if formal.name.text != "_":
                self._is_new(formal.name, seen, "parameter")
            earlier[formal.name.text] = term = resolved(formal.type)
            if not formal.is_axis:
                parameters.append((formal, term))
        signature.result = placed(resolved(syntax.result))
        signature.parameters = [
            Parameter(formal.name, placed(term), formal.default) for formal, term in parameters
        ]


def scope_of(signature: Signature, facts: Facts) -> Scope:
    outer = signature.module.parameters if signature.module else {}
    return Scope(signature.file, facts, (signature.own, outer))


def _param(syntax: tree.Param, scope: Scope) -> Param:
    term = resolve_type(syntax.type, scope)
    if not isinstance(term, terms.Tensor) or (term.element, term.prefix) != (Element.REAL, None):
        message = "a `param` must be a real tensor with a closed shape"
        raise fault(Code.E1009, message, syntax.type.span, f"this is `{term}`")
    return Param(term, resolve_init(syntax.init))
