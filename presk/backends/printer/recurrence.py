"""The loops of a kernel that iterates."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from presk.lowering.graph.expressions import Compute, Load, Recurrence

if TYPE_CHECKING:
    from presk.backends.printer.printer import Printer

# Elements that step together: a few vectors, so that one's latency hides behind the others.
TOGETHER = 32


def print_recurrence(printer: Printer, recurrence: Recurrence) -> None:
    """A chunk of elements steps together, until the last of them has stopped."""
    out, last = printer.out, printer.rank - 1
    length = f"n{last}" if printer.rank else "1"
    variables = range(len(printer.kernel.results))
    for k, result in enumerate(printer.kernel.results):
        out.declare(printer.type_of(printer.kernel.values[result]), f"x{k}[{TOGETHER}]")
    for number, value in enumerate(recurrence.values):
        out.declare(printer.type_of(value), f"w{number}")
    out.declare("int64_t", "start", "count", "step", "j")
    out.declare("int", f"going[{TOGETHER}]", "any_going")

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
            with each_element():
                for k, name in enumerate(printer.values()):
                    out.statement(f"x{k}[j] = {name}")
            with out.loop("j", str(TOGETHER), "count"):
                for k in variables:
                    out.statement(f"x{k}[j] = x{k}[0]")
            _steps(printer, recurrence)
            with each_element():
                for row, k in enumerate(recurrence.kept):
                    out.statement(
                        f"p0[{printer.position(0)} + {row} * s0_{printer.rank}] = x{k}[j]"
                    )
            out.statement(f"start += {TOGETHER}")


def _steps(printer: Printer, recurrence: Recurrence) -> None:
    out, stops = printer.out, recurrence.stop is not None
    if stops:
        with out.loop("j", str(TOGETHER)):
            out.statement("going[j] = 1")
    with out.loop("step", str(recurrence.count)):
        if stops:
            out.statement("any_going = 0")
        with out.loop("j", str(TOGETHER)):
            for number, value in enumerate(recurrence.values):
                match value:
                    case Load(_, variable):
                        text = f"x{variable}[j]"
                    case Compute():
                        text = printer.operation(value, recurrence.values, "w")
                    case _:
                        text = printer.value(value)
                out.statement(f"w{number} = {text}")
            for k, following in enumerate(recurrence.following):
                new = f"w{following}"
                out.statement(f"x{k}[j] = {out.choice('going[j]', new, f'w{k}') if stops else new}")
            if stops:
                out.statement(f"going[j] &= w{recurrence.stop} == 0")
                out.statement("any_going |= going[j]")
        if stops:
            with out.when("any_going == 0"):
                out.statement("break")
