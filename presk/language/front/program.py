"""The elaborated program. Elaboration fills these in, and inference completes the signatures."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Protocol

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
from presk.types.forms import InitKind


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
    floors: dict[str, tuple[Dim, Span]] = field(default_factory=dict)
    aliases: dict[str, Term | None] = field(default_factory=dict)
    modules: dict[str, Module] = field(default_factory=dict)
    functions: dict[str, Signature] = field(default_factory=dict)
    # Every declared module, and the functions that are templates.
    definitions: dict[str, Definition] = field(default_factory=dict)
    templates: dict[str, Definition] = field(default_factory=dict)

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


class Maker(Protocol):
    """Makes the instances of templates."""

    def module(self, template: Definition, given: dict[str, Given], span: Span) -> Instance: ...

    def function(self, template: Definition, given: dict[str, Given], span: Span) -> Signature: ...


@dataclass(frozen=True, eq=False, repr=False)
class Definition:
    """A module or a function as it is declared. `name` is unique in the program."""

    syntax: tree.Module | tree.Variant | tree.Function
    name: str
    file: File
    maker: Maker

    @property
    def formals(self) -> dict[str, tree.TypeParameters]:
        """The type parameters that a use gives in braces, each with its group."""
        inferred = ("dim", "axis") if isinstance(self.syntax, tree.Function) else ()
        groups = (x for x in self.syntax.type_parameters if x.kind.text not in inferred)
        return {name.text: group for group in groups for name in group.names}

    @property
    def is_template(self) -> bool:
        """Whether it takes more than dimensions, and so is checked once for each use."""
        takes_modules = not isinstance(self.syntax, tree.Function) and bool(self.syntax.modules)
        return takes_modules or any(x.kind.text in FIXED_KINDS for x in self.formals.values())


FIXED_KINDS = ("nat", "f64", "init")


@dataclass(frozen=True)
class Initialiser:
    """An `init` as it is written. `fans` holds the names of the axes that each fan counts."""

    kind: InitKind
    numbers: tuple[float, ...]
    fans: tuple[tuple[str, ...], ...]
    span: Span = field(compare=False)


# What a type parameter stands for. A `Definition` is a module that still takes its arguments.
Given = Dim | float | Initialiser | ModuleTerm | Definition


@dataclass(frozen=True)
class Param:
    type: Tensor
    init: Init
    is_buffer: bool = False


@dataclass(frozen=True)
class Use:
    module: ModuleTerm
    span: Span


@dataclass(eq=False, repr=False)
class Module:
    """A declared module, or an instance of a template."""

    title: str
    # It is unique in the program.
    name: str
    # The file that has its text, and the one that lists it, which may import that.
    file: File
    place: File
    declaration: tree.Module | tree.Variant
    # The dimensions that a use gives it, and what each type parameter of its text stands for.
    parameters: dict[str, DimVar]
    given: Mapping[str, Given]
    # The use that made it, if its text is shared.
    origin: Span | None = None
    # Its text. A variant has that of the module which it names.
    syntax: tree.Module = field(init=False)
    params: dict[str, Param] = field(default_factory=dict)
    uses: dict[str, Use] = field(default_factory=dict)
    functions: dict[str, Signature] = field(default_factory=dict)
    hidden: tuple[DimVar, ...] = ()

    @property
    def buffers(self) -> tuple[str, ...]:
        return tuple(name for name, param in self.params.items() if param.is_buffer)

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
    # What its own type parameters stand for, if they are not in `own`.
    given: dict[str, Given] = field(default_factory=dict)
    # The use that made it, if its text is shared.
    origin: Span | None = None
    own: dict[str, DimVar] = field(default_factory=dict)
    parameters: list[Parameter] = field(default_factory=list)
    result: Term | None = None
    # The type parameters of the kind `axis`.
    axis_names: tuple[str, ...] = ()
    # Each `E : dim < k`, with its k.
    remainders: dict[DimVar, int] = field(default_factory=dict)

    @property
    def place(self) -> File:
        return self.module.place if self.module else self.file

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
