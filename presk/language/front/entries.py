"""Entries: functions as a caller names them, over dimensions that have plain names."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from presk.core.entry import Bound, Entry, Parameter
from presk.diag import Code, PreskError, Span, did_you_mean
from presk.language.front import typed
from presk.language.front.context import constant_value
from presk.language.front.layout import Layouts
from presk.language.front.program import Module, Program, Signature
from presk.types import KEY, Binding, Dim, DimVar, TreeType, Type

_INSTANCE = re.compile(r"([^{}]+?)(?:\{((?:[0-9]{1,19},)*[0-9]{1,19}),?\})?")


@dataclass(frozen=True)
class Entries:
    program: Program
    functions: Mapping[Signature, typed.Function]
    layouts: Layouts

    @cached_property
    def _top_level(self) -> dict[str, Signature]:
        """By their titles, or by their names in PSK-Core where an earlier one has that title."""
        functions = dict(self.program.main.functions)
        for file in self.program.files:
            for title, signature in file.functions.items():
                functions.setdefault(signature.name if title in functions else title, signature)
        return functions

    @cached_property
    def _modules(self) -> dict[str, Module]:
        """By their bare names, or after their import's alias where another has that name."""
        modules = dict(self.program.main.modules)
        for alias, file in self.program.main.imports.items():
            for title, module in file.modules.items() if file else ():
                if modules.setdefault(title, module) is not module:
                    modules[f"{alias}.{title}"] = module
        return modules

    @cached_property
    def names(self) -> tuple[str, ...]:
        methods = [
            f"{title}.{name}"
            for title, module in self._modules.items()
            for name in (*module.functions, "init")
        ]
        return (*self._top_level, *methods)

    @cached_property
    def bounds(self) -> tuple[Bound, ...]:
        return self._bounds(file.bounds for file in self.program.files)

    @cached_property
    def _floors(self) -> tuple[Bound, ...]:
        return self._bounds(file.floors for file in self.program.files)

    def _bounds(self, tables: Iterable[Mapping[str, tuple[Dim, Span]]]) -> tuple[Bound, ...]:
        return tuple(
            Bound(name, self._by_name(limit.variables).dim(limit), span)
            for table in tables
            for name, (limit, span) in table.items()
        )

    def entry(self, text: str) -> Entry:
        name = _normal(text)
        if name in self._top_level:
            return self.of_function(self._top_level[name])
        owner, _, last = name.rpartition(".")
        module, fixed = self._instance(owner)
        if module and last == "init":
            tree = self.layouts.tree(module.itself)
            key = Parameter("key", KEY)
            return self._entry(name, module.init_name, module.dims, fixed, [key], tree)
        if module and last in module.functions:
            return self.of_function(module.functions[last], name, fixed)
        raise _unknown("entry", text, self.names)

    def tree(self, text: str) -> TreeType:
        module, fixed = self._instance(_normal(text))
        if module is None:
            raise _unknown("module", text, list(self._modules))
        tree = self._by_name(module.dims, fixed).type(self.layouts.tree(module.itself))
        assert isinstance(tree, TreeType)
        return tree

    def of_function(
        self, signature: Signature, name: str = "", fixed: Mapping[DimVar, Dim] | None = None
    ) -> Entry:
        function = self.functions[signature]
        parameters = [
            Parameter(
                local.name,
                self.layouts.type(function.type_of(local), local.span),
                constant_value(default),
            )
            for local, default in function.parameters
        ]
        assert signature.result
        result = self.layouts.type(signature.result, signature.syntax.span)
        title = name or signature.title
        return self._entry(title, signature.name, signature.dims, fixed or {}, parameters, result)

    def _instance(self, text: str) -> tuple[Module | None, dict[DimVar, Dim]]:
        """The module of `M`, `alias.M` or `M{8, 4}`, and the values of its type parameters."""
        match = _INSTANCE.fullmatch(text)
        if not match:
            return None, {}
        alias, _, title = match[1].rpartition(".")
        imported = self.program.main.imports.get(alias)
        module = imported.modules.get(title) if imported else self._modules.get(match[1])
        if module is None or match[2] is None:
            return module, {}
        values = [Dim(int(digits)) for digits in match[2].split(",")]
        if len(values) != len(module.parameters):
            message = f"`{text}` does not give one number for each parameter of `{module.itself}`"
            raise PreskError(Code.E7001, message)
        return module, dict(zip(module.parameters.values(), values, strict=True))

    @staticmethod
    def _by_name(dims: Iterable[DimVar], fixed: Mapping[DimVar, Dim] | None = None) -> Binding:
        values = {var: Dim.of(DimVar(var.name)) for var in dims}
        return Binding(tuple({**values, **(fixed or {})}.items()))

    def _entry(
        self,
        name: str,
        function: str,
        dims: Sequence[DimVar],
        fixed: Mapping[DimVar, Dim],
        parameters: Sequence[Parameter],
        result: Type,
    ) -> Entry:
        names = tuple(dict.fromkeys(var.name for var in dims if var not in fixed))
        # A body may mention a `dim` of another file, which goes by its name as well.
        others = [file.dims[n] for file in self.program.files for n in names if n in file.dims]
        binding = self._by_name([*dims, *others], fixed)

        def is_own(bound: Bound) -> bool:
            return {bound.name, *(var.name for var in bound.limit.variables)}.issubset(names)

        bounds = [tuple(filter(is_own, each)) for each in (self.bounds, self._floors)]
        bound = tuple(Parameter(p.name, binding.type(p.type), p.default) for p in parameters)
        return Entry(name, function, names, binding, bound, binding.type(result), *bounds)


def _normal(text: str) -> str:
    return unicodedata.normalize("NFC", re.sub(r"\s*([{},.])\s*", r"\1", text.strip()))


def _unknown(what: str, text: str, known: Sequence[str]) -> PreskError:
    listed = ", ".join(known[:24]) + (", …" if len(known) > 24 else "")
    return PreskError(
        Code.E7001,
        f"no {what} named `{text}`",
        help=did_you_mean(text, known),
        notes=[f"the program has {listed or 'none'}"],
    )
