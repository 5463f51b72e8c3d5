"""What a call costs: the work, time and memory of all that is inlined from it."""

from __future__ import annotations

from presk.analysis.explain.ledger import Ledger
from presk.analysis.explain.provenance.table import Table, grouped, stated
from presk.diag.quantities import amount, duration, scaled


def add_call_costs(table: Table, ledger: Ledger) -> None:
    network = ledger.network
    for name, boxes in grouped((box.element, box) for box in network.boxes).items():
        figures = ledger.of_trace([name], [name])
        time = figures.seconds
        said = [f"{scaled(figures.work)} operations", f"{amount(figures.held)} live at the peak"]
        said[1:1] = [] if time is None else [f"{duration(time)} measured"]
        facts = stated(
            callee=boxes[0].callee,
            paths=list(dict.fromkeys(box.path for box in boxes if network.has_path(box))),
            work=figures.work,
            peak_bytes=figures.held,
            measured_us=None if time is None else round(1e6 * time, 3),
            cost="; ".join(said) + (f", in {len(boxes):,} calls." if len(boxes) > 1 else "."),
        )
        table.amend(name, facts=facts)
