"""`presk rank`: the layout model against two days of measurements."""

from __future__ import annotations

from collections.abc import Mapping

from presk.analysis.lab.rank import ranking
from presk.analysis.lab.rank.markdown import as_markdown, nest_record
from presk.analysis.lab.rank.nests import CLASSES, Pair, RankedNest, Tally
from presk.analysis.lab.rank.ranking import Ranking
from presk.analysis.lab.rank.statements import LEAST_ACCURACY, MOST_REGRET
from presk.data.files import StrPath
from presk.running.call.settings import name_of, path_of

__all__ = [
    "CLASSES",
    "LEAST_ACCURACY",
    "MOST_REGRET",
    "Pair",
    "RankedNest",
    "Ranking",
    "Tally",
    "as_markdown",
    "nest_record",
    "rank",
]

# As in "B=16,T=256", or a dict.
Configuration = str | Mapping[str, int]


def rank(
    day1: StrPath,
    day2: StrPath,
    *,
    check: StrPath | None = None,
    frozen: str | None = None,
    entry: str | None = None,
    at: Configuration | None = None,
    type: str | None = None,
    gemm: str = ranking.GEMM,
    gemm_at: Configuration = ranking.GEMM_CONFIG,
) -> Ranking:
    """A day is a sweep's folder, or a folder of them. The options are the command's flags."""
    return ranking.rank(
        path_of(day1, "`day1`"),
        path_of(day2, "`day2`"),
        check=None if check is None else path_of(check, "`check`"),
        frozen=None if frozen is None else name_of(frozen, "`frozen`"),
        entry=None if entry is None else name_of(entry, "`entry`"),
        at=None if at is None else _spelled(at, "`at`"),
        dtype=None if type is None else name_of(type, "`type`"),
        gemm=name_of(gemm, "`gemm`"),
        gemm_at=_spelled(gemm_at, "`gemm_at`"),
    )


def _spelled(configuration: Configuration, what: str) -> str:
    if isinstance(configuration, Mapping):
        return ",".join(f"{name}={length}" for name, length in configuration.items())
    return name_of(configuration, what)
