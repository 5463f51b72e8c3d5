"""The routines of several steps: at each point, in the lanes of a row, and block by block."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache

from presk.backends.cuda.passes import LANES
from presk.backends.cuda.source import Routine, braced, routine
from presk.backends.cuda.steps import Member, Space, StepPrinter, mask
from presk.lowering.schedule.ir import Effect

# Parts of rows that a lane may hold and still run beside other work.
LIGHT_ROW = 8


def declared(members: Sequence[Member], common: int) -> Iterator[str]:
    """The positions of the common loops, and the registers."""
    if common:
        yield f"int64_t {', '.join(f'i{axis}' for axis in range(common))};"
    registers = {
        use.register.replace("[k]", f"[{-(-(member.length or 0) // LANES)}]"): operand.dtype
        for member in members
        for use, operand in zip(member.uses, member.kernel.operands, strict=True)
        if use.register and operand.dtype
    }
    yield from (f"{dtype.c_type} {name};" for name, dtype in registers.items())


def stores(members: Sequence[Member], first: int, common: int, filled: set[str]) -> Iterator[str]:
    """The members from the one numbered `first`, at one point."""
    for number, member in enumerate(members[first:], first):
        printer = StepPrinter(member, number, common, filled)
        printer.values()
        yield from braced("", printer.lines())


def _each_item(members: Sequence[Member], common: int, lanes: int, body: list[str]) -> list[str]:
    each = f" / {lanes}" * (lanes > 1)
    head = f"for (int64_t item = team.thread(){each}; item < items; item += team.threads(){each})"
    places = [f"i{axis} = presk_peel(&rest, step0.n[{axis}]);" for axis in range(common)[:0:-1]]
    places += ["i0 = rest;"] * bool(common)
    return [
        f"const int64_t items = presk_count_of<{mask(range(common))}>(step0);",
        *braced(head, ["int64_t rest = item;", *declared(members, common), *places, *body]),
    ]


@lru_cache(maxsize=1024)
def points_routine(members: tuple[Member, ...]) -> Routine:
    common = len(members[0].kernel.summed)
    lines = _each_item(members, common, 1, list(stores(members, 0, common, set())))
    return routine("points", [member.arguments for member in members], lines)


@lru_cache(maxsize=1024)
def rows_routine(members: tuple[Member, ...], common: int) -> Routine:
    filled: set[str] = set()
    body = []
    for number, member in enumerate(members):
        body += braced("", _InRow(member, number, common, filled).printed(common))
    lines = [f"const int lane = threadIdx.x % {LANES};", *_each_item(members, common, LANES, body)]
    is_light = all((member.length or 0) <= LIGHT_ROW * LANES for member in members)
    return routine("rows", [member.arguments for member in members], lines, is_light=is_light)


class _InRow(StepPrinter):
    """Every lane computes a row's one value, and the first one stores it."""

    is_one_value = False

    def printed(self, common: int) -> list[str]:
        sums = self.kernel.effect is not Effect.STORE
        self.is_one_value = sums or self.rank == common
        if self.rank == common:
            self.values()
            return self.lines()
        if sums:
            self.start_total()
        position, length = f"i{common}", self.member.length
        self.out.write("#pragma unroll" if length else "#pragma unroll 8")
        if length:
            head = f"for (int k = 0; k < {-(-length // LANES)}; k++) {{"
        else:
            head = f"for ({position} = lane; {position} < n{common}; {position} += {LANES}) {{"
        with self.out.indented(head, "}"):
            if length:
                self.line(f"{position} = k * {LANES} + lane")
            if length and length % LANES:
                self.line(f"if ({position} >= {length}) continue")
            self.take_term() if sums else self.values()
        if sums:
            self.fold_lanes()
            self.store(0, "total")
        return self.lines()

    def store(self, operand: int, value: str, condition: str = "") -> None:
        super().store(operand, value, "if (lane == 0) " * self.is_one_value)


# A pass of a block: its routine, and each step with the loop that stops at the diagonal and
# whether that loop starts there instead.
Phase = tuple[Routine, tuple[tuple[Member, int | None, bool], ...]]


@lru_cache(maxsize=256)
def blocks_routine(phases: tuple[Phase, ...], axes: int, rows: int) -> Routine:
    """Each block of rows runs all the passes. The first argument has the lengths of those axes."""
    block, parameters = f"presk_block<{axes}, {rows}>", [f"presk_lengths<{axes}>"]
    body = [f"const {block} block(step0.n, item);"]
    for own, steps in phases:
        lines, names = [], []
        for member, clip, is_tail in steps:
            names.append(part := f"part{len(parameters)}")
            sizes = [
                0 if use.space is Space.SHARED else operand.dtype.size if operand.dtype else 1
                for use, operand in zip(member.uses, member.kernel.operands, strict=True)
            ]
            lines += [f"auto {part} = block.of(step{len(parameters)}, {{{str(sizes)[1:-1]}}});"]
            parameters.append(member.arguments)
            reached = f"presk_least({part}.n[{clip}], block.end())"
            if clip is not None and is_tail:
                filled = member.kernel.operands[0].dtype
                assert filled
                lines += [f"{part}.p[0] += {reached} * {part}.s[{clip}] * {filled.size};"]
            if clip is not None:
                lines += [f"{part}.n[{clip}] {'-' * is_tail}= {reached};"]
        body += braced("", [*lines, f"{own.name}({{0, 1}}, {', '.join(names)});"])
        body += ["__syncthreads();"]
    head = f"for (int64_t item = team.block; item < {block}::count(step0.n); item += team.blocks)"
    called = [own for own, _ in phases]
    shared = max(own.shared for own in called)
    return routine(
        "blocks", parameters, braced(head, body), calls=called, shared=shared, is_light=False
    )
