"""One Python file for each Presk file, and the helpers that they call."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath

from presk.data.container import COMPRESSED
from presk.interop.export.pytorch import lines
from presk.interop.export.pytorch.code import Code, binary, number
from presk.interop.export.pytorch.functions import print_function
from presk.interop.export.pytorch.lengths import nodes_of
from presk.interop.export.pytorch.modules import print_module
from presk.interop.export.pytorch.printer import Printer
from presk.interop.export.pytorch.site import no_form
from presk.interop.export.templates import filled
from presk.language.front.graphs import in_order
from presk.language.front.program import File
from presk.language.front.report import Report
from presk.language.front.scope import Scope
from presk.language.syntax import tree
from presk.types.formats import BY_CODE

HELPERS = "presk_ops"
TEMPLATES = Path(__file__).with_name("templates")

# All that printed code may use. The formatter removes the rest.
_IMPORTS = """
import contextlib
import contextvars
import functools
import math
import types
from collections.abc import Callable
from fractions import Fraction

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call
from torch.utils import _pytree as pytree
"""


def template(name: str, **holes: object) -> str:
    return filled(TEMPLATES / f"{name}.in", **holes)


def pskd_source() -> str:
    """The reader of Presk's files. It finds a format at the place that its code gives."""
    formats = [BY_CODE[code] for code in range(len(BY_CODE))]
    return template(
        "pskd.py",
        reals="\n".join(f"    torch.{format.library_name}," for format in formats),
        names=", ".join(f'"{format.name}"' for format in formats),
        compressed=str(COMPRESSED),
    )


def print_sources(printer: Printer) -> dict[str, str]:
    checked = printer.checked
    calls = {signature: function.calls for signature, function in checked.functions.items()}
    for signature in in_order(calls, "calls", "calls", Report(), {}):
        printer.printed[signature] = print_function(printer, checked.functions[signature])
    stems = printer.names.stems
    return {f"{stems[file]}.py": _file(printer, file) for file in checked.program.files}


def _file(printer: Printer, file: File) -> str:
    names, declarations = printer.names, file.syntax.declarations
    body: list[str] = []
    for before, declaration in zip([None, *declarations], declarations, strict=False):
        between = before and file.source.text[before.span.end : declaration.span.start]
        body += [""] * bool(re.search(r"\n\s*\n", between or ""))
        body += _declaration(printer, file, declaration)
    # The instances of another file's templates that hold this file's modules.
    for module in file.modules.values():
        if module.declaration.span.source is not file.source:
            body += print_module(printer, module)
    try:
        parsed = ast.parse(text := "\n".join(body))
    except (SyntaxError, MemoryError) as error:
        if isinstance(error, SyntaxError) and not error.msg.startswith("too many"):
            raise
        raise no_form("nesting as deep as this file's", file.syntax.span) from None
    opening = _opening_remarks(file, declarations[0].span.start if declarations else None)
    head = lines.docstring(
        0, f"{PurePath(file.source.name).name} in PyTorch, exported by Presk.", opening
    )
    # A function may stand above the class of one of its parameters.
    classes = {names.definitions[module] for module in file.modules.values()}
    annotations = (getattr(node, "annotation", None) for node in ast.walk(parsed))
    if any(isinstance(node, ast.Name) and node.id in classes for node in annotations):
        head.append("from __future__ import annotations")
    stems = {alias: names.stems[other] for other, alias in names.aliases[file].items()}
    return lines.formatted("\n".join([*head, _IMPORTS, local_imports(stems), text]))


def _opening_remarks(file: File, end: int | None) -> list[str]:
    """The comment at the top of a file, unless it belongs to the first declaration."""
    top = re.match(r"(?:[ \t]*--.*\n)+(?=[ \t\r]*\n)", file.source.text[:end])
    return [x.strip()[2:].removeprefix(" ") for x in top[0].split("\n")[:-1]] if top else []


def _declaration(printer: Printer, file: File, syntax: tree.Declaration) -> list[str]:
    scope = Scope(file, printer.checked.program.facts)
    lengths = printer.lengths(file, lambda var: Code(var.name))
    above = lines.comment(0, lines.remarks_above(syntax.span))
    note = lines.remark_behind(syntax.span)
    match syntax:
        case tree.Import():
            return []
        case tree.Module() | tree.Variant():
            modules = (x for x in file.modules.values() if x.declaration is syntax)
            return [line for module in modules for line in print_module(printer, module)]
        case tree.Function():
            functions = (x for x in file.functions.values() if x.syntax is syntax)
            return [line for function in functions for line in printer.printed[function].lines]
        case tree.Const(name=tree.Name(text=name)):
            constant = lengths.view.constant(file, name)
            if name not in file.constants:
                return above + lines.statement(0, f"{constant} = {number(file.reals[name])}", note)
            assert constant.value is not None
            is_replaced = name in printer.checked.consts
            value = number(constant.value) if is_replaced else lengths.written(syntax.value, scope)
            return above + lines.statement(0, f"{constant} = {value}", note)
        case tree.Assertion(claim=tree.Chain(first=left, links=[link])):
            sides = [left, link.operand]
            if isinstance(left, tree.Chain) and left.links[-1].operator.text == "%":
                sides = [tree.without_last(left), left.links[-1].operand, link.operand]
            # A claim about a `dim` holds for all its values, and there is none to test here.
            if all(_is_whole(side, scope) for side in sides):
                *first, last = (lengths.written(side, scope) for side in sides)
                subject = binary(first[0], "%", first[1]) if len(first) > 1 else first[0]
                claim = binary(subject, link.operator.text, last)
                return above + lines.statement(0, f"assert {claim}", note)
    text = syntax.span.text + (f"  -- {note}" if note else "")
    return above + lines.comment(0, text.replace("\r", "").expandtabs(4).split("\n"))


def _is_whole(expr: tree.Expr, scope: Scope) -> bool:
    paths = (node for node in nodes_of(expr, tree.Node) if isinstance(node, tree.Path))
    is_constant = all(scope.dim(path).is_constant for path in paths)
    return is_constant and isinstance(scope.dim(expr).constant, int)


def local_imports(stems: Mapping[str, str]) -> str:
    """Of the helpers, and of these files of the export under their aliases."""
    pairs = {**stems, "ops": HELPERS}.items()
    imports = [f"import {stem}" + f" as {alias}" * (alias != stem) for alias, stem in pairs]
    return "\n".join([lines.SPLIT, *imports, ""])


def helpers(users: Iterable[str]) -> dict[str, str]:
    """The file of those helpers that the Python files call, or nothing if they call none."""
    text = template(f"{HELPERS}.py")
    docstring, *parts = re.split(r"\n\n\n(?=\S)", text.rstrip("\n"))
    defined = {_defines(ast.parse(part).body[0]): part for part in parts}
    wanted = {name for user in users for name in re.findall(r"\bops\.(\w+)", user)} & set(defined)
    # A helper calls only those above it.
    for name in reversed(defined):
        wanted |= _names(ast.parse(defined[name])) if name in wanted else set()
    body = "\n\n\n".join(part for name, part in defined.items() if name in wanted)
    return {f"{HELPERS}.py": lines.formatted(docstring + _IMPORTS + body)} if body else {}


def _defines(statement: ast.stmt) -> str:
    if isinstance(statement, ast.Assign):
        return ast.unparse(statement.targets[0])
    assert isinstance(statement, ast.FunctionDef | ast.ClassDef)
    return statement.name


def _names(root: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(root) if isinstance(node, ast.Name)}
