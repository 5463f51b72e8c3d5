"""What the scripts of an export share: their templates, and calls of an entry from outside."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from presk.core.entry import Entry
from presk.interop.export.pytorch import lines
from presk.interop.export.pytorch.code import Code, Operand, call, number
from presk.interop.export.pytorch.lengths import Lengths
from presk.interop.export.pytorch.names import Leaf, Namespace, Viewpoint
from presk.interop.export.pytorch.printer import TRAINING, Printer
from presk.interop.export.pytorch.sources import TEMPLATES, local_imports, template
from presk.language.front import terms
from presk.language.front.program import Signature
from presk.types import Dim, DimVar

# What a script may mention without its template doing so.
_TAKEN = {"data", "export", "model", "ops", "pskd", "train", "KEYS"}


class Script:
    """A Python file made from templates. `dimension` spells one of the entry's by its name."""

    def __init__(
        self, printer: Printer, entry: Entry, dimension: Callable[[str], Code], *templates: str
    ) -> None:
        self.printer, self.entry = printer, entry
        self._template = templates[0]
        program, names = printer.checked.program, printer.names
        texts = ((TEMPLATES / f"{name}.in").read_text("utf-8") for name in templates)
        words = {word for text in texts for word in re.findall(r"\w+", text)}
        self.space = Namespace({x for x in words if not x.startswith("_")} | _TAKEN, Namespace())
        self._aliases = {file: self.space.fresh(names.stems[file]) for file in program.files}
        view, spellings = Viewpoint(names, None, self._aliases), printer.spellings[program.main]
        self.by_name = Lengths(view, spellings, lambda var: dimension(var.name))
        self.lengths = replace(self.by_name, variable=self._variable)

    def _variable(self, var: DimVar) -> Code:
        return self.by_name.dim(self.entry.binding.dim(Dim.of(var)))

    @property
    def source(self) -> str:
        return PurePath(self.printer.checked.source.name).name

    @property
    def function(self) -> Function:
        functions = self.printer.checked.functions
        function = next(x for key, x in functions.items() if key.name == self.entry.function)
        parameters = [function.type_of(local) for local, _ in function.parameters]
        return Function(function.signature, parameters, function.type_of(function.body))

    def module(self, term: terms.Instance) -> Code:
        return call(self.lengths.view.definition(term.module), *self.lengths.arguments(term))

    def keywords(self, training: bool = False) -> dict[str, Code]:
        printed = self.printer.printed[self.function.signature]
        dims = {name: self._variable(var) for var, name in printed.keywords.items()}
        return dims | ({TRAINING: Code(TRAINING)} if training and printed.is_random else {})

    def arguments(self, values: Iterable[Code]) -> list[Code]:
        """The entry's run-time arguments, with a module for each parameter that is one."""
        rest, arguments = list(values), []
        for parameter in self.function.signature.parameters:
            if isinstance(term := parameter.type, terms.Instance):
                kind = self.lengths.view.definition(term.module)
                arguments.append(call("ops.skeleton", kind, *self.lengths.arguments(term)))
            elif rest:
                arguments.append(rest.pop(0))
        return arguments

    def call(self, values: Iterable[Code], training: bool = False) -> Code:
        """Of an entry that is a top-level function."""
        name = self.lengths.view.definition(self.function.signature)
        return call(name, *self.arguments(values), **self.keywords(training))

    def text(self, docstring: Sequence[str], **parts: str | Sequence[str]) -> str:
        """The first template with these parts, and the imports that the whole needs."""
        stems = {alias: self.printer.names.stems[file] for file, alias in self._aliases.items()}
        parts["imports"] = local_imports(stems).rstrip()
        parts["docstring"] = lines.docstring(0, docstring[0], docstring[1:])
        texts = {name: x if isinstance(x, str) else "\n".join(x) for name, x in parts.items()}
        return lines.formatted(template(self._template, **texts))


@dataclass(frozen=True)
class Function:
    """An entry's function with the checker's types, which know their modules."""

    signature: Signature
    parameters: list[terms.Term]
    result: terms.Term

    @property
    def model(self) -> terms.Instance:
        """The module whose tree is the first parameter."""
        tree = self.parameters[0]
        assert isinstance(tree, terms.Tree) and isinstance(tree.of, terms.Instance)
        return tree.of


def script_at(printer: Printer, entry: Entry, dims: Mapping[str, int], *templates: str) -> Script:
    return Script(printer, entry, lambda name: number(dims.get(name, 1)), *templates)


def loading(script: Script, weights: Code) -> list[str]:
    return [
        *lines.statement(1, f"model = {script.module(script.function.model)}"),
        *lines.statement(1, call("model.load_state_dict", weights).text),
    ]


def assignments(values: Mapping[str, Operand], notes: Mapping[str, str] | None = None) -> list[str]:
    return [
        line
        for name, value in values.items()
        for line in lines.statement(0, f"{name} = {value}", (notes or {}).get(name, ""))
    ]


def returning(value: Code, depth: int = 1) -> list[str]:
    return lines.statement(depth, f"return {value.bare}")


def leaves_of(script: Script) -> list[Leaf]:
    return list(script.printer.names.leaves(script.function.model))
