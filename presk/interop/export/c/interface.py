"""An entry's leaves as the fields of two C structs, and what a C program cannot take or give."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from presk.backends.cpu.program import HostProgram, Step, launches
from presk.core import ops
from presk.core.entry import Entry
from presk.diag import Code, Label, PreskError
from presk.interop.export.c.project import runtime_names
from presk.interop.export.c.stored import Channels, Stored
from presk.interop.export.c.text import Names
from presk.lowering.graph.graph import Node
from presk.lowering.realize.parameters import leaf_formats
from presk.lowering.realize.realization import Quant
from presk.lowering.schedule.buffers import Buffer
from presk.lowering.schedule.ir import Effect, Kernel
from presk.running.call.dims import closed
from presk.running.pipeline import Pipeline
from presk.types import KeyType, ScalarType, TensorType, TreeType, Type, leaves
from presk.types.formats import Format


@dataclass(frozen=True)
class Field:
    """A leaf of the argument at `position`, or of the result. `path` is within that value.

    `stored` is there for a tensor.
    """

    name: str
    label: str
    position: int
    path: str
    type: Type
    stored: Stored | None

    @property
    def c_type(self) -> str:
        if self.stored is None:
            return "presk_key " if isinstance(self.type, KeyType) else "double "
        if self.stored.packing:
            return "const void *"
        if self.stored.channels:
            return f"presk_q{self.stored.channels.bits} "
        return f"const {self.stored.dtype.c_type} *"

    @property
    def is_fixed(self) -> bool:
        """Whether it is a number that is compiled in."""
        return isinstance(self.type, ScalarType) and self.type is not ScalarType.F64


def argument_fields(pipeline: Pipeline, dims: Mapping[str, int]) -> list[Field]:
    entry, names, fields = pipeline.entry, Names(runtime_names()), []
    formats = leaf_formats(pipeline.options.realization, entry)
    for position, (parameter, storage) in enumerate(zip(entry.parameters, formats, strict=True)):
        ty = closed(parameter.type, dims, f"`{parameter.name}`")
        for leaf, how in zip(leaves(ty), storage, strict=True):
            label, stored = f"{parameter.name}.{leaf.path}".rstrip("."), None
            if isinstance(leaf.type, TensorType) and isinstance(how, Quant):
                stored = Stored(label, leaf.type, Format.F32, Channels.of(leaf.type.extents, how))
            elif isinstance(leaf.type, TensorType) and not isinstance(how, Quant):
                stored = Stored(label, leaf.type, how or Format.I64)
            fields.append(Field(names.take(label), label, position, leaf.path, leaf.type, stored))
    return fields


def result_fields(entry: Entry, program: HostProgram, dims: Mapping[str, int]) -> list[Field]:
    names, fields = Names(), []
    result = leaves(closed(entry.result, dims, "the result"))
    for leaf, buffer in zip(result, program.outputs, strict=True):
        label = f"result.{leaf.path}".rstrip(".")
        assert isinstance(leaf.type, TensorType) and isinstance(buffer, Buffer)
        stored = Stored(label, leaf.type, buffer.dtype)
        fields.append(Field(names.take(label), label, 0, leaf.path, leaf.type, stored))
    return fields


def weights_tree(entry: Entry, dims: Mapping[str, int]) -> TreeType | None:
    """The first argument, if a checkpoint can hold it."""
    first = closed(entry.parameters[0].type, dims, "the weights") if entry.parameters else None
    return first if isinstance(first, TreeType) else None


def check_result(pipeline: Pipeline) -> None:
    """Refuse an entry whose result no `.psk.d` file can hold."""
    entry = pipeline.entry
    kinds = [leaf.type for leaf in leaves(entry.result)]
    returns = f"`{entry.name}` returns `{entry.result}`, and a C export writes only tensors"
    if any(isinstance(ty, KeyType) for ty in kinds):
        raise PreskError(Code.E8006, returns, help="return what is drawn from the key instead")
    if not kinds or not all(isinstance(ty, TensorType) for ty in kinds):
        raise PreskError(Code.E8008, returns, help="`real(x)` makes a tensor of a hyperparameter")


def check_exportable(pipeline: Pipeline, dims: Mapping[str, int]) -> None:
    entry = pipeline.entry
    check_result(pipeline)
    for fn in pipeline.final.reachable([entry.function]):
        for let in (x for x in fn.body if isinstance(x.op, ops.InitParams)):
            raise PreskError(
                Code.E8004,
                f"`{entry.name}` runs an initialiser, and a C export reads its weights from a file",
                labels=[Label(let.span, "the parameters are drawn here")] if let.span else [],
                help="take the parameters as the first argument",
            )
    steps = (step for launch, _ in launches(pipeline.host(dims).body) for step in launch.steps)
    for step in filter(_splits_key, steps):
        raise PreskError(
            Code.E8006,
            f"`{entry.name}` draws from a key that it splits, and a C export takes keys whole",
            labels=[Label(x.span, "it is split here") for x in step.origins[:1] if x.span],
            help="make each key an argument; the caller splits keys with `presk_key_split`",
        )
    if pipeline.options.realization.quant:
        traced = pipeline.traced(dims)
        returned = {x.base for x in traced.outputs if isinstance(x, Node)}
        for field, node in zip(argument_fields(pipeline, dims), traced.inputs, strict=True):
            if field.stored and field.stored.channels and node in returned:
                message = f"`{entry.name}` returns `{field.label}`, which is stored as integers"
                raise PreskError(Code.E8007, message, help="leave it out of the `quant` map")


def _splits_key(step: Step) -> bool:
    return isinstance(step.routine, Kernel) and step.routine.effect is Effect.SPLIT_KEY
