"""What the scripts of an export share: their templates, and calls of an entry from outside."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from string import Template

from presk.core.entry import Entry
from presk.interop.export.pytorch import lines
from presk.interop.export.pytorch.code import Code, Operand, call, names_read, number
from presk.interop.export.pytorch.lengths import Lengths
from presk.interop.export.pytorch.names import Leaf, Namespace, Viewpoint
from presk.interop.export.pytorch.printer import TRAINING, Printer
from presk.interop.export.pytorch.sources import HELPERS, local_imports, template
from presk.language.front import terms
from presk.language.front.program import Signature
from presk.types import Dim, DimVar

_FIXED = {"data": "conformance_data", "ops": HELPERS, "pskd": "pskd"}
_SCRIPTS = {"export": "export", "train": "train"}


class Script:
    """A Python file made from templates. `dimension` spells one of the entry's by its name."""

    def __init__(
        self, printer: Printer, entry: Entry, dimension: Callable[[str], Code], *templates: str
    ) -> None:
        self.printer, self.entry = printer, entry
        self._template = template(templates[0])
        program, names = printer.checked.program, printer.names
        words = {word for name in templates for word in re.findall(r"\w+", template(name))}
        words = {word for word in words if not word.startswith("_")} | {"model", "KEYS"}
        self.space = Namespace(words | _FIXED.keys() | _SCRIPTS.keys(), Namespace())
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
        return function_of(self.printer, self.entry)

    def module(self, term: terms.Instance) -> Code:
        return call(self.lengths.view.definition(term.module), *self.lengths.arguments(term))

    def keywords(self, training: bool = False) -> dict[str, Code]:
        printed = self.printer.printed[self.function.signature]
        found = {name: self._variable(var) for var, name in printed.keywords.items()}
        return found | ({TRAINING: Code(TRAINING)} if training and printed.is_random else {})

    def arguments(self, values: Iterable[Code]) -> list[Code]:
        """The entry's run-time arguments, with a module for each parameter that is one."""
        given, found = list(values), []
        for parameter in self.function.signature.parameters:
            if isinstance(term := parameter.type, terms.Instance):
                kind = self.lengths.view.definition(term.module)
                found.append(call("ops.skeleton", kind, *self.lengths.arguments(term)))
            elif given:
                found.append(given.pop(0))
        return found

    def call(self, values: Iterable[Code], training: bool = False) -> Code:
        """Of an entry that is a top-level function."""
        name = self.lengths.view.definition(self.function.signature)
        return call(name, *self.arguments(values), **self.keywords(training))

    def text(self, docstring: Sequence[str], **parts: str | Sequence[str]) -> str:
        """The first template with these parts, and the imports that the whole needs."""
        filled = {
            x: text if isinstance(text, str) else "\n".join(text) for x, text in parts.items()
        }
        filled["docstring"] = "\n".join(lines.docstring(0, docstring[0], docstring[1:]))
        draft = Template(self._template).safe_substitute(filled | {"docstring": ""})
        code = re.sub(r'(?s)""".*?"""|(?m:^ *#.*?$)', "", draft)
        owners = {name for name in names_read(code) if f"{name}." in code}
        own = {alias: self.printer.names.stems[file] for file, alias in self._aliases.items()}
        is_test = "def test_" in self._template + filled.get("tests", "")
        modules = own | {
            x: stem for x, stem in _FIXED.items() if x != "data" or "data.read" in code
        }
        modules |= _SCRIPTS if is_test else {}
        filled["imports"] = local_imports({x: stem for x, stem in modules.items() if x in owners})
        filled["fraction_import"] = "from fractions import Fraction" * ("Fraction(" in code)
        text = self._template
        for name in (name for name, part in filled.items() if not part):
            text = re.sub(rf"(?m)(?:^\n(?=\${name}\n\n))?^\${name}\n", "", text)
        return Template(text).substitute(filled)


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


def function_of(printer: Printer, entry: Entry) -> Function:
    function = next(x for key, x in printer.checked.functions.items() if key.name == entry.function)
    parameters = [function.type_of(local) for local, _ in function.parameters]
    return Function(function.signature, parameters, function.type_of(function.body))


def script_at(printer: Printer, entry: Entry, dims: Mapping[str, int], *templates: str) -> Script:
    return Script(printer, entry, lambda name: number(dims.get(name, 1)), *templates)


def loading(script: Script, weights: Code) -> list[str]:
    return [
        *lines.statement(1, "model = ", script.module(script.function.model).text),
        *lines.statement(1, "", call("model.load_state_dict", weights).text),
    ]


def assignments(values: Mapping[str, Operand], notes: Mapping[str, str] | None = None) -> list[str]:
    return [
        line
        for name, value in values.items()
        for line in lines.statement(0, f"{name} = ", str(value), note=(notes or {}).get(name, ""))
    ]


def returning(value: Code, depth: int = 1) -> list[str]:
    return lines.statement(depth, "return ", value.bare)


def leaves_of(script: Script) -> list[Leaf]:
    return list(script.printer.names.leaves(script.function.model))
