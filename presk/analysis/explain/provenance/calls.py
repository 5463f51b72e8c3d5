"""What a call costs: the work, time and memory of all that is inlined from it."""

from __future__ import annotations

from collections.abc import Sequence

from presk.analysis.explain.memory import CallMemory
from presk.analysis.explain.memory.recording import dotted
from presk.analysis.explain.network.model import Network, Node
from presk.analysis.explain.network.opening import unnumbered
from presk.analysis.explain.provenance.launches import Launched
from presk.analysis.explain.provenance.table import Table, stated
from presk.diag.quantities import amount, duration, scaled


def add_call_costs(
    table: Table, network: Network, memory: CallMemory, steps: Sequence[Launched]
) -> None:
    seconds: dict[tuple[str, str], float] = {}
    for each in (step for step in steps if step.seconds is not None):
        origin = each.step.origins[0]
        key = f"{network.stage}:{origin.site}", unnumbered(dotted(origin.path))
        seconds[key] = seconds.get(key, 0.0) + (each.seconds or 0.0)
    shares: dict[str, int] = {}
    for call in memory.calls:
        shares[unnumbered(call.path)] = shares.get(unnumbered(call.path), 0) + call.share
    boxes: dict[str, list[Node]] = {}
    for box in network.boxes:
        boxes.setdefault(box.element, []).append(box)

    for name, found in boxes.items():
        paths = list(dict.fromkeys(box.path for box in found if network.has_path(box)))
        inside = dict.fromkeys((x.element, x.path) for box in found for x in network.inside(box))
        work, peak = sum(box.work for box in found), sum(shares.get(path, 0) for path in paths)
        time = sum(seconds.get(key, 0.0) for key in inside) if seconds else None
        said = [f"{scaled(work)} operations", "" if time is None else f"{duration(time)} measured"]
        said.append(f"{amount(peak)} live at the peak" if paths else "")
        facts = stated(
            callee=found[0].callee,
            paths=paths,
            work=work,
            peak_bytes=peak if paths else None,
            measured_us=None if time is None else round(1e6 * time, 3),
            cost="; ".join(filter(None, said)) + ".",
        )
        table.amend(name, facts=facts)
