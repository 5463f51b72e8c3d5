"""A place in the syntax tree, and the names that can stand there."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeVar

from presk.diag import PreskError
from presk.language.front.blocks.algorithms import LIBRARY
from presk.language.front.blocks.schema import TITLES, schema_of
from presk.language.front.builtins import BUILTINS
from presk.language.front.library import FOLDER, library_syntax
from presk.language.front.program import File
from presk.language.front.scope import Scope
from presk.language.services import symbols
from presk.language.services.survey import Survey
from presk.language.services.symbols import Kind, Symbol
from presk.language.syntax import tree
from presk.types.formats import ELEMENTS, Format, format_named

N = TypeVar("N", bound=tree.Node)

# What a name does where it stands. A `declaration` makes it, and a `keyword` names a parameter.
Role = Literal[
    "value", "callee", "length", "type", "module", "tree", "initialiser", "element", "setting",
    "axis", "keyword", "member", "effect", "kind", "field", "declaration",
]  # fmt: skip

_LENGTHS: tuple[Kind, ...] = ("dimension", "constant", "file")
_WANTED: dict[Role, tuple[Kind, ...]] = {
    "value": ("variable", "field", "constant", "dimension", "function", "module", "file"),
    "callee": ("variable", "function", "field", "module", "file"),
    "length": _LENGTHS,
    "type": ("type", "module", "file"),
    "module": ("module", "file"),
    "tree": ("variable", "module", "file"),
    "initialiser": ("constant",),
    "setting": ("module", "function", "file"),
}


def _element(format: Format) -> Symbol:
    return Symbol(format.value, "type", code=format.value, text="An element type.")


_OWN: dict[Role, list[Symbol]] = {
    "value": [*symbols.BUILTINS, symbols.TRAINING],
    "callee": symbols.BUILTINS,
    "type": symbols.TYPES,
    "module": [symbols.STACK],
    "initialiser": symbols.INITIALISERS,
    "element": list(map(_element, ELEMENTS)),
    "effect": [symbols.RAND],
    "kind": symbols.KINDS,
}
# The builtins' arguments that are no values, by the builtin and the argument's position.
_UNTYPED: dict[tuple[str, int], Role] = {
    ("rounded", 0): "element",
    ("rename", 1): "axis",
    ("merge", 2): "axis",
}
_KEYWORD = re.compile(r"(\w+) =")


def _children(node: tree.Node) -> Iterator[tree.Node]:
    for value in vars(node).values():
        parts = value if isinstance(value, tuple) else (value,)
        yield from (part for part in parts if isinstance(part, tree.Node))


def _is_written(name: tree.Name) -> bool:
    """The parser makes up a few: the `_` of an `update`, and the names of operators."""
    return name.text.isidentifier() and not (name.text == "_" and name.span.text != "_")


def _trail(node: tree.Node, offset: int) -> list[tree.Node]:
    """The nodes around a character, from the outside."""
    for child in _children(node):
        is_there = child.span.start <= offset < child.span.end
        if is_there and (not isinstance(child, tree.Name) or _is_written(child)):
            return [node, *_trail(child, offset)]
    return [node]


def spot_at(survey: Survey, offset: int) -> Spot:
    return Spot(survey, offset, tuple(_trail(survey.main.syntax, offset)))


@dataclass(frozen=True)
class Spot:
    """The trail ends in a name, unless the character is in none or the parser passed over it."""

    survey: Survey
    offset: int
    trail: tuple[tree.Node, ...]

    @property
    def name(self) -> tree.Name | None:
        return last if isinstance(last := self.trail[-1], tree.Name) else None

    def inside(self, kind: type[N]) -> N | None:
        """The innermost node of this kind."""
        return next((node for node in reversed(self.trail) if isinstance(node, kind)), None)

    def up_to(self, node: tree.Node, *further: tree.Node) -> Spot:
        """The spot of a node that lies under one of this trail."""
        trail = (*self.trail[: self.trail.index(node) + 1], *further)
        return Spot(self.survey, trail[-1].span.start, trail)

    # What the name does

    @cached_property
    def role(self) -> Role:
        *_, parent, name = self.trail
        match parent:
            case tree.Path():
                return self._role_of_path()
            case tree.Argument(form="keyword"):
                return "keyword"
            case tree.Argument() | tree.Axis() | tree.Selector() | tree.Listed() | tree.Ein():
                return "axis"
            case tree.Member():
                return "member"
            case tree.Update():
                return "value"
            case tree.Field():
                return "field"
            case tree.Function() if name in parent.effects:
                return "effect"
            case tree.TypeParameters() if name is parent.kind:
                return "kind"
        return "declaration"

    def _role_of_path(self) -> Role:
        outer = self.trail[-2::-1]
        for part, whole, around in zip(outer, outer[1:], [*outer[2:], None], strict=False):
            match whole:
                case tree.Named() if part is whole.path:
                    if isinstance(around, tree.Use | tree.Model | tree.Variant | tree.Composition):
                        return "module"
                    if isinstance(around, tree.Named) and whole in (around.modules or ()):
                        return "module"
                    return "callee" if isinstance(around, tree.Call) else "type"
                case tree.ParamsType():
                    return "tree"
                case tree.Argument(form="axis" | "axes"):
                    return "axis"
                case tree.Argument(form="keyword", name=tree.Name(text="fan_in" | "fan_out")):
                    return "axis"
                case tree.Call() if self.inside(tree.Block):
                    return "setting"
                case tree.Call() if part is whole.callee:
                    return "initialiser" if self._is_initialiser(whole) else "callee"
                case tree.Call() if isinstance(part, tree.Argument):
                    place = str(whole.callee), whole.arguments.index(part)
                    if place in _UNTYPED and part is not whole.arguments[-1]:
                        return _UNTYPED[place]
                    is_length = part.form == "new axis" or self._is_initialiser(whole)
                    return "length" if is_length or not self.inside(tree.Function) else "value"
                case tree.Param():
                    return "initialiser"
                case tree.TypeParameters():
                    return "initialiser" if whole.kind.text == "init" else "length"
                case tree.Axis() | tree.TensorType() | tree.Named() | tree.Selector():
                    return "length"
                case tree.Function():
                    return "value"
                case tree.Field():
                    return "setting"
        return "length"

    def _is_initialiser(self, call: tree.Call) -> bool:
        outer = self.trail[: self.trail.index(call)]
        holder = next(x for x in reversed(outer) if not isinstance(x, tree.Argument))
        is_there = isinstance(holder, tree.Param | tree.TypeParameters | tree.Named)
        return is_there and str(call.callee) in {x.name for x in symbols.INITIALISERS}

    # The names in scope

    @cached_property
    def visible(self) -> list[Symbol]:
        """Of the program, of every kind, each before those that it hides."""
        file = self.survey.main
        inner = [x for node in reversed(self.trail) for x in self._bound_by(node, file)]
        declared = sorted(symbols.declared_in(file), key=lambda x: x.kind == "file")
        return inner + [x for x in declared if x.kind not in ("field", "keyword")]

    def _bound_by(self, node: tree.Node, file: File) -> Iterator[Symbol]:
        match node:
            case tree.Lets():
                for let in reversed(node.bindings):
                    if let.span.end <= self.offset:
                        yield from _bound(let, file)
            case tree.Lambda() if node.pattern.span.end <= self.offset:
                yield from _bound(node, file)
            case tree.Function():
                yield from symbols.parameters_of(node, file)
                yield from symbols.formals_of(node, file)
                yield from self._implicit(node, file)
            case tree.Module():
                yield from (x for x in symbols.members_of(node, file) if x.kind == "field")
                yield from symbols.formals_of(node, file)
            case tree.Variant():
                yield from symbols.formals_of(node, file)

    def _implicit(self, function: tree.Function, file: File) -> Iterator[Symbol]:
        """The dimensions that a signature declares by using them."""
        own = {name for x in self.survey.signatures.get(function, ()) for name in x.own}
        written = [x.type for x in function.parameters] + [function.result]
        parts = (part for each in written if each for part in tree.parts(each))
        names = [x.names[0] for x in parts if isinstance(x, tree.Path) and str(x) in own]
        for name in sorted(names, key=lambda name: name.span.start):
            text = f"Not declared, and so a type parameter of `{function.name.text}`."
            yield Symbol(name.text, "dimension", name, code=f"{name.text} : dim", text=text)

    def candidates(self) -> list[Symbol]:
        """What can stand here, unless it is an axis or is being declared."""
        parent = self.trail[-2]
        if isinstance(parent, tree.Path) and (place := parent.names.index(self.trail[-1])):
            return self._after(parent.names[:place], parent)
        match self.role:
            case "member":
                return self._of_layer()
            case "keyword":
                return self.keywords()
            case "field":
                return self.fields()
            case "effect":
                declared = symbols.declared_in(self.survey.main)
                return [*(x for x in declared if isinstance(x.node, tree.Effect)), symbols.RAND]
        return self.in_role(self.role)

    def in_role(self, role: Role) -> list[Symbol]:
        wanted = [x for x in self.visible if x.kind in _WANTED.get(role, ())]
        if role == "setting":
            field = self.inside(tree.Field)
            blocks = [x for x in symbols.declared_in(self.survey.main) if x.kind == "field"]
            blocks = [x for x in blocks if getattr(x.node, "kind", None) == "optimizer"]
            return blocks if field and field.name.text == "optimizer" else wanted
        if role == "initialiser":
            wanted = [x for x in wanted if isinstance(x.node, tree.TypeParameters)]
        if role == "callee":
            wanted = [x for x in wanted if not isinstance(x.node, tree.Param)]
        return wanted + _OWN.get(role, [])

    def _after(self, names: tuple[tree.Name, ...], path: tree.Path) -> list[Symbol]:
        """A member may have the name of an import, so each meaning is followed."""
        reached = self.up_to(path, names[0]).candidates()
        for name in names:
            reached = [
                member
                for symbol in reached
                if symbol.name == name.text
                for member in symbols.after_dot(self.survey, symbol)
            ]
        wanted = _WANTED.get(self.role, ())
        fitting = (x for x in reached if x.kind in wanted)
        return sorted(fitting, key=lambda x: x.kind == "module" and self.role != "module")

    def _of_layer(self) -> list[Symbol]:
        """After `layers[3].`"""
        member = self.inside(tree.Member)
        inner = member.operand if member else None
        while isinstance(inner, tree.Selection):
            inner = inner.operand
        owner = named(self.visible, str(inner))
        members = symbols.after_dot(self.survey, owner) if owner else []
        return [member for member in members if member.kind == "function"]

    def keywords(self) -> list[Symbol]:
        """The parameters that the innermost call, or the innermost braces, can name."""
        holder = next(x for x in reversed(self.trail[:-2]) if isinstance(x, tree.Call | tree.Named))
        head = holder.callee if isinstance(holder, tree.Call) else holder
        path = head.path if isinstance(head, tree.Named) else head
        steps = dict.fromkeys(x for x in (head, path) if x is not holder)
        if isinstance(path, tree.Member):
            callee = self.up_to(holder, *steps, path.name).symbol()
        elif isinstance(path, tree.Path):
            callee = self.up_to(holder, *steps, path.names[-1]).symbol()
        else:
            return []
        if callee is None:
            return []
        if callee.node is None:
            text = f"An argument of `{callee.name}`."
            words = dict.fromkeys(_KEYWORD.findall(callee.code))
            return [Symbol(word, "variable", code=callee.code, text=text) for word in words]
        assert callee.file
        if isinstance(holder, tree.Call):
            if isinstance(callee.node, tree.Function):
                return list(symbols.parameters_of(callee.node, callee.file))
        elif isinstance(callee.node, tree.Module | tree.Variant | tree.Function):
            return list(symbols.formals_of(callee.node, callee.file))
        return []

    def fields(self) -> list[Symbol]:
        """Of the block around this spot. An optimizer's are parameters of its step."""
        block, program, main = self.inside(tree.Block), self.survey.program, self.survey.main
        names: Iterable[str] = ()
        if block and program:
            with suppress(PreskError):
                names = schema_of(block, Scope(main, program.facts), program)
        if not block or not names:
            return []
        text = f"A field of `{TITLES[block.kind]}`."
        parameters = list(self._step_parameters(block)) if block.kind == "optimizer" else []
        return [
            replace(named(parameters, x) or Symbol(x, "field", code=x), kind="field", text=text)
            for x in names
        ]

    def _step_parameters(self, block: tree.Block) -> Iterator[Symbol]:
        syntax = library_syntax(LIBRARY)
        library = File(syntax.span.source, syntax, FOLDER, "optim", is_library=True)
        for file in (*reversed(self.survey.files), library):
            for symbol in symbols.declared_in(file):
                is_step = symbol.name == f"{block.name.text}_step"
                if is_step and isinstance(symbol.node, tree.Function):
                    yield from symbols.parameters_of(symbol.node, file)

    # What the name stands for

    def symbol(self) -> Symbol | None:
        """Unless it is an axis."""
        if (name := self.name) is None:
            return None
        if self.role == "declaration":
            return self._declared(name)
        candidates, parent = self.candidates(), self.trail[-2]
        if isinstance(parent, tree.Path) and name is not parent.names[-1]:
            candidates = [x for x in candidates if x.name == name.text]
            candidates.sort(key=lambda x: not symbols.after_dot(self.survey, x))
        if symbol := named(candidates, name.text):
            return symbol
        if self.role == "element" and (format := format_named(name.text)):
            return _element(format)
        if self.role == "length":  # Braces may hold an initialiser.
            return named(symbols.INITIALISERS, name.text)
        if (field := self.inside(tree.Field)) and self.role in ("setting", "keyword"):
            call = self.inside(tree.Call)
            if call and field.name.text not in ("model", "objective", "generate", "optimizer"):
                text = f"Part of the field `{field.name.text}`."
                return Symbol(name.text, "field", code=" ".join(call.span.text.split()), text=text)
        return None

    def _declared(self, name: tree.Name) -> Symbol | None:
        file = self.survey.main
        owner = next(x for x in reversed(self.trail[:-1]) if not isinstance(x, tree.TuplePattern))
        if isinstance(owner, tree.Let | tree.Lambda):
            return next((x for x in _bound(owner, file) if x.site is name), None)
        module = self.inside(tree.Module)
        members = symbols.members_of(module, file) if module else ()
        every = (*self.visible, *members, *symbols.declared_in(file))
        return next((x for x in every if x.site is name), None)


def _bound(node: tree.Let | tree.Lambda, file: File) -> Iterator[Symbol]:
    names = (name for name in reversed(tree.names_of(node.pattern)) if _is_written(name))
    return (Symbol(name.text, "variable", name, node, file) for name in names)


def named(candidates: Iterable[Symbol], name: str) -> Symbol | None:
    return next((symbol for symbol in candidates if symbol.name == name), None)


def takes_axes(call: tree.Call) -> bool:
    builtin = BUILTINS.get(str(call.callee))
    return builtin is not None and any("axis " in usage for usage in builtin.usages)
