"""A ranking as a Markdown page."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from presk.analysis.lab.rank import statements
from presk.analysis.lab.rank.nests import CLASSES, RankedNest, Tally
from presk.analysis.lab.rank.ranking import Ranking
from presk.diag import counted
from presk.language.notation.markdown import plain, row

_COUNTS = ("close pairs", "distinguished", "right", "right if decided", "undecided", "tied")
_NEST = ("nest", "configuration", "type")


def nest_record(nest: RankedNest) -> dict[str, Any]:
    """The raw numbers of a nest's row."""
    line, tally = nest.first, nest.tally
    return {
        "entry": line.entry,
        "config": line.config,
        "nest": line.nest,
        "op": line.op,
        "shape": line.shape,
        "dtype": line.dtype,
        "points": len(nest.priced),
        "pairs": tally.close,
        "distinguished": tally.distinguished,
        "accuracy": tally.accuracy,
        "decided_accuracy": tally.decided_accuracy,
        "undecided": tally.share(tally.distinguished - tally.decided),
        "tied": tally.share(tally.tied),
        "spearman": nest.spearman,
        "regret": nest.regret,
        "candidates": len(nest.candidates),
        "candidate_regret": nest.candidate_regret,
        "speedup": nest.speedup,
        "pick": nest.pick and nest.pick.key,
        "best": nest.best.key,
        "best_seconds": nest.best.seconds,
    }


def as_markdown(ranking: Ranking) -> str:
    total = ranking.tally
    days = " and ".join(map(plain, ranking.folders))
    subject = plain(f"{ranking.entry} at {ranking.at or 'its only size'} in {ranking.dtype}")
    ordered = (
        f"Of {counted(total.distinguished, 'distinguished pair')}, the model orders "
        f"{_percent(total.accuracy)} as they were measured."
        if total.distinguished
        else "No pair is distinguished."
    )
    parts = [
        "# The layout model against measurement",
        f"The days are {days}. M and O are about {subject}. {ordered}",
        *map(plain, ranking.notes),
        "## Statements",
        table(
            ("", "claim", "verdict", "evidence"),
            ((x.letter, x.claim, x.verdict, plain(x.evidence)) for x in ranking.statements),
        ),
        "## Nests",
        "Regret divides the chosen point's measured time by the fastest one's. Top-k regret takes "
        "the fastest of the k candidates, the points that are predicted within 1 + u of the pick.",
        table(
            (
                *(*_NEST, "op", "operands", "points", *_COUNTS),
                *("Spearman", "regret", "k", "top-k regret", "baseline / best"),
            ),
            map(_nest_row, ranking.nests),
        ),
        "## Picks",
        table((*_NEST, "model's pick", "µs", "best measured", "µs"), _pick_rows(ranking)),
        "## Timing only the candidates",
        table(
            (*_NEST, "candidates", "top-k regret", "share, day 1", "share, day 2", "of launches"),
            map(_hybrid_row, statements.hybrid_subjects(ranking.nests)),
        ),
        "## Pairs by decision",
        table(("decision", *_COUNTS), ((x, *_counts(y)) for x, y in ranking.classes.items())),
        table((*_NEST, "decision", *_COUNTS), _class_rows(ranking)),
        "## What choosing costs",
        "The model finds the nests from shapes alone. The last two columns have it run the entry "
        "to find them, as a sweep does.",
        table(
            (
                *("day", "entry", "configuration", "points", "sweep, s", "model, s", "ratio"),
                *("with a run, s", "ratio"),
            ),
            _cost_rows(ranking),
        ),
    ]
    return "\n\n".join(parts) + "\n"


def table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    if len(lines) == 2:
        return "None."
    return "\n".join(map(row, lines))


def _percent(share: float | None) -> str:
    return "–" if share is None else f"{100 * share:.1f} %"


def _times(ratio: float | None) -> str:
    return "–" if ratio is None else f"{ratio:.2f}×"


def _counts(tally: Tally) -> tuple[str, ...]:
    undecided = tally.share(tally.distinguished - tally.decided)
    shares = (tally.accuracy, tally.decided_accuracy, undecided, tally.share(tally.tied))
    return f"{tally.close:,}", f"{tally.distinguished:,}", *map(_percent, shares)


def _named(nest: RankedNest) -> list[str]:
    return [plain(x) for x in (nest.name, nest.first.config, nest.first.dtype)]


def _nest_row(nest: RankedNest) -> list[object]:
    line = nest.first
    return [
        *map(plain, (line.nest, line.config, line.dtype, line.op, line.shape)),
        f"{len(nest.priced):,}" + ("" if nest.is_whole else " (sample)"),
        *_counts(nest.tally),
        f"{nest.spearman:.2f}",
        _times(nest.regret),
        len(nest.candidates),
        _times(nest.candidate_regret),
        _times(nest.speedup),
    ]


def _pick_rows(ranking: Ranking) -> Iterator[list[str]]:
    for nest in ranking.nests:
        cells = [
            (plain(point.key), f"{1e6 * point.seconds:,.1f}") if point else ("–", "–")
            for point in (nest.pick, nest.best)
        ]
        yield [*_named(nest), *cells[0], *cells[1]]


def _hybrid_row(nest: RankedNest) -> list[str]:
    launches = sum(x.seconds for x in nest.candidates) / sum(x.seconds for x in nest.points)
    return [
        *_named(nest),
        f"{len(nest.candidates)} of {len(nest.points):,}",
        _times(nest.candidate_regret),
        *(_percent(statements.candidates_share(nest, day)) for day in (0, 1)),
        _percent(launches),
    ]


def _class_rows(ranking: Ranking) -> Iterator[list[str]]:
    for nest in ranking.nests:
        for name in CLASSES:
            if (tally := nest.tally_of(name)).close:
                yield [*_named(nest), name, *_counts(tally)]


def _cost_rows(ranking: Ranking) -> Iterator[list[object]]:
    for number, day in enumerate(ranking.days, 1):
        for sweep in (recorded.sweep for recorded in day if recorded.sweep.timed):
            points = f"{sweep.points:,}" + ("" if sweep.is_whole else " (sample)")
            priced = [
                cell
                for way in (statements.static_seconds, statements.running_seconds)
                for cell in (f"{way(sweep):.3f}", f"{statements.saving(sweep, way):,.0f}×")
            ]
            yield [
                *(number, plain(sweep.entry), plain(sweep.config), points),
                f"{statements.exhaustive_seconds(sweep):.1f}",
                *(["–"] * len(priced) if sweep.u is None else priced),
            ]
