"""A symbol as a reader wants it: its declaration with the types worked out, and its comment."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import takewhile

from presk.language.front import terms
from presk.language.front.program import Module, Signature
from presk.language.front.terms import Term
from presk.language.services import vocabulary
from presk.language.services.survey import Survey
from presk.language.services.symbols import Symbol
from presk.language.syntax import tree

# A longer signature has a line for each parameter.
_WIDTH = 90
_MOST_FIELDS = 16
_MOST_INSTANCES = 4
_UNUSED = "A template is typed where it is used, and nothing uses this one."
_UNKNOWN = "Its type is not known while there is an error."


def one_line(node: tree.Node) -> str:
    if isinstance(node, tree.Atom):
        return node.span.text if node.kind == "STRING" else node.text
    return " ".join(node.span.text.split())


def terms_of(survey: Survey, symbol: Symbol) -> list[Term]:
    return [term for _, term in _typings(survey, symbol)]


def _typings(survey: Survey, symbol: Symbol) -> list[tuple[str, Term]]:
    """Its type in each module or function that was made of its text, with that one's title."""
    name, owner = symbol.name, symbol.owner
    modules = survey.modules.get(owner, ()) if owner else ()
    match symbol.node:
        case tree.Let() | tree.Lambda() if symbol.site:
            return survey.types(symbol.site)
        case tree.Parameter() if owner:
            return [
                (signature.title, parameter.type)
                for signature in survey.signatures.get(owner, ())
                for parameter in signature.parameters
                if parameter.name is symbol.site
                and parameter.type
                and parameter.type is not terms.BROKEN
            ]
        case tree.Param():
            return [(x.title, x.params[name].type) for x in modules if name in x.params]
        case tree.Use():
            return [(x.title, x.uses[name].module) for x in modules if name in x.uses]
        case tree.Alias() if symbol.file and (term := symbol.file.aliases.get(name)):
            return [("", term)]
    return []


def described(survey: Survey, symbol: Symbol) -> tuple[str, str]:
    """Lines of Presk, and a plain text in which only backquotes mean anything."""
    if symbol.node is None:
        return symbol.code, symbol.text
    code, remark = _declaration(survey, symbol)
    return code, "\n\n".join(filter(None, [symbol.text, _comment(symbol), remark]))


def _declaration(survey: Survey, symbol: Symbol) -> tuple[str, str]:
    name, node, file = symbol.name, symbol.node, symbol.file
    assert node and file
    match node:
        case tree.Let() | tree.Lambda():
            return _typed(survey, symbol, f"{name} : ", None)
        case tree.Parameter(is_axis=False):
            code, remark = _typed(survey, symbol, f"{name} : ", node.type)
            return code + (f" = {one_line(node.default)}" if node.default else ""), remark
        case tree.Param():
            word = "buffer" if node.is_buffer else "param"
            code, remark = _typed(survey, symbol, f"{word} {name} : ", node.type)
            return code + (f"  init = {one_line(node.init)}" if node.init else ""), remark
        case tree.Use():
            return _typed(survey, symbol, f"use {name} : ", node.module)
        case tree.Alias():
            return _typed(survey, symbol, f"type {name} = ", node.type)
        case tree.Const() if (value := _constant(symbol)) is not None:
            return f"const {name} : {'nat' if isinstance(value, int) else 'f64'} = {value}", ""
        case tree.Dimension():
            tables = (" >= ", file.floors), (" <= ", file.bounds)
            bounds = ",".join(f"{sign}{x[name][0]}" for sign, x in tables if name in x)
            return f"dim {name}{bounds}", ""
        case tree.TypeParameters():
            below = f" < {one_line(node.below)}" if node.below else ""
            default = f" = {one_line(node.default)}" if node.default else ""
            remark = vocabulary.KINDS.get(node.kind.text, "")
            return f"{name} : {node.kind.text}{below}{default}", remark
        case tree.Name():
            return f"module {name}", "The template is given it."
        case tree.Function():
            return _function(node, survey.signatures.get(node, []), symbol.owner), ""
        case tree.Module() | tree.Variant():
            return _module(node, survey.modules.get(node, [])), ""
        case tree.Block():
            return f"{node.kind} {name}", ""
    return one_line(node), ""


def _constant(symbol: Symbol) -> float | None:
    assert symbol.file
    whole = symbol.file.constants.get(symbol.name)
    return symbol.file.reals.get(symbol.name) if whole is None else whole


