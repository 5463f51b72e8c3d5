"""The `init =` clause of a `param` or a `buffer`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import get_args

from presk.diag import Code, PreskError, did_you_mean
from presk.language.front.program import Initialiser
from presk.language.front.reals import real_value
from presk.language.front.report import Report, fault
from presk.language.front.scope import Scope
from presk.language.front.terms import Tensor
from presk.language.syntax import tree
from presk.types import Init
from presk.types.forms import BY_FAN, InitKind

_FORMS = (
    "`zeros`, `ones`, `constant(c)`, `uniform(lo, hi)`, `normal(std = s)`, `xavier_uniform`, "
    "or one by fan, such as `kaiming_normal(fan_in = (inp, dy, dx))`"
)


def read_initialiser(syntax: tree.Expr, scope: Scope) -> Initialiser:
    """All that can be said of it without the tensor that it fills."""
    if isinstance(syntax, tree.Path) and isinstance(given := scope.given(syntax), Initialiser):
        return given
    callee: tree.Expr = syntax
    arguments: Sequence[tree.Argument] = ()
    if isinstance(syntax, tree.Call):
        callee, arguments = syntax.callee, syntax.arguments
    name = str(callee) if isinstance(callee, tree.Path) else ""
    kind: InitKind | None = next((each for each in get_args(InitKind) if each == name), None)
    forms = [x.name.text if x.form == "keyword" and x.name else x.form for x in arguments]
    values = dict(zip(forms, (argument.value for argument in arguments), strict=True))

    def numbers(*exprs: tree.Expr) -> tuple[float, ...]:
        return tuple(real_value(expr, scope, Code.E2013) for expr in exprs)

    match kind, forms:
        case ("zeros" | "ones" | "xavier_uniform") as plain, [] if callee is syntax:
            return Initialiser(plain, (), (), syntax.span)
        case ("constant" as kind, ["positional"]) | (
            "uniform" as kind,
            ["positional", "positional"],
        ):
            ends = numbers(*(argument.value for argument in arguments))
            if math.isfinite(ends[-1] - ends[0]):
                return Initialiser(kind, ends, (), syntax.span)
        case "normal", ["std"]:
            return Initialiser(kind, numbers(values["std"]), (), syntax.span)
        case _ if kind and kind in BY_FAN:
            fans = ["fan_in", "fan_out"] if kind.startswith("xavier") else ["fan_in"]
            if sorted(forms) not in (fans, [*fans, "gain"]):
                usage = ", ".join(f"{fan} = axes" for fan in fans)
                label = f"expected `{kind}({usage})`, and perhaps `gain = g`"
                raise fault(Code.E2013, f"`{kind}` needs its fans", syntax.span, label)
            gain = numbers(values["gain"]) if "gain" in values else ()
            return Initialiser(kind, gain, tuple(_names(values[x]) for x in fans), syntax.span)
    help = None if kind else did_you_mean(name, get_args(InitKind))
    message = "this is not an initialiser"
    raise fault(Code.E2013, message, syntax.span, f"expected {_FORMS}", help=help)


def _names(expr: tree.Expr) -> tuple[str, ...]:
    items = expr.items if isinstance(expr, tree.Tuple) else (expr,)
    names = [name.text for item in items if (name := tree.bare_name(item))]
    if len(set(names)) < len(items):
        label = "expected the name of an axis, or several different ones in parentheses"
        raise fault(Code.E2013, "a fan is a product of axes", expr.span, label)
    return tuple(names)


def resolve_init(syntax: tree.Param, tensor: Tensor, scope: Scope, report: Report) -> Init:
    if syntax.init is None:
        return Init()
    written = read_initialiser(syntax.init, scope)
    if written.kind == "xavier_uniform" and not written.fans and len(tensor.axes) > 2:
        report.add(_not_glorot(written, tensor))
    # An axis without a name goes by its length, as `From` does in `ℝ[From, To]`.
    axes = syntax.type.axes if isinstance(syntax.type, tree.TensorType) else ()
    lengths = [axis.length.span.text if axis.length else None for axis in axes] or tensor.names
    names = [name or length for name, length in zip(tensor.names, lengths, strict=True)]
    for name in (name for fan in written.fans for name in fan if name not in names):
        label, help = f"the tensor is `{tensor}`", did_you_mean(name, filter(None, names))
        raise fault(Code.E2008, f"no axis named `{name}`", written.span, label, help=help)
    fans = tuple(tuple(map(names.index, fan)) for fan in written.fans)
    return Init(written.kind, written.numbers, fans)


def _not_glorot(written: Initialiser, tensor: Tensor) -> PreskError:
    out, inp, *window = (name or f"a{k}" for k, name in enumerate(tensor.names))
    fan_in, fan_out = (", ".join([first, *window]) for first in (inp, out))
    naming = "name the axes, and " * (None in tensor.names)
    return fault(
        Code.W0008,
        f"`xavier_uniform` counts only the first and the last of these {len(tensor.axes)} axes",
        written.span,
        "so this is not Glorot's initialiser",
        help=f"{naming}say which ones each fan counts; for a convolution's outputs, inputs and "
        f"window, that is `xavier_uniform(fan_in = ({fan_in}), fan_out = ({fan_out}))`",
    )
