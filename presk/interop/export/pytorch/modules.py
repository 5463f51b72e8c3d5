"""A Presk module as a subclass of `nn.Module`."""

from __future__ import annotations

from functools import reduce
from itertools import zip_longest

from presk.interop.export.pytorch import lines
from presk.interop.export.pytorch.code import (
    Code,
    binary,
    call,
    dict_of,
    number,
    string,
    tuple_of,
    unary,
)
from presk.interop.export.pytorch.functions import origin
from presk.interop.export.pytorch.lengths import Lengths, length_of
from presk.interop.export.pytorch.names import Namespace, constructor_dims
from presk.interop.export.pytorch.printer import Printer
from presk.language.front import terms
from presk.language.front.program import Module, Param
from presk.language.front.scope import Scope
from presk.language.syntax import tree


def print_module(printer: Printer, module: Module) -> list[str]:
    """Its functions must have been printed."""
    names, span = printer.names, module.syntax.span
    title = f"{origin(span)}: `module {module.itself}`"
    return [
        f"class {names.definitions[module]}(nn.Module):",
        *lines.docstring(1, title, lines.remarks_above(span)),
        *_constructor(printer, module),
        *(line for method in module.functions.values() for line in printer.printed[method].lines),
    ]


def _constructor(printer: Printer, module: Module) -> list[str]:
    attributes = printer.names.attributes
    space = Namespace(outer=printer.names.globals[module.place])
    dims = {var: space.fresh(var.name) for var in constructor_dims(module)}
    lengths = printer.lengths(module.place, lambda var: Code(dims[var]), module)
    scope = Scope(module.file, printer.checked.program.facts, (module.given,))
    kept = {var for fn in module.functions.values() for var in printer.printed[fn].attributes}
    body = [
        f"{lines.INDENT * 2}self.{attributes[module, x]} = {dims[x]}" for x in dims if x in kept
    ]
    for member in module.syntax.members:
        if isinstance(member, tree.Function):
            continue
        body += lines.comment(2, lines.remarks_above(member.span))
        for name in (written.text for written in member.names):
            own, note = f"self.{attributes[module, name]}", lines.remark_behind(member.span)
            if isinstance(member, tree.Param):
                body += _parameter(own, module.params[name], member, lengths, scope, note)
            else:
                value = _built(module.uses[name].module, member.module, lengths, scope)
                body += lines.statement(2, f"{own} = {value}", note)
    if not body and not dims:
        return []
    parameters = ", ".join(["self", *(f"{name}: int" for name in dims.values())])
    header = lines.statement(1, f"def __init__({parameters}) -> None:")
    return [*header, f"{lines.INDENT * 2}super().__init__()", *body]


def _parameter(
    own: str, param: Param, syntax: tree.Param, lengths: Lengths, scope: Scope, remark: str
) -> list[str]:
    axes, init = param.type.axes, param.init
    if isinstance(syntax.type, tree.TensorType):
        shape = [lengths.written(x.length, scope) for x in syntax.type.axes if x.length]
    else:
        shape = [lengths.axis(axis) for axis in axes]
    empty = call("torch.empty", *(shape or [tuple_of([])]))
    made = f"{own} = {call('nn.Parameter', empty)}"
    if param.is_buffer:
        # `nn.Buffer` cannot be made under `torch.func`, where a skeleton may be.
        made = call("self.register_buffer", string(own.removeprefix("self.")), empty).text
    numbers = list(map(number, init.arguments))
    match init.kind:
        case "normal":
            fill = call("nn.init.normal_", own, std=numbers[0])
        case _ if init.fans:
            fans = (reduce(_times, fan or [number(1)]) for fan in init.fan_lengths(shape))
            total = reduce(lambda a, b: binary(a, "+", b), fans)
            size = call("math.sqrt", binary(number(init.spread), "/", call("max", total, 1)))
            bounds = [unary("-", size) if init.is_uniform else number(0), size]
            fill = call(f"nn.init.{init.kind.partition('_')[2]}_", own, *bounds)
        case "xavier_uniform" if len(axes) != 2:
            # PyTorch takes the fans of other ranks for those of a convolution.
            fill = call("ops.xavier_uniform_", own)
        case _:
            fill = call(f"nn.init.{init.kind}_", own, *numbers)
    notes = [" ".join(syntax.type.span.text.split()) if any(param.type.names) else "", remark]
    return [
        *lines.statement(2, made, "; ".join(filter(None, notes))),
        *lines.statement(2, fill.text),
    ]


def _times(a: Code, b: Code) -> Code:
    return binary(a, "*", b)


def _built(
    term: terms.ModuleTerm, syntax: tree.ModuleExpr | None, lengths: Lengths, scope: Scope
) -> Code:
    """A module that a template is given has no `syntax` in it."""
    named = syntax if isinstance(syntax, tree.Named) else None
    arguments, modules = (named.arguments, named.modules) if named else (None, None)
    match term:
        case terms.Composition(parts):
            written = syntax.parts if isinstance(syntax, tree.Composition) else [None] * len(parts)
            built = [_built(*pair, lengths, scope) for pair in zip(parts, written, strict=True)]
            return call("nn.ModuleDict", dict_of((f"_{k}", x) for k, x in enumerate(built)))
        case terms.Stack(count, layer):
            one = _built(layer, modules[0] if modules else None, lengths, scope)
            times = lengths.written(arguments[0], scope) if arguments else lengths.dim(count)
            return call("nn.ModuleList", f"{one} for _ in range({times})")
        case terms.Instance(module, dims, hidden):
            sizes = [
                lengths.written(expr, scope) if length_of(expr, scope) == dim else lengths.dim(dim)
                for dim, expr in zip_longest(dims, (arguments or ())[: len(dims)])
            ]
            return call(lengths.view.definition(module), *sizes, *map(lengths.dim, hidden))
