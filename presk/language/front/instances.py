"""Templates: each set of constants and modules that one is given makes a definition of its own.

All that follows elaboration sees ordinary modules and functions, which share their text.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field

from presk.diag import Code, Span, limits
from presk.language.front import terms
from presk.language.front.program import (
    Definition,
    File,
    Given,
    Initialiser,
    Module,
    Program,
    Signature,
    numbered,
)
from presk.language.front.report import fault
from presk.language.front.terms import Instance, ModuleTerm
from presk.language.front.type_arguments import is_default
from presk.language.syntax import tree
from presk.types import Dim, DimVar

_LONGEST_TITLE = 80


@dataclass
class Instances:
    """`waiting` has the modules whose members are still to be resolved."""

    program: Program
    # Every declared name of the program, and those of the instances so far.
    taken: set[str]
    waiting: list[Module] = field(default_factory=list)
    _modules: dict[Hashable, Module] = field(default_factory=dict)
    _functions: dict[Hashable, Signature] = field(default_factory=dict)
    # The templates of which an instance has taken the plain name.
    _titled: set[Definition] = field(default_factory=set)

    def module(self, template: Definition, given: Mapping[str, Given], span: Span) -> Instance:
        """Its dimensions stay generic, unless a module that it is given may depend on them."""
        syntax = template.syntax
        assert not isinstance(syntax, tree.Function)
        dims = [name for name, formal in template.formals.items() if formal.kind.text == "dim"]
        generic = {} if syntax.modules else {name: given[name] for name in dims}
        fixed = {name: value for name, value in given.items() if name not in generic}
        free = list(dict.fromkeys(var for value in fixed.values() for var in _variables(value)))
        places = {var: Dim.of(DimVar(str(k))) for k, var in enumerate(free)}
        key = template, *(_key(_substituted(value, places)) for value in fixed.values())
        if key not in self._modules:
            title, name = self._names(template, fixed, span)
            parameters: dict[str, DimVar] = {}
            for wanted in (*generic, *(var.name for var in free)):
                unique = numbered(wanted, parameters)
                parameters[unique] = DimVar(unique, f"module {name}")
            own = list(map(Dim.of, parameters.values()))
            renamed = dict(zip(free, own[len(generic) :], strict=True))
            inner = {x: _substituted(value, renamed) for x, value in fixed.items()}
            inner |= zip(generic, own, strict=False)
            files = [template.file, *(file for value in fixed.values() for file in _files(value))]
            place = max(files, key=self.program.files.index)
            module = Module(title, name, template.file, place, syntax, parameters, inner, span)
            self._modules[key] = place.modules[title] = module
            self.waiting.append(module)
        arguments = [value for value in generic.values() if isinstance(value, Dim)]
        return Instance(self._modules[key], (*arguments, *map(Dim.of, free)))

    def function(
        self, template: Definition, given: dict[str, Given], span: Span
    ) -> tuple[Signature, bool]:
        """The signature, and whether it is new and so still to be resolved."""
        assert isinstance(template.syntax, tree.Function)
        key = template, *map(_key, given.values())
        is_new = key not in self._functions
        if is_new:
            title, name = self._names(template, given, span)
            signature = Signature(title, name, template.file, None, template.syntax, given, span)
            self._functions[key] = template.file.functions[title] = signature
        return self._functions[key], is_new

    def _names(
        self, template: Definition, fixed: Mapping[str, Given], span: Span
    ) -> tuple[str, str]:
        """Its title and its name in PSK-Core, such as `Conv2d_K3_stride2`."""
        if len(self._modules) + len(self._functions) >= limits.INSTANCES:
            message = f"a program may make {limits.INSTANCES:,} instances of its templates"
            help = "the language has no recursion; repeat a module with `stack{N}(M)`"
            raise fault(Code.E2016, message, span, "this is one more", help=help)
        others = (x for x in fixed if not is_default(template, x, fixed, self.program.facts))
        words = (_word(name, fixed[name]) for name in others)
        suffix = re.sub(r"\W+", "_", "".join(f"_{word}" for word in words if word)).rstrip("_")
        declared = template.syntax.name.text
        title = (declared + suffix)[: max(_LONGEST_TITLE, len(declared))]
        if title != declared or template in self._titled:
            title = numbered(title, self.taken)
        else:
            self._titled.add(template)
        self.taken.add(title)
        return title, template.name.removesuffix(declared) + title


def _word(name: str, value: Given) -> str:
    """What an argument adds to its instance's title."""
    match value:
        case Definition():
            return value.syntax.name.text
        case Initialiser():
            return value.kind + "_".join(map(str, value.numbers))
        case Dim() | float():
            return "" if _variables(value) else f"{name}{value}"
    return "_".join(part.module.title for part in terms.parts(value) if isinstance(part, Instance))


def _variables(value: Given) -> list[DimVar]:
    if isinstance(value, Dim):
        return list(value.variables)
    return terms.variables(value) if isinstance(value, ModuleTerm) else []


def _substituted(value: Given, dims: Mapping[DimVar, Dim]) -> Given:
    if isinstance(value, Dim):
        return value.substitute(dims)
    if isinstance(value, ModuleTerm):
        term = terms.substituted(value, dims)
        assert isinstance(term, ModuleTerm)
        return term
    return value


def _key(value: Given) -> Hashable:
    """Two stacks are one argument wherever they are written. 0.0 and −0.0 are two."""
    match value:
        case terms.Stack(count, layer):
            return count, _key(layer)
        case terms.Composition(parts):
            return tuple(map(_key, parts))
        case float():
            return value.hex()
    return value


def _files(value: Given) -> Iterator[File]:
    if isinstance(value, Definition):
        yield value.file
    elif isinstance(value, ModuleTerm):
        yield from (x.module.place for x in terms.parts(value) if isinstance(x, Instance))