def _typed(survey: Survey, symbol: Symbol, head: str, written: tree.Node | None) -> tuple[str, str]:
    typings: dict[str, tuple[str, Term]] = {}
    for title, term in _typings(survey, symbol):
        typings.setdefault(str(term), (title, term))
    if len(typings) == 1:
        ((_, term),) = typings.values()
        return "\n".join([f"{head}{term}", *_fields(term)]), ""
    if typings:
        lines = [f"{head}{term}  -- in {title}" for title, term in typings.values()]
        return "\n".join(_at_most(lines, _MOST_INSTANCES, "")), ""
    if written:
        return head + one_line(written), ""
    site = symbol.site
    is_checked = site and any(
        x.span.source is site.span.source and x.span.start <= site.span.start < x.span.end
        for x in survey.signatures
    )
    return f"{head}_", _UNKNOWN if is_checked or survey.program is None else _UNUSED


def _at_most(lines: list[str], most: int, indent: str) -> list[str]:
    more = [f"{indent}-- and {len(lines) - most:,} more"] * (len(lines) > most)
    return lines[:most] + more


def _fields(term: Term) -> list[str]:
    """What a module's tree holds, or that of each layer of a stack."""
    while isinstance(term, terms.Tree | terms.Stack):
        term = term.of if isinstance(term, terms.Tree) else term.layer
    if not isinstance(term, terms.Instance):
        return []
    module = term.module
    dims = dict(zip(module.parameters.values(), term.arguments, strict=False))
    members: dict[str, Term] = {name: param.type for name, param in module.params.items()}
    members |= {name: use.module for name, use in module.uses.items()}
    lines = [f"  {name} : {terms.substituted(x, dims)}" for name, x in members.items()]
    return _at_most(lines, _MOST_FIELDS, "  ")


def _braces(groups: Iterable[tree.TypeParameters]) -> str:
    written = ", ".join(map(one_line, groups))
    return f"{{{written}}}" if written else ""


def _function(syntax: tree.Function, made: list[Signature], owner: tree.Node | None) -> str:
    """With its types worked out, if they are the same wherever it is used."""

    def parts(signature: Signature | None) -> Iterator[str]:
        known = {x.name: x.type for x in signature.parameters} if signature else {}
        for x in syntax.parameters:
            default = f" = {one_line(x.default)}" if x.default else ""
            yield x.name.text + _annotation(" : ", known.get(x.name), x.type) + default
        yield _annotation(" -> ", signature.result if signature else None, syntax.result)

    forms = {tuple(parts(signature)) for signature in made}
    *parameters, result = forms.pop() if len(forms) == 1 else parts(None)
    module = f"{owner.name.text}." if isinstance(owner, tree.Module) else ""
    head = f"fn {module}{syntax.name.text}{_braces(syntax.type_parameters)}("
    effects = " uses " + ", ".join(x.text for x in syntax.effects) if syntax.effects else ""
    line = f"{head}{', '.join(parameters)}){result}{effects}"
    if len(line) <= _WIDTH or not parameters:
        return line
    return "\n".join([head, *(f"  {x}," for x in parameters), f"){result}{effects}"])


def _annotation(sign: str, term: Term | None, written: tree.Node | None) -> str:
    if term is not None and term is not terms.BROKEN:
        return f"{sign}{term}"
    return sign + one_line(written) if written else ""


def _module(syntax: tree.Module | tree.Variant, made: list[Module]) -> str:
    modules = f"({', '.join(name.text for name in syntax.modules)})" if syntax.modules else ""
    head = f"module {syntax.name.text}{_braces(syntax.type_parameters)}{modules}"
    if isinstance(syntax, tree.Variant):
        head += f" = {one_line(syntax.module)}"
    own = [module for module in made if module.declaration is syntax]
    if len(own) == 1 and not (isinstance(syntax, tree.Module) and own[0].origin):
        return "\n".join([head, *_fields(own[0].itself)])
    members = syntax.members if isinstance(syntax, tree.Module) else ()
    lines = [f"  {one_line(x)}" for x in members if not isinstance(x, tree.Function)]
    return "\n".join([head, *_at_most(lines, _MOST_FIELDS, "  ")])


def _comment(symbol: Symbol) -> str:
    """The lines above a declaration, a member or a `let`, and the end of its only line."""
    assert symbol.node
    span = symbol.node.span
    text, starts = span.source.text, span.source.line_starts
    line, column = span.source.locate(span.start)
    if text[span.start - column + 1 : span.start].strip():
        return ""
    above = (text[starts[k - 1] : starts[k]].strip() for k in range(line - 1, 0, -1))
    lines = list(takewhile(lambda x: x.startswith("--"), above))[::-1]
    end = starts[line] if line < len(starts) else len(text)
    if (rest := text[span.end : end].strip(" ,\t\r\n")).startswith("--"):
        lines.append(rest)
    return "\n".join(x[2:].removeprefix(" ") for x in lines).strip()
