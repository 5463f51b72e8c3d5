"""The fields of each block, and reading a block against them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from presk.diag import Code, Label, Span, did_you_mean
from presk.language.front.annotations import find_module
from presk.language.front.blocks import forms
from presk.language.front.blocks.algorithms import field_names
from presk.language.front.blocks.forms import Form
from presk.language.front.elaborate import declared
from presk.language.front.program import File, Program, Signature
from presk.language.front.report import Report, fault
from presk.language.front.scope import Scope
from presk.language.syntax import tree

TITLES = {"optimizer": "optimizer", "training": "training run", "inference": "inference serve"}
_REQUIRED = {"training": ("model", "objective", "optimizer"), "inference": ("model",)}
_DECLARED_TYPES: dict[Form, str] = {
    forms.number: "f64",
    forms.natural: "nat",
    forms.betas: "(f64, f64)",
}
# The fields of which at most one part has an effect: what joins the parts, and that part's callee.
_PARTLY_IDLE = {
    "precision": ("|", "budget"),
    "parallel": ("⊗", "data_parallel"),
}


@dataclass(frozen=True)
class Fields:
    """A block whose values have the right forms. `written` holds the syntax of each."""

    block: tree.Block
    values: dict[str, Any]
    written: dict[str, tree.Field]

    def span_of(self, name: str) -> Span:
        return self.written[name].value.span

    def idle_parts(self) -> Iterator[tuple[str, Span]]:
        """What is checked and then has no effect, with the name of its field."""
        for name in (name for name in self.values if name in _PARTLY_IDLE):
            operator, callee = _PARTLY_IDLE[name]
            parts = forms.joined(self.written[name].value, operator)
            calls = (part for part in parts if isinstance(part, tree.Call))
            effective = next((call for call in calls if str(call.callee) == callee), None)
            yield from ((name, part.span) for part in parts if part is not effective)
        # The first GPU is tried, and then the CPU. That is the default, and is always there.
        if kinds := self.values.get("target"):
            used = {0, kinds.index("cpu") if "cpu" in kinds else 0} if kinds[0] == "gpu" else ()
            parts = forms.joined(self.written["target"].value, "|")
            yield from (("target", x.span) for k, x in enumerate(parts) if k not in used)

    @property
    def ignored(self) -> tuple[tuple[str, str], ...]:
        return tuple((name, " ".join(span.text.split())) for name, span in self.idle_parts())


def read_blocks(program: Program, report: Report) -> list[Fields]:
    """Checks the blocks of every file, and returns those of the main one."""
    blocks: list[Fields] = []
    for file in program.files:  # The main file is the last.
        scope = Scope(file, program.facts)
        blocks = []
        for block in declared(file, tree.Block):
            with report.recovering():
                blocks.append(_read(block, schema_of(block, scope, program), report))
    return blocks


def schema_of(block: tree.Block, scope: Scope, program: Program) -> dict[str, Form]:
    model, function = partial(_model, scope), partial(_function, scope.file)
    groups: dict[str, Form] = {"train": forms.patterns, "no_decay": forms.patterns}
    if block.kind == "optimizer":
        with forms.located(block.name.span):
            names = [*field_names(program, block.name.text), "grad_clip"]
        numbers = {name: forms.betas if name == "betas" else forms.number for name in names}
        others = {"schedule": forms.schedule, "groups": forms.groups, "ema": forms.number}
        return {**numbers, **others, **groups}
    if block.kind == "training":
        return {
            "model": model,
            "objective": function,
            "optimizer": partial(_optimizer, scope.file),
            "data": forms.pipeline,
            "epochs": forms.natural,
            "checkpoint": _checkpoint,
            "log": forms.string,
            "precision": forms.precision,
            "parallel": forms.parallel,
            **groups,
        }
    return {
        "model": model,
        "weights": forms.string,
        "generate": function,
        "stop": forms.naturals,
        "start": forms.start,
        "suppress": forms.naturals,
        "suppress_first": forms.naturals,
        "cache": forms.cache,
        "precision": forms.precision,
        "target": forms.target,
        "batching": forms.batching,
    }


def _read(block: tree.Block, schema: dict[str, Form], report: Report) -> Fields:
    fields, title = Fields(block, {}, {}), TITLES[block.kind]
    for field in block.fields:
        name = field.name.text
        first = fields.written.setdefault(name, field)
        with report.recovering():
            if name not in schema:
                help = did_you_mean(name, schema) or f"the fields are {', '.join(schema)}"
                message = f"`{title}` has no field `{name}`"
                raise fault(Code.E2010, message, field.name.span, "unknown", help=help)
            if first is not field:
                earlier = Label(first.name.span, "first given here")
                message = f"the field `{name}` is given twice"
                raise fault(Code.E2010, message, field.name.span, "again here", also=[earlier])
            if name == "checkpoint" and not field.is_clause:
                raise forms.ill_formed(field, '`checkpoint every N steps to "dir"`')
            _check_declared_type(field, _DECLARED_TYPES.get(schema[name]))
            fields.values[name] = schema[name](field.value)
    for name in _REQUIRED.get(block.kind, ()):
        if name not in fields.written:
            message = f"this `{title}` lacks the field `{name}`"
            report.add(fault(Code.E2010, message, block.name.span, f"it needs `{name} = …`"))
    return fields


def _check_declared_type(field: tree.Field, wanted: str | None) -> None:
    if field.type and _spelled(field.type) != wanted:
        label = f"expected `{wanted}`" if wanted else "this field is written without a type"
        message = f"the field `{field.name.text}` does not have this type"
        raise fault(Code.E2010, message, field.type.span, label)


def _spelled(written: tree.Type) -> str:
    if isinstance(written, tree.TupleType):
        return f"({', '.join([_spelled(item) for item in written.items])})"
    return written.span.text


def _checkpoint(clause: tree.Expr) -> tuple[int, str]:
    assert isinstance(clause, tree.Tuple)
    return forms.natural(clause.items[0]), forms.string(clause.items[1])


def _model(scope: Scope, value: tree.Expr) -> str:
    if isinstance(value, tree.Path):
        module = find_module(value, scope)
        if module is None:
            raise scope.undeclared(value, "module", lambda file: [*file.modules])
        if not module.parameters:
            return str(value)
    help = "wrap a generic module in one that has a `use` of it"
    raise forms.ill_formed(value, "a module without dimension arguments", help)


def _function(file: File, value: tree.Expr) -> Signature:
    name = forms.name(value)
    if name.text in file.functions:
        return file.functions[name.text]
    message = f"this file has no top-level function `{name.text}`"
    help = did_you_mean(name.text, file.functions)
    raise fault(Code.E2010, message, name.span, "named here", help=help)


def _optimizer(file: File, value: tree.Expr) -> tree.Block:
    name = forms.name(value)
    for block in declared(file, tree.Block):
        if (block.kind, block.name.text) == ("optimizer", name.text):
            return block
    message = f"this file has no block `optimizer {name.text}`"
    raise fault(
        Code.E2010, message, name.span, "named here", help=f"declare `optimizer {name.text} {{ }}`"
    )
