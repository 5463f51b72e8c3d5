"""An entry as `model.h`, `model.c` and `kernels.c`, and the `main.c` that calls it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from presk.backends.cpu.compressed import in_place
from presk.backends.cpu.program import HostProgram
from presk.backends.cpu.toolchain import INCLUDE
from presk.core.ir import Number
from presk.data.weights import bare_name
from presk.interop.export.c.hosts import Form, Host, HostPrinter
from presk.interop.export.c.interface import Field, argument_fields, result_fields, weights_tree
from presk.interop.export.c.project import runtime_names
from presk.interop.export.c.scalars import scalar_code
from presk.interop.export.c.stored import Contents
from presk.interop.export.c.text import SOURCES, c_name, comment, double, listed
from presk.interop.export.c.unit import Unit
from presk.interop.export.templates import filled
from presk.lowering.graph.scalars import to_float
from presk.running.call.dims import closed
from presk.running.pipeline import Pipeline
from presk.running.train.entries import inputs
from presk.types import KeyType, ScalarType, TensorType, flatten, leaves

_SUFFIXES = ("", "_in", "_out", "_greedy")


@dataclass(frozen=True)
class Model:
    """`copies` are the entry's function and then its greedy copy's, by their names in C.

    `numbers` has the values that `presk run` gives the hyperparameters, by leaf.
    """

    pipeline: Pipeline
    dims: Mapping[str, int]
    form: Form
    unit: Unit
    copies: Mapping[str, tuple[HostProgram, Host]]
    arguments: Sequence[Field]
    results: Sequence[Field]
    numbers: Mapping[int, Number]
    weights: Contents
    inputs: Contents

    @property
    def name(self) -> str:
        return next(iter(self.copies))

    @property
    def program(self) -> HostProgram:
        return self.copies[self.name][0]

    @property
    def host(self) -> Host:
        return self.copies[self.name][1]

    @property
    def macro(self) -> str:
        return f"{self.name.upper()}_ARENA"

    @property
    def result(self) -> Contents:
        return Contents.of([field.stored for field in self.results if field.stored])

    @property
    def arena(self) -> int:
        """The bytes of the arguments, of the result, and of all that a call needs besides."""
        most = max(host.bytes for _, host in self.copies.values())
        return self.weights.bytes + self.inputs.bytes + self.result.bytes + most

    @property
    def unreleased(self) -> int:
        """The arena, if no two buffers shared memory."""
        return self.arena + self.host.apart - self.host.values

    @property
    def fields(self) -> dict[int, Field]:
        """Those of the `_in` struct, by leaf. A key that nothing draws from is none."""
        read = frozenset().union(*(host.reads for _, host in self.copies.values()))
        return {
            k: x
            for k, x in enumerate(self.arguments)
            if (k in read if isinstance(x.type, KeyType) else not x.is_fixed)
        }

    def files(self) -> dict[str, str]:
        return {"model.h": self._header(), "model.c": self._source(), "kernels.c": self.unit.text()}

    def _signature(self, name: str) -> str:
        parameters = ["presk_arena *arena", f"const {self.name}_in *in", f"{self.name}_out *out"]
        return listed(parameters, f"void {name}(", ")")

    def _header(self) -> str:
        def struct(fields: Sequence[Field], suffix: str) -> str:
            lines = [
                f"    {x.c_type}{x.name}; {comment(f'{x.label} : {x.type}', wrap=False)}"
                for x in fields
            ]
            return "\n".join(
                ["typedef struct {", *(lines or ["    char nothing;"]), f"}} {self.name}{suffix};"]
            )

        return filled(
            SOURCES / "model.h",
            title=self._title(),
            guard=f"{self.name.upper()}_MODEL_H",
            macro=self.macro,
            arena=self.arena,
            arguments=struct(list(self.fields.values()), "_in"),
            results=struct(self.results, "_out"),
            functions="\n".join(f"{self._signature(name)};" for name in self.copies),
        )

    def _title(self) -> str:
        sizes = ", ".join(f"{name}={value}" for name, value in self.dims.items())
        return comment(f"`{self.pipeline.entry.name}`{' at ' * bool(sizes)}{sizes}, from Presk.")

    def _source(self) -> str:
        strict = (INCLUDE / "strict.h").read_text("utf-8")
        parts = [self._title(), f'{strict}#include "model.h"', '#include "kernels.c"']
        for name, (program, host) in self.copies.items():
            parts += [host.text, self._entry(name, program, host)]
        return "\n\n".join(parts) + "\n"

    def _entry(self, name: str, program: HostProgram, host: Host) -> str:
        count = len(program.inputs)
        lines = [f"{self._signature(name)} {{", "    (void)in;"]
        # A `double` is read from its field, and any other number is compiled in.
        variable = {k: f"in->{x.name}" for k, x in self.fields.items() if k in self.numbers}
        lines += scalar_code(program.scalars, {**self.numbers, **variable}, self.dims)
        lines.append(f"    void *leaves[{count + len(self.results)}] = {{0}};")
        for k, x in self.fields.items():
            if isinstance(x.type, KeyType):
                lines.append(f"    _Alignas(int64_t) presk_key key{k} = in->{x.name};")
                lines.append(f"    leaves[{k}] = &key{k};")
            elif x.stored:
                pointer = f"&in->{x.name}" if x.stored.channels else f"in->{x.name}"
                lines.append(f"    leaves[{k}] = (void *){pointer};")
        for k, x in enumerate(self.results, count):
            assert x.stored
            lines.append(f"    out->{x.name} = leaves[{k}] = presk_alloc(arena, {x.stored.bytes});")
        lines += [
            "    size_t mark = presk_mark(arena);",
            f"    {_host_name(name)}(presk_alloc(arena, {host.bytes}), scalars, leaves);",
            "    presk_release(arena, mark);",
            "}",
        ]
        return "\n".join(lines)

    def main(self, seed: int) -> str:
        places = [f"weights[{k}]" for k in range(len(self.weights.leaves))]
        held = iter(places + [f"inputs[{k}]" for k in range(len(self.inputs.leaves))])
        lines = []
        for k, x in self.fields.items():
            if x.stored and x.stored.channels:
                place = next(held)
                lines.append(
                    f"in->{x.name} = ({x.c_type.strip()}){{{place}.data, {place}.scales}};"
                )
            elif x.stored:
                lines.append(f"in->{x.name} = {next(held)}.data;")
            elif isinstance(x.type, KeyType):
                lines.append(f"presk_key_split(key, {x.position}, &in->{x.name});")
                items = filter(None, x.path.split("."))
                lines += [f"presk_key_split(&in->{x.name}, {i}, &in->{x.name});" for i in items]
            else:
                lines.append(f"in->{x.name} = {double(to_float(self.numbers[k]))};")
        files = {"weights": self.weights, "inputs": self.inputs, "result": self.result}
        return filled(
            SOURCES / "main.c",
            contents="\n\n".join(x.declared(f"{name}_file") for name, x in files.items()),
            entry=self.name,
            arguments="\n".join(f"    {line}" for line in lines),
            results=listed((f"out->{x.name}" for x in self.results), " " * 8, ",", " " * 8),
            weight_count=len(self.weights.leaves),
            input_count=len(self.inputs.leaves),
            seed=seed,
            arena=self.macro,
        )


def model_of(
    pipeline: Pipeline,
    dims: Mapping[str, int],
    form: Form = Form.STRUCTURED,
    greedy: Pipeline | None = None,
    weights_type: str | None = None,
) -> Model:
    """The entry's result is made of tensors. Nothing is compiled or run."""
    entry, arguments = pipeline.entry, argument_fields(pipeline, dims)
    unit, name = Unit(pipeline.options.threads, pipeline.final), _entry_name(entry.name)
    programs = {name: in_place(pipeline.host(dims))}
    if greedy:
        programs[f"{name}_greedy"] = in_place(greedy.host(dims))
    for k, packing in programs[name].packings.items():
        stored = arguments[k].stored
        arguments[k] = replace(arguments[k], stored=stored and replace(stored, packing=packing))
    results = result_fields(entry, programs[name], dims)
    names = [field.name for field in (*arguments, *results)]
    copies = {}
    for copy, program in programs.items():
        printer = HostPrinter(unit, program, dims, names, form=form, takes_integers=True)
        copies[copy] = program, printer.host(_host_name(copy))
    tree, tensors = weights_tree(entry, dims), [x.stored for x in arguments if x.stored]
    count = len(leaves(tree)) if tree else 0
    text = (weights_type or f"params {bare_name(tree)}") if tree else None
    files = Contents(text, tuple(tensors[:count])), Contents.of(tensors[count:])
    numbers = synthesized_numbers(pipeline, dims)
    return Model(pipeline, dims, form, unit, copies, arguments, results, numbers, *files)


