"""What all the files and functions of one export share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from presk.core import ops
from presk.core.entry import Entry
from presk.interop.export.pytorch.code import Code, Operand, call, dict_of, string, tuple_of
from presk.interop.export.pytorch.flow import Flow
from presk.interop.export.pytorch.lengths import Lengths, Spellings, variant_arguments
from presk.interop.export.pytorch.names import Names, Viewpoint
from presk.language.front import Checked
from presk.language.front.program import File, Module, Signature
from presk.types import DimVar

TRAINING = "training"


@dataclass(frozen=True)
class Printed:
    """A Python function. `names` are those of the Presk function's parameters.

    Those from `optional` on have defaults. `keywords` are the dimensions that it must be told,
    and `attributes` those that it reads from its module.
    """

    lines: list[str]
    names: list[str]
    optional: int
    keywords: dict[DimVar, str]
    attributes: set[DimVar]
    # Whether it is told the mode, for its draws or its buffers.
    is_random: bool


@dataclass
class Printer:
    """`shapes` asserts the shapes of values, and `unroll` writes a call for each layer."""

    checked: Checked
    shapes: bool = False
    unroll: bool = False
    printed: dict[Signature, Printed] = field(default_factory=dict)

    def __post_init__(self) -> None:
        program, earlier = self.checked.program, None
        self.names = Names(program)
        self.flow = Flow(self.checked.functions)
        bindings = (let for fn in self.checked.core.functions.values() for let in fn.body)
        self.reads_keys = any(isinstance(let.op, ops.Draw) for let in bindings)
        self.files = {file.source: file for file in program.files}
        self.spellings: dict[File, Spellings] = {}
        for file in program.files:
            self.spellings[file] = earlier = Spellings(program, file, earlier)

    def samples(self, entry: Entry) -> bool:
        functions = self.checked.core.reachable([entry.function])
        return any(isinstance(let.op, ops.Sample) for fn in functions for let in fn.body)

    def lengths(
        self, file: File, variable: Callable[[DimVar], Code], module: Module | None = None
    ) -> Lengths:
        view = Viewpoint(self.names, file, self.names.aliases[file])
        given = variant_arguments(self.checked.program, module)
        return Lengths(view, self.spellings[file], variable, given)


def with_weights(
    module: Code, name: str, weights: Operand, arguments: Sequence[Code], keywords: dict[str, Code]
) -> Code:
    """A call of a module's function on the parameters of a state dict."""
    if name != "forward":
        return call("ops.call_method", module, string(name), weights, *arguments, **keywords)
    named = [dict_of(keywords.items())] if keywords else []
    return call("functional_call", module, weights, tuple_of(arguments), *named)
