"""A whole program as equations, under its files and modules."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from presk.core import ir
from presk.diag import PreskError, did_you_mean
from presk.diag.limits import deep_stack
from presk.language.front import Checked, typed
from presk.language.front.elaborate import declared
from presk.language.front.program import Definition, File, Given, Initialiser, Module, Signature
from presk.language.notation.bindings import core_equations
from presk.language.notation.operations import Equation
from presk.language.notation.source import source_equations
from presk.language.syntax import tree


@dataclass(frozen=True)
class Section:
    """`facts` are labelled lists of declarations. A function's are its arguments."""

    kind: Literal["file", "module", "function"]
    title: str
    facts: tuple[tuple[str, tuple[str, ...]], ...] = ()
    equations: tuple[Equation, ...] = ()
    in_module: bool = False


def source_listing(
    checked: Checked, module: str | None = None, function: str | None = None
) -> list[Section]:
    """The program as written. With a module or a function, only what those select."""
    chosen = set(_selected(checked, module, function))
    whole = module is None and function is None
    sections = []
    with deep_stack():
        for file in checked.program.files:
            sections += [_file(file)] if whole else []
            for owner in file.modules.values():
                members = [fn for fn in owner.functions.values() if fn in chosen]
                if whole or members or module in (owner.title, owner.name):
                    sections.append(_module(owner))
                sections += [_function(checked.functions[fn]) for fn in members]
            functions = (fn for fn in file.functions.values() if fn in chosen)
            sections += [_function(checked.functions[fn]) for fn in functions]
    return sections


def core_listing(
    checked: Checked, core: ir.Core, module: str | None = None, function: str | None = None
) -> list[Section]:
    """The functions of `core`. Selecting a function also selects those generated from it."""
    functions = list(core.functions.values())
    if module is not None or function is not None:
        if module is None and function in core.functions:
            roots = {function}
        else:
            roots = {fn.name for fn in _selected(checked, module, function, core.functions)}
        functions = [fn for fn in functions if roots.intersection(lineage(core, fn))]
    return [
        Section("function", fn.name, _facts(of=_arguments(fn)), tuple(core_equations(fn)))
        for fn in functions
    ]


def lineage(core: ir.Core, fn: ir.Function) -> Iterator[str]:
    """The function's name, and those of the functions that it was generated from."""
    yield fn.name
    if fn.source and fn.source in core.functions:
        yield from lineage(core, core[fn.source])


def _arguments(fn: ir.Function) -> Iterator[str]:
    # The type of a tuple of residuals can fill a page, and the projections say what it holds.
    for param in fn.params:
        ty = str(param.type)
        yield f"{param.name or param} : {ty if len(ty) < 200 else '(…)'}"


def _selected(
    checked: Checked, module: str | None, function: str | None, others: Iterable[str] = ()
) -> list[Signature]:
    signatures = list(checked.program.signatures())
    if module is not None:
        modules = [
            owner for owner in checked.program.modules() if module in (owner.title, owner.name)
        ]
        if not modules:
            raise _unknown("module", module, [owner.name for owner in checked.program.modules()])
        signatures = [fn for fn in signatures if fn.module in modules]
    if function is None:
        return signatures
    named = [fn for fn in signatures if function in (fn.name, fn.title)]
    named = named or [fn for fn in signatures if function == fn.syntax.name.text]
    if not named:
        known = [*(fn.name for fn in signatures), *(others if module is None else ())]
        raise _unknown("function", function, list(dict.fromkeys(known)))
    return named


def _unknown(kind: str, name: str, known: Sequence[str]) -> PreskError:
    notes = [f"the choices are {', '.join(known) or 'none'}"]
    help = did_you_mean(str(name), known)
    return PreskError(None, f"there is no {kind} named `{name}`", notes=notes, help=help)


def _facts(**groups: Iterable[str]) -> tuple[tuple[str, tuple[str, ...]], ...]:
    lists = {
        label: tuple(item.replace("...", "…") for item in items) for label, items in groups.items()
    }
    return tuple((label, items) for label, items in lists.items() if items)


def _written(node: tree.Node) -> str:
    return " ".join(re.sub("--.*", "", node.span.text).split())


def _file(file: File) -> Section:
    dimensions = (
        (f"{_written(dim.least)} ≤ " if dim.least else "")
        + dim.name.text
        + (f" ≤ {_written(dim.bound)}" if dim.bound else "")
        for dim in declared(file, tree.Dimension)
    )
    facts = _facts(
        constants=(f"{name} = {value}" for name, value in file.numbers.items()),
        dimensions=dimensions,
        types=(f"{x.name.text} = {_written(x.type)}" for x in declared(file, tree.Alias)),
        assertions=(_written(assertion.claim) for assertion in declared(file, tree.Assertion)),
    )
    return Section("file", Path(file.source.name).name, facts)


def _module(module: Module) -> Section:
    parameters, buffers, uses = [], [], []
    for member in module.syntax.members:
        if isinstance(member, tree.Param):
            declared = [f"{name.text} : {_written(member.type)}" for name in member.names]
            buffers += declared if member.is_buffer else []
            parameters += [] if member.is_buffer else declared
        elif isinstance(member, tree.Use):
            uses += [f"{name.text} : {_written(member.module)}" for name in member.names]
    braces = "{" + ", ".join(module.parameters) + "}" if module.parameters else ""
    facts = _facts(given=_given(module.given), parameters=parameters, buffers=buffers, uses=uses)
    return Section("module", module.title + braces, facts)


def _given(arguments: Mapping[str, Given]) -> Iterator[str]:
    """What an instance of a template, or a variant, has for the names in its text."""
    for name, value in arguments.items():
        if isinstance(value, Definition):
            yield f"{name} = {value.syntax.name.text}"
        elif isinstance(value, Initialiser):
            yield f"{name} = {' '.join(value.span.text.split())}"
        elif str(value) != name:
            yield f"{name} = {value}"


def _function(function: typed.Function) -> Section:
    signature = function.signature
    written = {parameter.name.text: parameter.type for parameter in signature.syntax.parameters}
    arguments = (
        f"{param.name.text} : {_written(ty) if (ty := written[param.name.text]) else param.type}"
        + (f" = {_written(param.default)}" if param.default else "")
        for param in signature.parameters
    )
    equations = tuple(source_equations(function))
    facts = _facts(of=arguments, given=_given(signature.given))
    return Section("function", signature.name, facts, equations, signature.module is not None)
