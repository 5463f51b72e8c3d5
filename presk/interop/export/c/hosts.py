"""One host program as a C function: its buffers, its loops, and a call for each launch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from presk.backends.cpu.arena import arena_of
from presk.backends.cpu.native import worker_bytes
from presk.backends.cpu.program import HostProgram, Launch, Repeat, launch_count, launches
from presk.diag import PreskError
from presk.diag.spelling import spelled
from presk.interop.export.c.project import runtime_names
from presk.interop.export.c.stored import Channels
from presk.interop.export.c.tables import LaunchFunction, Operand, Sizing, call_of
from presk.interop.export.c.text import (
    SOURCES,
    Names,
    comment,
    expression,
    listed,
    local_name,
    substituted,
)
from presk.interop.export.c.unit import Unit
from presk.interop.export.templates import filled
from presk.lowering.graph.graph import Loop
from presk.lowering.schedule.buffers import Buffer, Home
from presk.lowering.schedule.liveness import rounded
from presk.types.polynomial import Size, evaluate, variable

# A C compiler needs gigabytes for a longer function.
_MOST_WRITTEN_OUT = 100_000


class Form(StrEnum):
    STRUCTURED = "structured"  # Folds are loops, and buffers lie where their lives allow.
    STRAIGHT = "straight-line"  # Folds are written out, and each buffer has memory of its own.
    PLACED = "placed"  # Folds are written out, and buffers lie where their lives allow.


@dataclass(frozen=True)
class Host:
    """A function that needs `bytes` of memory, of which its `values` come before the workers' part.

    `apart` is what the values would take if none shared memory. `reads` has the leaves that it
    uses, and `functions` the C function of each launch.
    """

    text: str
    bytes: int
    values: int
    apart: int
    threads: int
    reads: frozenset[int]
    functions: Mapping[Launch, str]


def _check_written_out(program: HostProgram, dims: Mapping[str, int]) -> None:
    if (count := launch_count(program, dims)) > _MOST_WRITTEN_OUT:
        message = f"straight-line C would have {count:,} calls, and may have {_MOST_WRITTEN_OUT:,}"
        asked = spelled(shell="`--straight-line`", python="`mode`")
        raise PreskError(None, message, help=f"leave {asked} out, to keep the loops")


def _running(
    items: Sequence[Launch | Repeat], dims: Mapping[str, int]
) -> tuple[Launch | Repeat, ...]:
    """Without the loops of no steps, whose kernels nothing would call."""
    return tuple(
        item if isinstance(item, Launch) else replace(item, body=_running(item.body, dims))
        for item in items
        if isinstance(item, Launch) or evaluate(item.loop.count, dims)
    )


class HostPrinter:
    """Prints `static void name(char *memory, const double *scalars, void *const *leaves)`.

    `leaves` and their `names` are the arguments' and then the result's. `memory` starts on a
    multiple of 64 bytes, and keeps nothing between calls. The `free` dimensions are further
    parameters of these names, and may be up to their values in `dims`. With `takes_integers`, the
    leaf of an input that is stored as integers is a pointer to a `presk_q8` or a `presk_q4`.
    """

    def __init__(
        self,
        unit: Unit,
        program: HostProgram,
        dims: Mapping[str, int],
        names: Sequence[str] = (),
        *,
        form: Form = Form.STRUCTURED,
        free: Mapping[str, str] | None = None,
        takes_integers: bool = False,
    ) -> None:
        sizing = Sizing(dims, free or {})
        if form is not Form.STRUCTURED:
            _check_written_out(program, dims)
            program = replace(program, body=_running(program.body, dims))
        self.unit, self.program, self.sizing, self.form = unit, program, sizing, form
        self.leaf_names, self.takes_integers = names, takes_integers
        self.calls = {
            launch: call_of(launch, sizing, unit.threads, unit.routine)
            for launch, _ in launches(program.body)
        }
        self.threads = max((call.threads for call in self.calls.values()), default=1)
        self.functions: dict[Launch, str] = {}
        self.names = Names({"memory", "scalars", "leaves", "team", "region", *runtime_names()})
        self.variables = {x: self.names.take(name) for x, name in sizing.free.items()}
        self.pointers: dict[Buffer, str] = {}
        self.declarations: list[str] = []
        self.reads: set[int] = set()
        self._place_buffers()

    def _place_buffers(self) -> None:
        arena, dims = arena_of(self.program, self.sizing.dims), self.sizing.dims
        apart, end = {}, 0
        for buffer in arena.offsets:
            apart[buffer], end = end, end + rounded(evaluate(buffer.bytes, dims))
        self.offsets = apart if self.form is Form.STRAIGHT else dict(arena.offsets)
        self.values, self.apart = end if self.form is Form.STRAIGHT else arena.size, end
        # Integer weights become reals before their launches: a layer at a time, if they can.
        self.layers: dict[Buffer, int] = {}
        for buffer, layer in self._integer_layers().items():
            self.layers[buffer], self.offsets[buffer] = layer, self.values
            size = rounded(buffer.dtype.size * layer or evaluate(buffer.bytes, dims))
            self.values, self.apart = self.values + size, self.apart + size

    def _integer_layers(self) -> dict[Buffer, int]:
        """The elements of one layer of each integer leaf, or 0 if it is not read by layers."""
        layers: dict[Buffer, int] = {}
        for launch, loops in launches(self.program.body):
            for buffer, move in self.calls[launch].operands:
                if buffer.quant and self.takes_integers:
                    layer = evaluate(buffer.strides[0], self.sizing.dims)
                    count = evaluate(buffer.shape[0], self.sizing.dims)
                    is_sliced = any(
                        move == variable(x.index) * layer and self._count(x) == count for x in loops
                    )
                    layers[buffer] = layers.get(buffer, layer) if is_sliced else 0
        return layers

    def _count(self, loop: Loop) -> Size:
        return substituted(loop.count, self.sizing.fixed)

    def host(self, name: str) -> Host:
        indent = "    " * (1 + (self.threads > 1))
        body = [self._dequantize(x, 0, indent) for x, layer in self.layers.items() if not layer]
        body += self._body(self.program.body, {}, indent)
        if self.threads > 1:
            launched = "\n".join(body).lstrip("\n")
            body = [filled(SOURCES / "region.c", threads=self.threads, body=launched).rstrip()]
        per_worker = worker_bytes(max((call.scratch for call in self.calls.values()), default=0))
        free = [self.variables[x] for x in self.sizing.free]
        parameters = ["char *memory", "const double *scalars", "void *const *leaves"]
        team = f".threads = {self.threads}, .memory = memory + {self.values}, .bytes = {per_worker}"
        lines = [
            listed([*parameters, *(f"int64_t {x}" for x in free)], f"static void {name}(", ") {"),
            f"    presk_team team = {{{team}}};",
            listed((f"(void){x}" for x in ("team", "scalars", "leaves", *free)), "    ", ";"),
            *self.declarations,
            *body,
            "}",
        ]
        self.unit.threaded |= self.threads > 1
        return Host(
            text="\n".join(lines),
            bytes=self.values + self.threads * per_worker,
            values=self.values,
            apart=self.apart,
            threads=self.threads,
            reads=frozenset(self.reads),
            functions=self.functions,
        )

    def _body(
        self, items: Sequence[Launch | Repeat], indices: Mapping[str, int], indent: str
    ) -> Iterator[str]:
        """`indices` has those of the loops that are written out."""
        for item in items:
            if isinstance(item, Launch):
                yield from self._launch(item, self.calls[item], indices, indent)
            elif self.form is Form.STRUCTURED:
                index = self.variables[item.loop.index] = self.names.take("l")
                count = self._count(item.loop)
                last, end = (expression(x, self.variables) for x in (count - 1, count))
                head = f"{index} = {last}; {index} >= 0; {index}--"
                if not item.loop.reverse:
                    head = f"{index} = 0; {index} < {end}; {index}++"
                yield f"\n{indent}for (int64_t {head}) {{"
                yield from self._iteration(item, indices, f"{indent}    ")
                yield f"{indent}}}"
            else:
                order = range(evaluate(item.loop.count, self.sizing.dims))
                for k in reversed(order) if item.loop.reverse else order:
                    yield from self._iteration(item, {**indices, item.loop.index: k}, indent)

    def _iteration(self, repeat: Repeat, indices: Mapping[str, int], indent: str) -> Iterator[str]:
        index = variable(repeat.loop.index)
        read = (x for launch, _ in launches(repeat.body) for x in self.calls[launch].operands)
        for buffer, move in dict.fromkeys(read):
            if self.layers.get(buffer) and move == index * self.layers[buffer]:
                yield self._dequantize(buffer, substituted(move, indices), indent)
        yield from self._body(repeat.body, indices, indent)

    def _dequantize(self, buffer: Buffer, first: Size, indent: str) -> str:
        assert buffer.quant
        channels = Channels.of([evaluate(n, self.sizing.dims) for n in buffer.shape], buffer.quant)
        leaf = f"((const presk_q{channels.bits} *)leaves[{buffer.number}])"
        count = self.layers[buffer] or channels.elements
        arguments = ["&team", self._pointer(buffer), f"{leaf}->q", f"{leaf}->s"]
        arguments += [f"&(presk_channels){channels}", expression(first, self.variables), str(count)]
        return listed(arguments, f"{indent}presk_dequantize(", ");")

    def _launch(
        self, launch: Launch, call: LaunchFunction, indices: Mapping[str, int], indent: str
    ) -> Iterator[str]:
        known = self.unit.launches
        name = self.functions[launch] = known.setdefault(call.function, f"launch_{len(known)}")
        by_path: dict[str, dict[str, None]] = {}
        for origin in launch.origins:
            site = f"{origin.site} {origin.op}".strip()
            by_path.setdefault(".".join(origin.path), {})[site] = None
        sites = (f"{path}: " * bool(path) + ", ".join(ops) for path, ops in by_path.items())
        yield "\n" + "\n".join(comment(x or "A copy.", indent) for x in sites)
        numbers = (substituted(variable(x), indices) for x in call.variables)
        arguments = [self._operand(operand, indices) for operand in call.operands]
        arguments += [expression(x, self.variables) for x in numbers]
        yield listed(["&team", *arguments], f"{indent}{name}(", ");")

    def _operand(self, operand: Operand, indices: Mapping[str, int]) -> str:
        buffer, move = operand
        move = 0 if self.layers.get(buffer) else substituted(move, indices)
        pointer = self._pointer(buffer)
        return pointer if move == 0 else f"{pointer} + {expression(move, self.variables)}"

    def _pointer(self, buffer: Buffer) -> str:
        if buffer.home is Home.SCALARS:
            return "scalars"
        if buffer not in self.pointers:
            ty, name = buffer.dtype.c_type, self.unit.let_names.get(buffer.origin.site, "t")
            start = f"({ty} *)(memory + {self.offsets.get(buffer)})"
            if buffer.home is not Home.ARENA:
                leaf = buffer.number + len(self.program.inputs) * (buffer.home is Home.OUTPUT)
                name = self.leaf_names[leaf] if leaf < len(self.leaf_names) else f"leaf_{leaf}"
                start = start if buffer in self.offsets else f"leaves[{leaf}]"
                self.reads.add(leaf)
            self.pointers[buffer] = name = self.names.take(local_name(name))
            shape = (
                expression(substituted(n, self.sizing.fixed), self.variables) for n in buffer.shape
            )
            self.declarations.append(f"    {ty} *{name} = {start}; /* [{', '.join(shape)}] */")
        return self.pointers[buffer]
