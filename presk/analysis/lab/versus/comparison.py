"""Each of Presk's tiers against the fastest other system on each workload."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from presk.analysis.lab.versus.names import TIERS
from presk.analysis.lab.versus.rows import Row
from presk.diag import Code, PreskError


@dataclass(frozen=True)
class Comparison:
    """`times` has whole workloads' rows that passed the oracle, by workload and then by system.

    `ratios` has, by tier and then by workload, the tier's median over the fastest peer's.
    """

    times: Mapping[str, Mapping[str, Row]]
    ratios: Mapping[str, Mapping[str, float]]

    @property
    def means(self) -> dict[str, float]:
        """The geometric mean of each tier's ratios."""
        return {tier: statistics.geometric_mean(x.values()) for tier, x in self.ratios.items()}


def compare(rows: Sequence[Row], metric: str) -> Comparison:
    times: dict[str, dict[str, Row]] = {}
    for row in rows:
        is_proven = (row.status, row.oracle) == ("ok", "passed") and row.median_ns > 0
        if row.metric != metric or row.kernel or not is_proven:
            continue
        by_system = times.setdefault(row.workload, {})
        if by_system.setdefault(row.system, row) is not row:
            message = f"`{row.system}` has two rows of `{metric}` for `{row.workload}`"
            raise PreskError(Code.E9004, message, help="give each system's file once")
    ratios: dict[str, dict[str, float]] = {}
    for workload, by_system in times.items():
        peers = [row.median_ns for system, row in by_system.items() if system not in TIERS]
        for tier in (tier for tier in TIERS if peers and tier in by_system):
            ratios.setdefault(tier, {})[workload] = by_system[tier].median_ns / min(peers)
    return Comparison(times, ratios)
