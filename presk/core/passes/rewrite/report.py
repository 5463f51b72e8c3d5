"""What the rewriter did."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum


class Stop(StrEnum):
    """Why the search for equal terms ended."""

    SATURATED = "saturated"
    ROUNDS = "iteration limit"
    NODES = "node limit"
    MATCHES = "match limit"
    INVALID = "failed verification, left unchanged"


@dataclass(frozen=True)
class FunctionReport:
    """`nodes` is the e-graph's final size, and `rules` names those that made the new bindings."""

    name: str
    lets_before: int
    lets_after: int
    cost_before: float
    cost_after: float
    nodes: int
    stop: Stop
    rules: tuple[str, ...]


@dataclass(frozen=True)
class Report:
    """`unit` is that of the costs, and empty where they count operations."""

    functions: tuple[FunctionReport, ...]
    unit: str = ""

    def summary(self) -> str:
        """One line."""
        rows = self.functions
        cheaper = sum(row.cost_after < row.cost_before for row in rows)
        line = (
            f"opt: {cheaper} of {len(rows)} functions cheaper, "
            f"lets {sum(r.lets_before for r in rows)} → {sum(r.lets_after for r in rows)}, "
            f"cost {sum(r.cost_before for r in rows):.2f} → {sum(r.cost_after for r in rows):.2f}"
            f" {self.unit}"
        ).rstrip()
        invalid = sum(row.stop is Stop.INVALID for row in rows)
        return f"{line}; {invalid} {Stop.INVALID}" if invalid else line

    def text(self) -> str:
        """A table with a row for each function, and then the summary."""
        table = [("function", "lets", "cost", "nodes", "stop", "rules"), *map(_row, self.functions)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
        return "\n".join([*lines, self.summary()])


def _row(row: FunctionReport) -> tuple[str, ...]:
    return (
        row.name,
        f"{row.lets_before} → {row.lets_after}",
        f"{row.cost_before:.2f} → {row.cost_after:.2f}",
        str(row.nodes),
        row.stop,
        ", ".join(row.rules),
    )
