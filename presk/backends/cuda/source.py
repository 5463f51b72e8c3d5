"""CUDA C++ in pieces: routines that a team of blocks runs, and the kernels that call them.

A text is a sequence of definitions with a blank line between them. The last one is its own, and a
module holds each definition once.
"""

from __future__ import annotations

import hashlib
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from presk.backends.printer.c import in_c_names
from presk.backends.printer.dialect import NAME

GAP = "\n\n"


@dataclass(frozen=True)
class Routine:
    name: str
    text: str
    # The types of its arguments after the team.
    parameters: tuple[str, ...]
    # The bytes of shared memory that it takes for itself, from the first.
    shared: int = 0
    # Whether it takes so few registers that others lose nothing by running in its kernel.
    is_light: bool = True
    # The blocks that a multiprocessor must have registers for, or 0 to leave that to the compiler.
    resident: int = 0


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def arguments(operands: int, rank: int) -> str:
    return f"presk_arguments<{operands}, {rank}>"


def indented(lines: Iterable[str]) -> list[str]:
    return [textwrap.indent(line, "    ") for line in lines]


def braced(head: str, lines: Iterable[str], end: str = "}") -> list[str]:
    return [f"{head} {{".lstrip(), *indented(lines), end]


def routine(
    kind: str,
    parameters: Sequence[str],
    lines: Iterable[str],
    *,
    calls: Sequence[Routine] = (),
    shared: int = 0,
    is_light: bool = True,
    resident: int = 0,
) -> Routine:
    """The lines see `team`, and the arguments as `step0`, `step1` and so on."""
    listed = "".join(f", const {ty} &step{k}" for k, ty in enumerate(parameters))
    text = "\n".join(braced(f"PRESK_INLINE void {NAME}(const presk_team team{listed})", lines))
    name = f"{kind}_{digest(text)}"
    text = GAP.join([*(x.text for x in calls), in_c_names(text).replace(NAME, name)])
    return Routine(name, text, tuple(parameters), shared, is_light and not shared, resident)


@lru_cache(maxsize=1024)
def prebuilt(function: str, operands: int, rank: int, shared: int = 0) -> Routine:
    """A function of the headers."""
    kind = function.removeprefix("presk_").partition("<")[0]
    return routine(kind, [arguments(operands, rank)], [f"{function}(team, step0);"], shared=shared)


def _fields(own: Routine) -> list[str]:
    return [f"{ty} step{k};" for k, ty in enumerate(own.parameters)]


def _call(own: Routine, team: str, holder: str) -> str:
    steps = "".join(f", {holder}.step{k}" for k in range(len(own.parameters)))
    return f"{own.name}({team}{steps});"


@lru_cache(maxsize=1024)
def kernel_text(routines: tuple[Routine, ...]) -> str:
    """Several run side by side, each after its `presk_span`. Equal ones must be neighbours."""
    first, *others = routines
    fields, lines = _fields(first), [_call(first, "{blockIdx.x, gridDim.x}", "call")]
    if others:
        fields, lines = [], []
        for k, (own, count) in enumerate(Counter(routines).items()):
            fields += braced(
                "struct", ["presk_span span;", *_fields(own)], f"}} tasks{k}[{count}];"
            )
            lines += ["#pragma unroll 1", f"for (const auto &task : call.tasks{k})"]
            lines += [f"    if (task.span.has_block()) {_call(own, 'task.span.team()', 'task')}"]
    resident = max(own.resident for own in routines)
    kind = f"PRESK_GLOBAL_FOR({resident})" if resident else "PRESK_GLOBAL"
    head = f"{kind} {NAME}(const __grid_constant__ presk_given<{NAME}_call> given)"
    start = ["if (given.stop && *given.stop) return;", f"const {NAME}_call &call = given.call();"]
    kernel = [*braced(f"struct {NAME}_call", fields, "};"), *braced(head, [*start, *lines])]
    return GAP.join([*(x.text for x in dict.fromkeys(routines)), "\n".join(kernel)])


def tabled(text: str) -> str:
    """The kernel that reads its words from the device's memory."""
    return text.replace("presk_given<", "presk_tabled<")


@lru_cache(maxsize=4096)
def name_of(text: str) -> str:
    return f"k_{digest(text)}"


def module_text(texts: Iterable[str]) -> str:
    named = (text.replace(NAME, name_of(text)) for text in dict.fromkeys(texts))
    definitions = dict.fromkeys(part for text in named for part in text.split(GAP))
    return GAP.join(['#include "groups.h"', *definitions]) + "\n"
