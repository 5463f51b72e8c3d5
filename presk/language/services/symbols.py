"""What a name can stand for, and the names that a file, a module or an import offers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from presk.diag import Span, limits
from presk.language.front import terms
from presk.language.front.library import library_syntax
from presk.language.front.names import BUILTIN_NAMES
from presk.language.front.program import File
from presk.language.services import vocabulary
from presk.language.services.survey import Survey
from presk.language.syntax import tree

Kind = Literal[
    "variable", "function", "module", "type", "constant", "dimension", "axis", "field", "keyword",
    "symbol", "file",
]  # fmt: skip

_DECLARED: dict[type[tree.Node], Kind] = {
    tree.Import: "file",
    tree.Const: "constant",
    tree.Dimension: "dimension",
    tree.Alias: "type",
    tree.Module: "module",
    tree.Variant: "module",
    tree.Function: "function",
    tree.Effect: "keyword",
    tree.Model: "field",
    tree.Block: "field",
}
_OF_KIND: dict[str, Kind] = {"dim": "dimension", "axis": "axis"}


@dataclass(frozen=True)
class Symbol:
    """One of the language's own has no `node`, and brings its description."""

    name: str
    kind: Kind
    # Its name where it is declared, and the declaration, member, parameter, `let` or lambda.
    site: tree.Name | None = None
    node: tree.Node | None = None
    file: File | None = None
    # The module or the function whose member or parameter it is.
    owner: tree.Node | None = None
    code: str = ""
    text: str = ""

    @property
    def span(self) -> Span | None:
        """Where going to its definition leads."""
        if isinstance(self.node, tree.Import) and self.file:
            imported = self.file.imports.get(self.name)
            return Span(imported.source, 0, 0) if imported else None
        return self.site.span if self.site else None


BUILTINS = [
    Symbol(x, "function", code="\n".join(vocabulary.usages(x)), text=vocabulary.SUMMARIES[x])
    for x in sorted(BUILTIN_NAMES)
]
TYPES = [Symbol(name, "type", code=name, text=text) for name, text in vocabulary.TYPES.items()]
KINDS = [Symbol(name, "keyword", code=name, text=text) for name, text in vocabulary.KINDS.items()]
INITIALISERS = [
    Symbol(name, "function", code=usage, text="An initialiser.")
    for name, usage in vocabulary.INITIALISERS.items()
]
STACK = Symbol("stack", "module", code="stack{N}(M)", text="`N` trees of `M`, called in turn.")
RAND = Symbol("Rand", "keyword", code="effect Rand", text="The function draws random numbers.")
TRAINING = Symbol("training", "keyword", code="where(training, a, b)", text="The mode of the run.")
_INDEX = Symbol("index", "field", code="index : nat", text="The number of each layer.")


def declared_in(file: File) -> list[Symbol]:
    """Of a library's file, also those that the program does not use."""
    syntax = library_syntax(file.source.name) if file.is_library else file.syntax
    return [
        Symbol(node.name.text, _DECLARED[type(node)], node.name, node, file)
        for node in syntax.declarations
        if not isinstance(node, tree.Assertion)
    ]


def members_of(module: tree.Module, file: File) -> Iterator[Symbol]:
    for member in module.members:
        if isinstance(member, tree.Function):
            yield Symbol(member.name.text, "function", member.name, member, file, module)
        else:
            yield from (Symbol(x.text, "field", x, member, file, module) for x in member.names)


def parameters_of(function: tree.Function, file: File) -> Iterator[Symbol]:
    for x in function.parameters:
        yield Symbol(x.name.text, "axis" if x.is_axis else "variable", x.name, x, file, function)


def formals_of(owner: tree.Module | tree.Variant | tree.Function, file: File) -> Iterator[Symbol]:
    """Its type parameters, and the modules that it takes."""
    for group in owner.type_parameters:
        kind = _OF_KIND.get(group.kind.text, "constant")
        yield from (Symbol(name.text, kind, name, group, file, owner) for name in group.names)
    for name in () if isinstance(owner, tree.Function) else owner.modules:
        yield Symbol(name.text, "module", name, name, file, owner)


def after_dot(survey: Survey, symbol: Symbol) -> list[Symbol]:
    """What may follow `symbol.`: an import's declarations, or a module's functions."""
    if isinstance(symbol.node, tree.Import) and symbol.file:
        imported = symbol.file.imports.get(symbol.name)
        declared = declared_in(imported) if imported else []
        return [x for x in declared if x.kind not in ("file", "field", "keyword")]
    reached = _module_behind(survey, symbol)
    functions = [x for x in members_of(*reached) if x.kind == "function"] if reached else []
    is_stack = isinstance(symbol.node, tree.Use) and _is_stack(symbol.node.module)
    return functions + [_INDEX] * is_stack


def _is_stack(syntax: tree.Node) -> bool:
    return (
        isinstance(syntax, tree.Named) and str(syntax.path) == STACK.name and bool(syntax.modules)
    )


def _module_behind(survey: Survey, symbol: Symbol) -> tuple[tree.Module, File] | None:
    node, file = symbol.node, symbol.file
    if isinstance(node, tree.Use) and symbol.owner:
        # Only an instance of a template knows the modules that it was given.
        for module in survey.modules.get(symbol.owner, ()):
            parts = terms.parts(use.module) if (use := module.uses.get(symbol.name)) else ()
            if inner := next((x.module for x in parts if isinstance(x, terms.Instance)), None):
                return (inner.syntax, inner.file) if hasattr(inner, "syntax") else None
    for _ in range(limits.NESTING):
        match node:
            case tree.Module() if file:
                return node, file
            case tree.Use(module=written) | tree.Variant(module=written):
                node = written
            case tree.Parameter() | tree.Alias():
                node = node.type
            case tree.Named(modules=[layer]) if _is_stack(node):
                node = layer
            case tree.Named(path=path) if file:
                *aliases, last = (name.text for name in path.names)
                file = file.imports.get(aliases[0]) if aliases else file
                named = (x for x in (declared_in(file) if file else ()) if x.name == last)
                node = next((x.node for x in named if x.kind in ("module", "type")), None)
            case _:
                break
    return None
