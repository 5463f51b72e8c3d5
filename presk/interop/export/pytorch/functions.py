"""A Presk function as a Python function or method: its signature around its body."""

from __future__ import annotations

from pathlib import PurePath

from presk.diag import Span
from presk.interop.export.pytorch import lines
from presk.interop.export.pytorch.arguments import Arguments, tensors_in
from presk.interop.export.pytorch.body import Body
from presk.interop.export.pytorch.code import Code, call
from presk.interop.export.pytorch.frame import Frame, Statement, rendered
from presk.interop.export.pytorch.names import Namespace, Viewpoint
from presk.interop.export.pytorch.printer import TRAINING, Printed, Printer
from presk.language.front import terms, typed
from presk.language.front.context import constant_value
from presk.types import KeyType, ScalarType

_SCALARS = {ScalarType.F64: "float", ScalarType.RAT: "Fraction", ScalarType.BOOL: "bool"}


def print_function(printer: Printer, function: typed.Function) -> Printed:
    """Its callees must have been printed."""
    signature, depth = function.signature, int(function.signature.module is not None)
    space = Namespace(outer=printer.names.globals[signature.place])
    names = [space.fresh(parameter.name.text) for parameter in signature.parameters]
    optional = len(names)
    while optional and (last := signature.parameters[optional - 1]).default and last.is_runtime:
        optional -= 1
    types = [
        function.solver.final(parameter.type or terms.REAL) for parameter in signature.parameters
    ]
    held = [
        tensor
        for name, term in zip(names[:optional], types, strict=False)
        for tensor in tensors_in(Code(name), term, printer.names)
    ]
    arguments = Arguments(held, signature, printer.names, space)
    frame = Frame(
        space,
        arguments,
        printer.lengths(signature.place, arguments.variable, signature.module),
        depth + 1,
    )
    body, view = Body(printer, function, frame), frame.lengths.view

    parameters, runtime = ["self"] * depth, iter(function.parameters[depth:])
    for position, (name, term) in enumerate(zip(names, types, strict=True)):
        text = f"{name}: {annotation(term, view)}"
        if not signature.parameters[position].is_runtime:
            body.modules.append((signature.parameters[position].name.text, term, Code(name)))
        else:
            local, default = next(runtime)
            body.values[local] = Code(name)
            text += _default(body, name, term, default) if default and position >= optional else ""
            body.check_shape(Code(name), term)
        parameters.append(text)
    body.returning(function.body)

    keywords = [f"{name}: int" for name in arguments.keywords.values()]
    is_random = bool(signature.syntax.effects) or body.reads_mode
    keywords += [f"{TRAINING}: bool = False"] * is_random
    parameters += ["*", *keywords] if keywords else []
    result = annotation(function.type_of(function.body), view)
    head = f"def {view.names.definitions[signature]}"
    reading = [Statement(depth + 1, x.text, target=name) for name, x in arguments.statements]
    text_lines = [
        *lines.statement(depth, f"{head}({', '.join(parameters)}) -> {result}:"),
        *_docstring(function, depth + 1),
        *rendered(reading + frame.statements),
    ]
    return Printed(text_lines, names, optional, arguments.keywords, arguments.attributes, is_random)


def _default(body: Body, name: str, term: terms.Term, default: typed.Expr) -> str:
    """What follows the annotation. Only a number can stand there, so the body makes a tensor."""
    frame = body.frame
    if constant_value(default) is None or (
        (value := body.code(default)).depth > 1 and "(" in value.text
    ):
        with frame.block("if ", f"{name} is None"):
            frame.assign(name, body.tensor(default))
        return " | None = None"
    if isinstance(term, ScalarType):
        return f" = {value}"
    real = frame.arguments.real
    dtype = f"{real}.dtype" if real else "torch.get_default_dtype()"
    with frame.block("if not ", call("torch.is_tensor", name)):
        frame.assign(name, call("torch.tensor", name, dtype=dtype, **frame.device))
    return f" | float = {value}"


def annotation(term: terms.Term, view: Viewpoint) -> str:
    match term:
        case terms.Tensor():
            return "Tensor"
        case terms.Tree():
            return "dict[str, Tensor]"
        case terms.Tuple(items):
            return f"tuple[{', '.join(annotation(item, view) for item in items) or '()'}]"
        case terms.Instance(module):
            return view.definition(module)
        case ScalarType():
            return _SCALARS.get(term, "int")
        case KeyType():
            return "object"
    return "Callable"


def origin(span: Span) -> str:
    """The file by its name alone, so that an export holds no path of the machine it came from."""
    return f"{PurePath(span.source.name).name}:{span.source.locate(span.start)[0]}"


def _docstring(function: typed.Function, depth: int) -> list[str]:
    syntax = function.signature.syntax
    before = Span(syntax.span.source, syntax.span.start, syntax.body.span.start)
    header = " ".join(line.partition("--")[0] for line in before.text.splitlines())
    header = " ".join(header.split()).rstrip("( ").removesuffix("=").rstrip()
    place, remarks = origin(syntax.span), lines.remarks_above(syntax.span)
    if len(lines.docstring(depth, title := f"{place}: `{header}`")) > 1:
        title = f"{place}: `fn {syntax.name.text}`"
        remarks = [*lines.signature(depth, header), *[""] * bool(remarks), *remarks]
    return lines.docstring(depth, title, remarks)
