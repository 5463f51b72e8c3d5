"""The program as it was written: spans of source, their equations, and PSK-Core."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection

from presk.analysis.explain.network.formulas import is_trivial
from presk.analysis.explain.provenance.table import Element, Table, stated
from presk.core import ops
from presk.core.ir import Closure, Core, Function, Grad, Let, MakeRecord, MakeTuple, Var, site_name
from presk.core.printer import show_operation
from presk.diag import Span
from presk.language.front import Checked
from presk.language.front.typed import Function as Written
from presk.language.notation.listing import lineage
from presk.language.notation.source import lambda_equations, source_equations

LABEL_LENGTH = 80
TYPE_LENGTH = 120
UNREACHED = "The entry does not reach it."


def shortened(text: str, length: int = LABEL_LENGTH) -> str:
    words = " ".join(text[: 8 * length].split())
    return words if len(words) <= length else f"{words[: length - 1]}…"


def add_span(table: Table, span: Span, function: str, *, is_header: bool = False) -> str:
    """`lines` are those on which a click selects the span: for a function, only its first."""
    key = f"{span.source.name}:{span.start}-{span.end}"
    if name := table.first(key, "source"):
        return name
    first, last = (span.source.locate(at)[0] for at in (span.start, max(span.start, span.end - 1)))
    text = span.source.text[span.start : min(span.end, span.start + 8 * LABEL_LENGTH)]
    label = shortened(text.partition("\n")[0] if is_header else text)
    lines = [first, first if is_header else last]
    facts = {"file": span.source.name, "span": [span.start, span.end], "lines": lines}
    return table.add(Element("source", key, label, function, "", facts, UNREACHED))


def binding_element(stage: str, fn: Function, var: Var, let: Let | None, ends: str) -> Element:
    """A parameter has no `let`. What is `minor` only moves values about."""
    defined = f"{var} {var.name}" if var.name else str(var)
    label = shortened(f"{defined} = {show_operation(let)}") if let else defined
    span = str(let.span) if let and let.span else None
    is_minor = let is None or is_trivial(let.op) or isinstance(let.op, MakeTuple | MakeRecord)
    facts = stated(name=var.name, span=span, minor=is_minor or None)
    ty = shortened(str(var.type), TYPE_LENGTH)
    return Element(stage, site_name(fn.name, var.id), label, fn.name, ty, facts, ends)


def function_element(stage: str, fn: Function, ends: str) -> Element:
    facts = stated(generated_from=fn.source, minor=True)
    return Element(stage, f"fn {fn.name}", f"fn {fn.name}", fn.name, "", facts, ends)


def add_written(table: Table, checked: Checked, core: Core, reached: Collection[str]) -> None:
    """Spans cover the whole program, so that a click on any operation has an answer."""
    written = {signature.name: fn for signature, fn in checked.functions.items()}
    spans: dict[str, dict[Span, str]] = {}
    for fn in core.functions.values():
        is_header = fn.name in written
        holder = next((name for name in lineage(core, fn) if name in written), fn.name)
        own = spans.setdefault(holder, {}) if fn.name in reached else {}
        # A function that the compiler wrote, such as an optimizer's, comes from its block.
        span = fn.span or _origin(checked) if fn.name in reached else fn.span
        header = [add_span(table, span, fn.name, is_header=is_header)] if span else []
        for let in fn.body:
            if let.span:
                own[let.span] = add_span(table, let.span, fn.name)
        if fn.name in reached:
            _add_core(table, fn, header, own)
    for name in (name for name in written if name in spans):
        _add_equations(table, name, written[name], spans[name])


def _origin(checked: Checked) -> Span:
    return Span(checked.source, 0, len(checked.source.text.partition("\n")[0]))


def _add_core(table: Table, fn: Function, header: list[str], spans: dict[Span, str]) -> None:
    name = table.add(function_element("core", fn, "Nothing that runs calls it."))
    table.link(name, header, "lowering")
    for param in fn.params:
        element = binding_element("core", fn, param, None, "Nothing that runs calls its function.")
        table.link(table.add(element), header, "parameter")
    masks = {let.var for let in fn.body if isinstance(let.op, ops.DropoutMask)}
    for let in fn.body:
        if let.var in masks or masks.intersection(let.args):
            ends = "Dropout is the identity in inference mode."
        elif isinstance(let.op, Grad | Closure):
            ends = "Differentiation replaces it with generated functions."
        else:
            ends = "Neither the result nor the gradient needs its value."
        name = table.add(binding_element("core", fn, let.var, let, ends))
        table.link(name, [spans[let.span]] if let.span else header, "lowering")


def _add_equations(table: Table, name: str, fn: Written, spans: dict[Span, str]) -> None:
    ends = "An equation is for reading: PSK-Core is lowered from the source."
    header = add_span(table, fn.signature.syntax.span, name, is_header=True)
    equations, own = source_equations(fn), fn.signature.syntax.span
    ordered = sorted((x for x in spans if x.source is own.source), key=lambda span: span.start)
    starts = [span.start for span in ordered]
    # A lambda with `let`s has equations of its own, and its lines select only those.
    bodies = {
        (each[0].span or own).to(each[-1].span or own): each
        for each in lambda_equations(fn).values()
        if len(each) > 1
    }
    inner = [equation for each in bodies.values() for equation in each]
    for number, equation in enumerate([*equations[:-1], *inner, equations[-1]]):
        whole, is_value = equation.span or own, equation is equations[-1]
        key = f"fn {name}" if is_value else f"{name}/{number}"
        label = shortened(equation.text, 4 * LABEL_LENGTH)
        facts = {"tex": equation.tex} if label == equation.text else {}
        child = table.add(Element("elab", key, label, name, "", facts, ends))
        first, end = (bisect_left(starts, x) for x in (whole.start, whole.end))
        apart = [x for x in bodies if whole.start < x.start and x.end <= whole.end]
        inside = [
            spans[span]
            for span in ordered[first:end]
            if span.end <= whole.end and not any(x.start <= span.start < x.end for x in apart)
        ]
        table.link(child, inside + [header] * (is_value or not inside), "notation")
