"""The elaborated program. Elaboration fills these in, and inference completes the signatures."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from presk.diag import Source, Span
from presk.language.front.terms import (
    RIGID,
    Instance,
    ModuleTerm,
    Tensor,
    Term,
    Tree,
    parts,
    variables,
)
from presk.language.syntax import tree
from presk.types import Dim, DimVar, Init
from presk.types.facts import Facts


@dataclass(eq=False)
class File:
    """A constant, import or alias whose declaration has an error is `None`.

    `reals` has the constants that are written with decimals. A whole one is in `constants` too.
    """

    source: Source
    syntax: tree.File
    folder: Path
    stem: str
    is_library: bool = False
    imports: dict[str, File | None] = field(default_factory=dict)
    constants: dict[str, int | None] = field(default_factory=dict)
    reals: dict[str, float] = field(default_factory=dict)
    dims: dict[str, DimVar] = field(default_factory=dict)
    bounds: dict[str, tuple[Dim, Span]] = field(default_factory=dict)
    aliases: dict[str, Term | None] = field(default_factory=dict)
    modules: dict[str, Module] = field(default_factory=dict)
    functions: dict[str, Signature] = field(default_factory=dict)

    @property
    def numbers(self) -> dict[str, float | None]:
        """Every constant, in the order of the source."""
        values: dict[str, float | None] = {**self.reals, **self.constants}
        names = (x.name.text for x in self.syntax.declarations if isinstance(x, tree.Const))
        return {name: values[name] for name in names}

    def signatures(self) -> Iterator[Signature]:
        """In the order of checking: the modules' functions, and then the top-level ones."""
        for module in self.modules.values():
            yield from module.functions.values()
        yield from self.functions.values()


@dataclass(frozen=True)
class Param:
    type: Tensor
    init: Init


@dataclass(frozen=True)
class Use:
    module: ModuleTerm
    span: Span


@dataclass(eq=False, repr=False)
class Module:
    """`title` is the declared name, and `name` is unique in the program."""

    title: str
    name: str
    file: File
    syntax: tree.Module
    parameters: dict[str, DimVar] = field(default_factory=dict)
    params: dict[str, Param] = field(default_factory=dict)
    uses: dict[str, Use] = field(default_factory=dict)
    functions: dict[str, Signature] = field(default_factory=dict)
    hidden: tuple[DimVar, ...] = ()

    @property
    def itself(self) -> Instance:
        """The instance that the module's own functions belong to."""
        arguments = tuple(map(Dim.of, self.parameters.values()))
        return Instance(self, arguments, tuple(map(Dim.of, self.hidden)))

    @property
    def dims(self) -> tuple[DimVar, ...]:
        own = [*self.parameters.values(), *self.file.dims.values(), *self.hidden]
        return tuple(dict.fromkeys(own))

    @property
    def init_name(self) -> str:
        return f"{self.name}.init"


@dataclass(frozen=True)
class Parameter:
    """Without an annotation, `type` is `None` until the function has been checked."""

    name: tree.Name
    type: Term | None
    default: tree.Expr | None

    @property
    def is_runtime(self) -> bool:
        return not isinstance(self.type, Instance)


@dataclass(eq=False, repr=False)
class Signature:
    """`title` is `f` or `M.f`. `own` holds the type parameters and the implicit dimensions."""

    title: str
    name: str
    file: File
    module: Module | None
    syntax: tree.Function
    own: dict[str, DimVar] = field(default_factory=dict)
    parameters: list[Parameter] = field(default_factory=list)
    result: Term | None = None
    # The type parameters of the kind `axis`.
    axis_names: tuple[str, ...] = ()

    @property
    def tree(self) -> Tree | None:
        return Tree(self.module.itself) if self.module else None

    @property
    def terms(self) -> list[Term]:
        every = [self.tree, *(parameter.type for parameter in self.parameters), self.result]
        return [term for term in every if term is not None]

    @property
    def is_open(self) -> bool:
        tensors = (part for term in self.terms for part in parts(term) if isinstance(part, Tensor))
        return any(tensor.prefix == RIGID for tensor in tensors)

    @property
    def dims(self) -> tuple[DimVar, ...]:
        """Every dimension that a call or an entry can bind."""
        outer = self.module.parameters.values() if self.module else ()
        every = [*outer, *self.own.values(), *self.file.dims.values(), *variables(*self.terms)]
        return tuple(dict.fromkeys(every))


@dataclass(frozen=True)
class Program:
    """`files` has each import before its importers, and so the main file last."""

    files: tuple[File, ...]
    facts: Facts

    @property
    def main(self) -> File:
        return self.files[-1]

    def signatures(self) -> Iterator[Signature]:
        for file in self.files:
            yield from file.signatures()

    def modules(self) -> Iterator[Module]:
        for file in self.files:
            yield from file.modules.values()


def numbered(name: str, taken: Container[str]) -> str:
    """The first of `name`, `name2`, `name3`, … that is not taken."""
    others = (f"{name}{number}" for number in count(2))
    return name if name not in taken else next(other for other in others if other not in taken)