def arena_bytes(pipeline: Pipeline, dims: Mapping[str, int]) -> int | None:
    """The arena of the entry's export, or `None` if no C program can write its result."""
    return model_of(pipeline, dims).arena if has_c_result(pipeline) else None


def has_c_result(pipeline: Pipeline) -> bool:
    results = leaves(pipeline.entry.result)
    are_tensors = all(isinstance(leaf.type, TensorType) for leaf in results)
    return bool(results) and are_tensors and pipeline.options.device.is_cpu


def _entry_name(entry: str) -> str:
    taken, stem = runtime_names(), f"presk_{c_name(entry)}"
    names = (stem, *(f"{stem}_{number}" for number in range(2, 9)))
    return next(x for x in names if taken.isdisjoint(x + suffix for suffix in _SUFFIXES))


def _host_name(name: str) -> str:
    return f"host_{name.removeprefix('presk_')}"


def synthesized_numbers(pipeline: Pipeline, dims: Mapping[str, int]) -> dict[int, Number]:
    """What `presk run` gives the hyperparameters, by leaf."""
    entry, fields = pipeline.entry, argument_fields(pipeline, dims)
    wanted = {x.position for x in fields if isinstance(x.type, ScalarType)}
    drawn = inputs(entry, dims, 0, set(range(len(entry.parameters))) - wanted)
    numbers: dict[int, Number] = {}
    for position, value in drawn.items():
        own = (k for k, x in enumerate(fields) if x.position == position)
        values = flatten(closed(entry.parameters[position].type, dims, "an argument"), value)
        numbers |= {
            k: x for k, x in zip(own, values, strict=True) if isinstance(fields[k].type, ScalarType)
        }
    return numbers
