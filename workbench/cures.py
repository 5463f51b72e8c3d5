"""The cures of an error's culprits: as text to paste, and as a picture of the gaps they leave."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape

from matplotlib.axes import Axes

from presk.api.errors import Culprit, Errors
from workbench import style
from workbench.documents import WRAPPED


@dataclass(frozen=True)
class Remedy:
    label: str
    gap: float
    color: str


def remedies(report: Errors) -> list[Remedy]:
    listed = []
    for culprit in report.culprits:
        row = f"row {culprit.rows[0]}"
        if cure := culprit.cure:
            label = f"{row}: another type for {_percent(cure.reach)} of the elements"
            listed.append(Remedy(label, cure.gap, style.BLUE))
        if rewrite := culprit.rewrite:
            listed.append(Remedy(f"{row}: {rewrite.name}", rewrite.gap, style.GREEN))
    return listed


def draw_remedies(axes: Axes, gap: float, listed: Sequence[Remedy]) -> None:
    bars = [Remedy("as it is", gap, style.VERMILION), *listed]
    finite = [bar.gap for bar in bars if 0 < bar.gap < math.inf] or [1.0]
    least, most = min(finite) / 10, max(finite) * (1 if math.isfinite(gap) else 100)
    widths = [min(max(bar.gap, least), most) for bar in bars]
    drawn = axes.barh(range(len(bars)), widths, 0.7, color=[bar.color for bar in bars])
    axes.bar_label(drawn, [_figure(bar.gap) for bar in bars], padding=3, fontsize=9)
    axes.set_yticks(range(len(bars)), [style.literal(bar.label) for bar in bars])
    axes.invert_yaxis()
    axes.grid(False, axis="y")
    axes.set_xscale("log")
    axes.set_xlim(least, most * (most / least) ** 0.2)
    axes.set_xlabel("the result's relative gap with each cure, measured")


def advice(report: Errors) -> Iterator[tuple[bool, str]]:
    """Lines of text, each with whether it is code."""
    for culprit in report.culprits:
        yield from _advice(report, culprit)


def advice_html(report: Errors) -> str:
    code = f'<pre style="{WRAPPED}">{{}}</pre>'
    return "".join(
        (code if is_code else "<div>{}</div>").format(escape(line))
        for is_code, line in advice(report)
    )


def _advice(report: Errors, culprit: Culprit) -> Iterator[tuple[bool, str]]:
    first, others = report.rows[culprit.rows[0]], culprit.rows[1:]
    names = f"{first.address} (row {culprit.rows[0]})"
    names += (
        f", with {'row' if len(others) == 1 else 'rows'} {', '.join(map(str, others))},"
        * bool(others)
    )
    yield False, f"{names} causes {culprit.share:.0%} of the error."
    if cure := culprit.cure:
        reach = f"Another type for {_percent(cure.reach)} of the elements"
        yield False, f"{reach} leaves a gap of {_figure(cure.gap)}:"
        yield True, f"realize={json.dumps(cure.realization, ensure_ascii=False)}"
    if rewrite := culprit.rewrite:
        end = ":" if rewrite.edits else "."
        yield False, f"In the same types, {rewrite.name} leaves {_figure(rewrite.gap)}{end}"
        for edit in rewrite.edits:
            yield True, f"{edit.span}: {edit.span.text}  →  {edit.text}"
    if not (culprit.cure or culprit.rewrite):
        yield False, "No wider type and no rewrite that was tried removes it."


def _figure(gap: float) -> str:
    return f"{gap:.1e}" if math.isfinite(gap) else "not finite"


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"
