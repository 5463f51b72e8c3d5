"""Products by tiles, as `include/tiles.h` runs them, with their epilogues."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from presk.backends.cuda.fused import declared, stores
from presk.backends.cuda.loops import Axes, product_axes
from presk.backends.cuda.source import Routine, braced, routine
from presk.backends.cuda.steps import Member, Space, StepPrinter, mask
from presk.lowering.graph.expressions import Compute
from presk.lowering.schedule.ir import Stride
from presk.types.formats import Format
from presk.types.units import TensorCore

# Of a large device. It decides only which tile is chosen.
MULTIPROCESSORS = 132


@dataclass(frozen=True)
class Tile:
    rows: int
    columns: int
    # A thread's part.
    own_rows: int
    own_columns: int
    # The terms that are in shared memory at a time.
    deep: int
    # An estimate of its share of the peak, from the loads that each multiply-add needs.
    efficiency: float
    # Whether tensor cores multiply its factors, rounded to TF32. That changes the bits.
    is_tf32: bool = False

    def __str__(self) -> str:
        return f"{self.rows}×{self.columns}"

    def count(self, rows: int, columns: int) -> int:
        return -(-rows // self.rows) * -(-columns // self.columns)

    def shared_bytes(self, dtype: Format) -> int:
        lines = self.rows + self.columns
        return self.deep * (lines + 2 * 4) * dtype.size + lines * Format.I64.size


TILES = (
    Tile(16, 16, 1, 1, 64, 0.1),
    Tile(16, 64, 1, 4, 32, 0.25),
    Tile(32, 64, 2, 4, 16, 0.4),
    Tile(64, 64, 4, 4, 16, 0.55),
    Tile(32, 128, 4, 4, 16, 0.5),
    Tile(16, 256, 4, 4, 16, 0.45),
    Tile(128, 64, 8, 4, 16, 0.65),
    Tile(128, 128, 8, 8, 8, 0.75),
)

# Those of `include/cores.h`, whose depth is in words.
CORE_TILES = (
    Tile(64, 16, 2, 2, 16, 0.15),
    Tile(64, 64, 2, 8, 16, 0.45),
    Tile(128, 64, 4, 8, 16, 0.6),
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


def tiles_for(dtype: Format, *, tf32: bool = False) -> list[Tile]:
    """Those whose sums and fetched terms fit in a thread's 128 registers."""
    if tf32 and dtype is Format.F32:
        return [replace(tile, is_tf32=True) for tile in TILES if tile.rows >= 32]
    return [
        tile
        for tile in TILES
        if dtype is Format.F32 or (tile.own_rows * tile.own_columns <= 16 and tile.columns <= 128)
    ]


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
    axes, kernel = product_axes(members[0].kernel), members[0].kernel
    dtype = kernel.operands[0].dtype
    assert axes and dtype

    def side(operand: int, lines: int, own: int, group: Sequence[int]) -> str:
        steps = kernel.operands[operand].steps
        along_depth = any(steps[axis] is Stride.ONE for axis in axes.depth)
        # Packed weights lie along their columns.
        along_depth &= kernel.operands[operand].dtype is not None
        fields = f"{lines}, {own}, {str(along_depth).lower()}, {mask(group)}"
        # An instruction gives a thread the sums of two neighbouring columns.
        return f"presk_core_side<{fields}, {operand}>" if kernel.unit else f"presk_side<{fields}>"

    down = side(1, tile.rows, tile.own_rows, axes.rows)
    across = side(2, tile.columns, tile.own_columns, axes.columns)
    masks = f"{mask(axes.batch)}, {mask(axes.depth)}"
    if kernel.unit:
        name = f"presk_core_tile<{down}, {across}, {masks}, {_core(kernel.unit)}>"
    else:
        sides, is_tf32 = f"{down}, {across}, {tile.deep}", str(tile.is_tf32).lower()
        name = f"presk_tile<{dtype.c_type}, {sides}, {masks}, {is_tf32}>"
    head = "for (int64_t item = team.block; item < Tile::count(step0); item += team.blocks)"
    body = _Product(members[0], 0, len(kernel.summed), set()).printed(members, axes)
    lines = [
        f"typedef {name} Tile;",
        *braced(head, ["Tile tile(step0, item);", *declared(members, len(kernel.summed)), *body]),
    ]
    parameters = [member.arguments for member in members]
    calls = [_CORES] * bool(kernel.unit)
    return routine("product", parameters, lines, calls=calls, shared=tile.shared_bytes(dtype))


def _core(unit: TensorCore) -> str:
    operands = (f"PRESK_AS_{format.upper()}" for format in (unit.left, unit.right))
    return ", ".join(map(str, (CHIPS[unit.chip], *operands, *unit.fields)))


class _Product(StepPrinter):
    is_fetching = False

    def position(self, operand: int, without: int | None = None) -> str:
        return "at" if self.is_fetching else super().position(operand, without)

    def printed(self, members: Sequence[Member], axes: Axes) -> list[str]:
        real = self.dtype.c_type
        visit = f"tile.each([&](int64_t row, int64_t column, {real} &sum) {{"
        self.place(axes.batch, "tile.batch", is_whole=True)
        if self.kernel.resumes:
            with self.out.indented(visit, "});"):
                self._place_output(axes)
                self.line(f"sum = {self.element(0)}")
        for name, result in zip("ab", self.kernel.results, strict=True):
            with self.out.indented(f"auto {name} = [&](int64_t at) {{", "};"):
                self._fetch(result)
        self.line("tile.multiply(step0, a, b)")
        with self.out.indented(visit, "});"):
            self._place_output(axes)
            output = self.member.uses[0]
            if output.space is not Space.REGISTERS:
                self.line(f"{self.output('tile.piece')} = sum")
            if output.register:
                self.line(f"{output.register} = sum")
                self.filled.add(output.register)
            for line in stores(members, 1, self.rank - len(axes.depth), self.filled):
                self.out.write(line)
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
