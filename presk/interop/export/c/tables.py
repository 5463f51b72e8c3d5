"""One launch as a C function, which hands the native backend's table to the native backend's loop.

The table is `table_of` a program with that launch alone, whose inputs are the launch's operands. So
nothing here knows what its words mean.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise, product

from presk.backends.cpu.program import HostProgram, Launch, Routine, Slot, Step
from presk.backends.cpu.table import LEAVES, table_of
from presk.interop.export.c.text import comment, expression, listed, substituted
from presk.lowering.schedule.buffers import Buffer, Home
from presk.types.polynomial import Size, evaluate, variable, variables

# Stands for the address of routine 0. No length or offset comes near it.
_FIRST_ROUTINE = -(1 << 62)
_WORKERS_OWN = (Home.SCRATCH, Home.PANELS)

# A buffer, and the elements by which the loops around a launch move its start.
Operand = tuple[Buffer, Size]


@dataclass(frozen=True)
class Sizing:
    """`free` names in C the dimensions that a call gives. `dims` has their greatest values."""

    dims: Mapping[str, int]
    free: Mapping[str, str]

    @property
    def fixed(self) -> dict[str, int]:
        return {name: value for name, value in self.dims.items() if name not in self.free}


@dataclass(frozen=True)
class LaunchFunction:
    """`function` follows the function's name. It takes a team, the operands, and the `variables`.

    Those are free dimensions and the indices of loops. `scratch` is each worker's, in bytes.
    """

    function: str
    operands: tuple[Operand, ...]
    variables: tuple[str, ...]
    threads: int
    scratch: int


def call_of(
    launch: Launch, sizing: Sizing, threads: int, name: Callable[[Routine], str]
) -> LaunchFunction:
    alone, operands, indices = _alone(launch, sizing)
    routines: dict[Routine, int] = {}

    def address(routine: Routine) -> int:
        return routines.setdefault(routine, _FIRST_ROUTINE + len(routines))

    def words_at(values: Mapping[str, int]) -> list[int]:
        return table_of(alone, {**sizing.dims, **values}, threads, address, sizing.dims).words

    varying = [*sizing.free, *indices]
    largest = {**dict.fromkeys(indices, 2), **sizing.dims}
    table = table_of(alone, largest, threads, address, sizing.dims)
    words = _interpolated(words_at, varying) if varying else list[Size](table.words)
    assert [evaluate(x, largest) for x in words] == table.words, (
        "a table is linear in each variable"
    )

    used = tuple(x for x in varying if any(x in variables(word) for word in words))
    names = {x: sizing.free.get(x) or f"l{indices.index(x)}" for x in used}
    addresses = {number: f"(intptr_t){name(routine)}" for routine, number in routines.items()}
    texts = [addresses.get(x) if isinstance(x, int) else None for x in words]
    # A step's record has its length, and then its routine.
    starts = [0, *(k - 1 for k, text in enumerate(texts) if text), len(words)]
    cells = [text or expression(x, names) for text, x in zip(texts, words, strict=True)]
    records = [listed(cells[a:b], " " * 8, ",", " " * 12) for a, b in pairwise(starts)]

    pointers = [f"p{k}" for k in range(len(operands))]
    parameters = [f"const void *{x}" for x in pointers] + [f"int64_t {x}" for x in names.values()]
    shape = [substituted(n, sizing.fixed) for n in (*launch.outer, launch.rows)]
    over = ", ".join(expression(n, sizing.free) for n in shape)
    lines = [
        listed(["presk_team *team", *parameters], "(", ") {"),
        comment(f"Over [{over}], on {table.threads} of the workers.", "    "),
        f"    {'static ' * (not used)}const int64_t table[] = {{",
        *records,
        "    };",
        listed(["NULL"] * LEAVES + pointers, "    const void *const bases[] = {", "};"),
        "    presk_run_launch(team, table, bases);",
        "}",
    ]
    return LaunchFunction("\n".join(lines), tuple(operands), used, table.threads, table.scratch)


def _alone(launch: Launch, sizing: Sizing) -> tuple[HostProgram, list[Operand], list[str]]:
    """The program, its operands, and the indices of the loops that its counters move with."""
    inputs: dict[Operand, Buffer] = {}
    indices: dict[str, None] = {}

    def slot(x: Slot) -> Slot:
        offset = substituted(x.offset, sizing.fixed)
        moving = sorted(variables(offset) - set(sizing.dims))
        if x.buffer is None or x.buffer.home in _WORKERS_OWN:
            indices.update(dict.fromkeys(moving))
            return x
        start = substituted(offset, dict.fromkeys(moving, 0))
        own = replace(x.buffer, home=Home.INPUT, number=len(inputs))
        return replace(x, buffer=inputs.setdefault((x.buffer, offset - start), own), offset=start)

    def steps(originals: tuple[Step, ...]) -> tuple[Step, ...]:
        return tuple(
            replace(x, slots=tuple(map(slot, x.slots)), panels=x.panels and slot(x.panels))
            for x in originals
        )

    moved = replace(launch, prelude=steps(launch.prelude), steps=steps(launch.steps))
    return HostProgram((moved,), tuple(inputs.values()), (), ()), list(inputs), list(indices)


def _interpolated(at: Callable[[Mapping[str, int]], list[int]], names: list[str]) -> list[Size]:
    """The polynomials of degree 1 in each variable that agree with a function at 0 and 1."""
    corners: dict[tuple[int, ...], list[Size]] = {
        corner: list(at(dict(zip(names, corner, strict=True))))
        for corner in product((0, 1), repeat=len(names))
    }
    for name in reversed(names):
        corners = {
            corner[:-1]: [
                low if low == high else low + (high - low) * variable(name)
                for low, high in zip(lows, corners[(*corner[:-1], 1)], strict=True)
            ]
            for corner, lows in corners.items()
            if corner[-1] == 0
        }
    return corners[()]
