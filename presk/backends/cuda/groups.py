"""Products with gathered matrices, and their gradients, as `include/groups.h` runs them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

from presk.backends.cuda.loops import kept_axes, load_of, moves, summed_axes
from presk.backends.cuda.nests import Nest
from presk.backends.cuda.source import Routine, arguments, routine
from presk.backends.cuda.steps import Member, Scope, StepPrinter
from presk.core.algebra import Scalar
from presk.lowering.graph.expressions import Compute, beneath_casts
from presk.lowering.graph.indexing import Sizes
from presk.lowering.schedule.ir import Effect, Kernel, Stride
from presk.types.formats import Format
from presk.types.polynomial import product

# These four are those of the header.
ROWS, COLUMNS, DEEP, LISTED = 32, 128, 16, 512
# Below so many lines for each matrix, or so many columns, a thread for each output does better.
FEWEST_LINES, FEWEST_COLUMNS = 4, 16
# Each block passes over the keys, which outweighs its product beyond so many matrices a term.
MOST_MATRICES = 8
# The host launches anew for each position of a summed axis along which the key changes.
MOST_TURNS = 16
# A block looks for its rows among so many for each matrix.
WINDOW = 128

Axes = tuple[int, ...]


@dataclass(frozen=True)
class Groups:
    """A kernel's two factors and its key, as numbers of values, and the roles of its loops.

    The key changes along the `rows` and `turns` of a product, and along the `depth` of a scatter.
    """

    a: int
    b: int
    key: int
    batch: Axes
    rows: Axes
    columns: Axes
    turns: Axes
    depth: Axes
    scatters: bool

    def suits(self, nest: Nest, matrices: int, extents: Sizes) -> bool:
        """Without a turn nothing would store the zeros, so their number must be a constant."""
        turns = product(extents[axis] for axis in self.turns)
        lines, size = map(nest.count, (self.rows, self.depth)[:: -1 if self.scatters else 1])
        return (
            0 < FEWEST_LINES * matrices <= lines
            and matrices <= MOST_MATRICES * size
            and nest.count(self.columns) >= FEWEST_COLUMNS
            and isinstance(turns, int)
            and 0 < turns <= MOST_TURNS
        )

    def blocks(self, nest: Nest, matrices: int) -> int:
        down = -(-nest.count(self.rows) // (ROWS if self.scatters else WINDOW * max(matrices, 1)))
        return nest.count(self.batch) * matrices * down * -(-nest.count(self.columns) // COLUMNS)


def table_of(kernel: Kernel, groups: Groups) -> int:
    """The operand that holds the matrices."""
    load = None if groups.scatters else load_of(kernel, beneath_casts(kernel.values, groups.b)[0])
    return load.operand if load else 0


def groups_of(kernel: Kernel) -> Groups | None:
    kept, summed = kept_axes(kernel), summed_axes(kernel)
    if kernel.effect is Effect.SCATTER:
        term, key = (
            kernel.values[beneath_casts(kernel.values, kernel.results[0])[0]],
            kernel.results[1],
        )
        if not (isinstance(term, Compute) and term.op is Scalar.MUL):
            return None
        # A thread's neighbours store along the columns.
        a, b = sorted(term.args, key=lambda x: _is_dense(kernel, 0, moves(kernel, x) & {*kept}))
        chosen, left, right = (moves(kernel, x) for x in (key, a, b))
        rows, turns = [k for k in kept if k in left - right - chosen], 0
    elif kernel.effect is Effect.DOT and not kernel.resumes:
        loads = {x: load_of(kernel, beneath_casts(kernel.values, x)[0]) for x in kernel.results}
        picked = [(x, load.row) for x, load in loads.items() if load and load.row is not None]
        if len(picked) != 1 or len(loads) != 2:
            return None
        ((b, key),), a = picked, next(x for x in loads if x != picked[0][0])
        chosen, left, right = moves(kernel, key), moves(kernel, a), moves(kernel, b, [key])
        rows = [k for k in kept if k not in right]
        turns = max((n for n, axis in enumerate(summed, 1) if axis in chosen), default=0)
    else:
        return None
    columns = [k for k in kept if k in right - left - chosen]
    batch = [k for k in kept if k not in rows + columns]
    if not (rows and columns and summed[turns:]):
        return None
    sums = (*summed[:turns],), (*summed[turns:],)
    return Groups(
        a, b, key, (*batch,), (*rows,), (*columns,), *sums, kernel.effect is Effect.SCATTER
    )


def _is_dense(kernel: Kernel, operand: int, axes: Collection[int]) -> bool:
    return any(kernel.operands[operand].steps[axis] is Stride.ONE for axis in axes)


@lru_cache(maxsize=1024)
def group_routine(member: Member, groups: Groups) -> Routine:
    """After the step, it takes the matrices, the turn, the turn's first term and end, and whether
    the sums resume."""
    factor = member.kernel.values[groups.a].dtype
    panels = DEEP * (ROWS + COLUMNS + 2) * factor.size
    lines = _Grouped(member, 0, 0, Scope()).printed(groups)
    shared = LISTED * Format.I64.size + panels + 64
    parameters = [member.arguments, arguments(1, 3)]
    return routine("grouped", parameters, lines, shared=shared, resident=2)


def part_words(matrices: int, turn: int, first: int, end: int, *, resumes: bool) -> Nest:
    return Nest([turn, first, end, int(resumes)], [matrices], [[0] * 4])


class _Grouped(StepPrinter):
    def printed(self, groups: Groups) -> list[str]:
        out, real, factor = self.out, self.dtype.c_type, self.kernel.values[groups.a].dtype.c_type
        rows, columns, depth = map(self.count, (groups.rows, groups.columns, groups.depth))
        lying = [str(self._lies_along(x, groups.depth)).lower() for x in (groups.a, groups.b)]
        self.line(f"typedef presk_group<{real}, {factor}, {', '.join(lying)}> Group")
        self.line("const int64_t matrices = step1.p[0]")
        self.line(f"const int64_t height = {ROWS if groups.scatters else f'{WINDOW} * matrices'}")
        self.line(f"const int64_t down = ({rows} + height - 1) / height")
        self.line(f"const int64_t across = ({columns} + {COLUMNS - 1}) / {COLUMNS}")
        items = f"{self.count(groups.batch)} * matrices * down * across"
        with out.indented(
            f"for (int64_t item = team.block; item < {items}; item += team.blocks) {{", "}"
        ):
            self.line("int64_t batch = item")
            self.line(f"const int64_t left = presk_peel(&batch, across) * {COLUMNS}")
            self.line("const int64_t top = presk_peel(&batch, down) * height")
            self.line("const int64_t own = presk_peel(&batch, matrices)")
            self.place(groups.batch, "batch", is_whole=True)
            self.place(groups.turns, "step1.n[0]", is_whole=True)
            self._functions(groups)
            if groups.scatters:
                tile = f"top, {rows}, left, {columns}"
                self.line(f"Group().scatter(own, {tile}, {depth}, key, a, b, term, c)")
            else:
                tile = f"top, presk_least(top + height, {rows}), left, {columns}"
                terms = "step1.n[1], step1.n[2], step1.n[3]"
                self.line(f"Group().gather(own, {tile}, {terms}, key, a, b, c)")
        return self.lines()

    def _lies_along(self, number: int, axes: Axes) -> bool:
        load = load_of(self.kernel, beneath_casts(self.kernel.values, number)[0])
        return load is not None and _is_dense(self.kernel, load.operand, axes)

    def _functions(self, groups: Groups) -> None:
        with self._function("key", groups.depth if groups.scatters else groups.rows):
            self.returning(groups.key)
        with self._function("a", groups.rows, groups.depth):
            self.returning(groups.a)
        with self._function("b", groups.columns, groups.depth):
            self.returning(groups.b, {} if groups.scatters else {groups.key: "own"})
        if groups.scatters:
            factor = self.kernel.values[groups.a].dtype.c_type
            with self.out.indented(f"auto term = [&]({factor} x, {factor} y) {{", "};"):
                self.returning(self.kernel.results[0], {groups.a: "x", groups.b: "y"})
        with self._function("c", groups.rows, groups.columns, returns=f" -> {self.dtype.c_type} &"):
            matrix = f" + own * s[{self.rank}]" * groups.scatters
            self.line(f"return p0[{self.position(0)}{matrix}]")

    @contextmanager
    def _function(self, name: str, *places: Sequence[int], returns: str = "") -> Iterator[None]:
        """Of a position in each of these sets of the loops."""
        parameters = ", ".join(f"int64_t at{k}" for k in range(len(places)))
        with self.out.indented(f"auto {name} = [&]({parameters}){returns} {{", "};"):
            for k, axes in enumerate(places):
                self.place(axes, f"at{k}", is_whole=True)
            yield
