"""Elaboration: gives a meaning to every declaration, short of typing the functions' bodies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import TypeVar

from presk.diag import Code, PreskError, did_you_mean
from presk.language.front.annotations import resolve_module, resolve_type
from presk.language.front.assertions import check_assertion
from presk.language.front.definitions import Definer, is_new
from presk.language.front.program import File, Program
from presk.language.front.reals import is_decimal, real_value
from presk.language.front.report import Report, fault
from presk.language.front.scope import NATURALS, Scope, natural
from presk.language.syntax import tree
from presk.types import Dim, DimVar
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
    tree.Variant: "module",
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
        self.files_declaring = Counter(
            title for file in program.files for title in self._titles(file)
        )
        taken = {title.removesuffix(".") for title in self.files_declaring}
        self.definer = Definer(program, taken, report)

    @staticmethod
    def _titles(file: File) -> set[str]:
        modules = [x for x in file.syntax.declarations if isinstance(x, tree.Module | tree.Variant)]
        functions = {node.name.text for node in declared(file, tree.Function)}
        return functions | {f"{node.name.text}." for node in modules}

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
            if isinstance(node, tree.Module | tree.Variant):
                name = self._unique(f"{node.name.text}.", file).removesuffix(".")
                self.definer.declare(node, name, file)
            elif isinstance(node, tree.Function):
                self.definer.declare(node, self._unique(node.name.text, file), file)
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
        self.definer.settle()
        for model in declared(file, tree.Model):
            with self.report.recovering():
                resolve_module(model.module, scope)
        self.definer.settle()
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
            if is_new(node.name, spaces.setdefault(space, {}), space, self.report):
                kept.append(node)
        return kept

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
        if syntax.least:
            with self.report.recovering():
                least = scope.length(syntax.least)
                most, _ = scope.file.bounds.get(var.name, (least, None))
                # Facts that contradict each other would prove anything.
                if not (verdict := scope.facts.at_most(least, most)):
                    message = f"these bounds need `{least} <= {most}`, which {verdict.reason}"
                    raise fault(Code.E1004, message, syntax.span, "so no value may be left")
                scope.file.floors[var.name] = least, syntax.span
                scope.facts.assume(least, Dim.of(var))
        scope.file.dims[var.name] = var
