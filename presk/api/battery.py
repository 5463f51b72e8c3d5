"""The battery of `presk versus`, on Presk or on another library."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from presk.analysis.lab.versus import workloads
from presk.analysis.lab.versus.battery import System, measure
from presk.analysis.lab.versus.comparison import Comparison, compare
from presk.analysis.lab.versus.names import EXACT, FAST
from presk.analysis.lab.versus.on_gpu import PreskOnGpu
from presk.analysis.lab.versus.ours import Presk
from presk.analysis.lab.versus.peers import Peer
from presk.analysis.lab.versus.rows import UNAVAILABLE, Meta, Row, as_line, read_rows
from presk.api.choices import METRICS, WORKLOADS
from presk.backends.cpu.native import usable_cores
from presk.data.files import StrPath
from presk.data.listeners import Stages, silent
from presk.diag import NoDeviceError, PreskError
from presk.running.call.numbers import MAX_THREADS, natural, one_of
from presk.running.call.options import make_options
from presk.running.call.settings import path_of, switch

__all__ = [
    "UNAVAILABLE",
    "Comparison",
    "Meta",
    "Peer",
    "Results",
    "Row",
    "as_line",
    "read_results",
    "run_battery",
    "usable_cores",
]


@dataclass(frozen=True)
class Results:
    systems: tuple[Meta, ...]
    # All of them, the failed ones too.
    rows: tuple[Row, ...]
    # For each metric of which some time passed the oracle.
    comparisons: Mapping[str, Comparison]


def run_battery(
    names: str | Sequence[str] = (),
    metrics: str | Sequence[str] = (),
    *,
    peer: Peer | None = None,
    math: str = "exact",
    threads: int | None = None,
    device: str = "cpu",
    small: bool = False,
    verify: bool = True,
    stages: Stages = silent,
) -> Iterator[Meta | Row]:
    """The system's `Meta`, and then each workload's rows as soon as it ends.

    No names mean all workloads, and no metrics all metrics. The system is Presk, unless a `peer` is
    given. A device that is absent has only a `Meta`, whose `device` is `UNAVAILABLE`.
    """
    names, metrics = _among(names, "a workload", WORKLOADS), _among(metrics, "a metric", METRICS)
    known = workloads.workloads(small=switch(small, "`small`"))
    is_fast, verify = (
        one_of(math, "`math`", ("exact", "fast")) == "fast",
        switch(verify, "`verify`"),
    )
    if not isinstance(peer, Peer | None):
        raise PreskError(None, f"`peer` is a `Peer`, not a `{type(peer).__name__}`")
    if peer and (is_fast or threads is not None or device != "cpu"):
        raise PreskError(None, "`math`, `threads` and `device` are Presk's, and a peer has its own")
    threads = None if threads is None else natural(threads, "`threads`", 1, MAX_THREADS)
    system: System = peer or Presk(is_fast, threads)
    if (options := make_options(realize="f32", threads=threads, device=device)).gpu is not None:
        try:
            options.machine.require()
        except NoDeviceError as error:
            return iter([Meta(FAST if is_fast else EXACT, UNAVAILABLE, error.found[0].message)])
        system = PreskOnGpu(options, is_fast)

    def records() -> Iterator[Meta | Row]:
        yield system.meta
        for number, name in enumerate(names, 1):
            # A bar is gone before the rows are printed, since both may go to one terminal.
            with stages(f"Timing {name}, {number} of {len(names)}") as progress:
                rows = measure(system, known[name], metrics, progress, verify=verify)
            yield from rows

    return records()


def read_results(*files: StrPath) -> Results:
    """Compares the systems whose lines are in these files."""
    records = [record for file in files for record in read_rows(path_of(file, "each file"))]
    rows = [record for record in records if isinstance(record, Row)]
    compared = {metric: compare(rows, metric) for metric in METRICS}
    return Results(
        tuple(record for record in records if isinstance(record, Meta)),
        tuple(rows),
        {metric: comparison for metric, comparison in compared.items() if comparison.times},
    )


def _among(names: str | Sequence[str], what: str, known: Sequence[str]) -> list[str]:
    listed = names if isinstance(names, list | tuple) else [names]
    return list(dict.fromkeys(one_of(name, what, known) for name in listed or known))
