"""The counts of `presk memory`, as tables and as JSON."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from presk.api.reports.figures import columns
from presk.diag import counted
from presk.diag.quantities import amount

if TYPE_CHECKING:
    from presk.analysis.explain.memory import CallMemory, StepMemory
    from presk.analysis.explain.memory.demand import Demand
    from presk.analysis.explain.memory.recording import Operation
    from presk.analysis.explain.memory.serving import ServingMemory

SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
STEP_ROWS = {
    "batch": "batch and key",
    "conversions": "copies in another type",
    "scalars": "loss, norm and rate",
}


def as_record(memory: CallMemory | StepMemory | ServingMemory, formulas: object) -> dict[str, Any]:
    totals = {"needs": memory.needs, "allocated": memory.allocated}
    return asdict(memory) | totals | ({"polynomials": formulas} if formulas else {})


def formulas_of(demand: Demand, peaks: Sequence[str]) -> dict[str, Any]:
    """Each term as text, and for each peak the polynomials of which it is the largest."""
    from presk.analysis.explain.memory.polynomials import candidates, expression, require_symbolic

    require_symbolic(demand)
    held = {name: str(expression(size)) for name, size in demand.held.items()}
    return held | {
        name: [
            {"bytes": str(expression(size)), "operation": x.number, "where": _where(x)}
            for x, size in candidates(call)
        ]
        for name, call in zip(peaks, demand.calls, strict=True)
    }


def _where(operation: Operation) -> str:
    return f"{operation.site} in {operation.path}" if operation.path else operation.site


def call_text(memory: CallMemory, entry: str, c_arena: int | None) -> str:
    at = memory.peak_at
    where = f"at launch {at.number} of {len(memory.live)}, {_where(at)}" if at else ""
    rows = [
        ("parameters", memory.parameters, "the leading parameter tree"),
        ("inputs", memory.inputs, "all arguments"),
        ("outputs", memory.outputs, "the result"),
        ("peak", memory.peak, where or "the call keeps no other value"),
        ("needs", memory.needs, "inputs + outputs + peak"),
        ("arena", memory.arena, "the buffers, placed by their lives"),
        ("scratch", memory.scratch, f"for {counted(memory.workers, 'worker')}"),
        ("allocated", memory.allocated, "inputs + outputs + arena + scratch"),
    ]
    if c_arena is not None:
        rows.append(("C arena", c_arena, "the same in a C export, which rounds each array up"))
    top, *inner = memory.calls
    shares = [(f"{entry} itself", top.own_share, "")]
    for call in inner:
        label = call.labels[-1]
        name = f"{label.removesuffix('[*]')} ×{call.runs}" if label.endswith("[*]") else label
        shares.append(("  " * (len(call.labels) - 1) + name, call.share, f"{call.own_peak:,}"))
    table = [(name, f"{n:,}", f"{n / (memory.peak or 1):.1%}", own) for name, n, own in shares]
    heading = ("call", "share of the peak", "", "own peak")
    return _amounts(rows) + (columns([heading, *table], "<>>>") if inner else "")


def step_text(memories: Sequence[StepMemory]) -> str:
    def terms(memory: StepMemory) -> dict[str, int]:
        return {STEP_ROWS.get(name, name): size for name, size in memory.held.items()} | {
            "the gradient's peak": memory.gradient_peak,
            "the update's peak": memory.update_peak,
            "needs, the sum": memory.needs,
            "kept for the backward": memory.kept,
            "arenas": memory.arenas,
            "scratch": memory.scratch,
            "allocated": memory.allocated,
        }

    policies = [terms(memory) for memory in memories]
    head = ["bytes", *(cell for memory in memories for cell in (memory.remat, ""))]
    rows = [
        [name, *(cell for x in policies for cell in (f"{x[name]:,}", amount(x[name])))]
        for name in policies[0]
    ]
    return columns([head, *rows], "<" + ">>" * len(memories))


def formulas_text(title: str, formulas: Mapping[str, Any]) -> str:
    def pretty(text: str) -> str:
        raised = re.sub(r"\*\*(\d+)", lambda power: power[1].translate(SUPERSCRIPTS), text)
        return raised.replace("*", "·")

    rows = []
    for name, formula in formulas.items():
        if isinstance(formula, str):
            rows.append((name, pretty(formula), ""))
            continue
        label = name.replace("_", " ") + (", the largest of" if len(formula) > 1 else "")
        for peak in formula:
            where = f"launch {peak['operation']}, {peak['where']}"
            rows.append((label, pretty(peak["bytes"]), where))
            label = ""
    return f"\n{title}:" + columns(rows, "<<<")


def serving_text(memory: ServingMemory) -> str:
    rows = [
        ("parameters", memory.parameters, "as they rest, packed or as integers"),
        ("cache", memory.cache, "for the longest context" if memory.cached else "there is none"),
        ("context", memory.context, "the tokens, the key and the result"),
        ("prompt's peak", memory.prompt_peak, "a prompt that fills the context"),
        ("token's peak", memory.token_peak, "the last token"),
        ("needs", memory.needs, "parameters + cache + context + the larger peak"),
        ("arena", memory.arena, "the buffers, placed by their lives"),
        ("scratch", memory.scratch, "for the workers"),
        ("allocated", memory.allocated, "parameters + cache + context + arena + scratch"),
    ]
    return _amounts(rows)


def _amounts(rows: Sequence[tuple[str, int, str]]) -> str:
    lines = [(name, f"{n:,}", amount(n), what) for name, n, what in rows]
    return columns([("", "bytes", "", ""), *lines], "<>><")
