"""The loops of a kernel that iterates."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from presk.lowering.graph.expressions import Compute, Load, Recurrence

if TYPE_CHECKING:
    from presk.backends.printer.printer import Printer

# Elements that step together: a few vectors, so that one's latency hides behind the others.
TOGETHER = 64
# A vector takes a round of steps in its registers: at most so many, and of so many values in all.
LONGEST_ROUND, MOST_VALUES = 4, 96


def print_recurrence(printer: Printer, recurrence: Recurrence) -> None:
    """A chunk of elements steps together, until the last of them has stopped."""
    out, last = printer.out, printer.rank - 1
    length = f"n{last}" if printer.rank else "1"
    variables = range(len(printer.kernel.results))
    for k, result in enumerate(printer.kernel.results):
        ty = printer.type_of(printer.kernel.values[result])
        out.declare(ty, f"x{k}[{TOGETHER}]", f"y{k}")
    for number, value in enumerate(recurrence.values):
        out.declare(printer.type_of(value), f"w{number}")
    out.declare("int64_t", "start", "count", "padded", "step", "j")
    out.declare("int", f"going[{TOGETHER}]", "goes", "any_going")

    @contextmanager
    def each_element() -> Iterator[None]:
        with out.loop("j", "count"):
            if printer.rank:
                out.statement(f"i{last} = start + j")
            yield

    with printer.loops(range(last)):
        out.statement("start = 0")
        with out.repeat_while(f"start < {length}"):
            left = f"{length} - start"
            out.statement(f"count = {out.choice(f'{left} < {TOGETHER}', left, str(TOGETHER))}")
            out.statement("padded = (count + PRESK_CHUNK - 1) & -PRESK_CHUNK")
            with each_element():
                for k, name in enumerate(printer.values()):
                    out.statement(f"x{k}[j] = {name}")
            with out.loop("j", "padded", "count"):
                for k in variables:
                    out.statement(f"x{k}[j] = x{k}[0]")
            _rounds(printer, recurrence)
            with each_element():
                for row, k in enumerate(recurrence.kept):
                    out.statement(
                        f"p0[{printer.position(0)} + {row} * s0_{printer.rank}] = x{k}[j]"
                    )
            out.statement(f"start += {TOGETHER}")


def _rounds(printer: Printer, recurrence: Recurrence) -> None:
    out, stops = printer.out, recurrence.stop is not None
    most = max(1, min(LONGEST_ROUND, MOST_VALUES // len(recurrence.values)))
    steps = max(k for k in range(1, most + 1) if recurrence.count % k == 0)
    if stops:
        with out.loop("j", str(TOGETHER)):
            out.statement("going[j] = 1")
    with out.loop("step", str(recurrence.count // steps)):
        if stops:
            out.statement("any_going = 0")
        with out.loop("j", "padded"):
            for k in range(len(printer.kernel.results)):
                out.statement(f"y{k} = x{k}[j]")
            if stops:
                out.statement("goes = going[j]")
            for _ in range(steps):
                _step(printer, recurrence)
            for k in range(len(recurrence.following)):
                out.statement(f"x{k}[j] = y{k}")
            if stops:
                out.statement("going[j] = goes")
                out.statement("any_going |= goes")
        if stops:
            with out.when("any_going == 0"):
                out.statement("break")


def _step(printer: Printer, recurrence: Recurrence) -> None:
    """After an element has stopped, only the variables that are kept need to stand still."""
    out, stops = printer.out, recurrence.stop is not None
    for number, value in enumerate(recurrence.values):
        match value:
            case Load(_, variable):
                text = f"y{variable}"
            case Compute():
                text = printer.operation(value, recurrence.values, "w")
            case _:
                text = printer.value(value)
        out.statement(f"w{number} = {text}")
    for k, following in enumerate(recurrence.following):
        new, may_stand = f"w{following}", stops and k in recurrence.kept
        out.statement(f"y{k} = {out.choice('goes', new, f'w{k}') if may_stand else new}")
    if stops:
        out.statement(f"goes &= w{recurrence.stop} == 0")
