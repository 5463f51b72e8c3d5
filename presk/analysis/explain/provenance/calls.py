"""What a call costs: the work, time and memory of all that is inlined from it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from presk.analysis.explain.memory import CallMemory
from presk.analysis.explain.network.model import Network
from presk.analysis.explain.network.opening import unnumbered
from presk.analysis.explain.provenance.launches import Launched
from presk.analysis.explain.provenance.table import Table, grouped, stated
from presk.diag.quantities import amount, duration, scaled


def add_call_costs(
    table: Table, network: Network, memory: CallMemory, steps: Sequence[Launched]
) -> None:
    seconds: dict[tuple[str, str], float] = defaultdict(float)
    for step in steps:
        if step.seconds is not None:
            seconds[f"{network.stage}:{step.site}", unnumbered(step.path)] += step.seconds
    shares = grouped((unnumbered(call.path), call.share) for call in memory.calls)

    for name, boxes in grouped((box.element, box) for box in network.boxes).items():
        paths = list(dict.fromkeys(box.path for box in boxes if network.has_path(box)))
        inside = dict.fromkeys((x.element, x.path) for box in boxes for x in network.inside(box))
        work = sum(box.work for box in boxes)
        peak = sum(share for path in paths for share in shares.get(path, ()))
        time = sum(seconds.get(key, 0.0) for key in inside) if seconds else None
        said = [f"{scaled(work)} operations", "" if time is None else f"{duration(time)} measured"]
        said.append(f"{amount(peak)} live at the peak" if paths else "")
        facts = stated(
            callee=boxes[0].callee,
            paths=paths,
            work=work,
            peak_bytes=peak if paths else None,
            measured_us=None if time is None else round(1e6 * time, 3),
            cost="; ".join(filter(None, said)) + ".",
        )
        table.amend(name, facts=facts)
