"""The routines of several steps: at each point, in the lanes of a row, and block by block."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import lru_cache

from presk.backends.cuda.source import Routine, braced, routine
from presk.backends.cuda.steps import Member, Pace, Scope, Space, StepPrinter, mask
from presk.lowering.schedule.ir import Effect, Stride

# Parts of rows that a thread may hold and still run beside other work.
LIGHT_ROW = 8
# The loads that a thread of a row has on their way at a time.
ROW_LOADS = 32
# While one block waits for its rows, or at a barrier, another computes.
RESIDENT = 2


def declared(members: Sequence[Member], common: int) -> Iterator[str]:
    """The positions of the common loops, and the registers."""
    if common:
        yield f"int64_t {', '.join(f'i{axis}' for axis in range(common))};"
    registers = {
        use.register.replace("[k]", f"[{member.held}]"): operand.dtype
        for member in members
        for use, operand in zip(member.uses, member.kernel.operands, strict=True)
        if use.register and operand.dtype
    }
    yield from (f"{dtype.c_type} {name};" for name, dtype in registers.items())


def stores(members: Sequence[Member], first: int, common: int, scope: Scope) -> Iterator[str]:
    """The members from the one numbered `first`, at one point."""
    for number, member in enumerate(members[first:], first):
        printer = StepPrinter(member, number, common, scope)
        printer.values()
        yield from braced("", printer.lines())


def _each_item(
    members: Sequence[Member], common: int, width: int, body: list[str], run: int = 1
) -> list[str]:
    """So many threads take each point of the common loops, or each `run` along the last one."""
    each, lengths = f" / {width}" * (width > 1), [f"step0.n[{axis}]" for axis in range(common)]
    items = f"presk_count_of<{mask(range(common - (run > 1)))}>(step0)"
    if run > 1:
        lengths[-1] = f"(({lengths[-1]} + {run - 1}) / {run})"
        items += f" * {lengths[-1]}"
    head = f"for (int64_t item = team.thread(){each}; item < items; item += team.threads(){each})"
    places = [f"i{axis} = presk_peel(&rest, {lengths[axis]});" for axis in range(common)[:0:-1]]
    places += ["i0 = rest;"] * bool(common)
    places += [f"const int lane = presk_lane<{width}>();"] * (width > 1)
    return [
        f"const int64_t items = {items};",
        *braced(head, ["int64_t rest = item;", *declared(members, common), *places, *body]),
    ]


@lru_cache(maxsize=1024)
def points_routine(members: tuple[Member, ...], pace: Pace) -> Routine:
    common = len(members[0].kernel.summed)
    scope, run = Scope(early=[] if pace.ahead > 1 else None), pace.width * pace.ahead
    body, last = list(stores(members, 0, common, scope)), common - 1
    if own := members[0].stairs:
        beyond = f"i{own.column} >= {own}::end(step0, i{own.row})"
        body = [f"if ({f'!({beyond})' if own.is_tail else beyond}) continue;", *body]
    if run > 1:
        further = f"turn.number * {pace.width}"
        place = [f"if ({further} >= left) continue;", f"i{last} = first + {further};"]
        body = [
            f"const int64_t first = i{last} * {run} + lane;",
            f"const int left = presk_least(step0.n[{last}] - first, {run});",
            *scope.turns(pace.ahead, [*place, *body]),
        ]
    lines = _each_item(members, common, pace.width, body, run)
    return routine("points", [member.arguments for member in members], lines)


@lru_cache(maxsize=1024)
def rows_routine(members: tuple[Member, ...], common: int, pace: Pace) -> Routine:
    filled: set[str] = set()
    body = []
    for number, member in enumerate(members):
        body += braced("", _InRow(member, number, common, Scope(filled)).printed(common, pace))
    lines = _each_item(members, common, pace.width, body)
    is_light = all(member.held <= LIGHT_ROW for member in members)
    parameters, resident = [member.arguments for member in members], 0 if is_light else RESIDENT
    return routine("rows", parameters, lines, is_light=is_light, resident=resident)


class _InRow(StepPrinter):
    """Every thread computes a row's one value, and the first one stores it."""

    is_one_value = False
    # The loads of what is the same along the row, and when each new register is cleared.
    _fixed: list[str]
    _cleared: list[tuple[str, str]]

    def printed(self, common: int, pace: Pace) -> list[str]:
        member, width, sums = self.member, pace.width, self.kernel.effect is not Effect.STORE
        self.is_one_value = sums or self.rank == common
        if self.rank == common:
            self.values()
            return self.lines()
        if sums:
            self.start_total()
        stairs, counter = member.stairs, "int" if member.held else "int64_t"
        end = f"{stairs}::end({self.step}, i{stairs.row})" if stairs else f"n{common}"
        self.line(f"const {counter} end = {member.length or end}")

        def visit() -> None:
            self.line(f"const {counter} k = first + turn.number")
            if not member.length:
                is_over = f"turn.number % 4 == 0 && k * {width} >= end"
                self.line(f"if (!turn.is_early && {is_over}) break")
            self.line(f"i{common} = (int64_t)lane + k * {width}")
            is_inside = f"k * {width} < end - lane"
            if member.length:
                is_inside = f"k < {member.length // width} || {is_inside}"
            if sums:
                self.take_term(width, is_inside)
                return
            with self.out.when(is_inside):
                self.values()

        self.scope.early, self._fixed, self._cleared = [], [], []
        body = self.aside(visit)
        self.write(self._fixed)
        # A register that only a branch sets would be taken from the start of the kernel.
        body[1:1] = [f"if ({when}) {register} = 0;" for when, register in self._cleared]
        loads = len(self.scope.early) + sum(when == "turn.is_early" for when, _ in self._cleared)
        most = max(ROW_LOADS // max(loads, 1), 4)
        if member.held:
            ahead = -(-member.held // -(-member.held // most))
            body = [f"if (first + turn.number >= {member.held}) continue;", *body]
            self.out.write("#pragma unroll")
        else:
            ahead = min(pace.ahead, most)
        limit = f"first < {member.held}" if member.held else f"first * {width} < end"
        with self.out.indented(f"for ({counter} first = 0; {limit}; first += {ahead}) {{", "}"):
            self.write(self.scope.turns(ahead, body, loads=bool(loads)))
        self.scope.early = None
        if sums:
            self.fold_lanes(width)
            self.store(0, "total")
        return self.lines()

    def load(self, operand: int, position: str) -> str:
        register, scope = self.member.uses[operand].register, self.scope
        if scope.early is None or register in scope.filled:
            return super().load(operand, position)
        if register and "[k]" in register:
            scope.filled.add(register)
            self._cleared.append(("turn.is_early", register))
            return f"(turn.is_early ? {register} = {self.read(operand, position)} : {register})"
        is_plain = position == self.position(operand) and operand not in self.kernel.guarded
        if not is_plain or self.kernel.operands[operand].steps[-1] is not Stride.ZERO:
            return super().load(operand, position)
        name = register or f"fixed{len(self._fixed)}"
        scope.filled.update([register] if register else ())
        declared = "" if register else "const auto "
        self._fixed.append(f"{declared}{name} = {self.read(operand, position)};")
        return name

    def store(self, operand: int, value: str, condition: str = "") -> None:
        """An early turn must not update a register, which the late one reads again."""
        register = self.member.uses[operand].register
        if self.late and register and register not in self.scope.filled:
            self._cleared.append(("!turn.is_early", register))
        with self.out.when("!turn.is_early") if self.late else nullcontext():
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
    lines = braced(head, body)
    return routine(
        "blocks", parameters, lines, calls=called, shared=shared, is_light=False, resident=RESIDENT
    )
