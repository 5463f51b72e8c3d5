"""Products by tiles, as `include/tiles.h` runs them, with their epilogues."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from presk.backends.cuda.fused import declared, stores
from presk.backends.cuda.loops import Axes, product_axes
from presk.backends.cuda.source import Routine, braced, routine
from presk.backends.cuda.steps import Member, Scope, Space, StepPrinter, mask
from presk.lowering.graph.expressions import Compute, Load
from presk.lowering.schedule.ir import Kernel, Stride
from presk.types.formats import Format
from presk.types.units import TensorCore

# Of a large device. It decides only which tile is chosen.
MULTIPROCESSORS = 132
# An epilogue with more values is compiled for fewer outputs at a time.
SHORT_EPILOGUE = 16


@dataclass(frozen=True)
class Tile:
    rows: int
    columns: int
    # A thread's part.
    own_rows: int
    own_columns: int
    # The terms that are in shared memory at a time.
    deep: int
    # The panels of so many terms that are in shared memory, all but one on their way.
    stages: int
    # Its share of an H100's peak, on a large product.
    efficiency: float
    # The blocks that share a multiprocessor's registers.
    resident: int = 2
    # Whether tensor cores multiply its factors, rounded to TF32. That changes the bits.
    is_tf32: bool = False

    def __str__(self) -> str:
        return f"{self.rows}×{self.columns}"

    def count(self, rows: int, columns: int) -> int:
        return -(-rows // self.rows) * -(-columns // self.columns)

    def shared_bytes(self, kernel: Kernel) -> int:
        """For the panels, or for the sums that afterwards take their place."""
        lines, size = self.rows + self.columns, (kernel.operands[0].dtype or Format.I64).size
        sums = self.rows * (self.columns + (8 if kernel.unit or self.is_tf32 else 4))
        return size * max(sums, self.stages * self.deep * (lines + 2 * 4 * (not kernel.unit)))


TILES = (
    Tile(16, 16, 1, 1, 64, 4, 0.09),
    Tile(16, 32, 1, 2, 64, 4, 0.16),
    Tile(16, 64, 1, 4, 32, 4, 0.2),
    Tile(32, 32, 2, 2, 64, 3, 0.28),
    Tile(32, 64, 2, 4, 32, 3, 0.37),
    Tile(32, 128, 4, 4, 16, 3, 0.45),
    Tile(64, 64, 4, 4, 32, 2, 0.53, resident=3),
    Tile(64, 96, 4, 6, 32, 2, 0.57),
    Tile(128, 64, 8, 4, 16, 3, 0.61, resident=3),
    Tile(128, 96, 8, 6, 16, 3, 0.64),
    Tile(128, 128, 8, 8, 16, 3, 0.66),
)

# Those of `include/cores.h`, whose depth is in words.
CORE_TILES = (
    Tile(64, 16, 2, 2, 16, 4, 0.15),
    Tile(64, 64, 2, 8, 16, 4, 0.4),
    Tile(128, 64, 4, 8, 16, 4, 0.6),
    Tile(128, 128, 4, 16, 16, 4, 0.8),
)
# The architecture of each chip whose tensor cores a realization may name.
CHIPS = {"a100": 80, "h100": 90}
_CORES = Routine("cores", '#include "cores.h"', ())


@dataclass(frozen=True)
class Tiling:
    """What `presk versus` may ask for in place of the ordinary choice of tiles."""

    # By the number of a launch, the tile of its products.
    tiles: Mapping[int, Tile] = field(default_factory=dict)
    tf32: bool = False


def tiles_for(kernel: Kernel, *, tf32: bool = False) -> list[Tile]:
    """Those whose sums, and the terms that must be converted, fit in a thread's registers."""
    tiles: list[Tile] = [*(CORE_TILES if kernel.unit else TILES)]
    if kernel.operands[0].dtype is Format.F64:
        return [replace(x, stages=2, resident=2) for x in tiles if x.rows * x.columns <= 64 * 64]
    if not (_needs_no_conversion(kernel, 1) and _needs_no_conversion(kernel, 2)):
        tiles = [replace(x, resident=2) for x in tiles if x.rows * x.columns <= 128 * 64]
    if tf32 and not kernel.unit:
        return [replace(tile, is_tf32=True) for tile in tiles if tile.rows >= 32]
    return tiles


def _needs_no_conversion(kernel: Kernel, operand: int) -> bool:
    """Whether the factor lies in memory as the tile wants it in shared memory."""
    own, value = kernel.operands[operand], kernel.values[kernel.results[operand - 1]]
    if not kernel.unit:
        return value == Load(kernel.operands[0].dtype or Format.I64, operand) and bool(own.dtype)
    axes, wanted = product_axes(kernel), (kernel.unit.left, kernel.unit.right)[operand - 1]
    assert axes
    source = kernel.values[value.args[0]] if isinstance(value, Compute) else None
    # A copy takes eight neighbours, along the depth or along the last axis of the lines.
    along = (*axes.depth, *(axes.rows, axes.columns)[operand - 1][-1:])
    is_dense = len(axes.depth) == 1 and any(own.steps[axis] is Stride.ONE for axis in along)
    return source == Load(wanted, operand) and is_dense and own.dtype is wanted and wanted.size == 2


