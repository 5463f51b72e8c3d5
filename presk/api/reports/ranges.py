"""The report of `presk check --range`, whose sentences the view shows too."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from presk.analysis.precision.ranges import Of, Ranges, Spread
from presk.api.reports.figures import columns, sci, titled
from presk.diag import counted

# A tensor that loses more of its 2-norm than this to flushing is named.
NOTABLE_LOSS = 0.01


def row_record(row: Spread) -> dict[str, Any]:
    place, span = row.place, row.place.span
    return {
        "path": place.path,
        "name": place.name,
        "of": row.of,
        "site": place.site,
        "line": span.source.locate(span.start)[0] if span else None,
        "argument": place.is_argument,
        "stored": place.is_stored,
        "count": row.count,
        "least": row.quantile(0),
        "median": row.quantile(0.5),
        "largest": row.largest,
        "overflow": row.share(row.overflowed),
        "flushed": row.share(row.flushed),
        "subnormal": row.share(row.subnormal),
        "lost": row.lost,
    }


def ranges_record(report: Ranges) -> dict[str, Any]:
    return {
        "format": report.format.value,
        "overflows": report.overflows,
        "loss_scale": report.loss_scale,
        "best_loss_scale": report.best_loss_scale,
        "rows": list(map(row_record, report.rows)),
    }


def findings(report: Ranges) -> Iterator[tuple[str, str]]:
    """Labelled phrases."""
    kinds: tuple[Of, ...] = ("value", "cotangent") if report.loss_scale else ("value",)
    for of in kinds:
        if rows := [row for row in report.stored(of) if row.count]:
            yield f"{of}s", _overflow(report, rows, of)
            yield "", _flushing(rows)
    over = (row for row in report.rows if row.overflowed and row.of == "value")
    if inside := [row for row in over if row.place.is_narrow and row.place.is_inner]:
        yield (
            "not stored",
            f"{counted(len(inside), 'value')} inside rounding groups would overflow if stored, "
            f"first `{inside[0].place.address}` at {sci(inside[0].largest, 1)}",
        )
    if report.loss_scale and (best := report.best_loss_scale):
        yield (
            "loss scale",
            f"{report.loss_scale:,.10g} here; up to {best:,.10g} no cotangent overflows, "
            f"and then {_percent(report.flushed_at(best))} flush",
        )


def _overflow(report: Ranges, rows: Sequence[Spread], of: Of) -> str:
    if over := [row for row in rows if row.overflowed]:
        # The backward pass meets the last value first.
        first = over[0] if of == "value" else over[-1]
        return (
            f"overflow in {len(over):,} of {len(rows):,}, first in `{first.place.address}` "
            f"at {sci(first.largest, 1)}"
        )
    top = max(rows, key=lambda row: row.largest)
    return (
        f"none of {len(rows):,} overflows; the largest is {sci(top.largest, 1)}, "
        f"{_percent(top.largest / report.format.largest)} of the range, in `{top.place.address}`"
    )


def _flushing(rows: Sequence[Spread]) -> str:
    share = sum(row.flushed for row in rows) / sum(row.count for row in rows)
    text, worst = (
        f"{_percent(share)} of the elements flush to zero",
        max(rows, key=lambda x: x.lost),
    )
    if worst.lost > NOTABLE_LOSS:
        text += f", which takes {_percent(worst.lost)} of the norm of `{worst.place.address}`"
    return text


def _percent(share: float) -> str:
    return "< 0.01 %" if 0 < share < 1e-4 else f"{100 * share:.3g} %"


def ranges_text(report: Ranges, subject: str, sites: int) -> str:
    """With the stored rows that overflow, and then those that lose most to flushing."""
    format = report.format
    limits = f"from {sci(format.smallest, 1)} to {format.largest:,.6g}"
    text = titled(f"{subject}, against {format} ({limits})", findings(report))
    hit = [x for x in report.rows if x.place.is_stored and (x.overflowed or x.flushed)]
    worst = sorted(hit, key=lambda row: (not row.overflowed, 0 if row.overflowed else -row.lost))
    table = [
        (
            row.place.address,
            row.of,
            *(sci(x, 1) for x in (row.quantile(0), row.quantile(0.5), row.largest)),
            *map(_percent, (row.share(row.overflowed), row.share(row.flushed), row.lost)),
        )
        for row in worst[:sites]
    ]
    head = "address", "of", "least", "median", "largest", "overflow", "flushed", "norm lost"
    return text + (columns([head, *table], "<<>>>>>>") if table else "")
