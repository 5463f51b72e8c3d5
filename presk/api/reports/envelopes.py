"""The report of `presk calibrate --precision`."""

from __future__ import annotations

from presk.analysis.precision.envelope import Comparison, Envelope
from presk.api.reports.figures import columns, envelope_summary, sci, titled
from presk.diag import counted

WORST_CONDITIONS = 5


def envelope_text(
    envelope: Envelope, out: str | None = None, comparison: Comparison | None = None
) -> str:
    rows, sites = [], envelope.sites
    if sites:
        largest = max(sites, key=sites.__getitem__)
        rows.append(("largest", f"{sci(sites[largest])} at {largest}"))
    if comparison:
        where = f" at {comparison.site}" if comparison.site else ""
        counts = (
            f"{counted(comparison.compared, 'site')} compared, "
            f"{comparison.both_zero} zero in both, {comparison.only_in_one} in only one"
        )
        rows.append(("compared", f"worst ratio {comparison.ratio:.4g}{where}; {counts}"))
    rows.append(("written", out or "nowhere (--out names a file)"))
    text = titled(f"presk calibrate: `{envelope.entry}` {envelope_summary(envelope)}", rows)

    conditions = {site: envelope.condition(site) or 0.0 for site in envelope.terms}
    if worst := sorted(conditions, key=conditions.__getitem__, reverse=True)[:WORST_CONDITIONS]:
        table = [(x, envelope.ops[x], sci(sites[x]), sci(conditions[x], 2)) for x in worst]
        text += columns([("site", "primitive", "magnitude", "condition"), *table], "<<>>")
    return text