def best_tile(
    tiles: Sequence[Tile], rows: int, columns: int, batch: int, *, in_block: bool
) -> Tile:
    """By the time of the busiest multiprocessor. A product `in_block` has only one."""

    def time(tile: Tile) -> float:
        waves = -(-batch * tile.count(rows, columns) // (1 if in_block else MULTIPROCESSORS))
        return waves * tile.rows * tile.columns / tile.efficiency

    return min(tiles, key=time)


@lru_cache(maxsize=1024)
def product_routine(members: tuple[Member, ...], tile: Tile) -> Routine:
    kernel, stairs = members[0].kernel, members[0].stairs
    axes = product_axes(kernel, (stairs.row, stairs.column) if stairs else ())
    dtype = kernel.operands[0].dtype
    assert axes and dtype

    def side(operand: int, lines: int, own: int, group: Sequence[int]) -> str:
        steps = kernel.operands[operand].steps
        along_depth = any(steps[axis] is Stride.ONE for axis in axes.depth)
        # Packed weights lie along their columns.
        along_depth &= kernel.operands[operand].dtype is not None
        is_copied = _needs_no_conversion(kernel, operand)
        is_copied &= members[0].uses[operand].space is not Space.SHARED
        if kernel.unit and not along_depth:
            is_copied &= [steps[axis] for axis in group] == [Stride.ONE]
        fields = f"{lines}, {own}, {along_depth}, {is_copied}, {mask(group)}".lower()
        # An instruction gives a thread the sums of two neighbouring columns.
        return f"presk_core_side<{fields}, {operand}>" if kernel.unit else f"presk_side<{fields}>"

    down = side(1, tile.rows, tile.own_rows, axes.rows)
    across = side(2, tile.columns, tile.own_columns, axes.columns)
    walk = f"{tile.stages}, {mask(axes.batch)}, {mask(axes.depth)}, {stairs or 'presk_stairs<>'}"
    if kernel.unit:
        name = f"presk_core_tile<{down}, {across}, {walk}, {_core(kernel.unit)}>"
    else:
        sides, is_tf32 = f"{down}, {across}, {tile.deep}", str(tile.is_tf32).lower()
        name = f"presk_tile<{dtype.c_type}, {sides}, {walk}, {is_tf32}>"
    head = "for (int64_t item = team.block; item < Tile::count(step0); item += team.blocks)"
    start = ["Tile tile(step0, item);", *["if (tile.is_masked(step0)) continue;"] * bool(stairs)]
    printer = _Product(members[0], 0, len(kernel.summed), Scope())
    body = printer.printed(members, axes)
    lines = [
        f"typedef {name} Tile;",
        *braced(head, [*start, *declared(members, len(kernel.summed)), *body]),
    ]
    parameters = [member.arguments for member in members]
    calls, shared = [_CORES] * bool(kernel.unit), tile.shared_bytes(kernel)
    return routine("product", parameters, lines, calls=calls, shared=shared, resident=tile.resident)


def _core(unit: TensorCore) -> str:
    operands = (f"PRESK_AS_{format.upper()}" for format in (unit.left, unit.right))
    return ", ".join(map(str, (CHIPS[unit.chip], *operands, *unit.fields)))


class _Product(StepPrinter):
    is_fetching = False

    def position(self, operand: int, without: int | None = None) -> str:
        return "at" if self.is_fetching else super().position(operand, without)

    def printed(self, members: Sequence[Member], axes: Axes) -> list[str]:
        out, parameters = self.out, f"int64_t row, int64_t column, {self.dtype.c_type}"
        self.place(axes.batch, "tile.batch", is_whole=True)
        if self.kernel.resumes:
            with out.indented(f"tile.each_inside([&]({parameters} &sum) {{", "});"):
                self._place_output(axes)
                self.line(f"sum = {self.element(0)}")
        for name, result in zip("ab", self.kernel.results, strict=True):
            with out.indented(f"auto {name} = [&](int64_t at) {{", "};"):
                self._fetch(result)
        self.line("tile.multiply(step0, a, b)")

        def epilogue() -> None:
            output = self.member.uses[0]
            self._place_output(axes)
            if output.space is not Space.REGISTERS:
                self.line(f"{self.late}{self.output('tile.piece')} = sum")
            if output.register:
                self.line(f"{output.register} = sum")
                self.scope.filled.add(output.register)
            self.write(stores(members, 1, self.rank - len(axes.depth), self.scope))

        self.scope.early = []
        body = self.aside(epilogue)
        ahead = 16 if sum(len(member.kernel.values) for member in members) <= SHORT_EPILOGUE else 8
        steps = members[-1].kernel.operands[0].steps
        is_downwards = any(steps[axis] is Stride.ONE for axis in axes.rows[-1:])
        how = f"{is_downwards}, {ahead}, {bool(self.scope.early)}".lower()
        self.write(self.scope.arrays(ahead))
        with out.indented(f"tile.each<{how}>([&]({parameters} sum, presk_turn turn) {{", "});"):
            self.write(body)
        return self.lines()

    def _place_output(self, axes: Axes) -> None:
        self.place(axes.rows, "row", is_whole=True)
        self.place(axes.columns, "column", is_whole=True)

    def _fetch(self, result: int) -> None:
        """A factor is a load, which may be widened."""
        value = self.kernel.values[result]
        self.is_fetching = True
        for number in (*(value.args if isinstance(value, Compute) else ()), result):
            self.line(f"v{number} = {self.value(self.kernel.values[number])}")
        self.is_fetching = False
        self.line(f"return v{result}")
